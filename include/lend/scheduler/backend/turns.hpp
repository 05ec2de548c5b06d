#pragma once

#include <lend/base/support/validate.hpp>
#include <lend/scheduler/scheduler.hpp>

#if LEND_PORTABLE
#include <lend/scheduler/backend/portable_backend.hpp>
#else
#include <lend/scheduler/backend/backend.hpp>
#endif

// How a `Scheduler` takes its turns on a back end.

namespace lend {

LEND_DETAIL_DEFINE Scheduler::Scheduler(SchedulerOptions options)
    : backend_([&options] {
          const detail::Validator field("SchedulerOptions");
          field.at_least("ring_entries", options.ring_entries, 1);
          field.at_most("ring_entries", options.ring_entries, 32768);
          return detail::open_backend(options);
      }()) {}

LEND_DETAIL_DEFINE void Scheduler::close() noexcept {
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

LEND_DETAIL_DEFINE void Scheduler::end_residents(detail::Ending why) noexcept {
    ask_to_leave(why);
    const bool last = why == detail::Ending::destroyed;
    while (!finish_ending(last)) {
        if (!has_ready()) idle();
        run_ready();
        poll_events();
    }
}

LEND_DETAIL_DEFINE void Scheduler::drive_until(const bool& over) noexcept {
    constexpr int work_between_polls = 128;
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
LEND_DETAIL_DEFINE void Scheduler::poll_events() noexcept {
    if (poller_->busy()) poller_->poll({});
    expire_timers();
}

/// Waits until something may be ready.
LEND_DETAIL_DEFINE void Scheduler::idle() noexcept {
    expire_timers();
    if (has_ready()) return poll_events();
    if (spin_for_mail() || !sleep_until(detail::never)) poll_events();
}

/// Wakes early for any event. False, at once, if there is mail.
LEND_DETAIL_DEFINE bool Scheduler::sleep_until(detail::TimePoint time) noexcept {
    if (!prepare_to_sleep()) return false;
    poller_->poll(detail::left(recent(), detail::earlier(time, timers().next())));
    stop_sleeping();
    expire_timers();
    return true;
}

/// A thread that just posted tends to post again, sooner than this one could sleep and wake.
LEND_DETAIL_DEFINE bool Scheduler::spin_for_mail() noexcept {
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

}  // namespace lend
