#pragma once

#include <lend/pool/manager/messages.hpp>
#include <lend/pool/manager/outcomes.hpp>
#include <lend/pool/manager/stalls.hpp>

namespace lend::detail {

/// Carries out the plan. An event only changes the state; `run` then derives all that must follow,
/// so no event can forget a wake-up. It is called under the lock, and runs no user code.
class Planner {
public:
    Planner(Inventory& inventory, Capacity& capacity, Admission& admission,
            Outcomes& outcomes) noexcept
        : inventory_(inventory), capacity_(capacity), admission_(admission), outcomes_(outcomes) {}

    void run() noexcept {
        do {
            while (Group* const group = inventory_.unplanned.pop()) plan(*group);
        } while (capacity_.rebalance());
        admission_.answer_goal_waiters();
    }

    /// For `try_acquire`: true if the next idle resource can be lent. If it is due a check, that
    /// begins, for the sake of a later try.
    [[nodiscard]] bool refresh(Group& group) noexcept {
        drop_unfit_idle(group);
        if (!group.queue.can_take(group.limits.lend_from)) return false;
        Slot& slot = group.next_idle(options_.reuse);
        state_.schedule(group, slot);
        if (!inventory_.is_check_due(slot)) return true;
        inventory_.begin_check(slot, Purpose::supply, current_loop());
        return false;
    }

    /// Looks for proof that the server answers, with no caller: checks what is idle, or opens one
    /// more. True if an idle resource is proof enough.
    [[nodiscard]] bool probe(Group& group) noexcept {
        inventory_.needs_plan(group);
        drop_unfit_idle(group);
        if (!group.idle.empty() && !inventory_.is_check_due(group.next_idle(options_.reuse)))
            return true;
        outcomes_.check_stalled(group);
        while (group.opens.supply() > group.queue.waiting())
            inventory_.set_purpose(group.opens[Purpose::supply].front(), Purpose::stalled);
        // Opens that hang must leave room for the next probe.
        const List<Slot>& stalled_opens = group.opens[Purpose::stalled];
        if (capacity_.free_room(group) <= 1 && !stalled_opens.empty() &&
            state_.hooks.open.can_be_cancelled() &&
            between(stalled_opens.front().opened_at, now()) > hung_open)
            inventory_.abandon(stalled_opens.front());
        plan::Demand demand = admission_.demand_of(group);
        demand.waiting = demand.supply + 1;
        demand.room -= group.room.size();
        if (plan::opens(options_, demand, now()).for_waiters > 0) {
            capacity_.reserve(group, group.room.size() + 1);
            static_cast<void>(begin_open(group, Purpose::stalled));
        }
        return false;
    }

    /// The timer has fired. Looks at all that is due, but stops at a leak, which must be reported.
    [[nodiscard]] std::optional<CallerInfo> look_at_what_is_due() noexcept {
        while (inventory_.timers.gather_due(now()) > 0) {
            auto& item = static_cast<Reminder&>(inventory_.timers.take_due());
            item.look_at = never;
            if (item.is_group) {
                inventory_.needs_plan(static_cast<Group&>(item));
            } else if (auto leak = look_at(static_cast<Slot&>(item))) {
                return leak;
            }
        }
        return std::nullopt;
    }

    /// When memory is out, that is the open's failure.
    [[nodiscard]] Slot* begin_open(Group& group, Purpose purpose) noexcept {
        Slot* const slot = inventory_.add(group, purpose, loop_of_waiter(group, group.supply()));
        if (slot == nullptr) outcomes_.count_failure(group, false, true);
        return slot;
    }

    /// Between two changes: asserts that the fast path has kept the invariants, and that it may
    /// still do no more than a plan made now would let it.
    void audit() const noexcept {
        for (const Group& group : inventory_.groups) {
            assert_invariants(group);
            assert(group.limits.are_within(limits_of(group, admission_.demand_of(group))));
        }
    }

    std::optional<CallerInfo> stalled;  // the oldest lease of a stall that is yet to be reported

private:
    [[nodiscard]] TimePoint now() const noexcept { return state_.clock.now(); }

    void plan(Group& group) noexcept {
        admission_.note_reserve(group);
        group.idle_to_check = lend_idle(group);
        // Where `max_idle` has been lowered, the rest go as soon as no waiter needs them.
        while (group.idle.size() > options_.max_idle && group.wants().any <= group.checks.supply())
            inventory_.drop_idle(group.idle.front(), DropReason::max_idle);
        const std::ptrdiff_t fresh_waiters = group.order.fresh_waiters();
        admission_.refuse_if_unavailable(group);
        begin_opens(group);
        while (group.idle.size() > group.idle_to_check && admission_.fresh_lack_room(group)) {
            Slot& slot = group.idle.front();
            inventory_.loosen(slot);
            capacity_.make_room(slot);
        }
        for (const Group::Stretch turns : group.hook_turns()) admission_.notify(group, turns);
        group.needs_plan = false;  // a change from here on calls for another plan
        // One who was refused may leave its part of the allowance to another.
        if (group.order.fresh_waiters() < fresh_waiters) inventory_.needs_plan(group);
        const TimePoint next_shed = admission_.shed(group);
        const plan::Demand demand = admission_.demand_of(group);
        if (state_.stopped) {
            inventory_.clear_reminder(group);
        } else {
            state_.remind(group, earlier(next_shed, plan::next_change(options_, demand, now())));
            if (!group.idle.empty()) state_.remind(group, group.next_eviction(options_));
            if (const TimePoint end = admission_.fails_fast_at(group); end > now())
                state_.remind(group, end);
        }
        if (auto lease = stalls_.look_at(group)) stalled = std::move(lease);
        group.limits = limits_of(group, demand);
        assert_invariants(group);
        capacity_.planned(group);
    }

    /// Leaves only idle resources of which the next may be lent.
    void drop_unfit_idle(Group& group) noexcept {
        while (!group.idle.empty()) {
            // While the pool drains, the fast path must find nothing to lend to a newcomer.
            const bool is_unwanted = state_.is_draining && !group.queue.has_waiters();
            Slot& next_to_lend = group.next_idle(options_.reuse);
            const DropReason reason =
                is_unwanted ? DropReason::stopped : state_.reason_to_drop(next_to_lend, now());
            if (reason == DropReason::resized) {
                inventory_.drop_idle(group.idle.front(), reason);
            } else if (group.next_eviction(options_) <= now()) {
                inventory_.drop_idle(group.idle.front(), DropReason::idle_timeout);
                // More go only while `min_idle` are that old, so steady use loses one at most.
                const Slot* next =
                    group.idle.at(excess(options_.min_idle, group.slots.checking() + 1));
                if (next != nullptr)
                    group.surplus_since = later(group.surplus_since, next->idle_since);
            } else if (reason != DropReason::none) {
                inventory_.drop_idle(next_to_lend, reason);
            } else {
                return;
            }
        }
    }

    /// Gives how many waiters must first run a plain hook on an idle resource.
    [[nodiscard]] std::ptrdiff_t lend_idle(Group& group) noexcept {
        for (;;) {
            drop_unfit_idle(group);
            const std::ptrdiff_t wanted = group.wants().any - group.checks.supply();
            if (wanted <= 0 || group.idle.empty()) return 0;
            Slot& slot = group.next_idle(options_.reuse);
            if (inventory_.is_check_due(slot) && state_.hooks.check.awaitable) {
                inventory_.begin_check(slot, Purpose::supply,
                                       loop_of_waiter(group, group.checks.supply()));
            } else if (inventory_.is_check_due(slot) || state_.hooks.reusable) {
                return std::min(wanted, group.idle.size());
            } else {
                inventory_.loosen(slot);
                outcomes_.offer(slot);
            }
        }
    }

    /// Begins the opens that run as jobs. Room for plain ones stays reserved for their callers.
    void begin_opens(Group& group) noexcept {
        const bool is_plain = static_cast<bool>(state_.hooks.open.plain);
        for (;;) {
            const plan::Opens opens = plan::opens(options_, admission_.demand_of(group), now());
            capacity_.reserve(group, opens.for_waiters + opens.spares);
            if (group.room.size() <= (is_plain ? opens.for_waiters : 0)) return;
            // A plain open at home covers nobody, or callers would take turns behind it.
            static_cast<void>(begin_open(group, is_plain ? Purpose::spare : Purpose::supply));
        }
    }

    /// The executor of the waiter at `position`, if there is one and it matters.
    [[nodiscard]] Loop* loop_of_waiter(Group& group, std::ptrdiff_t position) const noexcept {
        const Caller* const caller = options_.hooks_at_caller ? group.queue.at(position) : nullptr;
        return caller != nullptr ? caller->loop() : nullptr;
    }

    /// How far the fast path may go before another plan would decide anything.
    [[nodiscard]] FastPathLimits limits_of(const Group& group, plan::Demand demand) const noexcept {
        FastPathLimits limits;
        const bool is_steady = !state_.stopped && !state_.is_draining &&
                               !state_.is_above_maximum(group) && group.notified() == 0 &&
                               !group.order.has_ranked_waiters() &&
                               group.breaker.failed_uses() == 0;
        const std::ptrdiff_t coming = group.checks.supply() + group.opens.supply();
        const bool only_hands_on = demand.waiting == 0 || demand.supply + group.room.size() == 0;
        if (is_steady && only_hands_on && group.allowance() >= 0)
            limits.counted_generation = group.generation;
        if (!group.counts_leases()) limits.generation = limits.counted_generation;
        if (is_steady && group.watchers.empty() && group.slots.all() >= capacity_.group_maximum() &&
            coming == 0 && !group.breaker.is_tripped(options_.fail_fast_after))
            limits.queue_length = options_.max_waiters;
        limits.lend_from += group.reserved_idle();

        // What the plan would want if every idle resource were lent.
        demand.supply = coming;
        demand.spares = group.opens.spares() + group.checks.spares();
        if (plan::opens(options_, demand, now()).spares > 0)
            limits.refill_below = options_.min_idle - coming - demand.spares;
        return limits;
    }

    [[nodiscard]] std::optional<CallerInfo> look_at(Slot& slot) noexcept {
        if (slot.stage() == Stage::lent && slot.leaking_use != slot.uses) {
            const TimePoint due = after(slot.lease.began, options_.leak_after);
            if (due <= now()) {
                slot.leaking_use = slot.uses;
                return CallerInfo::of(slot, now());
            }
            state_.remind(slot, due);
        }
        if (slot.stage() != Stage::idle) return std::nullopt;
        if (const DropReason reason = state_.reason_to_drop(slot, now());
            reason != DropReason::none) {
            inventory_.drop_idle(slot, reason);
        } else if (after(slot.checked_at, options_.keepalive) <= now()) {
            inventory_.begin_check(slot, Purpose::spare, nullptr);
        } else {
            state_.schedule(*slot.group, slot);
        }
        return std::nullopt;
    }

    /// In the order of the list in state.hpp.
    void assert_invariants([[maybe_unused]] const Group& group) const noexcept {
        [[maybe_unused]] const bool has_idle = !group.idle.empty();
        assert(group.queue.available() == group.idle.size());
        assert(group.slots.all() == group.leases.size() + group.idle.size() +
                                        group.slots.opening() + group.slots.servicing());
        assert(!has_idle || !state_.is_above_maximum(group));
        assert(!has_idle || group.needs_plan || group.wants().any <= group.checks.supply() ||
               group.notified() > 0);
        assert(!state_.stopped || (!has_idle && !group.queue.has_waiters()));
    }

    Inventory& inventory_;
    Capacity& capacity_;
    Admission& admission_;
    Outcomes& outcomes_;
    StallFinder stalls_{inventory_, capacity_};
    State& state_ = inventory_.state;
    const PoolOptions& options_ = state_.options;
};

}  // namespace lend::detail
