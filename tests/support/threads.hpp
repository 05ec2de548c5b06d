#pragma once

#include <lend/task.hpp>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <thread>

#include "support/foreign.hpp"

namespace lend::test {

/// Only turns a hang into a failure; no test comes near it when it passes.
inline constexpr std::chrono::seconds patience{60};

/// Blocks until another thread has made the condition true; false if it never does.
template <class Condition>
bool eventually(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return true;
}

inline Task<std::thread::id> current_thread() { co_return this_thread(); }

/// By the time that this returns, that thread has run what was ready there.
inline std::thread::id background_thread() {
    return run(detail::On<Task<std::thread::id>>(*detail::background_loop(), current_thread()));
}

/// 0 off Linux, where a comparison of two counts so shows nothing.
inline std::ptrdiff_t thread_count() {
    std::error_code absent;
    return std::distance(std::filesystem::directory_iterator("/proc/self/task", absent), {});
}

inline bool blocks_signals() {
#if LEND_PORTABLE
    return false;
#else
    sigset_t mask;
    ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGCHLD, SIGALRM, SIGUSR1}) {
        if (::sigismember(&mask, number) != 1) return false;
    }
    return true;
#endif
}

}  // namespace lend::test
