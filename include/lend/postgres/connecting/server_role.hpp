#pragma once

#include <lend/postgres/libpq/libpq.hpp>
#include <new>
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
            if (each->val == nullptr || std::string_view(each->keyword) != "target_session_attrs")
                continue;
            const std::string_view wanted = each->val;
            is_about_writes_ = wanted.starts_with("read-");
            is_asked_ = is_about_writes_ || wanted == "primary" || wanted == "standby";
            wants_no_writes_ = wanted == "read-only" || wanted == "standby";
        }
    }

    [[nodiscard]] bool holds() const noexcept {
        // A server that does not report the one reports neither.
        if (!is_asked_ || PQparameterStatus(connection_, "in_hot_standby") == nullptr) return true;
        return wants_no_writes_ == (is_on("in_hot_standby") ||
                                    (is_about_writes_ && is_on("default_transaction_read_only")));
    }

    /// An `open` hook may make its own sessions read-only. That says nothing of the server.
    void accept_present() noexcept {
        if (holds()) return;
        is_asked_ = is_about_writes_ && !wants_no_writes_;
        is_about_writes_ = false;
    }

private:
    [[nodiscard]] bool is_on(const char* name) const noexcept {
        const char* const value = PQparameterStatus(connection_, name);
        return value != nullptr && std::string_view(value) == "on";
    }

    const PGconn* connection_;
    bool is_asked_ = false;
    bool is_about_writes_ = false;  // and not only about being a standby
    bool wants_no_writes_ = false;
};

}  // namespace lend::detail::pq
