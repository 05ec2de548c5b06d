#pragma once

#include <concepts>
#include <exception>
#include <lend/base/errc.hpp>
#include <system_error>
#include <tuple>
#include <type_traits>
#include <utility>

// Whether the work of a `with` has failed, and what its caller makes of that.

namespace lend {

/// What a `with` does about the error of its work.
enum class OnError : unsigned char {
    give_back,  // the resource is fit for the next caller
    discard,    // it is not
    fail,       // nor is its server, as with `Lease::fail`
    retry,      // the work may run twice, so it runs once more, on a fresh resource
};

namespace detail {

/// `std::error_code`, or Boost's.
template <class T>
concept ErrorCode = requires(const T& code) {
    { code.value() } -> std::same_as<int>;
    code.category();
    static_cast<bool>(code);
};

/// `Result`, `std::expected` and their like. An empty `std::optional` is an answer, not a failure.
template <class T>
concept Expected = requires(const T& result) {
    { result.has_value() } -> std::convertible_to<bool>;
    result.error();
};

template <class T>
concept BareError = ErrorCode<T> || std::same_as<T, std::errc> || std::is_error_code_enum_v<T> ||
                    std::same_as<T, std::exception_ptr>;

/// As Asio's `as_tuple` gives.
template <class T>
concept LedByError = requires { requires std::tuple_size<T>::value > 0; } &&
                     BareError<std::remove_cvref_t<std::tuple_element_t<0, T>>>;

template <class T>
    requires BareError<T> || Expected<T> || LedByError<T>
[[nodiscard]] bool holds_error(const T& done) {
    if constexpr (Expected<T>) {
        return !done.has_value();
    } else if constexpr (LedByError<T>) {
        return holds_error(std::get<0>(done));
    } else if constexpr (std::is_enum_v<T>) {
        return done != T();
    } else {
        return static_cast<bool>(done);
    }
}

template <class T>
concept Fallible = requires(const T& done) { holds_error(done); };

template <Fallible T>
[[nodiscard]] decltype(auto) error_in(const T& done) {
    if constexpr (Expected<T>) {
        return done.error();
    } else if constexpr (LedByError<T>) {
        return std::get<0>(done);
    } else {
        return (done);
    }
}

template <Fallible T>
using ErrorIn = std::remove_cvref_t<decltype(error_in(std::declval<const T&>()))>;

/// It looks inside a value too, since a limit may wrap one result in another.
template <class T>
[[nodiscard]] bool has_failed([[maybe_unused]] const T& done) {
    if constexpr (Expected<T> && requires { has_failed(*done); }) {
        return holds_error(done) || has_failed(*done);
    } else if constexpr (Fallible<T>) {
        return holds_error(done);
    } else {
        return false;
    }
}

template <class E>
[[nodiscard]] bool is_timeout([[maybe_unused]] const E& error) {
    if constexpr (std::same_as<E, std::errc>) {
        return error == std::errc::timed_out;
    } else if constexpr (std::convertible_to<const E&, std::error_code>) {
        const std::error_code code = error;
        return code == Errc::timed_out || code == std::errc::timed_out;
    } else if constexpr (requires {
                             requires ErrorCode<std::remove_cvref_t<decltype(error.code())>>;
                         }) {
        return is_timeout(error.code());
    } else {
        return false;
    }
}

/// As `value()` throws one.
[[nodiscard]] inline bool is_timeout(const std::exception_ptr& exception) noexcept {
    try {
        std::rethrow_exception(exception);
    } catch (const std::system_error& error) {
        return is_timeout(error.code());
    } catch (...) {
        return false;
    }
}

/// Stands for the judge of a caller who gives none.
struct NoJudge {};

template <class Judge, class E>
concept GivesOnError =
    std::same_as<std::remove_cvref_t<std::invoke_result_t<Judge&, const E&>>, OnError>;

/// One that gives a `bool` says whether the error shows an idle resource to have gone stale.
template <class Judge, class Done>
concept JudgeOf =
    GivesOnError<Judge, ErrorIn<Done>> || std::predicate<Judge&, const ErrorIn<Done>&>;

}  // namespace detail
}  // namespace lend
