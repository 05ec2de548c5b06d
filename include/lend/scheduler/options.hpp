#pragma once

#include <cstddef>
#include <lend/base/platform/platform.hpp>
#include <lend/base/support/error_handler.hpp>
#include <string>

namespace lend {

enum class Backend : unsigned char {
    automatic,  // what LEND_BACKEND says; else io_uring, or epoll where that is refused
    io_uring,
    epoll,
#if LEND_PORTABLE
    portable,  // tasks and timers, and no I/O; the only one there is in such a build
#endif
};

struct SchedulerOptions {
    Backend backend = Backend::automatic;
    /// How many requests io_uring takes in one batch, 1 to 32,768. Any number may be in flight.
    std::ptrdiff_t ring_entries = 256;
};

struct ThreadPoolOptions {
    std::string name = "lend";   // threads are called name-1 to name-N
    std::ptrdiff_t threads = 2;  // 1 to 4,096
    /// Gets what an enqueued job or `on_finished` throws. By default, one line goes to stderr.
    detail::ErrorHandler on_error{};
    /// Runs after every job, on its thread, under no lock, once it no longer counts as running.
    detail::Function<void()> on_finished{};
};

struct ShutdownReport {
    std::ptrdiff_t discarded = 0;      // queued jobs that will never run
    std::ptrdiff_t still_running = 0;  // jobs asked to stop and let go, not counting the caller's
};

}  // namespace lend
