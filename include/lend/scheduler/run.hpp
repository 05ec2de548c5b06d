#pragma once

#include <lend/scheduler/scheduler.hpp>
#include <lend/task/chain/main.hpp>
#include <memory>
#include <utility>

namespace lend {
namespace detail {

/// The scheduler behind `lend::run`, made on a thread's first call and kept until the thread ends.
class ThreadScheduler {
public:
    /// Null once the thread has begun to end.
    [[nodiscard]] static Scheduler* get() {
        ThreadState& thread = thread_state();
        if (thread.scheduler == nullptr && !thread.has_ended_scheduler) {
            [[maybe_unused]] static const bool is_hooked = (on_fork(forget), true);
            static thread_local const ThreadScheduler owner;
            thread.scheduler = new Scheduler();
        }
        return thread.has_ended_scheduler ? nullptr : thread.scheduler;
    }

    ~ThreadScheduler() {
        ThreadState& thread = thread_state();
        thread.has_ended_scheduler = true;
        // `exit` inside a task ends the thread with its scheduler still running.
        if (!thread.is_driving) delete std::exchange(thread.scheduler, nullptr);
    }

private:
    /// A forked child shares the ring's memory and must not touch it, even to destroy it.
    static void forget() noexcept {
        ThreadState& thread = thread_state();
        if (thread.scheduler != nullptr) inherited_ = std::exchange(thread.scheduler, nullptr);
        thread.loop = nullptr;
        thread.is_driving = false;
    }

    static inline Scheduler* inherited_ = nullptr;  // only so that leak checkers still reach it
};

}  // namespace detail

/// Runs `awaitable` to its end on this thread's scheduler. Cheap to repeat.
/// Inside a running task it throws `std::logic_error`.
template <detail::Awaitable A>
detail::ValueOf<A> run(A awaitable) {
    if (Scheduler* scheduler = detail::ThreadScheduler::get()) {
        return scheduler->run(std::move(awaitable));
    }
    return std::make_unique<Scheduler>()->run(std::move(awaitable));
}

}  // namespace lend
