#pragma once

#include <chrono>
#include <lend/base/result.hpp>
#include <lend/scheduler/threads/thread_jobs.hpp>
#include <lend/scheduler/threads/thread_pool_state.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <tuple>
#include <type_traits>
#include <utility>

namespace lend {

/// A fixed number of threads on one queue, to keep blocking and CPU work off the loop.
/// Any thread may use it.
class ThreadPool {
    template <class F, class... Args>
    using Bound = detail::BoundJob<std::decay_t<F>, std::decay_t<Args>...>;

public:
    /// Throws `std::system_error` if a thread cannot start.
    explicit ThreadPool(ThreadPoolOptions options = {})
        : pool_(std::make_shared<detail::ThreadPoolState>(std::move(options))) {
        detail::ThreadPoolState::start(pool_);
    }
    ThreadPool(const ThreadPool&) = delete;
    ThreadPool& operator=(const ThreadPool&) = delete;

    /// Unless it was shut down, blocks until every job that it has accepted has run. After 5 s it
    /// requests stop on them.
    ~ThreadPool() {
        if (pool_->birthplace.is_inherited()) {
            detail::leave_for_exit(pool_.get());
        } else if (!pool_->is_shut_down()) {
            pool_->finish(std::chrono::seconds(5));
        }
    }

    /// Queues `void()` or `void(std::stop_token)`. Answers `closed` after shutdown.
    template <detail::ThreadCallable F>
    Result<void> enqueue(F job) {
        if (detail::is_unset(job)) return fail(std::errc::invalid_argument);
        auto queued = std::make_unique<detail::Enqueued<Bound<F>>>(Bound<F>{std::move(job), {}});
        if (!pool_->submit(*queued)) return fail(Errc::closed);
        static_cast<void>(queued.release());  // it deletes itself
        return {};
    }

    /// Gives `f(args...)`, or rethrows, on the caller's executor; `f` may take a stop token first.
    /// Cancelled while queued, it never runs; while running, it is asked to stop and awaited.
    template <class F, class... Args>
        requires detail::ThreadCallable<F, Args...>
    detail::ThreadRun<std::shared_ptr<detail::ThreadPoolState>, Bound<F, Args...>> run(
        F&& f, Args&&... args) {
        detail::refuse_fragile_temporary<F>();
        detail::refuse_fragile_arguments<Args...>();
        detail::require_callable(f, "ThreadPool::run");
        return {
            pool_,
            {std::forward<F>(f), std::tuple<std::decay_t<Args>...>(std::forward<Args>(args)...)}};
    }

    /// False while any job is queued or running.
    [[nodiscard]] bool is_idle() const noexcept { return pool_->is_idle(); }

    /// Ends at the next moment when no job is queued or running, and `on_finished` has returned. So
    /// it also waits for the jobs that jobs add. The pool stays open. On one of the pool's own
    /// threads, which it would wait for, it throws `std::logic_error`.
    Task<> until_idle() const { return await_idle(pool_); }

    /// Whether the calling thread, or `thread`, is one of this pool's.
    [[nodiscard]] bool is_worker_thread() const noexcept {
        return is_worker_thread(std::this_thread::get_id());
    }
    [[nodiscard]] bool is_worker_thread(std::thread::id thread) const noexcept {
        return pool_->is_worker_thread(thread);
    }

    /// Closes the queue and blocks until it has drained or `limit` has passed. Then discards what
    /// is queued, requests stop on what still runs, and lets those threads go. It may be called
    /// again, from several threads, and from a worker.
    ShutdownReport shutdown(Duration limit = std::chrono::seconds(5)) noexcept {
        return std::shared_ptr(pool_)->shutdown(limit);
    }

private:
    static Task<> await_idle(std::shared_ptr<detail::ThreadPoolState> pool) {
        if (pool->is_worker_thread(std::this_thread::get_id())) {
            throw std::logic_error("lend: until_idle() in a job of the same ThreadPool never ends");
        }
        co_await detail::until_raised(pool->quiet);
    }

    std::shared_ptr<detail::ThreadPoolState> pool_;
};

}  // namespace lend
