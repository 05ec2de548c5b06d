#pragma once

#include <atomic>
#include <chrono>
#include <lend/base/platform/clock.hpp>
#include <lend/scheduler/threads/thread.hpp>
#include <lend/task/chain/main.hpp>
#include <lend/task/executor.hpp>
#include <lend/task/task.hpp>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#if LEND_PORTABLE
#include <lend/scheduler/backend/portable_backend.hpp>
#else
#include <lend/scheduler/backend/backend.hpp>
#endif

namespace lend {

namespace detail {
class SchedulerThread;
}

/// An event loop that runs tasks, timers and I/O on the thread that calls `run`.
class Scheduler final : public Executor {
public:
    /// Throws `std::system_error` if the kernel refuses the back end.
    explicit Scheduler(SchedulerOptions options = {})
        : backend_(detail::open_backend(detail::validated(options))) {}

    /// Stops being anyone's home, and unwinds the tasks that are still here.
    ~Scheduler() override { close(); }

    /// Runs until `awaitable` ends. Then the pools that picked this scheduler as their home finish
    /// their closes and resets, and leave. One thread at a time may run it.
    template <detail::Awaitable A>
    detail::ValueOf<A> run(A awaitable) {
        const detail::Driving driving;
        const detail::ExitWatch watch;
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

    class [[nodiscard]] Running {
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
        Running(const Running&) = delete;
        Running& operator=(const Running&) = delete;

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

    void close() noexcept {
        if (!claim()) {
            abandon_at_exit("a Scheduler cannot be destroyed while it runs");
            return detail::leave_for_exit(backend_.poller.release());
        }
        if (close_if_vacant()) return;
        driver_lock().release();
        try {
            const Running running(*this);
            end_residents(detail::Ending::destroyed);
        } catch (const std::exception& error) {
            detail::die(error.what());
        }
    }

    void end_residents(detail::Ending why) noexcept {
        ask_to_leave(why);
        const bool last = why == detail::Ending::destroyed;
        while (!finish_ending(last)) {
            if (!has_ready()) idle();
            run_ready();
            poll_events();
        }
    }

    void drive_until(const bool& over) noexcept {
        detail::TimePoint polled = detail::coarse_now();
        for (int since_poll = 0;;) {
            mail_is_likely_ = mail_is_likely_ || has_mail();
            since_poll += run_ready<detail::Chain>();
            if (over) return;
            // Entering the kernel on every turn would cost a busy loop more than its work does.
            const detail::TimePoint now = detail::coarse_now();
            if (!has_ready()) {
                idle();
            } else if (since_poll >= work_between_polls || now != polled) {
                poll_events();
            } else {
                continue;
            }
            polled = now;
            since_poll = 0;
        }
    }

    /// Takes in what has completed or come due, without waiting.
    void poll_events() noexcept {
        if (poller_->busy()) poller_->poll({});
        expire_timers();
    }

    /// Waits until something may be ready.
    void idle() noexcept {
        expire_timers();
        if (has_ready()) return poll_events();
        if (spin_for_mail() || !sleep_until(detail::never)) poll_events();
    }

    /// Wakes early for any event. False, at once, if there is mail.
    [[nodiscard]] bool sleep_until(detail::TimePoint time) noexcept {
        if (!prepare_to_sleep()) return false;
        poller_->poll(detail::left(recent(), detail::earlier(time, timers().next())));
        stop_sleeping();
        expire_timers();
        return true;
    }

    /// A thread that just posted tends to post again, sooner than this one could sleep and wake.
    bool spin_for_mail() noexcept {
        if (!std::exchange(mail_is_likely_, false) || poller_->busy()) return false;
        const detail::TimePoint end = recent() + std::chrono::microseconds(20);
        do {
            for (int i = 0; i < 16; ++i) {
                if (has_mail()) return true;
                detail::relax_cpu();
            }
        } while (tick() < end);
        return false;
    }

    static constexpr int work_between_polls =
        128;  // how much ready work runs between two looks around

    detail::OpenedBackend backend_;
    // A copy, for a thread that still runs a static scheduler when `exit` destroys it.
    detail::Poller* const poller_ = backend_.poller.get();
    std::atomic<detail::TimePoint> resting_since_{detail::never};
    bool mail_is_likely_ = false;
};

}  // namespace lend
