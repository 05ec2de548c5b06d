#pragma once

#include <lend/base/support/function.hpp>
#include <lend/scheduler/home/job_runner.hpp>
#include <lend/task/loop/pick.hpp>
#include <memory>
#include <utility>

namespace lend::detail {

/// Calls a function at a time, from the background scheduler: the timer of a host that lends none.
class Alarm final : public JobOwner, public std::enable_shared_from_this<Alarm>, Pinned {
public:
    explicit Alarm(Function<void()> ring) noexcept : ring_(std::move(ring)) {}

    ~Alarm() {
        if (runner_) runner_->request_turn();  // it finds its owner gone, and leaves
    }

    /// An earlier time that is set already stays. Throws if the background scheduler cannot start.
    void set(TimePoint due) {
        const Guard guard(lock_);
        if (due >= due_) return;
        if (!runner_) {
            auto runner = std::make_shared<JobRunner>(weak_from_this());
            Loop* const loop = background_loop();
            if (loop == nullptr || !JobRunner::attach(runner, *loop, false)) return;  // at exit
            runner_ = std::move(runner);
        }
        due_ = due;
        runner_->request_turn();
    }

    /// It does not ring once this has returned.
    void silence() noexcept {
        Function<void()> ring;
        const Guard guard(lock_);
        std::swap(ring, ring_);
    }

private:
    void take_turn(JobRunner& runner) noexcept override {
        const Guard guard(lock_);
        if (due_ <= precise_now()) {
            due_ = never;
            if (ring_) ring_();
        }
        runner.set_timer(due_);
    }

    void home_is_leaving(JobRunner&, Ending) noexcept override {}
    void moved_to(Loop*) noexcept override {}

    Lock lock_;  // guards the rest
    Function<void()> ring_;
    std::shared_ptr<JobRunner> runner_;
    TimePoint due_ = never;
};

}  // namespace lend::detail
