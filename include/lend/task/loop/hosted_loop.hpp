#pragma once

#include <atomic>
#include <chrono>
#include <lend/base/platform/parker.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/task/chain/main.hpp>
#include <lend/task/executor.hpp>
#include <utility>

namespace lend::detail {

/// An executor that has no thread, and takes its turns inside another library's event loop: its
/// host. `HostExecutor` and `AsioExecutor` each tie it to one.
class HostedLoop : public Executor {
protected:
    HostedLoop() noexcept {
        is_hosted = true;
        tick();
        static_cast<void>(prepare_to_sleep());
    }

    /// Any thread, under a lock: has the host call `take_turn` soon.
    virtual void ask_for_turn() noexcept = 0;
    /// At the end of each turn: the next is `due` then, which may be `never`. It `has_work` while a
    /// task is under way.
    virtual void turn_ended(TimePoint due, bool has_work) = 0;

    /// Takes in the I/O that the host would, for it may have stopped. True if some is still under
    /// way.
    virtual bool poll_for_host() noexcept { return false; }

    /// Runs what is ready. False, having done nothing, if a turn is under way already. If it
    /// `unwinds`, the tasks are cancelled before any of them goes on.
    [[nodiscard]] bool take_turn(bool unwinds = false) {
        if (!driver_lock().claim([] {})) return false;
        const OnExit release([this] { driver_lock().release(); });
        const Entered entered(*this);
        const bool outer = std::exchange(Driving::active(), true);
        stop_sleeping();
        if (unwinds) ask_to_leave(Ending::destroyed);
        expire_timers();
        // The host's own work is next after 128 pieces of ours, or at a tick of the coarse clock
        // that is a millisecond on. Neither cuts a round of what was ready short.
        gives_way = false;
        const TimePoint late = coarse_now() + std::chrono::milliseconds(1);
        int ran = 0;
        do {
            ran += run_ready();
        } while (has_ready() && !gives_way && ran < 128 && coarse_now() < late);
        expire_timers();
        Driving::active() = outer;

        const TimePoint due = timers().next();
        turn_due_.store(due, std::memory_order_relaxed);
        // First, so that a host which throws cannot leave the loop deaf.
        if (has_ready() || !prepare_to_sleep()) wake();
        turn_ended(due, awaited_outside > 0 || has_root_tasks());
        return true;
    }

    /// Finishes what is left on this thread, and gives up on what only the host could finish. The
    /// pools that name it as their home stop, since their hooks may need the host.
    void end_turns() noexcept {
        if (!driver_lock().claim([] {})) die("an executor cannot be destroyed during its own turn");
        const Entered entered(*this);
        outside_is_gone = has_left_host_ = true;
        ask_to_leave(Ending::run_returns);  // pools that merely picked it move on
        ask_to_leave(Ending::stops_pools);
        while (!finish_ending(true)) {
            expire_timers();
            const TimePoint next_poll =
                poll_for_host() ? tick() + std::chrono::milliseconds(1) : never;
            if (!has_ready() && prepare_to_sleep())
                parker_.sleep_until(earlier(timers().next(), next_poll));
            run_ready();
        }
    }

private:
    void take_events(bool may_wait, TimePoint horizon) noexcept final {
        poll_for_host();
        Loop::take_events(may_wait, horizon);
    }

    void wake() noexcept final {
        if (has_left_host_) return parker_.wake();
        turn_due_.store(earlier(unattended_since(), coarse_now()), std::memory_order_relaxed);
        ask_for_turn();
    }

    [[nodiscard]] TimePoint unattended_since() const noexcept final {
        return turn_due_.load(std::memory_order_relaxed);
    }

    std::atomic<TimePoint> turn_due_{never};
    std::atomic<bool> has_left_host_{false};
    Parker parker_;
};

}  // namespace lend::detail
