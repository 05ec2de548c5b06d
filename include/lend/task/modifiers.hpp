#pragma once

#include <chrono>
#include <exception>
#include <lend/base/support/function.hpp>
#include <lend/task/chain/deadline.hpp>
#include <lend/task/chain/limit.hpp>
#include <lend/task/chain/stop_token.hpp>
#include <lend/task/foreign/asio_operation.hpp>
#include <lend/task/foreign/foreign_awaiter.hpp>
#include <stdexcept>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace lend::detail {

template <class D>
class Timed;
template <class D>
class Stoppable;

/// Awaiting or modifying a named description copies it if it can be copied, and consumes it if not.
template <class D>
[[nodiscard]] D consume(D& description) {
    if constexpr (std::is_copy_constructible_v<D>) {
        return description;
    } else {
        return std::move(description);
    }
}

/// What a description points to, unless it has been consumed.
template <class Pointer>
[[nodiscard]] auto& unspent(const Pointer& pointer) {
    if (!pointer) throw std::logic_error("lend: the wait was moved or awaited before");
    return *pointer;
}

inline void require_plain_thread() {
    if (this_threads_loop() == nullptr) return;
    throw std::logic_error("lend: wait() would block an executor; use co_await");
}

template <class D>
concept GivesResult = is_result<typename D::Value>;

/// Lets other libraries' coroutines await a description.
template <class Self>
class AwaitableAnywhere {
public:
    /// For a coroutine of a runtime with many threads. `post` is given a handle, on any thread, and
    /// has the runtime resume it: the coroutine's if it had to wait, and others to run a task
    /// there. `post` must not throw.
    template <std::invocable<std::coroutine_handle<>> Post>
    ForeignAwaiter<Self, Post> resume_on(Post post) {
        require_callable(post, "resume_on");
        return ForeignAwaiter<Self, Post>(take(), std::move(post));
    }

    /// For other libraries' coroutines; a lend task awaits the description itself.
    auto operator co_await() { return ForeignAwaiter<Self>(take()); }

    /// For Asio's coroutines.
    template <class Token>
        requires StartsInAsio<Self, Token>
    auto operator()(Token&& token) {
        return start_as_asio_operation(take(), std::forward<Token>(token));
    }

    template <AsioFrameRefusing<Self> Frame>
    auto operator()(Frame* frame) const {
        return refuse_asio_frame(frame);
    }

    // Only to explain a mistake: these are what the `Result` of a wait has.
#define LEND_DETAIL_NOT_AWAITED                                                                  \
    static_assert(                                                                               \
        !GivesResult<D>,                                                                         \
        "lend: this has not been awaited; write co_await call(), or (co_await call()).value()"); \
    std::terminate()
    // clang-format off
    template <GivesResult D = Self>
    explicit operator bool() const { LEND_DETAIL_NOT_AWAITED; }
    template <GivesResult D = Self>
    typename D::Value::value_type* operator->() const { LEND_DETAIL_NOT_AWAITED; }
    template <GivesResult D = Self>
    decltype(*std::declval<typename D::Value>()) operator*() const { LEND_DETAIL_NOT_AWAITED; }
    template <GivesResult D = Self>
    typename D::Value::value_type value() const { LEND_DETAIL_NOT_AWAITED; }
    template <GivesResult D = Self>
    typename D::Value::error_type error() const { LEND_DETAIL_NOT_AWAITED; }
    // clang-format on
#undef LEND_DETAIL_NOT_AWAITED

protected:
    Self take() { return consume(static_cast<Self&>(*this)); }
};

/// What every lend awaitable offers. A `QueuedWait` has its own, which allocate nothing.
template <class Self>
class Modifiers : public AwaitableAnywhere<Self> {
public:
    /// Cancels the wait `span` after it is awaited, and gives `timed_out`. Never early.
    [[nodiscard("await it")]] Timed<Self> within(Duration span) {
        Deadline deadline;
        deadline.within(span);
        return {take(), deadline};
    }

    /// Cancels the wait at `time`, and gives `timed_out`. Never early.
    template <class D>
    [[nodiscard("await it")]] Timed<Self> until(
        std::chrono::time_point<std::chrono::steady_clock, D> time) {
        Deadline deadline;
        deadline.until(time);
        return {take(), deadline};
    }

    /// Cancels the wait when stop is requested, from any thread, and gives `cancelled`.
    [[nodiscard("await it")]] Stoppable<Self> cancel_on(std::stop_token token) {
        return {take(), std::move(token)};
    }

    template <OtherStopToken Token>
    [[nodiscard("await it")]] Stoppable<Self> cancel_on(Token token) {
        return {take(), StopToken(std::move(token))};
    }

    /// Blocks a plain thread. On an executor's thread it throws `std::logic_error`.
    template <ThreadWaitable D = Self>
    typename D::Value wait() {
        require_plain_thread();
        return take().wait_until(never, {});
    }

private:
    using AwaitableAnywhere<Self>::take;
};

template <class D>
class [[nodiscard("await it")]] Timed : public Modifiers<Timed<D>> {
public:
    using Value = typename WithErrors<typename D::Value>::type;
    using Operation = TimedOperation<D>;

    Timed(D inner, Deadline deadline) : inner_(std::move(inner)), deadline_(deadline) {}

    Value wait_until(TimePoint due, const std::stop_token& token)
        requires ThreadWaitable<D>
    {
        return inner_.wait_until(earlier(due, deadline_.from(precise_now())), token);
    }

private:
    friend Operation;
    D inner_;
    Deadline deadline_;
};

template <class D>
class [[nodiscard("await it")]] Stoppable : public Modifiers<Stoppable<D>> {
public:
    using Value = typename WithErrors<typename D::Value>::type;
    using Operation = StoppableOperation<D>;

    Stoppable(D inner, StopToken token) : inner_(std::move(inner)), token_(std::move(token)) {}

    Value wait_until(TimePoint due, const std::stop_token& token)
        requires ThreadWaitable<D>
    {
        std::stop_source either;
        const auto stop = [&either] { either.request_stop(); };
        const std::stop_callback on_own(token_.standard(), stop);
        const std::stop_callback on_outer(token, stop);
        return inner_.wait_until(due, either.get_token());
    }

private:
    friend Operation;
    D inner_;
    StopToken token_;
};

}  // namespace lend::detail
