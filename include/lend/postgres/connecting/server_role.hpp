#pragma once

#include <lend/postgres/libpq/libpq.hpp>
#include <new>
#include <string>
#include <string_view>

namespace lend::detail::pq {

/// The role that a connection's `target_session_attrs` asks for. libpq tests it only as it
/// connects, but a server reports a change with its next answer.
class ServerRole {
public:
    explicit ServerRole(PGconn* connection) : connection_(connection) {
        const Owned<PQconninfoOption> options(PQconninfo(connection));
        if (!options) throw std::bad_alloc();
        for (const PQconninfoOption* each = options.get(); each->keyword != nullptr; ++each) {
            if (each->val != nullptr && std::string_view(each->keyword) == "target_session_attrs")
                wanted_ = each->val;
        }
    }

    [[nodiscard]] bool holds() const noexcept {
        const bool is_about_writes = wanted_.starts_with("read-");
        if (!is_about_writes && wanted_ != "primary" && wanted_ != "standby") return true;
        // A server that does not report the one reports neither.
        if (PQparameterStatus(connection_, "in_hot_standby") == nullptr) return true;
        const bool refuses_writes =
            is_on("in_hot_standby") || (is_about_writes && is_on("default_transaction_read_only"));
        return refuses_writes == (wanted_ == "read-only" || wanted_ == "standby");
    }

    /// An `open` hook may make its own sessions read-only. That says nothing of the server.
    void accept_present() noexcept {
        if (!holds()) wanted_ = wanted_ == "read-write" ? "primary" : "any";
    }

private:
    [[nodiscard]] bool is_on(const char* name) const noexcept {
        const char* const value = PQparameterStatus(connection_, name);
        return value != nullptr && std::string_view(value) == "on";
    }

    const PGconn* connection_;
    std::string wanted_;
};

}  // namespace lend::detail::pq
