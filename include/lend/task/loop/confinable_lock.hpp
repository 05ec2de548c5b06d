#pragma once

#include <atomic>
#include <cstdint>
#include <lend/base/platform/lock.hpp>
#include <lend/task/loop/loop.hpp>
#include <thread>

namespace lend::detail {

/// A lock that can be confined to the thread of one loop, its home. From the home's first turn on,
/// it skips the lock while it runs, and its `unlock` only stores what is there already. Everyone
/// else takes the lock, and then aborts if on the wrong thread. `try_lock` makes no such check.
class ConfinableLock : public Lock {
public:
    [[gnu::always_inline]] void lock() noexcept { is_confined() ? lock_confined() : Lock::lock(); }

    /// For a path on which each instruction counts. `loop` is this thread's, or null. Unless it
    /// turns out to be the home, `check_thread` must follow.
    [[gnu::always_inline]] Locked lock_unchecked(const Loop* loop) noexcept {
        if (!is_skipped_by(loop)) Lock::lock();
        return Locked::adopt(*this);
    }

    [[nodiscard, gnu::always_inline]] bool is_skipped_by(const Loop* loop) const noexcept {
        return loop == skipped_by_;
    }

    [[gnu::always_inline]] void check_thread(const Loop* loop) const noexcept {
        if (is_confined() && !is_skipped_by(loop)) require_home_thread();
    }

    /// While it is held. The calling thread may go on using it until `home` first runs. `unconfine`
    /// must come before `home` ends.
    void confine_to(Loop& home) noexcept {
        maker_ = thread_serial();
        home_.store(&home, std::memory_order_release);
    }

    /// In the home's turn, while it is held. From now on the home skips it.
    void begin_skipping() noexcept {
        if (!is_confined() || is_being_skipped()) return;
        const Guard guard(keeps_home_);
        if (is_confined()) skipped_by_ = home_.load(std::memory_order_acquire);
    }

    /// Any thread. Makes it a lock like any other, if nobody has begun to skip it.
    void unconfine_unless_skipped() noexcept {
        const Guard guard(keeps_home_);
        if (!is_being_skipped()) home_.store(nullptr, std::memory_order_release);
    }

    /// On the home's thread, while it is not held. From now on it is a lock like any other.
    void unconfine() noexcept {
        if (!is_confined()) return;
        const Guard guard(keeps_home_);
        skipped_by_ = this;
        home_.store(nullptr, std::memory_order_release);
    }

    /// Any thread. Posts `work` to the home, or answers false if this thread may take the lock.
    [[nodiscard]] bool send_home(Work& work) noexcept {
        for (;; std::this_thread::yield()) {  // a home that refuses is about to set it free
            const Guard guard(keeps_home_);
            Loop* const home = home_.load(std::memory_order_acquire);
            if (home == nullptr || home == current_loop()) return false;
            // A host may start a turn on another thread at any moment.
            if (!home->is_hosted && home->driver() == Driver::this_thread) return false;
            if (home->try_post(work)) return true;
        }
    }

private:
    [[nodiscard, gnu::always_inline]] bool is_confined() const noexcept {
        return home_.load(std::memory_order_relaxed) != nullptr;
    }

    [[nodiscard]] bool is_being_skipped() const noexcept { return skipped_by_ != this; }

    /// A host runs the user's code too, and before its first turn, on a thread that is not known.
    [[nodiscard]] bool is_thread_of(const Loop& home) const noexcept {
        return home.driver() == Driver::this_thread ||
               (!home.has_ever_run() && (home.is_hosted || maker_ == thread_serial()));
    }

    [[gnu::noinline]] void lock_confined() noexcept {
        if (is_skipped_by(current_loop())) return;
        Lock::lock();
        require_home_thread();
    }

    [[gnu::noinline]] void require_home_thread() const noexcept {
        const Loop* const home = home_.load(std::memory_order_acquire);
        if (home != nullptr && !is_thread_of(*home))
            die("a confined pool is used from a thread that is not its home's");
    }

    // The home, once it skips the lock. Until then `this`, since null means a thread with no loop.
    const void* skipped_by_ = this;
    std::atomic<Loop*> home_{nullptr};
    Lock keeps_home_;
    std::uint64_t maker_ = 0;
};

}  // namespace lend::detail
