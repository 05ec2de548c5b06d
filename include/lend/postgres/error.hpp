#pragma once

#include <concepts>
#include <lend/base/result.hpp>
#include <lend/base/support/words.hpp>
#include <lend/pool/error.hpp>
#include <lend/postgres/libpq/libpq.hpp>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lend {
namespace detail::pq {
struct Errors;
}

namespace pg {

/// Why a connection, a query or a transaction failed. It never holds a password.
class Error {
public:
    /// An error of your own, such as a reason to roll a transaction back.
    explicit Error(std::string message) noexcept : message_(std::move(message)) {}

    /// Lets `.within` and `.cancel_on` answer in this type.
    Error(Errc code) : message_(make_error_code(code).message()), code_(code) {}

    /// Lets the error of a socket or a file pass through a task that answers in this type.
    Error(std::same_as<std::error_code> auto code) : message_(code.message()), code_(code) {}

    /// Lets `with` answer in this type. A failed open keeps its SQLSTATE.
    Error(const PoolError<Error>& error) : message_(error.message()), code_(error.kind()) {
        if (error.failure() != nullptr) sqlstate_ = error.failure()->sqlstate_;
    }

    [[nodiscard]] const std::string& message() const noexcept { return message_; }

    /// The five characters of PostgreSQL's code, such as "23505", or empty if there is none.
    [[nodiscard]] const std::string& sqlstate() const noexcept { return sqlstate_; }

    /// lend's own code, such as `timed_out`, if the error is a limit's or the pool's.
    [[nodiscard]] std::error_code code() const noexcept { return code_; }

    /// The connection broke and nothing was stored, so it is safe to try again on another.
    [[nodiscard]] bool is_connection_lost() const noexcept { return is_connection_lost_; }

    /// A limit or a lost connection has cut short what may have been stored all the same: a commit,
    /// a statement outside a transaction, or work that had sent either. Its SQLSTATE is "08007".
    [[nodiscard]] bool is_outcome_unknown() const noexcept { return sqlstate_ == "08007"; }

    /// The server's report, for `PQresultErrorField`, or null.
    [[nodiscard]] const PGresult* native_handle() const noexcept { return report_.get(); }

    friend std::ostream& operator<<(std::ostream& out, const Error& error) {
        return out << error.message_;
    }

private:
    friend detail::pq::Errors;

    std::string message_;
    std::string sqlstate_;
    std::error_code code_;
    std::shared_ptr<const PGresult> report_;
    bool is_connection_lost_ = false;
};

template <class T>
using Result = lend::Result<T, Error>;

}  // namespace pg

/// Makes each kind of `pg::Error`.
struct detail::pq::Errors {
    [[nodiscard]] static pg::Error with_state(std::string_view sqlstate, std::string_view message) {
        pg::Error error{one_line(message)};
        error.sqlstate_ = sqlstate;
        return error;
    }

    /// Not libpq's whole text, which quotes the statement, and so any secret in that.
    [[nodiscard]] static pg::Error worded_as(const PGresult* report) {
        std::string message(field_of(report, PG_DIAG_MESSAGE_PRIMARY));
        if (message.empty()) message = PQresultErrorMessage(report);
        const std::string_view detail = field_of(report, PG_DIAG_MESSAGE_DETAIL);
        if (!detail.empty()) message.append(": ").append(detail);
        pg::Error error = with_state(field_of(report, PG_DIAG_SQLSTATE), message);
        error.is_connection_lost_ = ends_session(report);
        return error;
    }

    [[nodiscard]] static pg::Error reported(Owned<PGresult> report) {
        pg::Error error = worded_as(report.get());
        error.report_ = std::move(report);
        return error;
    }

    [[nodiscard]] static pg::Error lost(std::string_view message) {
        pg::Error error = with_state("08006", message);
        error.is_connection_lost_ = true;
        return error;
    }

    [[nodiscard]] static pg::Error at(std::string_view place, pg::Error error) {
        if (!place.empty()) error.message_.append(" (").append(one_line(place)) += ')';
        return error;
    }

    /// The error of a user's callback.
    template <class E>
    [[nodiscard]] static pg::Error of_user(E cause) {
        if constexpr (std::convertible_to<E, pg::Error>) {
            return cause;
        } else {
            pg::Error error(one_line(text_of(cause)));
            if constexpr (std::convertible_to<E, std::error_code>) error.code_ = cause;
            return error;
        }
    }

    /// It keeps the code and the report of its `cause`.
    [[nodiscard]] static pg::Error unknown(const char* effect, pg::Error cause) {
        cause.message_.insert(0, std::string("the outcome of the ") + effect + " is unknown: ");
        cause.sqlstate_ = "08007";
        cause.is_connection_lost_ = false;
        return cause;
    }
};

template <>
struct detail::Doubt<pg::Error> {
    [[nodiscard]] static pg::Error about(const char* effect, Errc limit) {
        return pq::Errors::unknown(effect, limit);
    }

    static void amend(pg::Error& error) {
        if (!error.is_outcome_unknown() && (error.code() || error.is_connection_lost()))
            error = pq::Errors::unknown("work", error);
    }
};

}  // namespace lend
