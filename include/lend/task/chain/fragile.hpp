#pragma once

#include <type_traits>

// GCC before 13.4 destroys a temporary lambda or aggregate in a `co_await` expression twice.
// Awaitable functions name what they are forwarded here, to refuse what would suffer.

namespace lend::detail {

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ * 100 + __GNUC_MINOR__ < 1304
inline constexpr bool destroys_temporaries_twice = true;
#else
inline constexpr bool destroys_temporaries_twice = false;
#endif

/// `T` is what a forwarding reference has deduced.
template <class T>
concept FragileAggregate = destroys_temporaries_twice && !std::is_reference_v<T> &&
                           std::is_aggregate_v<T> && !std::is_trivially_destructible_v<T>;

/// A lambda with captures cannot be assigned. A wrapper says whether it was made from one.
template <class F>
concept FragileCallable =
    destroys_temporaries_twice && !std::is_reference_v<F> && !std::is_trivially_destructible_v<F> &&
    (!std::is_move_assignable_v<F> || std::is_aggregate_v<F> ||
     requires { requires F::wraps_fragile_callable; });

template <class F>
constexpr void refuse_fragile_temporary() noexcept {
    static_assert(!FragileCallable<F>,
                  "lend: this GCC destroys a temporary lambda's captures twice inside co_await. "
                  "Capture by reference, pass the values as arguments, or name the lambda and "
                  "pass it without std::move (std::ref if it is move-only)");
}

/// One that cannot be copied is let through, since there would be no other way to pass it.
template <class... Args>
constexpr void refuse_fragile_arguments() noexcept {
    static_assert(!((FragileAggregate<Args> && std::is_copy_constructible_v<Args>) || ...),
                  "lend: this GCC destroys a temporary struct twice inside co_await. Name it and "
                  "pass it without std::move, or give it a constructor");
}

}  // namespace lend::detail
