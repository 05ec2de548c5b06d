#pragma once

#include <array>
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
    unanswered,
};

namespace detail {

class Category final : public std::error_category {
public:
    static constexpr const char* singleton_name = "lend";

    [[nodiscard]] const char* name() const noexcept override { return singleton_name; }

    [[nodiscard]] std::string message(int value) const override {
        constexpr std::array texts{"closed",
                                   "could not open a resource",
                                   "timed out",
                                   "overloaded",
                                   "unavailable",
                                   "cancelled",
                                   "too large",
                                   "end of stream",
                                   "the work of a batch left the call unanswered"};
        const auto index = static_cast<std::size_t>(value) - static_cast<std::size_t>(Errc::closed);
        return index < texts.size() ? texts[index] : "unknown error";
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
