#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <lend/base/config.hpp>
#include <lend/base/duration.hpp>
#include <mutex>
#include <new>
#include <string>
#include <thread>
#include <utility>

// platform.hpp, in standard C++.

// Only the dynamic linker can merge the copies that shared libraries have of a header's variables.
#define LEND_DETAIL_PER_MODULE LEND_DETAIL_SHARED

namespace lend::detail {

[[nodiscard]] inline TimePoint coarse_now() noexcept { return std::chrono::steady_clock::now(); }

/// Where threads sleep whose words' addresses hash alike. `std::atomic::wait` takes no time limit.
struct FutexBucket {
    /// The buckets are never destroyed, since threads may sleep in them during exit.
    [[nodiscard]] LEND_DETAIL_SHARED static FutexBucket& of(const void* word) noexcept {
        using Buckets = std::array<FutexBucket, 61>;
        alignas(Buckets) static unsigned char room[sizeof(Buckets)];
        static Buckets& buckets = *new (room) Buckets;
        return buckets[reinterpret_cast<std::uintptr_t>(word) % buckets.size()];
    }

    std::mutex mutex;
    std::condition_variable woken;
};

inline void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t seen,
                       Duration limit) noexcept {
    FutexBucket& bucket = FutexBucket::of(&word);
    std::unique_lock lock(bucket.mutex);
    if (word.load(std::memory_order_relaxed) != seen) return;
    const Duration longest = std::chrono::hours(24);  // more could overflow the library's clock
    bucket.woken.wait_for(lock, (limit < longest ? limit : longest).to_chrono());
}

inline void futex_wake(std::atomic<std::uint32_t>* word) noexcept {
    FutexBucket& bucket = FutexBucket::of(word);
    // A sleeper holds this from its look at the word until it sleeps.
    const std::lock_guard guard(bucket.mutex);
    bucket.woken.notify_all();
}

/// Standard C++ can neither name a thread nor block its signals.
template <class F>
[[nodiscard]] std::thread start_thread(const std::string&, F body) {
    return std::thread(std::move(body));
}

template <class F>
[[nodiscard]] std::thread start_users_thread(const std::string& name, F body) {
    return start_thread(name, std::move(body));
}

/// Nor does it know of `fork`, so a child must not use lend.
inline void on_fork(void (*)()) noexcept {}

// Nor can it tell these two. With these answers, no program that ends rightly is taken for misuse.
[[nodiscard]] inline bool has_static_storage(const void*) noexcept { return true; }
[[nodiscard]] inline bool is_in_executable() noexcept { return true; }

}  // namespace lend::detail
