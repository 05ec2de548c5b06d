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

    /// Null once the program is exiting.
    [[nodiscard]] static Loop* loop() {
        Background& self = instance();
        const Guard guard(self.lock_);
        return self.was_parked_ ? nullptr : &self.start();
    }

    /// For a static object whose destructor still uses a pool. Exit waits for that pool's jobs
    /// before it destroys the next object. Only the exiting thread starts the scheduler again,
    /// since the others could keep the program from ever ending. They get null while it is stopped.
    [[nodiscard]] static Loop* loop_during_exit() {
        Background& self = instance();
        const Guard guard(self.lock_);
        return self.running_ || thread_state().has_parked_background ? &self.start() : nullptr;
    }

    [[nodiscard]] static Loop* loop_during_exit_too() {
        Loop* const usual = loop();
        return usual != nullptr ? usual : loop_during_exit();
    }

    /// For a thread that is about to wait for others. If it is the exiting thread, they may need
    /// the scheduler and cannot start it.
    static void restart_if_exiting() noexcept try {
        if (thread_state().has_parked_background) static_cast<void>(loop_during_exit());
    } catch (...) {  // NOLINT(bugprone-empty-catch): whoever needs it is refused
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

template <class>
Loop* background_loop() {
    return Background::loop();
}

}  // namespace lend::detail
