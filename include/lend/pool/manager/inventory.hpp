#pragma once

#include <cassert>
#include <lend/pool/core/state.hpp>
#include <lend/scheduler/home/background.hpp>
#include <lend/task/loop/pick.hpp>
#include <lend/task/queue/wait_queue.hpp>

namespace lend::detail {

/// What the hooks of a job have said. Any reason but `none` means that one failed.
struct Verdict {
    DropReason reason = DropReason::none;
    bool timed_out = false;
};

/// What a change leaves for its thread to do once the lock is released.
struct Effects {
    Wakes wakes;
    SlotBatch jobs;            // to start on this thread's runner
    SlotBatch to_destroy;      // resources to close and destroy; then their slots are free
    SlotBatch dead_slots;      // to delete
    GroupBatch dead_groups;    // likewise
    SharedFault old_fault;     // to release, since its destructor is the user's
    Caller* caller = nullptr;  // who runs the plain closes, but only within its limits
    bool is_leaving = false;   // this thread's runner, which still runs the closes that it causes
    bool may_destroy = true;   // false where that might block a thread that others share
};

/// The slow path's moves of slots between stages, which keep the counts true. It decides nothing,
/// and notes each group that it has changed as needing a plan. The pool's lock guards it.
class Inventory {
public:
    explicit Inventory(State& its_state) noexcept : state(its_state) {}

    void needs_plan(Group& group) noexcept {
        if (!std::exchange(group.needs_plan, true)) unplanned.push(group);
    }

    void plan_every_group() noexcept {
        for (Group& group : groups) needs_plan(group);
    }

    /// Turns reserved room into a slot that is opening. Null when memory is out.
    [[nodiscard]] Slot* add(Group& group, Purpose purpose, Loop* needed_at) noexcept {
        assert(state.slots.all() < state.maximum);
        Slot* const slot = state.hooks.make_slot();
        if (slot == nullptr) return nullptr;
        slot->state = state.self.lock();
        slot->group = &group;
        slot->generation = group.generation;
        slot->sequence = ++state.last_sequence;
        slot->opened_at = state.clock.now();
        group.room.use_one();
        slots.push_back(*slot);
        state.count(group, Stage::gone, -1);
        state.count(group, Stage::opening, +1);
        set_purpose(*slot, purpose);
        if (purpose != Purpose::none) add_job(*slot, needed_at);
        return slot;
    }

    /// For a slot that is loose, and holds no resource.
    void remove(Slot& slot) noexcept {
        enter(slot, Stage::gone);
        slots.remove(slot);
        effects->dead_slots.push(slot);
    }

    /// For a group that holds nothing. Its totals stay in the pool's.
    void forget(Group& group) noexcept {
        forgotten.add(group.totals, group.leases);
        groups.remove(group);
        clear_reminder(group);
        effects->dead_groups.push(group);
    }

    /// Has the hooks of a slot's stage run: at home, or under `hooks_at_caller`, at `needed_at`.
    void add_job(Slot& slot, Loop* needed_at) noexcept {
        const PoolOptions& options = state.options;
        const bool awaits = state.hooks.awaits(slot);
        slot.hook.limit =
            slot.stage() == Stage::opening ? options.open_timeout : options.hook_timeout;
        if (slot.stage() == Stage::closing && effects->is_leaving) return effects->jobs.push(slot);
        const bool is_away = options.hooks_at_caller && awaits && needed_at != nullptr &&
                             needed_at != state.home() && !needed_at->is_shared;
        slot.hook.needed_at = is_away ? needed_at : nullptr;
        if (state.hooks.may_outlast_its_caller(slot)) send_to_background(slot);
        (slot.hook.needed_at != nullptr ? jobs_at_callers : jobs).push(slot);
    }

    /// Takes a slot out of any stage but `lent`.
    void loosen(Slot& slot) noexcept {
        if (slot.stage() == Stage::idle) state.end_idleness(*slot.group, slot);
        set_purpose(slot, Purpose::none);
        enter(slot, Stage::loose);
    }

    void set_purpose(Slot& slot, Purpose purpose) noexcept {
        Group& group = *slot.group;
        (slot.stage() == Stage::opening ? group.opens : group.checks).set_purpose(slot, purpose);
        needs_plan(group);
    }

    /// Cancels an open or a check.
    void abandon(Slot& slot) noexcept {
        slot.hook.cancel();
        set_purpose(slot, Purpose::abandoned);
    }

    [[nodiscard]] bool is_check_due(const Slot& slot) const noexcept {
        return state.clock.now() >= after(slot.checked_at, state.check_after);
    }

    /// Begins the check of an idle resource: as a job, or with no purpose, on a caller's thread.
    void begin_check(Slot& slot, Purpose purpose, Loop* needed_at,
                     bool only_reusable = false) noexcept {
        loosen(slot);
        slot.hook.only_reusable = only_reusable;
        enter(slot, Stage::checking);
        set_purpose(slot, purpose);
        if (purpose != Purpose::none) add_job(slot, needed_at);
    }

    void drop_idle(Slot& slot, DropReason reason) noexcept {
        loosen(slot);
        drop(slot, reason);
    }

    /// For a slot that is loose. It keeps its room until its resource is destroyed.
    void drop(Slot& slot, DropReason reason) noexcept {
        enter(slot, Stage::closing);
        clear_reminder(slot);
        if (slot.self_link) *slot.self_link = nullptr;
        slot.reason = slot.lease.is_unsettled ? DropReason::unsettled : reason;
        slot.group->totals.dropped(slot.reason);
        const bool is_job = state.hooks.close.awaitable || !effects->may_destroy;
        if (!is_job || reason == DropReason::detached) return effects->to_destroy.push(slot);
        add_job(slot, current_loop());
    }

    void remind(Reminder& item, TimePoint time) noexcept {
        timers.remove(item);
        timers.add(item, item.look_at = time);
    }

    void clear_reminder(Reminder& item) noexcept {
        timers.remove(item);
        item.look_at = never;
    }

    /// Of the whole pool.
    [[nodiscard]] Counts counts() const noexcept {
        return {state.maximum, state.lent(), state.slots.opening(), state.slots.servicing(),
                state.waiting};
    }

    /// Of one group, whose maximum is `most`.
    [[nodiscard]] static Counts counts(const Group& group, std::ptrdiff_t most) noexcept {
        const std::ptrdiff_t lent = group.leases.size();
        return {.maximum = most,
                .lent = lent,
                .opening = group.slots.opening(),
                .servicing = group.slots.servicing(),
                .waiting = group.callers(),
                .oldest_lease =
                    lent > 0 ? std::optional(group.leases.front().lease.place) : std::nullopt,
                .failed_leases = group.breaker.failed_uses()};
    }

    /// Null if there is none.
    [[nodiscard]] const Slot* oldest_lease() const noexcept {
        const Slot* oldest = nullptr;
        for (const Group& group : groups) {
            const Slot* const slot = group.leases.empty() ? nullptr : &group.leases.front();
            if (slot != nullptr && (oldest == nullptr || slot->lease.began < oldest->lease.began))
                oldest = slot;
        }
        return oldest;
    }

    State& state;
    Effects* effects = nullptr;  // of the change that holds the lock
    GroupBatch unplanned;
    List<Group> groups;
    List<Slot, InPool> slots;
    Totals forgotten;           // of the groups that are gone
    SlotBatch jobs;             // for the home to start; each slot's stage says which hooks
    SlotBatch jobs_at_callers;  // to be sent before the lock is released, while those loops live
    TimerQueue timers;

private:
    /// An executor that the pool has only picked must not be kept from ending by such a hook.
    void send_to_background(Slot& slot) const noexcept try {
        const Loop* const picked = slot.hook.needed_at != nullptr  ? slot.hook.needed_at
                                   : state.options.home == nullptr ? state.home()
                                                                   : nullptr;
        if (picked != nullptr && !picked->is_simulated && !picked->is_shared)
            slot.hook.needed_at = background_loop();
    } catch (...) {  // NOLINT(bugprone-empty-catch): it runs where it would have
    }

    void enter(Slot& slot, Stage stage) noexcept {
        assert((slot.stage() == Stage::loose) != (stage == Stage::loose));
        state.count(*slot.group, slot.stage(), -1);
        slot.enter(stage);
        state.count(*slot.group, stage, +1);
        needs_plan(*slot.group);
    }
};

}  // namespace lend::detail
