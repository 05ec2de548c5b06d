#pragma once

#include <utility>

// Asio's coroutines await only what can be called with a completion token. These let a wait offer
// that call without this layer knowing Asio: <lend/asio.hpp> declares the function behind it.

namespace lend::detail {

template <class D, class Token>
concept StartsInAsio = requires(D&& description, Token&& token) {
    start_as_asio_operation(std::move(description), std::forward<Token>(token));
};

/// What Asio offers, as its last try, to something that it cannot await. That is the moment to say
/// what to write, unless `D` can be awaited after all.
template <class Frame, class D>
concept AsioFrameRefusing = requires(Frame& frame) { frame.detach_thread(); } &&
                            !requires(const D& description) { asio_can_await(description); };

template <class Frame>
[[nodiscard]] auto refuse_asio_frame(Frame* frame) {
    static_assert(sizeof(Frame) == 0,
                  "lend: in an Asio coroutine, include <lend/asio.hpp>; before Boost 1.80, also "
                  "write co_await lend::async_wait(wait, asio::use_awaitable)");
    return frame->detach_thread();
}

}  // namespace lend::detail
