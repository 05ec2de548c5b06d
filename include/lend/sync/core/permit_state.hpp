#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lend/base/platform/lock.hpp>
#include <lend/sync/core/permit_queue.hpp>
#include <lend/task/queue/wait_queue.hpp>
#include <utility>

namespace lend::detail {

class PermitAttempt;

/// A caller in the queue of a `Permits`.
struct PermitCaller : Waiter, Sequenced {
    PermitCaller(Lock& lock, std::ptrdiff_t count) noexcept
        : Waiter(lock, nullptr), permits(count) {}

    const std::ptrdiff_t permits;
    bool granted = false;

protected:
    ~PermitCaller() = default;
};

/// A permit queue and its lock.
struct PermitState {
    explicit PermitState(std::ptrdiff_t count) noexcept : queue(count), total(count) {}

    [[nodiscard]] bool try_take(std::ptrdiff_t count) noexcept {
        if (closed || !queue.can_take(count)) return false;
        queue.take(count);
        return true;
    }

    void serve(Wakes& wakes) noexcept {
        while (PermitCaller* const caller = queue.serve()) {
            caller->granted = true;
            wakes.grant(*caller);
        }
    }

    void refuse(PermitCaller& caller, Errc why, Wakes& wakes) noexcept {
        queue.remove(caller);
        wakes.refuse(caller, why);
    }

    void refuse_too_large(Wakes& wakes) noexcept {
        largest_request = 0;
        for (PermitCaller* next = queue.at(0); next != nullptr;) {
            PermitCaller& caller = *std::exchange(next, queue.behind(*next));
            if (caller.permits > total) {
                refuse(caller, Errc::too_large, wakes);
            } else {
                largest_request = std::max(largest_request, caller.permits);
            }
        }
    }

    void release(std::ptrdiff_t count) noexcept {
        Wakes wakes;
        const Guard guard(lock);
        queue.release(count);
        serve(wakes);
    }

    Lock lock;  // guards all below
    PermitQueue<PermitCaller, Waiter> queue;
    std::ptrdiff_t total;
    std::ptrdiff_t largest_request = 0;  // no waiter asks for more
    std::uint64_t tickets = 0;
    bool closed = false;
};

}  // namespace lend::detail
