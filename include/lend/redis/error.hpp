#pragma once

#include <concepts>
#include <lend/base/result.hpp>
#include <lend/base/support/words.hpp>
#include <lend/pool/error.hpp>
#include <ostream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lend {
namespace detail::resp {
struct Errors;
}

namespace redis {

/// Why a connection or a command failed. It never holds the password of a URL or an AUTH.
class Error {
public:
    /// An error of your own.
    explicit Error(std::string message) noexcept : message_(std::move(message)) {}

    /// Lets `.within` and `.cancel_on` answer in this type.
    Error(Errc code) : message_(make_error_code(code).message()), code_(code) {}

    /// Lets the error of a socket or a file pass through a task that answers in this type.
    Error(std::same_as<std::error_code> auto code) : message_(code.message()), code_(code) {}

    /// Lets `with` answer in this type.
    Error(const PoolError<Error>& error) : message_(error.message()), code_(error.kind()) {
        if (error.failure() != nullptr && error.failure()->is_outcome_unknown())
            kind_ = Kind::unknown;
    }

    /// One line. The server's own errors begin with a word such as ERR or WRONGTYPE.
    [[nodiscard]] const std::string& message() const noexcept { return message_; }

    /// lend's or the system's code, such as `timed_out`. It is empty for the server's own errors.
    [[nodiscard]] std::error_code code() const noexcept { return code_; }

    /// The connection broke before anything was sent, so it is safe to try again on another.
    [[nodiscard]] bool is_connection_lost() const noexcept { return kind_ == Kind::lost; }

    /// A command was sent and not answered, so the server may have run it.
    [[nodiscard]] bool is_outcome_unknown() const noexcept { return kind_ == Kind::unknown; }

    friend std::ostream& operator<<(std::ostream& out, const Error& error) {
        return out << error.message_;
    }

private:
    friend detail::resp::Errors;

    enum class Kind : unsigned char { other, lost, unknown };

    std::string message_;
    std::error_code code_;
    Kind kind_ = Kind::other;
};

template <class T>
using Result = lend::Result<T, Error>;

}  // namespace redis

/// Makes each kind of `redis::Error`.
struct detail::resp::Errors {
    [[nodiscard]] static redis::Error with_code(std::error_code code,
                                                std::string message) noexcept {
        redis::Error error(std::move(message));
        error.code_ = code;
        return error;
    }

    /// A server quotes all the words of a command that it does not know, even if that is AUTH.
    [[nodiscard]] static redis::Error reported(std::string_view text) {
        constexpr std::string_view unknown = "ERR unknown command ";
        if (text.starts_with(unknown))
            text = text.substr(0, text.find_first_of(" ,", unknown.size()));
        return redis::Error(one_line(text));
    }

    [[nodiscard]] static redis::Error lost(redis::Error cause) {
        cause.message_.insert(0, "the connection is lost: ");
        cause.kind_ = redis::Error::Kind::lost;
        return cause;
    }

    /// It keeps the code of its `cause`.
    [[nodiscard]] static redis::Error unknown(const char* effect, redis::Error cause) {
        cause.message_.insert(0, std::string("the outcome of the ") + effect + " is unknown: ");
        cause.kind_ = redis::Error::Kind::unknown;
        return cause;
    }
};

template <>
struct detail::Doubt<redis::Error> {
    [[nodiscard]] static redis::Error about(const char* effect, Errc limit) {
        return resp::Errors::unknown(effect, limit);
    }

    static void amend(redis::Error& error) {
        if (!error.is_outcome_unknown() && (error.code() || error.is_connection_lost()))
            error = resp::Errors::unknown("work", error);
    }
};

}  // namespace lend
