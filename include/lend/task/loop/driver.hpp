#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <lend/base/program/process_wide.hpp>
#include <thread>

namespace lend::detail {

/// Who runs a loop.
enum class Driver : unsigned char {
    this_thread,   // now, or last and nobody since
    other_thread,  // now, so what is posted runs soon
    unknown,
};

/// Lets one thread at a time run a loop: its owner, or between two of the owner's runs, a borrower.
class DriverLock {
public:
    /// For the owner. It waits for a borrower, whom `hurry` wakes. False if the loop is running.
    template <std::invocable Hurry>
    [[nodiscard]] bool claim(Hurry hurry) noexcept {
        const std::uint64_t self = thread_serial();
        for (std::uint64_t holder = 0; !holder_.compare_exchange_strong(holder, self); holder = 0) {
            if ((holder & borrowed) == 0 || holder == (self | borrowed)) return false;
            wanted_back_ = true;
            hurry();
            std::this_thread::sleep_for(std::chrono::microseconds(100));
        }
        last_owner_.store(self, std::memory_order_relaxed);
        wanted_back_.store(false, std::memory_order_relaxed);
        return true;
    }

    [[nodiscard]] bool try_borrow() noexcept {
        std::uint64_t nobody = 0;
        return !wanted_back_ && holder_.compare_exchange_strong(nobody, thread_serial() | borrowed);
    }

    /// The loop may be destroyed right after.
    void release() noexcept { holder_.store(0, std::memory_order_release); }

    [[nodiscard]] bool was_ever_claimed() const noexcept { return last_owner_ != 0; }
    [[nodiscard]] bool is_wanted_back() const noexcept { return wanted_back_; }
    [[nodiscard]] bool is_held_here() const noexcept {
        return (holder_.load() & ~borrowed) == thread_serial();
    }

    [[nodiscard]] Driver driver() const noexcept {
        const std::uint64_t self = thread_serial();
        const std::uint64_t holder = holder_.load() & ~borrowed;
        if (holder != 0) return holder == self ? Driver::this_thread : Driver::other_thread;
        return last_owner_.load() == self ? Driver::this_thread : Driver::unknown;
    }

private:
    static constexpr std::uint64_t borrowed = std::uint64_t{1} << 63;

    std::atomic<std::uint64_t> holder_{0};  // a thread's serial
    std::atomic<std::uint64_t> last_owner_{0};
    std::atomic<bool> wanted_back_{false};
};

}  // namespace lend::detail
