#pragma once

#include <atomic>
#include <chrono>
#include <lend/base/platform/clock.hpp>
#include <lend/scheduler/backend/poller.hpp>
#include <lend/task/chain/main.hpp>
#include <lend/task/executor.hpp>
#include <lend/task/task.hpp>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace lend {

namespace detail {
class SchedulerThread;
}

/// An event loop that runs tasks, timers and I/O on the thread that calls `run`.
class Scheduler final : public Executor {
public:
    /// Throws `std::system_error` if the kernel refuses the back end.
    explicit Scheduler(SchedulerOptions options = {});

    /// Stops being anyone's home, and unwinds the tasks that are still here.
    ~Scheduler() override { close(); }

    /// Runs until `awaitable` ends. Then the pools that picked this scheduler as their home finish
    /// their closes and resets, and leave. One thread at a time may run it.
    template <detail::Awaitable A>
    detail::ValueOf<A> run(A awaitable) {
        const detail::Driving driving;
        const detail::ExitNotice notice;
        detail::Main main(detail::describe(std::move(awaitable)));
        {
            const Running running(*this);
            main.start_on(*this);
            drive_until(main.over);
            resting_since_ = detail::coarse_now();  // first, so that those who are told see it
            end_residents(detail::Ending::run_returns);
        }
        return main.finish();
    }

    /// The back end in use; never `automatic`.
    [[nodiscard]] Backend backend() const noexcept { return backend_.kind; }

    /// Why `automatic` could not take io_uring; otherwise empty.
    [[nodiscard]] const std::string& fallback_reason() const noexcept {
        return backend_.fallback_reason;
    }

private:
    friend detail::SchedulerThread;

    class [[nodiscard]] Running : detail::Pinned {
    public:
        explicit Running(Scheduler& scheduler) : scheduler_(scheduler), entered_(scheduler) {
            if (!scheduler.claim())
                throw std::logic_error("lend: the scheduler is running already");
            try {
                scheduler.poller_->resume();
            } catch (...) {
                scheduler.driver_lock().release();
                throw;
            }
            scheduler.resting_since_.store(detail::never, std::memory_order_relaxed);
            scheduler.tick();
        }

        ~Running() {
            scheduler_.poller_->pause();
            scheduler_.driver_lock().release();
        }

    private:
        Scheduler& scheduler_;
        Entered entered_;
    };

    detail::Poller* poller() noexcept override { return poller_; }
    void wake() noexcept override { poller_->wake(); }

    [[nodiscard]] detail::TimePoint unattended_since() const noexcept override {
        return resting_since_;
    }

    [[nodiscard]] bool claim() noexcept {
        return driver_lock().claim([this] { wake(); });
    }

    [[nodiscard]] bool begin_borrowed_run() noexcept override try {
        poller_->resume();
        tick();
        return true;
    } catch (const std::system_error&) {
        return false;
    }

    void end_borrowed_run() noexcept override { poller_->pause(); }

    void take_events(bool may_wait, detail::TimePoint) noexcept override {
        if (!may_wait) return poll_events();
        if (!sleep_until(tick() + std::chrono::milliseconds(10))) poll_events();
    }

    // backend/turns.hpp has these, and the constructor.
    void close() noexcept;
    void end_residents(detail::Ending why) noexcept;
    void drive_until(const bool& over) noexcept;
    void poll_events() noexcept;
    void idle() noexcept;
    [[nodiscard]] bool sleep_until(detail::TimePoint time) noexcept;
    bool spin_for_mail() noexcept;

    detail::OpenedBackend backend_;
    // A copy, for a thread that still runs a static scheduler when `exit` destroys it.
    detail::Poller* const poller_ = backend_.poller.get();
    std::atomic<detail::TimePoint> resting_since_{detail::never};
    bool mail_is_likely_ = false;
};

}  // namespace lend
