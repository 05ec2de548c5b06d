#pragma once

#include <lend/pool/manager/caller_runners.hpp>
#include <lend/pool/manager/hook_runner.hpp>
#include <lend/pool/manager/planner.hpp>
#include <lend/scheduler/home/home.hpp>
#include <mutex>

namespace lend::detail {

/// Owns all of a pool, and gives each change its one form, `update`: lock, change the state, run
/// the plan, send off its jobs, unlock, and only then wake callers and run the user's code.
class Updater : public SlowPath, protected JobOwner {
public:
    template <std::derived_from<Capacity> C>
    Updater(std::in_place_type_t<C>, PoolOptions options, SlotHooks hooks, std::ptrdiff_t maximum)
        : state(*this, std::move(options), std::move(hooks), maximum),
          is_keyed(C::is_keyed),
          capacity(std::make_unique<C>(inventory)) {}

    /// `here` is the runner that calls, if one does.
    template <std::invocable Change>
    void update(Change change, JobRunner* here = nullptr) noexcept {
        update(Locked(state.lock), change, here);
    }

    /// The same, for one who has taken the lock already.
    template <std::invocable Change>
    void update(Locked locked, Change change, JobRunner* here = nullptr) noexcept {
        if (state.is_inherited) return std::move(locked).unlock();
        const std::shared_ptr<State> self = state.self.lock();
        Effects effects;
        begin(effects, here);
        change();
        finish(std::move(locked), effects, here);
    }

    void stop() noexcept {
        update([this] { stop_locked(); });
    }

    [[nodiscard]] bool probe(Group& group) noexcept {
        bool is_fit = false;
        update([&] { is_fit = planner_.probe(group); });
        return is_fit;
    }

    /// For callers who wait elsewhere.
    void report_stall(const Group& group) noexcept {
        update([&] {
            if (!group.leases.empty() && state.options.leak_after == forever)
                planner_.stalled = CallerInfo::of(group.leases.front(), state.clock.now());
        });
    }

    /// Asserts that all is as it should be. It looks at every group.
    void audit() const noexcept {
        if (const Guard guard(state.lock); !state.is_inherited) planner_.audit();
    }

    State state;
    const bool is_keyed;
    Inventory inventory{state};
    const std::unique_ptr<Capacity> capacity;
    Admission admission{inventory, *capacity};
    Outcomes outcomes{inventory, *capacity, admission};
    std::recursive_mutex reconfiguring;  // taken before the pool's lock

protected:
    ~Updater() = default;

    /// On the runner's thread, with no lock.
    virtual void start_job(JobRunner& runner, Slot& slot) noexcept = 0;

    /// The one who arranged a lease hears how it has ended before it hears of the room.
    void tell_watcher_of(Slot& slot) const noexcept {
        if (Watcher* const watcher = slot.stamp.watcher)
            static_cast<void>(watcher->look_at(*slot.group, &slot, inventory.effects->wakes));
    }

    void stop_locked() noexcept {
        if (std::exchange(state.stopped, true)) return;
        inventory.plan_every_group();
        home_.request_turn();
        caller_runners_.request_turns();
    }

    Planner planner_{inventory, *capacity, admission, outcomes};
    HookRunner hooks_{state};
    Home home_{*this};
    CallerRunners caller_runners_;

private:
    [[gnu::noinline]] void begin(Effects& effects, const JobRunner* here) noexcept {
        if (here == nullptr) pick_home(current_loop());
        state.clock.read_exactly(current_loop());
        effects.is_leaving = here != nullptr && here->is_leaving();
        effects.may_destroy = !on_shared_thread() || (here == nullptr && !state.hooks.close);
        inventory.effects = &effects;
    }

    [[gnu::noinline]] void finish(Locked locked, Effects& effects, JobRunner* here) noexcept {
        for (;;) {
            run_plan();
            const bool is_late = effects.caller != nullptr && effects.caller->must_give_up();
            while (Slot* const slot = is_late ? effects.to_destroy.pop() : nullptr)
                inventory.add_job(*slot, nullptr);
            send_jobs(effects, here);
            const TimePoint now = state.clock.now();
            const std::optional<CallerInfo> stalled = std::exchange(planner_.stalled, std::nullopt);
            inventory.effects = nullptr;
            std::move(locked).unlock();

            effects.wakes.fire();
            if (stalled)
                hooks_.tell_of_leak(*stalled,
                                    "callers are waiting, and no lease has ended for 30 s");
            effects.old_fault = nullptr;
            while (Slot* const slot = effects.dead_slots.pop()) {
                std::unique_ptr<Slot> owned(slot);
                if (const auto pin = slot->pin.lock()) pin->swap(owned);
            }
            while (const Group* const group = effects.dead_groups.pop()) delete group;
            while (Slot* const slot = effects.jobs.pop()) start_job(*here, *slot);
            Slot* const dropped = effects.to_destroy.pop();
            if (dropped == nullptr) return;

            // Destroy first: the server must see this connection go before its replacement arrives.
            hooks_.dispose(*dropped, now);
            locked = Locked(state.lock);
            begin(effects, here);
            outcomes.remove(*dropped);
        }
    }

    /// Runs the plan, and stops a draining pool once its last waiter has gone.
    void run_plan() noexcept {
        planner_.run();
        const bool expects_callers = tell_watchers();
        if (!state.is_draining || state.waiting > 0 || expects_callers || state.stopped) return;
        stop_locked();
        run_plan();
    }

    /// True if one is sending callers. Only a `Pool`, which has one group, has any.
    [[nodiscard]] bool tell_watchers() noexcept {
        if (is_keyed) return false;
        Group& group = inventory.groups.front();
        bool expects_callers = false;
        std::erase_if(group.watchers, [&](const std::shared_ptr<Watcher>& watcher) {
            const Watcher::Answer answer =
                watcher->look_at(group, nullptr, inventory.effects->wakes);
            expects_callers = expects_callers || answer == Watcher::Answer::sends_callers;
            return answer == Watcher::Answer::has_finished;
        });
        return expects_callers;
    }

    void moved_to(Loop* loop) noexcept override { state.follow(loop); }

    /// Sees to it that each job is started, and that a home keeps the next deadline.
    void send_jobs(Effects& effects, JobRunner* here) noexcept {
        send_jobs_to_callers();
        const bool can_start_here = here != nullptr && !here->is_leaving();
        if (can_start_here && !here->is_home) caller_runners_.collect(*here, effects.jobs);
        if (can_start_here && here->is_home) {
            const TimePoint due = inventory.timers.next();
            effects.jobs.append(inventory.jobs);
            home_.timer_is_set(due);
            return here->set_timer(state.clock.at_home(due));
        }
        for (;;) {
            // At exit, what a hook uses may be gone, so only a caller or a close gets a thread.
            const bool has_callers = state.waiting > 0 || admission.has_goal_waiters();
            if (has_callers) restart_background_if_exiting();
            const auto called = home_.call(inventory.timers.next(), !inventory.jobs.empty(),
                                           has_callers || state.slots.closing() > 0);
            if (called) return;
            const SharedFault why = fault_of_no_home(called.error());
            if (Slot* const slot = inventory.jobs.pop()) {
                give_up_job(*slot, why);
            } else if (!admission.refuse_for_want_of_timer(why)) {
                return;
            }
            run_plan();
            send_jobs_to_callers();
        }
    }

    /// If the exiting thread is to wait for others, they may need it, and cannot start it.
    static void restart_background_if_exiting() noexcept try {
        if (is_exiting_thread()) static_cast<void>(background_loop_even_at_exit());
    } catch (...) {  // NOLINT(bugprone-empty-catch): whoever needs it is refused
    }

    /// With no home, an open fails, and any other job's resource is dropped without its awaitable
    /// hooks.
    void give_up_job(Slot& slot, const SharedFault& why) noexcept {
        if (slot.stage() == Stage::opening) {
            outcomes.open_has_no_home(slot, why);
        } else if (slot.stage() == Stage::closing) {
            inventory.effects->to_destroy.push(slot);
        } else {
            outcomes.hook_ended(slot, {HookRunner::failure_of(slot.stage())});
        }
    }

    void send_jobs_to_callers() noexcept {
        while (Slot* const slot = inventory.jobs_at_callers.pop()) {
            if (!caller_runners_.send(*slot, home_.owner())) inventory.jobs.push(*slot);
        }
    }
};

}  // namespace lend::detail
