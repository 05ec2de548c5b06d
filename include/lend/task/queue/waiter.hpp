#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <concepts>
#include <lend/base/containers/list.hpp>
#include <lend/base/errc.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/platform/parker.hpp>
#include <lend/task/chain/chain.hpp>
#include <lend/task/chain/deadline.hpp>
#include <thread>
#include <utility>

// The library's one waiter. Permits, channels, pools and signals all queue it.
//
// Whoever owns the queue decides each wait's single outcome under its own lock: a grant, a refusal,
// a deadline and a cancellation all go through that lock, and the first to get there stands. The
// waiter is woken after the lock is released, on its own executor or thread.

namespace lend::detail {

class Wakes;

class Waiter : public Link<Waiter>, Wait, Timer {
public:
    /// Any thread. Ends the wait with `why`, unless it has an outcome already.
    virtual void interrupt(Errc why) noexcept = 0;

    /// Once true, the outcome may be read without the lock.
    [[nodiscard]] bool done() const noexcept {
        switch_point();
        return done_.load(std::memory_order_acquire);
    }
    [[nodiscard]] bool refused() const noexcept { return refusal_ != Errc{}; }
    [[nodiscard]] Errc refusal() const noexcept { return refusal_; }
    /// How long the wait was allowed to take.
    [[nodiscard]] Duration limit() const noexcept { return limit_; }

    /// Under the owner's lock: the loop that it waits on, or null. One who has no chain yet is
    /// taken to be on this thread while it is awake.
    [[nodiscard]] Loop* loop() const noexcept {
        if (chain_ != nullptr) return &chain_->loop();
        return awake_ ? this_threads_loop() : nullptr;
    }

    /// Answers a wait that never joined a queue.
    void refuse(Errc why) noexcept {
        refusal_ = why;
        done_.store(true, std::memory_order_relaxed);
    }

    /// Under the owner's lock. From here on an outcome must wake the waiter.
    void fall_asleep() noexcept {
        assert(awake_ && !done_);
        awake_ = false;
    }

    /// Grants a waiter who is asleep, and wakes it once `held` is released: `Wakes` for just one.
    /// The grant must not be one that `stands`.
    [[gnu::always_inline]] void grant_and_unlock(Locked held) noexcept {
        assert(!awake_ && !done_ && !stands());
        awake_ = true;
        done_.store(true, std::memory_order_release);
        if (chain_ == nullptr || &chain_->loop() != current_loop()) {
            return unlock_and_wake(std::move(held));
        }
        armed() || can_detach_ ? chain_->loop().post_here(*chain_) : chain_->proceed_soon();
        std::move(held).unlock();
    }

    /// Counts time that has gone by already toward the limit, which has yet to start.
    void count_as_waited(Duration span) noexcept { spent_ = span; }
    [[nodiscard]] Duration waited() const noexcept { return spent_; }

    /// For a waiter that has work to do before it can sleep. Its limit counts from now, so the time
    /// that this takes is part of it. True if the wait is done.
    [[nodiscard]] bool look_first(const Deadline& deadline) noexcept {
        if (!deadline.limits()) return look();
        const TimePoint began = start_limit(exact_now(this_threads_loop()), deadline);
        if (look()) return true;
        spent_ = between(began, exact_now(this_threads_loop()));
        return false;
    }

    /// For the waiter's own thread: whether its limit has passed, though no timer has said so yet.
    [[nodiscard]] bool is_past_limit() noexcept {
        if (limit_ == forever) return false;
        const TimePoint now = exact_now(this_threads_loop());  // which stamps the timer
        return now >= (armed() ? due() : due_);
    }

    /// Under the owner's lock, or on the waiter's own thread: whether a limit around its task has
    /// passed. If so the task is cancelled, or is about to be.
    [[nodiscard]] bool is_past_enclosing_limit() const noexcept {
        if (chain_ == nullptr || chain_->deadline() == never) return false;
        return chain_->loop().clock() >= chain_->deadline();
    }

    /// Limits a wait that is about to be suspended.
    [[gnu::always_inline]] void arm(Loop& loop, Duration span) noexcept {
        limit_ = span;
        if (span <= spent_) return interrupt(Errc::timed_out);
        if (span != forever)
            loop.timers().add_unstamped(*this, span.to_chrono() - spent_.to_chrono());
    }

    [[gnu::always_inline]] void arm(Loop& loop, const Deadline& deadline) noexcept {
        if (deadline.is_relative()) return arm(loop, deadline.span());
        arm_exactly(loop, deadline);
    }

    /// Suspends the waiter's chain until the wait is done.
    [[gnu::always_inline]] Step suspend(Chain& chain) noexcept {
        // A hook that ran on the way here may have cancelled the chain.
        if (chain.cancelled()) [[unlikely]] {
            withdraw();
        }
        return chain.suspend(*this);
    }

    /// Blocks this thread until the wait is done. For a waiter that has no chain.
    void block(const Deadline& deadline) noexcept {
        due_ = never;
        if (deadline.limits()) start_limit(precise_now(), deadline);
        if (is_exiting_thread()) stir(false);  // the wait may need that thread again
        do {
            for (;;) {
                const TimePoint stir_at = nap() == forever ? never : after(precise_now(), nap());
                if (parker_.sleep_until(earlier(due_, stir_at))) break;
                if (due_ <= stir_at) {
                    interrupt(Errc::timed_out);
                    parker_.sleep();
                    break;
                }
                stir(true);
            }
        } while (!is_done_after_wake());
    }

    /// Ends a wait that has no chain, and cannot get one.
    void give_up(Errc why) noexcept {
        interrupt(why);
        block({});
    }

    /// Gives a chain to a waiter that queued without one. If it `can_detach`, cancelling that chain
    /// only detaches it again, and the waiter keeps its place.
    Step attach(Chain& chain, const Deadline& deadline, bool can_detach) noexcept {
        can_detach_ = can_detach;
        if (!while_asleep([&] { chain_ = &chain; })) return Step::proceed;
        arm(chain.loop(), deadline);
        return suspend(chain);
    }

    /// For a waiter that queued without a chain, and has no thread to block either. Each wake runs
    /// `listener`, on the waker's thread. Its owner must interrupt it at `due`, which this sets.
    /// False if the wait is done already, and then no wake comes.
    [[nodiscard]] bool listen(Work& listener, const Deadline& deadline, TimePoint& due) noexcept {
        due_ = never;
        if (deadline.limits() &&
            start_limit(exact_now(this_threads_loop()), deadline) + spent_.to_chrono() >= due_)
            interrupt(Errc::timed_out);
        due = due_;
        return while_asleep([&] {
            listener_ = &listener;
            has_listener_ = true;
        });
    }

    /// For a waiter with no chain that has been woken. If it is not done, it is asleep again.
    [[nodiscard]] bool is_done_after_wake() noexcept { return done() || look(); }

protected:
    /// Without a chain, the waiter is a thread's.
    [[gnu::always_inline]] Waiter(Lock& owners_lock, Chain* chain) noexcept
        : lock_(owners_lock), chain_(chain) {}
    ~Waiter() = default;

    /// For a waiter that was notified: does what it was woken for, then answers whether it is done.
    /// If not, it has fallen asleep again.
    [[nodiscard]] virtual bool look() noexcept { return true; }

    /// How long a blocked thread sleeps before it calls `stir`, which may end the wait.
    [[nodiscard]] virtual Duration nap() const noexcept { return forever; }
    virtual void stir(bool /*has_slept*/) noexcept {}

    /// Whether a grant cannot be taken back, and so must reach even a cancelled caller.
    [[nodiscard]] virtual bool stands() const noexcept { return false; }

    [[nodiscard]] Lock& owners_lock() const noexcept { return lock_; }

    /// For a waiter that was made before its chain was known, and has not queued yet.
    void belong_to(Chain* chain) noexcept { chain_ = chain; }

private:
    friend Wakes;

    /// Calls `change` under the lock, once the waiter is asleep. False if it is done first.
    template <std::invocable Change>
    bool while_asleep(Change change) noexcept {
        do {
            {
                const Guard guard(lock_);
                if (!awake_) {
                    change();
                    return true;
                }
            }
            parker_.sleep();  // the wake is on its way, if it has not landed
        } while (!is_done_after_wake());
        return false;
    }

    /// A plain thread steps aside for the one it woke. Otherwise, with more threads than cores, it
    /// would queue again at once, and from then on every grant would cost a context switch.
    [[gnu::noinline]] void unlock_and_wake(Locked held) noexcept {
        std::move(held).unlock();
        if (chain_ != nullptr || has_listener_) return wake();
        parker_.wake();
        if (current_loop() == nullptr) std::this_thread::yield();
    }

    [[gnu::noinline]] void arm_exactly(Loop& loop, const Deadline& deadline) noexcept {
        const TimePoint now = loop.tick();
        start_limit(now, deadline);
        if (due_ <= now) return interrupt(Errc::timed_out);
        loop.timers().add(*this, due_);
    }

    /// Gives the time at which the wait began.
    TimePoint start_limit(TimePoint now, const Deadline& deadline) noexcept {
        const TimePoint began = now - spent_.to_chrono();
        due_ = deadline.from(began);
        limit_ = left(began, due_);
        return began;
    }

    [[gnu::noinline]] void withdraw() noexcept {
        if (!can_detach_) return interrupt(Errc::cancelled);
        const Guard guard(lock_);
        if (!awake_ && chain_ != nullptr) std::exchange(chain_, nullptr)->wake();
    }

    void expire() noexcept final { interrupt(Errc::timed_out); }
    void cancel(Cancellation&) noexcept final { withdraw(); }

    Step woken(Chain& chain) noexcept final {
        if (!done() || chain.cancelled()) [[unlikely]] {
            return woken_otherwise(chain);
        }
        chain.loop().timers().remove(*this);
        return Step::proceed;
    }

    [[gnu::noinline]] Step woken_otherwise(Chain& chain) noexcept {
        const bool detached = chain_ == nullptr;
        if (!detached && !done() && !look()) return suspend(chain);
        chain.loop().timers().remove(*this);
        if (detached) return Step::unwind;
        const bool wins = can_detach_ || (stands() && !refused());
        return chain.cancelled() && !wins ? Step::unwind : Step::proceed;
    }

    [[gnu::always_inline]] void wake() noexcept {
        if (chain_ != nullptr) {
            chain_->wake();
        } else if (has_listener_) {
            listener_->run();
        } else {
            parker_.wake();
        }
    }

    Lock& lock_;
    Chain* chain_;    // changes under the lock, and only while the waiter is asleep
    Work* listener_;  // likewise; meaningful only with `has_listener_`
    Waiter* next_wake_;
    Duration limit_ = forever;
    Duration spent_{};  // of the limit, before it was armed
    TimePoint due_;     // of a limit that has no timer
    Parker parker_;
    Errc refusal_{};
    std::atomic<bool> done_{false};
    bool awake_ = true;  // running, or with a wake on its way; guarded by the lock
    bool can_detach_ = false;
    bool has_listener_ = false;
};

}  // namespace lend::detail
