#pragma once

#include <coroutine>
#include <lend/task/chain/fragile.hpp>
#include <lend/task/chain/promise.hpp>
#include <lend/task/foreign/foreign.hpp>
#include <lend/task/modifiers.hpp>
#include <type_traits>
#include <utility>

namespace lend {

/// A coroutine that starts when it is awaited, once. Its exception reaches the awaiter.
/// Cancelled, it does not continue past its next wait: its frame is destroyed there.
template <class T>
class [[nodiscard("a task does nothing until it is awaited")]] Task
    : public detail::Modifiers<Task<T>> {
    static_assert(!std::is_reference_v<T>, "lend: a Task gives a value; return a pointer instead");

public:
    using promise_type = detail::Promise<T>;
    using Value = T;
    using Operation = detail::TaskOperation<T>;

    Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, {})) {}

    Task& operator=(Task&& other) noexcept {
        Task old(std::move(other));
        std::swap(coroutine_, old.coroutine_);
        return *this;
    }

    ~Task() {
        if (coroutine_) coroutine_.destroy();
    }

private:
    friend promise_type;
    friend Operation;

    explicit Task(promise_type& promise) noexcept
        : coroutine_(std::coroutine_handle<promise_type>::from_promise(promise)) {}

    std::coroutine_handle<> coroutine_;
};

namespace detail {

inline Task<void> Promise<void>::get_return_object() noexcept { return Task<void>(*this); }

/// Any awaitable as a description: a foreign one is wrapped in a task.
template <Description D>
[[nodiscard]] D describe(D description) {
    return description;
}

template <Adapted A>
[[nodiscard]] auto describe(A awaitable) {
    return Adapter<A>::describe(std::move(awaitable));
}

template <Foreign A>
Task<std::remove_cvref_t<typename ForeignOperation<A>::Value>> describe(A awaitable) {
    co_return co_await static_cast<A&&>(awaitable);
}

template <Awaitable A>
using Described = decltype(describe(std::declval<std::remove_cvref_t<A>>()));

/// What awaiting an `A` gives.
template <Awaitable A>
using ValueOf = typename Described<A>::Value;

/// What a callable gives, once awaited if it is awaitable.
template <class R>
struct Outcome {
    using type = std::remove_cvref_t<R>;
};

template <Awaitable R>
struct Outcome<R> {
    using type = ValueOf<R>;
};

}  // namespace detail
}  // namespace lend
