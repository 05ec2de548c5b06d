#pragma once

#include <lend/base/support/error_handler.hpp>
#include <lend/scheduler/group.hpp>
#include <lend/workers/elastic/condition.hpp>
#include <lend/workers/scaling.hpp>
#include <vector>

namespace lend {

enum class Growth : unsigned char {
    when_full,  // another worker starts only when the queue is full
    eager,      // workers start before anything is queued
};

struct TaskPoolOptions {
    std::ptrdiff_t capacity = 8;  // the most workers
    std::ptrdiff_t queue_size = 0;
    Growth growth = Growth::when_full;
    SchedulerGroup* group = nullptr;  // spreads the workers over it; it must outlive the pool
    /// Gets what a job throws. By default, one line goes to stderr.
    detail::ErrorHandler on_error{};
};

struct ElasticPoolOptions {
    std::ptrdiff_t min = 1;  // the floor: these first members always run
    std::ptrdiff_t max = 1;  // at most 65,536
    /// `Decision(const Load&)`. It must not wait.
    detail::ScalingPolicy policy = DeferredShrink();
    Duration stop_timeout = std::chrono::seconds(2);  // then a member is cancelled, and at fault
    bool cancel = false;                              // stop members by cancelling them; no fault
    Executor* executor = nullptr;                     // for the members; else the supervisor's
    /// Each a `Dependency` or its `up()`, a `PerMember`, a `SharedValue` or another `ElasticPool`.
    std::vector<detail::Need> needs{};
};

}  // namespace lend
