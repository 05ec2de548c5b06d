#pragma once

#include <cassert>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/result.hpp>
#include <lend/task/queue/waiter.hpp>
#include <utility>

// The owner's side of a queue of waiters.

namespace lend::detail {

/// Waiters to wake. Declared before the guard, it wakes them just after the lock is released.
class Wakes : Pinned {
public:
    ~Wakes() { fire(); }

    /// Wakes a waiter that is not done, so that it will `look`.
    void notify(Waiter& waiter) noexcept {
        if (!std::exchange(waiter.awake_, true)) waiters_.push(waiter);
    }

    /// The last touch: a waiter that is awake may be gone right after.
    void grant(Waiter& waiter) noexcept {
        assert(!waiter.done_);  // a wait has one outcome
        notify(waiter);
        waiter.done_.store(true, std::memory_order_release);
        switch_point();
    }

    void refuse(Waiter& waiter, Errc why) noexcept {
        waiter.refusal_ = why;
        grant(waiter);
    }

    void fire() noexcept {
        for (Waiter* waiter = waiters_.take_all(); waiter != nullptr;) {
            std::exchange(waiter, waiter->next_wake_)->wake();
        }
    }

private:
    Queue<Waiter, &Waiter::next_wake_> waiters_;
};

/// Waiters of one kind, oldest first. Its owner's lock guards it.
template <class W>
class WaitQueue : public List<W, Waiter> {
public:
    void enqueue(W& waiter) noexcept {
        this->push_back(waiter);
        waiter.fall_asleep();
    }

    void refuse(W& waiter, Errc why, Wakes& wakes) noexcept {
        this->remove(waiter);
        wakes.refuse(waiter, why);
    }

    void refuse_all(Errc why, Wakes& wakes) noexcept {
        while (!this->empty()) refuse(this->front(), why, wakes);
    }

    void grant_all(Wakes& wakes) noexcept {
        while (!this->empty()) wakes.grant(this->pop_front());
    }
};

/// A waiter whose leaving concerns nobody else in its queue. `Self` is what that queue holds.
template <class Self>
class LoneWaiter : public Waiter {
public:
    void interrupt(Errc why) noexcept final {
        Wakes wakes;
        const Guard guard(owners_lock());
        if (!done()) queue_.refuse(static_cast<Self&>(*this), why, wakes);
    }

    // What a `QueueRequest` asks of an attempt whose grant is nothing but its turn.
    [[nodiscard]] Waiter& waiter() noexcept { return *this; }
    static void forfeit() noexcept {}
    Result<void> finish() const noexcept { return refused() ? fail(refusal()) : Result<void>(); }

protected:
    LoneWaiter(Lock& lock, WaitQueue<Self>& queue) noexcept
        : Waiter(lock, nullptr), queue_(queue) {}
    ~LoneWaiter() = default;

private:
    WaitQueue<Self>& queue_;
};

/// A thread that waits for its owner to grant it a look at some condition.
struct Sleeper final : LoneWaiter<Sleeper> {
    /// Called with `lock` held, which is released while it sleeps. False at the deadline.
    static bool sleep(Lock& lock, WaitQueue<Sleeper>& queue,
                      const Deadline& deadline = {}) noexcept {
        Sleeper self(lock, queue);
        queue.enqueue(self);
        lock.unlock();
        self.block(deadline);
        lock.lock();
        return !self.refused();
    }

    Sleeper(Lock& lock, WaitQueue<Sleeper>& queue) noexcept : LoneWaiter(lock, queue) {}
};

}  // namespace lend::detail
