#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <lend/base/platform/lock.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <optional>
#include <utility>

namespace lend::detail {

class JobRunner;

/// An object that has no thread of its own, and so keeps its timer and its jobs at a home.
class JobOwner {
public:
    /// On the home's thread: the timer has fired, or the owner has asked for a turn.
    virtual void take_turn(JobRunner& runner) noexcept = 0;
    /// On the home's thread: it is leaving. Jobs that start now still run to their end.
    virtual void home_is_leaving(JobRunner& runner, Ending why) noexcept = 0;
    /// Under the owner's lock: `Home` has picked `loop`, or with null, has none.
    virtual void moved_to(Loop* loop) noexcept = 0;

protected:
    ~JobOwner() = default;
};

/// Which endings of its home cancel a job.
enum class CancelWhen : unsigned char { run_returns, home_is_destroyed, not_at_all };

/// What came of a job. With neither a value nor an exception, it was cancelled.
template <class T>
struct JobEnd {
    std::optional<T> value{};
    std::exception_ptr exception{};
    Duration took{};
};

/// Hears how a job goes. `overdue` comes at most once, for one that outlasts its `time_allowed`.
template <class L, class T>
concept JobListener = requires(L& listener, JobEnd<T> end) {
    { listener.time_allowed } -> std::convertible_to<Duration>;
    listener.overdue();
    listener.ended(std::move(end));
};

/// An owner's presence on one executor: its one timer, and its jobs. It is an object of its own
/// because either may end first, and because an old home finishes its jobs while a new one starts.
/// Members are for the executor's thread unless they say otherwise.
class JobRunner final : Resident, Work, Timer {
public:
    /// Only the runner at home keeps the timer. An owner may have others, for jobs alone.
    explicit JobRunner(std::weak_ptr<JobOwner> owner, bool at_home = true) noexcept
        : is_home(at_home), owner_(std::move(owner)) {}

    const bool is_home;

    /// Any thread. False if `loop` does not admit it.
    [[nodiscard]] static bool attach(const std::shared_ptr<JobRunner>& runner, Loop& loop,
                                     bool by_choice) noexcept {
        const Guard guard(runner->lock_);
        runner->by_choice_ = by_choice;
        runner->leaving_ = false;
        runner->is_disowned_ = false;
        if (!loop.admit(*runner, by_choice)) return false;
        runner->loop_ = &loop;
        runner->self_ = runner;
        return true;
    }

    /// Any thread.
    [[nodiscard]] bool has_left() noexcept {
        const Guard guard(lock_);
        return loop_ == nullptr;
    }

    /// Any thread. The runner gives its owner a turn soon, or finds it gone and leaves.
    void request_turn() noexcept {
        const Guard guard(lock_);
        if (loop_ != nullptr && !std::exchange(turn_requested_, true)) loop_->post(*this);
    }

    /// Any thread. It leaves soon, as it would if its owner were gone.
    void disown() noexcept {
        is_disowned_ = true;
        request_turn();
    }

    /// Any thread, while the owner still calls this its home.
    [[nodiscard]] bool launch(Root& root) noexcept { return root.launch(*loop_, by_choice_); }

    /// Any thread.
    [[nodiscard]] bool has_jobs() const noexcept { return jobs_ > 0; }

    [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
    [[nodiscard]] bool is_leaving() const noexcept { return leaving_; }

    void set_timer(TimePoint due) noexcept {
        loop_->timers().remove(*this);
        if (due != never) loop_->timers().add(*this, due);
    }

    /// Starts the task that `make` gives. However it ends, even before it begins, `listener` hears.
    /// Gives the job, which lives until then, or null if that is now.
    template <class T, std::invocable Make, JobListener<T> Listener>
    SharedChain* start_job(Make make, CancelWhen when, Listener listener) noexcept {
        JobEnd<T> failure;
        try {
            auto* const job = new JobOf<T, Listener>(make(), *this, when, listener);
            job->start_on(*loop_);
            return job;
        } catch (...) {
            failure.exception = std::current_exception();
        }
        listener.ended(std::move(failure));
        return nullptr;
    }

    /// Cancels the jobs that an end of the home would.
    void cancel_jobs(Ending why = Ending::destroyed) noexcept {
        cancel(until_run_returns_);
        if (why != Ending::run_returns) cancel(until_destroyed_);
    }

private:
    struct Job : SharedChain, Link<Job> {
        List<Job, Job>* list = nullptr;  // while it can still be cancelled

    protected:
        ~Job() = default;
    };

    template <class T, class Listener>
    class JobOf final : public Branch<Task<T>, Job>, public RecycledObject, Timer {
    public:
        JobOf(Task<T> task, JobRunner& runner, CancelWhen when, Listener listener)
            : Branch<Task<T>, Job>(std::move(task)),
              runner_(runner),
              listener_(std::move(listener)),
              began_(runner.loop_->tick()) {
            ++runner.jobs_;
            if (when == CancelWhen::run_returns) this->list = &runner.until_run_returns_;
            if (when == CancelWhen::home_is_destroyed) this->list = &runner.until_destroyed_;
            if (this->list != nullptr) this->list->push_back(*this);
        }

    private:
        Step begin() noexcept override {
            const TimePoint due = after(this->loop().tick(), listener_.time_allowed);
            if (due != never) this->loop().timers().add(*this, due);
            return Branch<Task<T>, Job>::begin();
        }

        void expire() noexcept override { listener_.overdue(); }

        void completed(bool finished) noexcept override {
            const std::unique_ptr<JobOf> self(this);
            this->loop().timers().remove(*this);
            if (this->list != nullptr) this->list->remove(*this);
            JobEnd<T> end{.took = between(began_, this->loop().tick())};
            try {
                if (finished) end.value = this->finish();
            } catch (...) {
                end.exception = std::current_exception();
            }
            this->reset();
            listener_.ended(std::move(end));
            --runner_.jobs_;
            runner_.depart_if_done();
        }

        JobRunner& runner_;
        Listener listener_;
        TimePoint began_;
    };

    [[nodiscard]] std::shared_ptr<JobOwner> find_owner() const noexcept {
        return is_disowned_ ? nullptr : owner_.lock();
    }

    static void cancel(List<Job, Job>& jobs) noexcept {
        while (!jobs.empty()) {
            Job& job = jobs.pop_front();
            job.list = nullptr;
            job.cancel();
        }
    }

    void run() noexcept override {
        {
            const Guard guard(lock_);
            turn_requested_ = false;
        }
        expire();
    }

    void expire() noexcept override {
        if (const auto owner = find_owner()) {
            if (!leaving_) owner->take_turn(*this);
        } else {
            leaving_ = true;
        }
        depart_if_done();
    }

    bool leave(Ending why) noexcept override {
        {
            const Guard guard(lock_);  // another thread may still be in `attach`
            if (why == Ending::run_returns && !by_choice_) return false;
        }
        leaving_ = true;
        set_timer(never);
        cancel_jobs(why);
        if (const auto owner = find_owner()) owner->home_is_leaving(*this, why);
        depart_if_done();
        return true;
    }

    void depart_if_done() noexcept {
        if (!leaving_ || jobs_ > 0) return;
        set_timer(never);
        std::shared_ptr<JobRunner> self;
        const Guard guard(lock_);
        if (turn_requested_) return;
        std::exchange(loop_, nullptr)->release(*this);
        self = std::move(self_);
    }

    const std::weak_ptr<JobOwner> owner_;
    std::atomic<std::ptrdiff_t> jobs_{0};
    std::atomic<bool> is_disowned_{false};
    List<Job, Job> until_run_returns_;
    List<Job, Job> until_destroyed_;
    bool by_choice_ = false;
    bool leaving_ = false;

    Lock lock_;             // guards changes to the rest
    Loop* loop_ = nullptr;  // while it lives there
    std::shared_ptr<JobRunner> self_;
    bool turn_requested_ = false;
};

}  // namespace lend::detail
