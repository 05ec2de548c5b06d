#pragma once

#include <cstddef>
#include <lend/base/platform/platform.hpp>
#include <lend/scheduler/backend/poller.hpp>
#include <memory>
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

namespace detail {

struct OpenedBackend {
    std::unique_ptr<Poller> poller;
    Backend kind;
    std::string fallback_reason;
};

}  // namespace detail
}  // namespace lend
