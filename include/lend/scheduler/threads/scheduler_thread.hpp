#pragma once

#include <exception>
#include <lend/base/platform/parker.hpp>
#include <lend/scheduler/scheduler.hpp>
#include <lend/scheduler/threads/job_queue.hpp>
#include <optional>
#include <string>
#include <thread>
#include <utility>

namespace lend::detail {

/// A scheduler that runs on a thread of its own until it is told to end.
class SchedulerThread final : Work, Pinned {
public:
    /// Throws what starting the thread or making the scheduler throws.
    SchedulerThread(const std::string& name, SchedulerOptions options, bool is_users)
        : notices_exit_(is_users && is_in_executable()) {
        const auto body = [this, options] { serve(options); };
        thread_ = is_users ? start_users_thread(name, body) : start_thread(name, body);
        progress_.sleep();
        if (!error_) return;
        thread_.join();
        std::rethrow_exception(error_);
    }

    ~SchedulerThread() {
        end();
        await_end(never);
    }

    [[nodiscard]] Scheduler& scheduler() noexcept { return *scheduler_; }

    /// Has the scheduler end its residents and refuse posts. It stays a valid object.
    void end() noexcept {
        if (!std::exchange(asked_, true)) loop_of(*scheduler_).post(*this);
    }

    [[nodiscard]] bool is_this_thread() const noexcept {
        return thread_.get_id() == std::this_thread::get_id();
    }

    /// After `end`, on another thread. False if it takes longer; the thread is left alone then.
    bool await_end(TimePoint deadline) noexcept {
        if (thread_.joinable() && progress_.sleep_until(deadline)) thread_.join();
        return !thread_.joinable();
    }

private:
    void run() noexcept override { over_ = true; }

    void serve(SchedulerOptions options) noexcept {
        try {
            scheduler_.emplace(options);
        } catch (...) {
            error_ = std::current_exception();
            return progress_.wake();
        }
        {
            const Driving driving;
            const Scheduler::Running running(*scheduler_);
            progress_.wake();
            const ExitNotice notice(notices_exit_);
            scheduler_->drive_until(over_);
            scheduler_->end_residents(Ending::destroyed);
        }
        progress_.wake();
    }

    const bool notices_exit_;
    std::optional<Scheduler> scheduler_;
    std::exception_ptr error_;
    Parker progress_;
    bool asked_ = false;
    bool over_ = false;
    std::thread thread_;
};

}  // namespace lend::detail
