#pragma once

#include <exception>
#include <lend/base/result.hpp>
#include <lend/scheduler/home/job_runner.hpp>
#include <lend/task/executor.hpp>
#include <lend/task/loop/pick.hpp>
#include <memory>
#include <utility>

namespace lend::detail {

/// Picks the executor on which an owner's timer and jobs run: the one that the user named, else the
/// first running one that the owner meets, else the background scheduler. When that executor ends,
/// it picks again. The owner's lock guards it.
class Home : Pinned {
public:
    explicit Home(JobOwner& owner) noexcept : owner_(owner) {}
    ~Home() { request_turn(); }

    /// `share` is whatever owns the owner. `named` may be null.
    void start(const std::shared_ptr<void>& share, Executor* named) {
        weak_owner_ = std::shared_ptr<JobOwner>(share, &owner_);
        runner_ = std::make_shared<JobRunner>(weak_owner_);
        if (named != nullptr) attach(&loop_of(*named), false);
    }

    [[nodiscard]] const std::weak_ptr<JobOwner>& owner() const noexcept { return weak_owner_; }

    /// Takes `loop`, if there is no home yet and `loop` admits it.
    void try_pick(Loop* loop) noexcept {
        try {
            attach(loop, true);
        } catch (...) {  // NOLINT(bugprone-empty-catch): `find` reports it, once it matters
        }
    }

    /// Tries this thread's executor, and falls back on the background scheduler. Throws if that
    /// cannot start. During exit it falls back only for work that `is_needed`. Null if it finds no
    /// home.
    [[nodiscard]] JobRunner* find(bool is_needed) {
        if (has_left_for_good_) return nullptr;
        attach(local_loop(), true);
        if (!is_set_) attach(is_needed ? background_loop_even_at_exit() : background_loop(), true);
        return is_set_ ? runner_.get() : nullptr;
    }

    /// Has the home, if there is one, give its owner a turn soon.
    void request_turn() noexcept {
        if (is_set_) runner_->request_turn();
    }

    /// Sees to it that a home gives the owner a turn by `due`, or at once if it `has_jobs`.
    /// Fails if that takes a home and there is none: with what `find` threw, or at exit with null.
    Result<void, std::exception_ptr> call(TimePoint due, bool has_jobs, bool is_needed) noexcept {
        // A timer that nobody needs would keep an Asio context running.
        if (due == never && std::exchange(timer_due_, never) != never) request_turn();
        if (!has_jobs && due >= timer_due_) return {};
        try {
            if (find(is_needed) == nullptr) return fail(std::exception_ptr());
        } catch (...) {
            return fail(std::current_exception());
        }
        request_turn();
        timer_due_ = earlier(timer_due_, due);
        return {};
    }

    /// The owner has set the runner's timer for `due`, as its own clock tells the time.
    void timer_is_set(TimePoint due) noexcept { timer_due_ = due; }

    /// Whether a job has begun there and not ended.
    [[nodiscard]] bool has_jobs() const noexcept { return is_set_ && runner_->has_jobs(); }

    /// For an owner that has no jobs, and whose home stands still.
    void move_out() noexcept {
        runner_->disown();
        has_left();
    }

    /// With `for_good` there is no other: what is left may belong to the thread of an event loop.
    void has_left(bool for_good = false) noexcept {
        has_left_for_good_ = for_good;
        is_set_ = false;
        timer_due_ = never;
        owner_.moved_to(nullptr);
    }

private:
    void attach(Loop* loop, bool by_choice) {
        if (is_set_ || has_left_for_good_ || loop == nullptr || loop->is_guest) return;
        // The last runner serves again, so that a `run` after the first allocates nothing.
        if (!runner_->has_left()) runner_ = std::make_shared<JobRunner>(weak_owner_);
        is_set_ = JobRunner::attach(runner_, *loop, by_choice);
        if (is_set_) owner_.moved_to(loop);
    }

    JobOwner& owner_;
    std::weak_ptr<JobOwner> weak_owner_;
    std::shared_ptr<JobRunner> runner_;
    bool is_set_ = false;
    bool has_left_for_good_ = false;
    TimePoint timer_due_ = never;
};

}  // namespace lend::detail
