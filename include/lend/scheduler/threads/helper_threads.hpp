#pragma once

#include <chrono>
#include <cstddef>
#include <lend/scheduler/threads/thread_jobs.hpp>
#include <lend/task/queue/signal.hpp>
#include <memory>

namespace lend::detail {

/// Threads that make the blocking calls of one kind, which no loop may make. They start as calls
/// need them, up to a limit, and end once they are idle. Each kind is a `process_wide` set of its
/// own, so a name server that hangs stalls no pool's hook.
class HelperThreads : JobQueue {
public:
    static constexpr std::ptrdiff_t most = 64;  // unless a kind says otherwise

    explicit HelperThreads(const char* thread_name, std::ptrdiff_t limit = most) noexcept
        : thread_name_(thread_name), limit_(limit) {}

    /// A forked child has none of the threads.
    void after_fork() noexcept { std::construct_at(this, +thread_name_, +limit_); }

    /// Awaiting it gives `f()`, which must outlive that. A task that is cancelled waits the call
    /// out even if it has not begun, since it may be what closes a resource.
    template <std::invocable F>
    ThreadRun<HelperThreads*, BoundJob<const F&>> run(const F& f) {
        return {this, {f, {}}};
    }

    /// The job must not throw. Gives true, or throws if there is no thread and none can start.
    bool submit(ThreadJob& job) {
        Wakes wakes;
        const Guard guard(lock_);
        if (push(job, wakes) || threads_ == limit_) return true;
        try {
            start_thread(thread_name_, [this] { work(); }).detach();
            ++threads_;
        } catch (...) {
            if (threads_ == 0 && remove(job)) throw;
        }
        return true;
    }

    /// True if the job was still queued; then it never runs and is not retired.
    [[nodiscard]] bool revoke(ThreadJob& job) noexcept {
        const Guard guard(lock_);
        return remove(job);
    }

private:
    void work() noexcept {
        Deadline idle_limit;
        idle_limit.within(std::chrono::seconds(5));
        const Guard guard(lock_);
        do {
            while (!jobs_.empty()) {
                ThreadJob& job = take();
                lock_.unlock();
                job.execute({});
                job.retire();
                lock_.lock();
            }
        } while (Sleeper::sleep(lock_, idle_, idle_limit) || !jobs_.empty());
        --threads_;
    }

    const char* thread_name_;
    std::ptrdiff_t limit_;
    std::ptrdiff_t threads_ = 0;  // the lock guards it
};

/// A call that may hang, and that its callers may therefore leave. They wait for `finished`.
struct DetachedJob : ThreadJob {
    void retire() noexcept final {
        const std::shared_ptr<DetachedJob> kept = std::move(self);
        finished.raise();
    }

    Signal finished;
    std::shared_ptr<DetachedJob> self;  // set it by the time that `execute` returns

protected:
    ~DetachedJob() = default;
};

}  // namespace lend::detail
