#pragma once

#include <atomic>
#include <cstdint>
#include <lend/base/platform/clock.hpp>
#include <lend/base/platform/switch_point.hpp>

namespace lend::detail {

/// Blocks one thread until another wakes it. A wake that comes first is kept.
class Parker {
public:
    /// The sleeper may destroy the parker before this returns.
    [[gnu::noinline]] void wake() noexcept {
        switch_point();
        if (word_.exchange(woken, std::memory_order_release) == asleep) futex_wake(&word_);
        switch_point();
    }

    /// Takes the wake, or answers false once `deadline` has passed.
    bool sleep_until(TimePoint deadline) noexcept {
        switch_point();
        while (word_.exchange(asleep, std::memory_order_acquire) != woken) {
            const Duration limit = deadline == never ? forever : between(precise_now(), deadline);
            if (limit == Duration()) return false;
            futex_wait(word_, asleep, limit);
        }
        // A wake that arrived since the exchange stays.
        switch_point();
        std::uint32_t seen = asleep;
        word_.compare_exchange_strong(seen, idle, std::memory_order_relaxed);
        return true;
    }

    void sleep() noexcept { sleep_until(never); }

private:
    static constexpr std::uint32_t idle = 0;
    static constexpr std::uint32_t asleep = 1;
    static constexpr std::uint32_t woken = 2;

    std::atomic<std::uint32_t> word_{idle};
};

}  // namespace lend::detail
