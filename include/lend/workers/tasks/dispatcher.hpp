#pragma once

#include <cstddef>
#include <exception>
#include <lend/base/support/on_exit.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/task/foreign/bridge.hpp>
#include <lend/task/loop/pick.hpp>
#include <lend/task/queue/signal.hpp>
#include <lend/task/task.hpp>
#include <lend/workers/options.hpp>
#include <lend/workers/tasks/fallback_driver.hpp>
#include <lend/workers/tasks/teardown.hpp>
#include <list>
#include <memory>
#include <utility>

namespace lend::detail {

class TaskJob : public Link<>, public RecycledObject {
public:
    virtual ~TaskJob() = default;
    virtual Task<> start() = 0;
};

/// A caller of `exec` whose job has found no place yet.
class Submitter : public LoneWaiter<Submitter> {
public:
    std::unique_ptr<TaskJob> job;  // null once it is accepted

protected:
    using LoneWaiter::LoneWaiter;
    ~Submitter() = default;
};

/// A task pool's workers and queue. The workers share it, so it lasts until they are unwound.
class Dispatcher final : public std::enable_shared_from_this<Dispatcher> {
public:
    explicit Dispatcher(TaskPoolOptions options) : options_(std::move(options)) {
        const Validator field("TaskPoolOptions");
        field.at_least("capacity", options_.capacity, 1);
        field.at_least("queue_size", options_.queue_size, 0);
    }

    /// The first worker moves in even if it does not count yet: it notices when the executor ends.
    void start() {
        const Guard guard(lock);
        const bool has_queue = options_.queue_size > 0;
        Loop* const here = local_loop();
        awaits_caller_ = made_on_none_ = here == nullptr && options_.group == nullptr;
        loop_ = made_on_none_ && has_queue ? background_loop() : here;
        if (loop_ != nullptr || options_.group != nullptr) add_worker();
        counted_ = has_queue ? std::ssize(workers_) : 0;
    }

    /// Under the lock. Takes the job if it has a place now; throws if a worker cannot start.
    [[nodiscard]] bool try_accept(std::unique_ptr<TaskJob>& job) {
        if (awaits_caller_) move_to_first_caller();
        const OnExit noting([this] { note_caller(); });
        const bool may_queue = counted_ > 0 && queue_.size() < options_.queue_size;
        const bool queues_first = may_queue && options_.growth == Growth::when_full;
        if (idle_.empty() && !queues_first && counted_ < options_.capacity) add_worker();
        if (idle_.empty() && !may_queue) return false;
        ++unfinished_;
        if (idle_.empty()) {
            queue_.push_back(*job.release());
            return true;
        }
        counted_ = std::ssize(workers_);
        Worker& worker = idle_.pop_back();
        worker.job = std::move(job);
        ++handed_;
        worker.called.raise();
        return true;
    }

    [[nodiscard]] std::ptrdiff_t workers() const noexcept {
        const Guard guard(lock);
        return counted_;
    }

    /// Refuses new jobs and waits for the accepted ones.
    static Task<> drain(std::shared_ptr<Dispatcher> self) {
        self->close(false);
        {
            const Guard guard(self->lock);
            self->note_caller();
        }
        static_cast<void>(co_await self->drained_.raised());
    }

    /// Drops the queued jobs and unwinds the running ones.
    void cancel() noexcept {
        close(true);
        Teardown teardown(this);
        // All are told before any is waited for: one's clean-up may need what another holds.
        for (const Worker& worker : workers_) worker.task->disown();
        bool all_ended = true;
        for (Worker& worker : workers_) {
            all_ended = teardown.await(*worker.task, worker.tree) && all_ended;
            worker.task = nullptr;
        }
        // Another thread may have the last share of this, and the handler may use the owner's
        // locals.
        if (all_ended) options_.on_error = nullptr;
        drained_.raise();
    }

    mutable Lock lock;  // guards these, and all that changes below
    WaitQueue<Submitter> submitters;
    bool closed = false;

private:
    friend FallbackDriver<Dispatcher>;

    /// A worker's chain. It ends by itself only when its executor does.
    struct WorkerTask final : Bridge<Task<>> {
        WorkerTask(Task<> task, Tree& its_tree, std::weak_ptr<Dispatcher> its_owner, bool first)
            : Bridge(std::move(task)), dispatcher(std::move(its_owner)), is_first(first) {
            set_context(&its_tree, never);
        }

        [[nodiscard]] bool hears_every_return() const noexcept override { return is_first; }

        bool leave(Ending why) noexcept override {
            if (const auto self = why == Ending::run_returns ? dispatcher.lock() : nullptr) {
                self->run_returned();
            }
            return Bridge::leave(why);
        }

        void deliver() noexcept override {
            if (const auto self = dispatcher.lock()) self->worker_ended();
        }

        std::weak_ptr<Dispatcher> dispatcher;
        const bool is_first;  // on its loop
    };

    struct Worker : Link<> {
        explicit Worker(const Dispatcher* owner) noexcept : tree(owner) {}

        Tree tree;
        std::shared_ptr<WorkerTask> task;
        std::unique_ptr<TaskJob> job;  // handed over while it was idle
        Signal called;
    };

    /// A pool made on no executor takes that of its first caller. A worker that was started in the
    /// background before then has had no job, and is replaced.
    void move_to_first_caller() {
        Loop* const wanted = local_or_background_loop();
        if (wanted != loop_ && !workers_.empty()) {
            std::exchange(idle_.pop_back().task, nullptr)->disown();
            replaced_.splice(replaced_.end(), workers_);
        }
        loop_ = wanted;
        if (workers_.empty()) add_worker();
        counted_ = options_.queue_size > 0 ? 1 : 0;
        awaits_caller_ = false;
    }

    /// Under the lock. Whoever is not on the workers' executor cannot be the one to run it.
    void note_caller() noexcept {
        if (this_threads_loop() == loop_ || unfinished_ == 0) return;
        is_unattended_ = true;
        fallback_.start_if_needed(*this);
    }

    void run_returned() noexcept {
        const Guard guard(lock);
        // A `run` that only hands over a job has not promised to come back for it.
        is_unattended_ = is_unattended_ || (made_on_none_ && handed_ > 0);
        fallback_.start_if_needed(*this);
    }

    [[nodiscard]] Loop* unattended_loop() const noexcept {
        return is_unattended_ && !has_dropped_jobs_ ? loop_ : nullptr;
    }

    /// Adds an idle worker.
    void add_worker() {
        if (options_.group != nullptr) {
            loop_ = &loop_of((*options_.group)[std::ssize(workers_) % options_.group->size()]);
        }
        std::list<Worker> fresh;
        Worker& worker = fresh.emplace_back(this);
        worker.task = std::make_shared<WorkerTask>(work(shared_from_this(), worker), worker.tree,
                                                   weak_from_this(), workers_.empty());
        if (WorkerTask::start(worker.task, loop_)) {
            throw std::system_error(Errc::closed, "lend: the task pool's executor has ended");
        }
        workers_.splice(workers_.end(), fresh);
        idle_.push_back(worker);
    }

    static Task<> work(std::shared_ptr<Dispatcher> self, Worker& worker) {
        for (;;) {
            static_cast<void>(co_await worker.called.raised());
            worker.called.lower();
            for (auto job = self->handed_job(worker); job; job = self->next_job(worker)) {
                try {
                    co_await job->start();
                } catch (...) {
                    report_error(self->options_.on_error, "task pool", std::current_exception());
                }
                job = nullptr;  // its captures are gone before it counts as finished
            }
        }
    }

    /// Null if it was dropped meanwhile.
    std::unique_ptr<TaskJob> handed_job(Worker& worker) noexcept {
        const Guard guard(lock);
        --handed_;
        return std::move(worker.job);
    }

    /// After a job. With no next one, the worker is idle.
    std::unique_ptr<TaskJob> next_job(Worker& worker) noexcept {
        Wakes wakes;
        const Guard guard(lock);
        if (!submitters.empty()) {
            Submitter& oldest = submitters.pop_front();
            queue_.push_back(*oldest.job.release());
            ++unfinished_;
            wakes.grant(oldest);
        }
        if (--unfinished_ == 0) is_unattended_ = false;
        if (unfinished_ == 0 && closed) drained_.raise();
        if (!queue_.empty()) return std::unique_ptr<TaskJob>(&queue_.pop_front());
        idle_.push_back(worker);
        return nullptr;
    }

    void close(bool drops_queue) noexcept {
        List<TaskJob> dropped;
        {
            Wakes wakes;
            const Guard guard(lock);
            closed = true;
            submitters.refuse_all(Errc::closed, wakes);
            if (drops_queue && !std::exchange(has_dropped_jobs_, true)) {
                for (Worker& worker : workers_) {
                    if (worker.job) dropped.push_back(*worker.job.release());
                }
                while (!queue_.empty()) dropped.push_back(queue_.pop_front());
                unfinished_ -= dropped.size();
            }
            if (unfinished_ == 0) drained_.raise();
        }
        while (!dropped.empty()) delete &dropped.pop_front();
    }

    void worker_ended() noexcept {
        close(true);
        const Guard guard(lock);
        if (++ended_ == std::ssize(workers_)) drained_.raise();
    }

    TaskPoolOptions options_;
    Loop* loop_ = nullptr;
    std::list<Worker> workers_;  // fixed once the pool is closed
    std::list<Worker> replaced_;
    List<Worker> idle_;
    List<TaskJob> queue_;
    std::ptrdiff_t counted_ = 0;  // the workers that callers can see
    std::ptrdiff_t unfinished_ = 0;
    std::ptrdiff_t handed_ = 0;      // jobs that a worker has been given and has yet to begin
    std::ptrdiff_t ended_ = 0;       // workers whose executor has ended
    bool made_on_none_ = false;      // on no executor, and with no group
    bool awaits_caller_ = false;     // so the first caller has yet to decide where workers run
    bool is_unattended_ = false;     // the jobs must go on even if nobody runs their scheduler
    bool has_dropped_jobs_ = false;  // the pool or its executor has ended, so `loop_` may be gone
    FallbackDriver<Dispatcher> fallback_;
    Signal drained_;
};

}  // namespace lend::detail
