#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

// A resource that cannot be moved is made on the heap, and travels as a pointer to its slot.

namespace lend::detail {

template <class T>
concept Immovable = std::is_class_v<T> && !std::move_constructible<T>;

/// Holds a resource, or none.
template <class Resource>
using Box =
    std::conditional_t<Immovable<Resource>, std::unique_ptr<Resource>, std::optional<Resource>>;

template <class F, class... Args>
    requires std::invocable<F&, Args&...>
decltype(auto) invoke_boxing(F& f, Args&... args) {
    using R = std::invoke_result_t<F&, Args&...>;
    if constexpr (Immovable<std::remove_const_t<R>>) {
        // NOLINTNEXTLINE(modernize-make-unique): that would move it
        return Box<std::remove_const_t<R>>(new std::remove_const_t<R>(std::invoke(f, args...)));
    } else {
        return std::invoke(f, args...);
    }
}

/// What a call gives, in a form that can be moved.
template <class F, class... Args>
using BoxedResult = decltype(invoke_boxing(std::declval<F&>(), std::declval<Args&>()...));

}  // namespace lend::detail
