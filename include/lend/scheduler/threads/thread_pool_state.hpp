#pragma once

#include <cstddef>
#include <exception>
#include <lend/base/program/forks.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/scheduler/options.hpp>
#include <lend/scheduler/threads/job_queue.hpp>
#include <lend/task/queue/signal.hpp>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

namespace lend::detail {

/// A thread pool's threads and queue. The threads share it, so one whose job does not end may
/// outlive the pool.
class ThreadPoolState : JobQueue {
public:
    explicit ThreadPoolState(ThreadPoolOptions options) : options_(std::move(options)) {
        const Validator field("ThreadPoolOptions");
        field.at_least("threads", options_.threads, 1);
        field.at_most("threads", options_.threads, most_threads);
        workers_.resize(static_cast<std::size_t>(options_.threads));
        note_if_quiet();
    }

    /// If a thread cannot start, ends those that did and throws.
    static void start(const std::shared_ptr<ThreadPoolState>& pool) {
        try {
            for (Worker& worker : pool->workers_) {
                worker.thread =
                    start_users_thread(thread_name(pool->options_.name, pool->started_ + 1),
                                       [pool, &worker] { pool->work(worker); });
                ++pool->started_;
                const Guard guard(pool->lock_);
                pool->by_thread_.emplace(worker.thread.get_id(), &worker);
            }
        } catch (...) {
            pool->shutdown(forever);
            throw;
        }
    }

    /// False after shutdown.
    [[nodiscard]] bool submit(ThreadJob& job) noexcept {
        Wakes wakes;
        const Guard guard(lock_);
        if (closed_) return false;
        if (std::exchange(is_quiet_, false)) quiet.lower();
        push(job, wakes);
        return true;
    }

    /// True if the job was still queued; then it never runs and is not retired.
    [[nodiscard]] bool revoke(ThreadJob& job) noexcept {
        const Guard guard(lock_);
        const bool was_queued = remove(job);
        note_if_quiet();
        return was_queued;
    }

    [[nodiscard]] bool is_idle() const noexcept {
        const Guard guard(lock_);
        return jobs_.empty() && running_ == 0;
    }

    [[nodiscard]] bool is_worker_thread(std::thread::id thread) const noexcept {
        return worker_on(thread) != nullptr;
    }

    [[nodiscard]] bool is_shut_down() const noexcept { return stop_.stop_requested(); }

    ShutdownReport shutdown(Duration limit) noexcept {
        const Worker* const self = worker_on(std::this_thread::get_id());
        const std::ptrdiff_t own = self != nullptr ? 1 : 0;
        close_and_wait(limit);

        lock_.lock();
        const ShutdownReport report{jobs_.size(), running_ - (own == 1 && self->running ? 1 : 0)};
        List<ThreadJob, ThreadJob> discarded;
        while (!jobs_.empty()) discarded.push_back(take());
        note_if_quiet();
        lock_.unlock();

        while (!discarded.empty()) discarded.pop_front().retire();
        stop_.request_stop();
        let_threads_go();
        return report;
    }

    /// Runs every job that it has accepted. Those that outlast `grace` are asked to stop. A job
    /// that calls this is not waited for, and its thread then runs what is left.
    void finish(Duration grace) noexcept {
        close_and_wait(grace);
        stop_.request_stop();
        // A job that has called `exit` may be what the others are waiting for.
        close_and_wait(is_exiting_from_task() ? grace : forever);
        let_threads_go();
    }

    const Birthplace birthplace;
    Signal quiet;  // no job is queued, and no thread is busy with one or with what follows it

private:
    struct Worker {
        std::thread thread;
        bool running = false;  // a job
        bool busy = false;     // with a job or with what follows it
    };

    [[nodiscard]] const Worker* worker_on(std::thread::id thread) const noexcept {
        const Guard guard(lock_);
        const auto found = by_thread_.find(thread);
        return found != by_thread_.end() ? found->second : nullptr;
    }

    void close_and_wait(Duration limit) noexcept {
        Deadline deadline;
        deadline.until(after(precise_now(), limit));
        const std::ptrdiff_t own = is_worker_thread(std::this_thread::get_id()) ? 1 : 0;
        const Guard guard(lock_);
        closed_ = true;
        waiting_workers_ += own;
        wake_everyone();
        // Workers that are in here must not wait for each other. Anyone else waits for them too.
        const auto drained = [&] { return ended_ + (own == 1 ? waiting_workers_ : 0) >= started_; };
        while (!drained() && Sleeper::sleep(lock_, drainers_, deadline)) {
        }
        waiting_workers_ -= own;
    }

    void note_if_quiet() noexcept {
        if (jobs_.empty() && busy_ == 0 && !std::exchange(is_quiet_, true)) quiet.raise();
    }

    void work(Worker& self) noexcept {
        const ExitNotice notice(is_in_executable());
        const std::stop_token token = stop_.get_token();
        lock_.lock();
        while (!jobs_.empty() || !closed_) {
            if (jobs_.empty()) {
                Sleeper::sleep(lock_, idle_);
                continue;
            }
            ThreadJob& job = take();
            self.running = self.busy = true;
            ++running_;
            ++busy_;
            lock_.unlock();
            guarded([&] { job.execute(token); });
            lock_.lock();
            self.running = false;
            --running_;
            lock_.unlock();
            job.retire();
            if (options_.on_finished) guarded(options_.on_finished);
            lock_.lock();
            self.busy = false;
            --busy_;
            note_if_quiet();
        }
        by_thread_.erase(std::this_thread::get_id());  // a later thread may get this id
        ++ended_;
        wake_everyone();
        lock_.unlock();
    }

    template <class F>
    void guarded(const F& f) const noexcept {
        try {
            f();
        } catch (...) {
            report_error(options_.on_error, options_.name.c_str(), std::current_exception());
        }
    }

    void wake_everyone() noexcept {
        Wakes wakes;
        idle_.grant_all(wakes);
        drainers_.grant_all(wakes);
    }

    /// The queue is closed, and empty unless all are busy. So a thread that is not is about to end.
    void let_threads_go() noexcept {
        if (const Guard guard(lock_); std::exchange(let_go_, true)) return;
        for (Worker& worker : workers_) {
            if (!worker.thread.joinable()) continue;
            lock_.lock();
            const bool busy = worker.busy;
            lock_.unlock();
            busy ? worker.thread.detach() : worker.thread.join();
        }
    }

    const ThreadPoolOptions options_;
    std::stop_source stop_;
    std::ptrdiff_t started_ = 0;

    // The lock guards all below, but for the threads.
    WaitQueue<Sleeper> drainers_;
    std::vector<Worker> workers_;
    std::unordered_map<std::thread::id, const Worker*> by_thread_;
    std::ptrdiff_t running_ = 0;
    std::ptrdiff_t busy_ = 0;
    std::ptrdiff_t ended_ = 0;
    std::ptrdiff_t waiting_workers_ = 0;
    bool is_quiet_ = false;
    bool closed_ = false;
    bool let_go_ = false;
};

}  // namespace lend::detail
