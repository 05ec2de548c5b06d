#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <lend/base/program/forks.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/scheduler/threads/job_queue.hpp>
#include <lend/scheduler/threads/scheduler_thread.hpp>
#include <memory>
#include <stdexcept>
#include <vector>

namespace lend {

/// Threads that run one scheduler each. Send them work with `lend::on(group[i], task)`; a task
/// stays on the scheduler where it started.
class SchedulerGroup {
public:
    /// Throws `std::invalid_argument` unless there are 1 to 4,096 threads.
    template <std::integral Count>
    explicit SchedulerGroup(Count threads, SchedulerOptions options = {}) {
        const std::ptrdiff_t count = detail::to_count(threads);
        if (count < 1) throw std::invalid_argument("lend: a SchedulerGroup needs 1 thread or more");
        detail::Validator("SchedulerGroup").at_most("threads", count, detail::most_threads);
        while (size() < count) {
            threads_.push_back(std::make_unique<detail::SchedulerThread>(
                detail::thread_name("lend", size() + 1), options, true));
        }
    }
    SchedulerGroup(const SchedulerGroup&) = delete;
    SchedulerGroup& operator=(const SchedulerGroup&) = delete;

    /// Unwinds the tasks that are still there, and joins the threads.
    ~SchedulerGroup() {
        if (birthplace_.is_inherited()) {
            leave_threads();
            return;
        }
        bool is_inside = false;
        for (const auto& thread : threads_) is_inside = is_inside || thread->is_this_thread();
        if (is_inside && !detail::is_exiting_from_task() && !detail::has_static_storage(this)) {
            detail::die("a SchedulerGroup cannot be destroyed on one of its own threads");
        }
        // All end before any is destroyed: what unwinds on one may still post to another.
        for (const auto& thread : threads_) thread->end();

        // A task that has called `exit` never ends, and neither does one that awaits it.
        const bool is_stuck = is_inside || detail::is_exiting_from_task();
        const detail::TimePoint deadline =
            is_stuck ? detail::precise_now() + std::chrono::seconds(1) : detail::never;
        bool all_ended = !is_inside;
        for (const auto& thread : threads_) {
            all_ended = !thread->is_this_thread() && thread->await_end(deadline) && all_ended;
        }
        if (!all_ended) leave_threads();
    }

    [[nodiscard]] std::ptrdiff_t size() const noexcept { return std::ssize(threads_); }

    /// Throws `std::out_of_range` for an index that is not below `size()`.
    template <std::integral Index>
    [[nodiscard]] Scheduler& operator[](Index index) const {
        return threads_.at(static_cast<std::size_t>(index))->scheduler();
    }

private:
    void leave_threads() noexcept {
        for (auto& thread : threads_) detail::leave_for_exit(thread.release());
    }

    detail::Birthplace birthplace_;
    std::vector<std::unique_ptr<detail::SchedulerThread>> threads_;
};

}  // namespace lend
