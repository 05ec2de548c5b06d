#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <lend/base/config.hpp>
#include <lend/base/duration.hpp>
#include <lend/base/program/modules.hpp>
#include <string>
#include <thread>
#include <utility>

// platform.hpp, for Linux.

namespace lend::detail {

[[nodiscard]] inline timespec to_timespec(Duration span) noexcept {
    constexpr long long second = 1'000'000'000;
    const long long count = span.to_chrono().count();
    timespec time{};
    time.tv_sec = static_cast<std::time_t>(count / second);
    time.tv_nsec = static_cast<long>(count % second);
    return time;
}

/// The steady clock at the kernel's last tick.
[[nodiscard, gnu::always_inline]] inline TimePoint coarse_now() noexcept {
    timespec time;  // the call fills it
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return TimePoint(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

// Spelled out, because <linux/futex.h> clashes with the copy of it in some builds of liburing.
inline constexpr int futex_wait_private = 128;
inline constexpr int futex_wake_private = 129;

inline void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t seen,
                       Duration limit) noexcept {
    // Not a `timespec`, which is wider than this call's on 32 bits with a 64-bit `time_t`.
    const Duration longest = std::chrono::hours(24);
    const timespec span = to_timespec(limit < longest ? limit : longest);
    using Field = decltype(span.tv_nsec);
    const std::array<Field, 2> time{static_cast<Field>(span.tv_sec), span.tv_nsec};
    ::syscall(SYS_futex, &word, futex_wait_private, seen, limit == forever ? nullptr : &time);
}

[[gnu::noinline]] inline void futex_wake(std::atomic<std::uint32_t>* word) noexcept {
    ::syscall(SYS_futex, word, futex_wake_private, 1);
}

/// Blocks signals on this thread for a while.
class [[nodiscard]] SignalsBlocked : Pinned {
public:
    explicit SignalsBlocked(const sigset_t& signals) noexcept {
        ::pthread_sigmask(SIG_BLOCK, &signals, &before_);
    }
    ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

    [[nodiscard]] bool was_blocked(int signal) const noexcept {
        return ::sigismember(&before_, signal) == 1;
    }

private:
    sigset_t before_{};
};

/// For a thread that is the program's. Like any, it has its creator's signal mask.
template <class F>
[[nodiscard]] std::thread start_users_thread(std::string name, F body) {
    return std::thread([name = std::move(name), body = std::move(body)]() mutable {
        ::pthread_setname_np(::pthread_self(), name.c_str());
        body();
    });
}

/// The thread blocks signals, which belong to the program, but for those that report its own fault:
/// blocked, these kill the process without its handler.
template <class F>
[[nodiscard]] std::thread start_thread(std::string name, F body) {
    sigset_t all{};
    ::sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP})
        ::sigdelset(&all, fault);
    const SignalsBlocked blocked(all);
    return start_users_thread(std::move(name), std::move(body));
}

inline void on_fork(void (*in_child)()) noexcept { ::pthread_atfork(nullptr, nullptr, in_child); }

}  // namespace lend::detail
