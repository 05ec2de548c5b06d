#pragma once

#include <cerrno>
#include <lend/base/config.hpp>
#include <lend/base/program/process_wide.hpp>
#include <string>
#include <system_error>
#include <type_traits>

namespace lend {

/// The library's own error codes.
enum class Errc {
    closed = 1,
    open_failed,
    timed_out,
    overloaded,
    unavailable,
    cancelled,
    too_large,
    end_of_stream,
};

namespace detail {

class Category final : public std::error_category {
public:
    static constexpr const char* singleton_name = "lend";

    [[nodiscard]] const char* name() const noexcept override { return singleton_name; }

    [[nodiscard]] std::string message(int value) const override {
        switch (static_cast<Errc>(value)) {
            case Errc::closed:
                return "closed";
            case Errc::open_failed:
                return "could not open a resource";
            case Errc::timed_out:
                return "timed out";
            case Errc::overloaded:
                return "overloaded";
            case Errc::unavailable:
                return "unavailable";
            case Errc::cancelled:
                return "cancelled";
            case Errc::too_large:
                return "too large";
            case Errc::end_of_stream:
                return "end of stream";
        }
        return "unknown error";
    }

    [[nodiscard]] std::error_condition default_error_condition(int value) const noexcept override {
        const auto code = static_cast<Errc>(value);
        if (code == Errc::timed_out) return std::errc::timed_out;
        if (code == Errc::closed || code == Errc::cancelled) return std::errc::operation_canceled;
        return {value, *this};
    }
};

[[nodiscard]] inline std::error_code os_error(int number) noexcept {
    return {number, std::system_category()};
}

/// Out of line, because Clang 14 keeps the address of `errno` across a change of thread.
[[nodiscard, gnu::noinline]] inline std::error_code last_os_error() noexcept {
    return os_error(errno);
}

}  // namespace detail

[[nodiscard]] inline std::error_code make_error_code(Errc code) noexcept {
    return {static_cast<int>(code), detail::process_wide<detail::Category>()};
}

}  // namespace lend

template <>
struct std::is_error_code_enum<lend::Errc> : std::true_type {};
