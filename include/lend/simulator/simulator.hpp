#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lend/base/platform/parker.hpp>
#include <lend/base/support/function.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/scheduler.hpp>
#include <lend/simulator/chooser.hpp>
#include <lend/task.hpp>
#include <lend/task/chain/main.hpp>
#include <stdexcept>
#include <utility>

namespace lend {
namespace detail {
struct Explorer;
struct Disturbance;  // lend's own tests define it, to do to a simulator what befalls a real loop
}  // namespace detail

/// A simulation that can never finish, or that passed its time limit.
class LEND_DETAIL_SHARED Deadlock : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

struct SimulatorOptions {
    /// 0 runs ready tasks in order. Others shuffle ready tasks and due timers, and drive jitter.
    std::uint64_t seed = 0;
    /// The virtual time that one `run` may take.
    Duration time_limit = std::chrono::hours(24);
};

/// An executor on virtual time, current on its thread while it lives. Time advances only when
/// nothing is ready. It does no I/O. Pools homed on it stop with it.
class Simulator final : public Executor {
public:
    explicit Simulator(SimulatorOptions options = {}) : Simulator(options, nullptr) {}

    ~Simulator() override {
        if (is_running_) {
            abandon_at_exit("a Simulator cannot be destroyed while it runs");
            return;
        }
        invariant_ = nullptr;
        ask_to_leave(detail::Ending::stops_pools);
        drive([this] { return finish_ending(true); });
    }

    /// Runs until `awaitable` ends. If it never can, unwinds it and throws `Deadlock`.
    template <detail::Awaitable A>
    detail::ValueOf<A> run(A awaitable) {
        const Running running(*this);
        detail::Main main(detail::describe(std::move(awaitable)));
        main.start_on(*this);
        const detail::TimePoint limit = detail::after(now(), options_.time_limit);
        std::exception_ptr violation;
        try {
            while (!main.over && (step(limit) || await_other_threads())) check();
        } catch (...) {
            violation = std::current_exception();
        }
        if (main.over && !violation) return main.finish();

        const bool stuck = timers().next() == detail::never;
        main.abandon();
        drive([&main] { return main.over; });
        if (violation) std::rethrow_exception(violation);
        throw Deadlock(stuck ? "lend: deadlock: every task waits, and no timer is pending"
                             : "lend: the simulation passed its time limit of " +
                                   detail::text_of(options_.time_limit));
    }

    /// Runs whatever is due in the next `span`, and leaves the clock at its end.
    void run_for(Duration span) {
        const Running running(*this);
        const detail::TimePoint end = detail::after(now(), span);
        while (step(end)) check();
        if (end != detail::never) advance_to(end);
    }

    /// Calls `invariant` between any two steps of `run` and `run_for`, which rethrow what it
    /// throws.
    void check_each_step(detail::Function<void()> invariant) noexcept {
        invariant_ = std::move(invariant);
    }

private:
    friend detail::Explorer;
    friend detail::Disturbance;

    class [[nodiscard]] Running : detail::Pinned {
    public:
        explicit Running(Simulator& simulator) : simulator_(simulator), entered_(simulator) {
            simulator.is_running_ = true;
        }
        ~Running() { simulator_.is_running_ = false; }

    private:
        Simulator& simulator_;
        detail::Driving driving_;
        detail::ExitNotice notice_;
        Entered entered_;
    };

    Simulator(SimulatorOptions options, detail::Chooser* shared)
        : options_(options),
          own_chooser_(detail::Chooser::seeded(options.seed)),
          chooser_(shared != nullptr ? *shared : own_chooser_) {
        detail::Validator("SimulatorOptions").positive("time_limit", options.time_limit);
        is_simulated = true;
        tick();
    }

    [[nodiscard]] detail::Chooser* chooser() noexcept override { return &chooser_; }

    void check() const {
        // A copy, since it may replace itself.
        if (const auto invariant = invariant_) invariant();
    }

    [[nodiscard]] detail::TimePoint clock() const noexcept override {
        return now_.load(std::memory_order_relaxed);
    }

    [[nodiscard]] std::uint64_t entropy() noexcept override { return options_.seed + ++draws_; }

    void wake() noexcept override { parker_.wake(); }

    void take_events(bool may_wait, detail::TimePoint horizon) noexcept override {
        const detail::TimePoint next = detail::earlier(timers().next(), horizon);
        const bool skips_ahead = may_wait && horizon > now() && next != detail::never;
        if (skips_ahead) advance_to(next);
        Loop::take_events(may_wait && !skips_ahead, horizon);
    }

    /// Does one thing. False if nothing can happen until after `limit`.
    bool step(detail::TimePoint limit) noexcept {
        detail::WorkQueue& ready = fill_turn();
        const auto due = static_cast<std::size_t>(timers().gather_due(tick()));
        if (due == 0 && ready.empty()) {
            const detail::TimePoint next = timers().next();
            if (next > limit || next == detail::never) return false;
            advance_to(next);
            return true;
        }
        std::size_t choice = choose(due, ready);
        if (choice < due) {
            static_cast<detail::Timer&>(timers().take_due(choice)).expire();
        } else {
            ready.extract([&](const detail::Work&) { return choice-- == due; })->run();
        }
        return true;
    }

    /// Reaching a candidate costs a step for each one before it, so only the first few compete.
    std::size_t choose(std::size_t due, const detail::WorkQueue& ready) noexcept {
        constexpr std::size_t window = 64;
        if (!chooser_.varies()) return 0;
        std::size_t count = due < window ? due : window;
        for (const detail::Work* work = ready.first(); work != nullptr && count < window; ++count) {
            work = work->next_work;
        }
        return chooser_.choose(count);
    }

    void advance_to(detail::TimePoint time) noexcept {
        if (time > now()) now_.store(time, std::memory_order_relaxed);
        tick();
    }

    /// Really blocks while a task waits for another thread. False if none does.
    bool await_other_threads() noexcept {
        if (awaited_outside == 0) return false;
        if (prepare_to_sleep()) parker_.sleep();
        return true;
    }

    /// Unwinding cannot be skipped, so what is still stuck after it ends the program.
    template <class Done>
    void drive(Done done) noexcept {
        const Entered entered(*this);
        const detail::TimePoint limit =
            detail::after(detail::after(now(), options_.time_limit), std::chrono::hours(24));
        while (!done()) {
            if (step(limit) || await_other_threads()) continue;
            // Another thread may be about to post what lets a resident go.
            const auto patience = detail::precise_now() + std::chrono::seconds(5);
            if (prepare_to_sleep() && !parker_.sleep_until(patience)) {
                detail::die("a shielded task never ends, so the simulation cannot be unwound");
            }
        }
    }

    SimulatorOptions options_;
    detail::Chooser own_chooser_;
    detail::Chooser& chooser_;
    detail::Function<void()> invariant_;
    std::atomic<std::uint64_t> draws_{0};
    std::atomic<detail::TimePoint> now_{detail::TimePoint(std::chrono::hours(1))};
    detail::Parker parker_;
    bool is_running_ = false;
    Entered entered_{*this};
};

/// A number from 0 to `count` - 1, which this thread's `Simulator` picks as it picks its schedule:
/// `explore` tries each. With no simulator it throws `std::logic_error`.
template <std::integral Count>
[[nodiscard]] Count choose(Count count) {
    detail::Loop* const loop = detail::this_threads_loop();
    detail::Chooser* const chooser = loop != nullptr ? loop->chooser() : nullptr;
    if (chooser == nullptr) throw std::logic_error("lend: choose() needs a Simulator");
    if (count < 1) throw std::invalid_argument("lend: choose() needs a count of at least 1");
    return static_cast<Count>(chooser->choose(static_cast<std::size_t>(count)));
}

}  // namespace lend
