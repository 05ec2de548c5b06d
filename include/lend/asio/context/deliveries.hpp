#pragma once

#include <atomic>
#include <concepts>
#include <lend/asio/context/library.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/support/on_exit.hpp>
#include <thread>
#include <utility>

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// The posts to a context that are under way, and must finish before it ends. A lock around them
/// would not do: a post may run the handler's allocator or an interruption, which may call lend.
class Deliveries {
public:
    /// Unlocks, and calls `post`. Under that lock, the caller has seen that the context is there.
    template <std::invocable Post>
    void make(Locked locked, Post post) {
        count_.fetch_add(1, std::memory_order_relaxed);
        std::move(locked).unlock();
        const OnExit done([this] { count_.fetch_sub(1, std::memory_order_release); });
        post();
    }

    void await_all() const noexcept {
        while (count_.load(std::memory_order_acquire) > 0) std::this_thread::yield();
    }

private:
    std::atomic<int> count_{0};
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
