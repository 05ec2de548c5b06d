#pragma once

#include <cstddef>
#include <lend/task/queue/queued.hpp>
#include <lend/workers/tasks/dispatcher.hpp>
#include <lend/workers/tasks/task_jobs.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace lend {

/// Bounds how many coroutines run at once, and pushes back on those who submit more.
/// Workers run on the executor where the pool was made, or spread over a group. Any thread may use
/// it.
class TaskPool {
public:
    /// With a queue it starts a worker, and throws `std::system_error` if that has no thread.
    explicit TaskPool(TaskPoolOptions options = {})
        : dispatcher_(std::make_shared<detail::Dispatcher>(std::move(options))) {
        dispatcher_->start();
    }
    TaskPool(const TaskPool&) = delete;
    TaskPool& operator=(const TaskPool&) = delete;

    /// Cancels the accepted jobs, and blocks until they are unwound. It leaves the caller's own
    /// job, and one that awaits what only this thread may be able to finish: see the manual.
    ~TaskPool() { dispatcher_->cancel(); }

    /// Ends once the job is accepted, oldest caller first. A job that is refused never runs.
    /// `f` and `args` are copied or moved, and live as long as the job.
    template <class F, class... Args>
        requires std::is_invocable_r_v<Task<>, std::decay_t<F>&, std::decay_t<Args>...>
    detail::QueuedWait<detail::ExecRequest> exec(F&& f, Args&&... args) {
        detail::refuse_fragile_temporary<F>();
        detail::refuse_fragile_arguments<Args...>();
        detail::require_callable(f, "TaskPool::exec");
        using Job = detail::BoundTask<std::decay_t<F>, std::decay_t<Args>...>;
        return detail::QueuedWait<detail::ExecRequest>(
            {dispatcher_, std::make_unique<Job>(std::in_place, std::forward<F>(f),
                                                std::forward<Args>(args)...)});
    }

    /// How many workers have started. None ever retires.
    [[nodiscard]] std::ptrdiff_t workers() const noexcept { return dispatcher_->workers(); }

    /// Once awaited, answers `closed` to new and waiting jobs, and ends when the accepted ones
    /// have.
    Task<> drain() { return detail::Dispatcher::drain(dispatcher_); }

private:
    std::shared_ptr<detail::Dispatcher> dispatcher_;
};

}  // namespace lend
