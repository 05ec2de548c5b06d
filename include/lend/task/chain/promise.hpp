#pragma once

#include <concepts>
#include <coroutine>
#include <exception>
#include <lend/base/result.hpp>
#include <lend/task/chain/chain.hpp>
#include <lend/task/foreign/foreign.hpp>
#include <lend/task/loop/recycled.hpp>
#include <lend/task/modifiers.hpp>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <type_traits>
#include <utility>

// The coroutine machinery of `Task`.

namespace lend {

template <class T = void>
class Task;

namespace detail {

/// What `co_await` makes of any operation inside a task.
template <class Operation>
class Awaiter : Pinned {
public:
    template <class D>
    Awaiter(Chain& chain, D&& description)
        : chain_(chain), operation_(std::forward<D>(description)) {}
    LEND_DETAIL_INLINE_IN_COROUTINE ~Awaiter() = default;

    // Starting before the task has suspended is safe: a wake only posts to this very thread.
    [[nodiscard]] LEND_DETAIL_INLINE_IN_COROUTINE bool await_ready() noexcept {
        return chain_.await(operation_);
    }
    void await_suspend(std::coroutine_handle<>) const noexcept {}
    LEND_DETAIL_INLINE_IN_COROUTINE decltype(auto) await_resume() { return operation_.finish(); }

private:
    Chain& chain_;
    Operation operation_;
};

class PromiseBase : public Recycled {
public:
    static std::suspend_always initial_suspend() noexcept { return {}; }

    std::suspend_always final_suspend() const noexcept {
        chain->pop();
        return {};
    }

    void unhandled_exception() noexcept { error = std::current_exception(); }

    template <Description D>
    Awaiter<typename D::Operation> await_transform(D&& description) const {
        return {*chain, std::forward<D>(description)};
    }

    template <Description D>
    Awaiter<typename D::Operation> await_transform(D& description) const {
        return {*chain, consume(description)};
    }

    template <Adapted A>
    auto await_transform(A awaitable) const {
        return await_transform(Adapter<A>::describe(std::move(awaitable)));
    }

    template <Foreign A>
    Awaiter<ForeignOperation<A>> await_transform(A&& awaitable) const {
        return {*chain, std::forward<A>(awaitable)};
    }

    Chain* chain = nullptr;
    std::exception_ptr error;
};

/// What a limit around a `T` gives if the error of `T` cannot hold a timeout: a `Result` of the
/// `T`, or the error from that.
template <class U, class T>
concept TimeoutFor =
    is_result<T> && (std::same_as<std::remove_cvref_t<U>, Failed<std::error_code>> ||
                     (is_result<std::remove_cvref_t<U>> &&
                      std::same_as<typename std::remove_cvref_t<U>::value_type, T>));

template <class T>
class Promise : public PromiseBase {
public:
    Task<T> get_return_object() noexcept { return Task<T>(*this); }

    // Inlined after a loop that filled the value, this leads GCC 12's vectoriser to use the value's
    // pointers before it loads them, and the task returns freed memory.
    template <std::convertible_to<T> U = T>
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ == 12
    [[gnu::noinline]]
#endif
    void return_value(U&& value) {
        value_.emplace(std::forward<U>(value));
    }

    /// Only to explain a mistake. As a constructor of `Result` this would also be seen by `?:`, and
    /// would make `is_urgent ? co_await a.within(1s) : co_await a` ambiguous.
    template <TimeoutFor<T> U>
        requires(!std::convertible_to<U, T>)
    void return_value(U&&) {
        static_assert(sizeof(U) == 0,
                      "lend: this task's error type cannot hold a timeout, so .within() wraps its "
                      "Result in another. Unwrap that, or give the error a constructor from "
                      "lend::Errc (for with(), from lend::PoolError)");
    }

    /// Likewise.
    template <class U>
        requires(!std::convertible_to<U, T> && Awaitable<U>)
    void return_value(U&&) {
        static_assert(sizeof(U) == 0,
                      "lend: this has not been awaited; write co_return co_await call()");
    }

    T take() { return std::move(*value_); }

private:
    std::optional<T> value_;
};

template <>
class Promise<void> : public PromiseBase {
public:
    Task<void> get_return_object() noexcept;
    static void return_void() noexcept {}
    static void take() noexcept {}
};

template <class T>
class TaskOperation : Pinned {
public:
    explicit TaskOperation(Task<T>&& task) : frame_{std::exchange(task.coroutine_, {}), nullptr} {
        if (!frame_.coroutine) throw std::logic_error("lend: the task was moved or awaited before");
    }

    ~TaskOperation() {
        if (frame_.coroutine) frame_.coroutine.destroy();
    }

    Step start(Chain& chain) noexcept {
        promise().chain = &chain;
        return chain.push(frame_);
    }

    [[nodiscard]] const std::exception_ptr& error() const noexcept { return promise().error; }

    T finish() {
        if (error()) std::rethrow_exception(error());
        return promise().take();
    }

private:
    Promise<T>& promise() const noexcept {
        return std::coroutine_handle<Promise<T>>::from_address(frame_.coroutine.address())
            .promise();
    }

    Frame frame_;
};

}  // namespace detail
}  // namespace lend
