#pragma once

#include <lend/base/errc.hpp>
#include <lend/base/support/text.hpp>
#include <stdexcept>
#include <system_error>
#include <type_traits>
#include <utility>

// What `Result` is made of, and how other code recognises one.

namespace lend {

template <class T, class E = std::error_code>
class Result;

namespace detail {

template <class E>
struct Failed {
    // A constructor keeps this from being an aggregate, which GCC 12 destroys twice in a co_await.
    explicit Failed(E value) noexcept(std::is_nothrow_move_constructible_v<E>)
        : error(std::move(value)) {}
    E error;
};

template <class>
inline constexpr bool is_result = false;
template <class T, class E>
inline constexpr bool is_result<Result<T, E>> = true;

template <class>
inline constexpr bool is_failed = false;
template <class E>
inline constexpr bool is_failed<Failed<E>> = true;

/// A vector, or its like.
template <class T>
concept Sequence = requires(T& all) { all.emplace_back(std::move(*all.begin())); } &&
                   std::is_nothrow_move_constructible_v<T>;

struct Nothing {
    friend constexpr bool operator==(Nothing, Nothing) noexcept = default;
};

/// `T`, or something that can be stored where `T` is void.
template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, Nothing, T>;

template <class E>
[[noreturn, gnu::cold]] void throw_error(const E& error) {
    if constexpr (std::is_same_v<E, std::error_code>) {
        throw std::system_error(error);
    } else {
        throw std::runtime_error(text_of(error));
    }
}

}  // namespace detail
}  // namespace lend
