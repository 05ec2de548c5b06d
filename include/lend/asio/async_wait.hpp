#pragma once

#include <exception>
#include <lend/asio/context/executor_cast.hpp>
#include <lend/asio/waits/bridged_wait.hpp>
#include <lend/asio/waits/queue_wait.hpp>
#include <type_traits>
#include <utility>

namespace lend {
namespace detail::inline LEND_DETAIL_ASIO {

struct InitiateWait {
    template <class Handler, Description D>
    void operator()(Handler&& given, D description) const {
        std::decay_t<Handler> handler(std::forward<Handler>(given));
        using Unlikely = net::strand<net::system_executor>;  // as any handler's own executor
        using Executor = net::associated_executor_t<std::decay_t<Handler>, Unlikely>;
        if constexpr (std::is_same_v<Executor, Unlikely>) {
            start(description, handler, Nothing());
        } else {
            const auto executor = net::get_associated_executor(handler);
            if constexpr (!IoExecutor<Executor> && requires { executor.target_type(); }) {
                const net::any_io_executor known = io_executor_of(executor);
                if (known) return start(description, handler, known);
            }
            start(description, handler, executor);
        }
    }

private:
    template <Description D, class Handler, class Executor>
    static void start(D& description, Handler& handler, const Executor& executor) {
        if constexpr (Queued<typename D::Operation> && IoExecutor<Executor>) {
            if (post_if_ready(description, handler, executor)) return;
            QueueWait<D, Handler, Executor>::start(std::move(description), std::move(handler),
                                                   executor);
        } else {
            BridgedWait<D, Handler, Executor>::start(std::move(description), std::move(handler),
                                                     executor);
        }
    }

    /// The warm path. A handler that may yet be cancelled needs a wait for that to reach.
    template <Description D, class Handler, class Executor>
    static bool post_if_ready([[maybe_unused]] D& description, [[maybe_unused]] Handler& handler,
                              [[maybe_unused]] const Executor& executor) {
        if constexpr (HasShortcut<D>) {
            if (net::get_associated_cancellation_slot(handler).is_connected()) return false;
            auto ready = description.try_now();
            if (!ready) return false;
            prepare_to_be_dropped(*ready);
            const auto allocator = net::get_associated_allocator(handler);
            post_with(executor, allocator,
                      [handler = std::move(handler), value = std::move(*ready)]() mutable {
                          std::move(handler)(std::exception_ptr(), std::move(value));
                      });
            return true;
        }
        return false;
    }
};

/// What `operator()` of a lend wait calls. That makes the wait an asynchronous operation in Asio's
/// sense, which its coroutines can await since Asio 1.24.
template <Description D, class Token>
    requires net::completion_token_for<Token, Signature<D>>
auto start_as_asio_operation(D description, Token&& token) {
    return net::async_initiate<Token, Signature<D>>(InitiateWait(), token, std::move(description));
}

#if LEND_DETAIL_ASIO_VERSION >= 102400
template <Description D>
void asio_can_await(const D&) noexcept {}
#endif

}  // namespace detail::inline LEND_DETAIL_ASIO

inline namespace LEND_DETAIL_ASIO {

/// Any lend awaitable as an Asio operation with the signature `void(std::exception_ptr, T)`.
/// It completes on the token's executor. Cancelled, it gives `cancelled` where `T` can hold that,
/// and otherwise throws `operation_aborted`.
///
/// What it awaits runs there too, and waits on that context.
template <detail::Awaitable A, class Token>
auto async_wait(A awaitable, Token&& token) {
    return detail::net::async_initiate<Token, detail::Signature<A>>(
        detail::InitiateWait(), token, detail::describe(std::move(awaitable)));
}

}  // namespace LEND_DETAIL_ASIO
}  // namespace lend
