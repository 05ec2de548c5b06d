#pragma once

#include <coroutine>
#include <exception>
#include <lend/base/result.hpp>
#include <lend/task/chain/branch.hpp>
#include <type_traits>
#include <utility>

// Lets a lend task await what another library made.

namespace lend::detail {

template <class A>
decltype(auto) awaiter_of(A&& awaitable) {
    if constexpr (requires { std::forward<A>(awaitable).operator co_await(); }) {
        return std::forward<A>(awaitable).operator co_await();
    } else if constexpr (requires { operator co_await(std::forward<A>(awaitable)); }) {
        return operator co_await(std::forward<A>(awaitable));
    } else {
        return static_cast<std::remove_reference_t<A>&>(awaitable);
    }
}

/// Specialised for another library's awaitable that needs more than an awaiter's three calls. Its
/// `describe` gives a description.
template <class A>
struct Adapter;

template <class A>
concept Adapted = requires { &Adapter<std::remove_cvref_t<A>>::describe; };

template <class A>
concept Foreign = !Description<std::remove_cvref_t<A>> && !Adapted<A> && !std::is_void_v<A> &&
                  requires(A&& awaitable) { awaiter_of(std::forward<A>(awaitable)).await_ready(); };

template <class A>
concept Awaitable = Description<std::remove_cvref_t<A>> || Adapted<A> || Foreign<A>;

/// A small coroutine that awaits in the task's stead, and wakes its chain from wherever it ends.
struct Relay {
    struct promise_type;

    struct WakeChain : std::suspend_always {
        void await_suspend(std::coroutine_handle<promise_type> self) const noexcept {
            self.promise().chain->wake();
        }
    };

    struct promise_type {
        Relay get_return_object() noexcept {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        static std::suspend_always initial_suspend() noexcept { return {}; }
        static WakeChain final_suspend() noexcept { return {}; }
        static void return_void() noexcept {}
        void unhandled_exception() noexcept { error = std::current_exception(); }

        Chain* chain = nullptr;
        std::exception_ptr error;
    };

    std::coroutine_handle<promise_type> coroutine;
};

/// Nothing can cancel a foreign awaitable, so the chain waits it out.
template <Foreign A>
class ForeignOperation final : Wait, Pinned {
    using Awaiter = decltype(awaiter_of(std::declval<A>()));

public:
    using Value = decltype(std::declval<Awaiter&>().await_resume());

    explicit ForeignOperation(A&& awaitable)
        : awaiter_(awaiter_of(std::forward<A>(awaitable))), relay_(relay(*this).coroutine) {}
    ~ForeignOperation() { relay_.destroy(); }

    Step start(Chain& chain) noexcept {
        relay_.promise().chain = &chain;
        chain.count_foreign_wait(1);
        relay_.resume();
        return chain.suspend(*this);
    }

    Value finish() {
        if (relay_.promise().error) std::rethrow_exception(relay_.promise().error);
        return awaiter_.await_resume();
    }

private:
    /// Waits as the awaiter does, but leaves its result for the task to take.
    struct Suspension {
        bool await_ready() { return awaiter.await_ready(); }
        auto await_suspend(std::coroutine_handle<Relay::promise_type> coroutine) {
            return awaiter.await_suspend(coroutine);
        }
        void await_resume() const noexcept {}

        std::remove_reference_t<Awaiter>& awaiter;
    };

    static Relay relay(ForeignOperation& self) { co_await Suspension{self.awaiter_}; }

    void cancel(Cancellation&) noexcept override {}

    Step woken(Chain& chain) noexcept override {
        chain.count_foreign_wait(-1);
        return Step::proceed;
    }

    Awaiter awaiter_;
    std::coroutine_handle<Relay::promise_type> relay_;
};

}  // namespace lend::detail
