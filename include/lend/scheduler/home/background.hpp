#pragma once

#include <chrono>
#include <cstdlib>
#include <lend/base/platform/lock.hpp>
#include <lend/scheduler/threads/scheduler_thread.hpp>
#include <memory>
#include <utility>

namespace lend::detail {

/// The one scheduler thread that the library starts on first need. It is never destroyed, so
/// whatever runs during exit may still post to it, and be refused.
class Background {
public:
    static constexpr const char* singleton_name = "background scheduler";

    /// Exit waits for the jobs that a static object's destructor starts `even_at_exit`, before it
    /// destroys the next object.
    [[nodiscard]] static Loop* loop(bool even_at_exit) {
        Background& self = instance();
        const Guard guard(self.lock_);
        const bool may_go_on = self.running_ || is_exiting_thread();
        return !self.was_parked_ || (even_at_exit && may_go_on) ? &self.start() : nullptr;
    }

    /// A forked child has no such thread and must not touch its ring. It may start its own.
    void after_fork() noexcept {
        Thread* const inherited = newest_;
        std::construct_at(this)->newest_ = inherited;
    }

private:
    struct Thread {
        explicit Thread(Thread* its_predecessor) : predecessor(its_predecessor) {}

        SchedulerThread thread{"lend-home", {}, false};
        Thread* predecessor;  // only so that leak checkers still reach it
    };

    static Background& instance() noexcept { return process_wide<Background>(); }

    Loop& start() {
        if (!running_) {
            newest_ = new Thread(newest_);
            running_ = true;
            loop_of(newest_->thread.scheduler()).is_shared = true;
            std::atexit(park);
        }
        return loop_of(newest_->thread.scheduler());
    }

    /// Lets closes and resets finish, so that none runs while older static objects are destroyed.
    static void park() noexcept {
        Background& self = instance();
        thread_state().has_parked_background = true;
        {
            const Guard guard(self.lock_);
            self.was_parked_ = true;
            if (!std::exchange(self.running_, false)) return;
        }
        SchedulerThread& thread = self.newest_->thread;
        if (this_threads_loop() == &loop_of(thread.scheduler())) return;
        thread.end();
        thread.await_end(precise_now() + std::chrono::seconds(10));
    }

    Lock lock_;  // guards all below
    Thread* newest_ = nullptr;
    bool running_ = false;
    bool was_parked_ = false;
};

}  // namespace lend::detail
