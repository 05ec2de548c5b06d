#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <lend/base/config.hpp>
#include <lend/base/platform/clock.hpp>
#include <lend/base/platform/switch_point.hpp>

namespace lend::detail {

inline void relax_cpu() noexcept {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

/// A lock for short sections: one atomic exchange to take, one plain store to release.
///
/// It spins briefly and then sleeps. The plain store lets `unlock` miss a thread that falls asleep
/// at that very instant, so sleepers look again after a moment of their own accord.
class Lock {
public:
    [[gnu::always_inline]] void lock() noexcept {
        if (!try_lock()) [[unlikely]] {
            contend();
        }
    }

    [[nodiscard, gnu::always_inline]] bool try_lock() noexcept {
        switch_point();
        return held_.exchange(1, std::memory_order_acquire) == 0;
    }

    [[gnu::always_inline]] void unlock() noexcept {
        // Read first: once the lock is free, its next holder may destroy it.
        const bool wanted = wants_wake_.load(std::memory_order_relaxed);
        if (wanted) [[unlikely]] {
            unlock_and_wake();
        } else {
            held_.store(0, std::memory_order_release);
        }
        switch_point();
    }

private:
    [[gnu::noinline]] void contend() noexcept {
        // Backing off lets the holder run several sections on a warm cache line.
        for (int pauses = 4; pauses <= 256; pauses *= 2) {
            for (int i = 0; i < pauses; ++i) relax_cpu();
            if (take_if_free()) return;
        }
        sleepers_.fetch_add(1);
        while (!take_if_free()) {
            wants_wake_.store(true);
            futex_wait(held_, 1, std::chrono::microseconds(500));
        }
        wants_wake_.store(sleepers_.fetch_sub(1) > 1, std::memory_order_relaxed);
    }

    /// One wake is enough until the sleeper has run. It asks for the next, for itself or the
    /// others.
    [[gnu::noinline]] void unlock_and_wake() noexcept {
        wants_wake_.store(false, std::memory_order_relaxed);
        held_.store(0, std::memory_order_release);
        futex_wake(&held_);
    }

    bool take_if_free() noexcept {
        return held_.load(std::memory_order_relaxed) == 0 &&
               held_.exchange(1, std::memory_order_acquire) == 0;
    }

    std::atomic<std::uint32_t> held_{0};
    std::atomic<std::uint16_t> sleepers_{0};
    std::atomic<bool> wants_wake_{false};
};

class [[nodiscard]] Guard : Pinned {
public:
    template <std::derived_from<Lock> L>
    explicit Guard(L& lock) noexcept : lock_(lock) {
        lock.lock();
    }
    ~Guard() { lock_.unlock(); }

private:
    Lock& lock_;
};

/// Proof that a lock is held. A function that takes one by value releases the lock. It has no
/// destructor, so it travels in a register.
class [[nodiscard("the lock stays held until it is unlocked")]] Locked {
public:
    template <std::derived_from<Lock> L>
    [[gnu::always_inline]] explicit Locked(L& lock) noexcept : lock_(&lock) {
        lock.lock();
    }
    /// For a lock that `try_lock` has taken.
    [[gnu::always_inline]] static Locked adopt(Lock& lock) noexcept { return Locked(&lock); }
    Locked(Locked&&) = default;
    Locked& operator=(Locked&&) = default;

    [[gnu::always_inline]] void unlock() && noexcept { lock_->unlock(); }

private:
    explicit Locked(Lock* held) noexcept : lock_(held) {}

    Lock* lock_;
};

}  // namespace lend::detail
