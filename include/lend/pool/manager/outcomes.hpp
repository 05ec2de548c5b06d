#pragma once

#include <lend/base/support/random.hpp>
#include <lend/pool/manager/admission.hpp>

namespace lend::detail {

/// What becomes of slots when a lease or a hook ends, or the pool is told to change. These only
/// change the state: `Planner` then derives all that must follow. The pool's lock guards it.
class Outcomes {
public:
    Outcomes(Inventory& inventory, Capacity& capacity, Admission& admission) noexcept
        : inventory_(inventory), capacity_(capacity), admission_(admission) {}

    /// Drops a slot that is loose, or with no `verdict` against it, finds it a place.
    void route(Slot& slot, DropReason verdict) noexcept {
        Group& group = *slot.group;
        inventory_.needs_plan(group);
        if (slot.came_from() == Stage::lent || slot.came_from() == Stage::resetting)
            group.order.note_lease_ended(slot.holder, between(slot.lease.began, now()), now());
        note_blame(slot);
        if (verdict == DropReason::none) verdict = state_.reason_to_drop(slot, now());
        if (verdict != DropReason::none) return inventory_.drop(slot, verdict);
        if (admission_.fresh_lack_room(group) && group.first_in_line(1)->wants_fresh())
            return capacity_.make_room(slot);
        if (capacity_.claims(slot)) return;
        if (!state_.has_enough_idle(group, group.wants(1).any > 0)) return offer(slot);
        group.spare_limits.restrain(options_, now());
        inventory_.drop(slot, DropReason::max_idle);
    }

    /// Lends a good resource that is loose to whoever is next, or makes it idle.
    void offer(Slot& slot) noexcept {
        Group& group = *slot.group;
        group.wants(1).any > 0 ? grant(*group.order.next(false), slot) : make_idle(slot);
    }

    /// If its holder was content, the server answers.
    void note_give_back(Slot& slot) noexcept {
        if (!slot.lease.is_unsettled && !slot.lease.has_failed && is_current(slot))
            slot.group->breaker.record_use();
        note_blame(slot);
        inventory_.needs_plan(*slot.group);
    }

    /// On a failure, the slot's `fault` says why.
    void open_ended(Slot& slot, bool opened, Duration took) noexcept {
        Group& group = *slot.group;
        if (!opened) {
            const bool fails_a_waiter = !slot.is_given_up();
            remove(slot);
            if (!slot.hook.is_overdue) open_failed(slot, fails_a_waiter);
            return;
        }
        inventory_.loosen(slot);
        const bool is_stale = slot.generation < group.generation;
        if (!is_stale) {
            inventory_.effects->old_fault = std::move(group.fault);
            group.breaker.record_open();
            ++group.proofs;
        }
        group.totals.opened(took);
        const std::uint64_t began = slot.sequence;
        state_.mark_unused(slot, now());
        slot.opened_at = now();
        draw_lifetime(slot);
        // No open is wasted on the caller who waited for it, however short the lifetime. But no
        // caller who came after an `invalidate` gets what began before it.
        Caller* const taker = group.first_in_line(1, began);
        const bool came_in_time = taker != nullptr && slot.generation + 1 == group.generation &&
                                  taker->ticket() > Caller::first_ticket &&
                                  taker->ticket() <= group.invalidated_after;
        const bool serves = (is_stale ? came_in_time : taker != nullptr) && !state_.stopped &&
                            !state_.is_above_maximum(group);
        serves ? grant(*taker, slot) : route(slot, DropReason::none);
    }

    /// A hook has outlasted its limit and could not be stopped. It keeps its slot until it ends,
    /// but its callers are treated as if it had timed out. An open's `fault` says so.
    void hook_overdue(Slot& slot) noexcept {
        slot.hook.is_overdue = true;
        if (slot.stage() == Stage::opening) {
            const bool fails_a_waiter = !slot.is_given_up();
            inventory_.set_purpose(slot, Purpose::abandoned);
            open_failed(slot, fails_a_waiter);
        } else if (slot.purpose() == Purpose::supply) {
            check_stalled(*slot.group);
        }
    }

    void draw_lifetime(Slot& slot) noexcept {
        slot.expires_at =
            after(slot.opened_at, shortened(options_.max_lifetime, 10, random_.next()));
    }

    /// The open was cancelled, which fails nobody. If that is only because its home has left, it
    /// starts again at the next.
    void open_cancelled(Slot& slot) noexcept {
        const bool is_wanted = !state_.stopped && !state_.is_above_maximum(*slot.group) &&
                               is_current(slot) && slot.purpose() != Purpose::abandoned;
        is_wanted ? inventory_.add_job(slot, nullptr) : remove(slot);
    }

    /// The open has nowhere to run. That says nothing of the server, so the breaker does not hear
    /// of it. Nor is it retried, since that takes the home's timer.
    void open_has_no_home(Slot& slot, const SharedFault& why) noexcept {
        Group& group = *slot.group;
        const bool is_supply = slot.purpose() == Purpose::supply;  // any waiter counts on it
        remove(slot);
        group.totals.open_failed();
        group.spare_limits.pause(now());
        admission_.charge_failure(group, why, is_supply);
    }

    /// A check or a reset has ended.
    void hook_ended(Slot& slot, Verdict verdict) noexcept {
        if (verdict.timed_out && slot.purpose() == Purpose::supply) check_stalled(*slot.group);
        if (slot.purpose() == Purpose::abandoned) verdict.reason = DropReason::made_room;
        if (verdict.reason == DropReason::stopped && slot.generation < slot.group->generation)
            verdict.reason = DropReason::invalidated;  // which is what cancelled it
        inventory_.loosen(slot);
        if (slot.came_from() == Stage::resetting || !slot.hook.only_reusable)
            slot.checked_at = now();
        if (verdict.reason == DropReason::none) slot.lease.is_unsettled = false;
        if (verdict.reason == DropReason::none && slot.came_from() == Stage::checking &&
            !slot.hook.only_reusable)
            ++slot.group->proofs;
        route(slot, verdict.reason);
    }

    /// A check was given up before it could begin.
    void check_withdrawn(Slot& slot) noexcept {
        inventory_.loosen(slot);
        if (const DropReason reason = state_.reason_to_drop(slot, now());
            reason != DropReason::none) {
            return inventory_.drop(slot, reason);
        }
        make_idle(slot);
    }

    /// What has silenced one idle resource has likely silenced them all. So they are checked side
    /// by side, and no waiter counts on a check: each gets an open if there is room.
    void check_stalled(Group& group) noexcept {
        give_up_on_checks(group);
        for (Slot* next = group.idle.at(0); next != nullptr;) {
            Slot& slot = *std::exchange(next, group.idle.next(*next));
            if (inventory_.is_check_due(slot))
                inventory_.begin_check(slot, Purpose::stalled, nullptr);
        }
    }

    void count_failure(Group& group, bool described, bool fails_a_waiter) noexcept {
        group.totals.open_failed();
        group.breaker.record_failure(options_.fail_fast_after, now(), random_.next(), backoff());
        if (!options_.retry_opens)
            admission_.charge_failure(group, described ? group.fault : nullptr, fails_a_waiter);
        inventory_.needs_plan(group);
    }

    /// A slot has no resource any more, or never got one.
    void remove(Slot& slot) noexcept {
        inventory_.loosen(slot);
        inventory_.remove(slot);
        capacity_.slot_removed(slot);
    }

    /// A resource has said that it is gone. `slot` is null if it was dropped first.
    void lose(Slot* slot) noexcept {
        if (slot == nullptr) return;
        slot->generation = Slot::lost;
        if (slot->uses == 0) slot->group->spare_limits.pause(now());
        if (slot->stage() == Stage::idle) inventory_.drop_idle(*slot, DropReason::lost);
    }

    void resize(std::ptrdiff_t maximum) noexcept {
        capacity_.resized(maximum - std::exchange(state_.maximum, maximum));
        inventory_.plan_every_group();
    }

    void invalidate(Group& group) noexcept {
        ++group.generation;
        group.invalidated_after = state_.last_sequence;
        group.breaker = {};
        group.spare_limits.none_until = {};
        inventory_.needs_plan(group);
        drop_all_idle(group);
        // What is under way may hang on the old server. So it covers nobody, and is cancelled.
        for (const Purpose purpose : {Purpose::supply, Purpose::spare, Purpose::stalled}) {
            while (!group.opens[purpose].empty()) inventory_.abandon(group.opens[purpose].front());
        }
        for (const Purpose purpose : {Purpose::spare, Purpose::stalled, Purpose::supply})
            for (const Slot& slot : group.checks[purpose]) slot.hook.cancel();
        give_up_on_checks(group);
        for (const Caller& caller : group.callers_in_hook()) {
            if (caller.hook_slot->stage() == Stage::opening)
                inventory_.set_purpose(*caller.hook_slot, Purpose::abandoned);
        }
    }

    /// An open or a check has begun at its executor.
    static void job_began(Slot& slot, SharedChain& job) noexcept {
        slot.hook.job = &job;
        if (slot.generation < slot.group->generation || slot.purpose() == Purpose::abandoned)
            slot.hook.cancel();
    }

    void refuse_newcomers() noexcept {
        if (!std::exchange(state_.is_draining, true)) inventory_.plan_every_group();
    }

private:
    [[nodiscard]] TimePoint now() const noexcept { return state_.clock.now(); }

    [[nodiscard]] static bool is_current(const Slot& slot) noexcept {
        return slot.generation == slot.group->generation;
    }

    [[nodiscard]] Backoff backoff() const noexcept {
        return {options_.backoff, options_.max_backoff};
    }

    void grant(Caller& caller, Slot& slot) noexcept {
        Group& group = *slot.group;
        group.order.note_turn(caller);
        if (caller.is_ranked())
            group.order.note_lent(*caller.options, slot.holder, options_.reserved > 0);
        group.newest_served = std::max(group.newest_served, caller.ticket());
        admission_.move(caller, Caller::Where::outside);
        state_.hand_to(caller, group, slot, now(),
                       slot.came_from() == Stage::idle || slot.came_from() == Stage::checking);
        inventory_.effects->wakes.grant(caller);
    }

    /// What an open to a server that is no longer in use says is only counted.
    void open_failed(Slot& slot, bool fails_a_waiter) noexcept {
        Group& group = *slot.group;
        if (slot.generation < group.generation) return group.totals.open_failed();
        group.fault.swap(slot.hook.fault);  // the old one leaves with the slot
        if (!state_.stopped) count_failure(group, true, fails_a_waiter);
    }

    void give_up_on_checks(Group& group) noexcept {
        while (group.checks.supply() > 0)
            inventory_.set_purpose(group.checks[Purpose::supply].front(), Purpose::stalled);
    }

    void drop_all_idle(Group& group) noexcept {
        while (!group.idle.empty())
            inventory_.drop_idle(group.idle.front(), DropReason::invalidated);
    }

    void note_blame(Slot& slot) noexcept {
        if (std::exchange(slot.lease.has_failed, false) && is_current(slot))
            count_failed_lease(*slot.group);
    }

    /// Once it trips the breaker, each idle resource would only cost another caller its timeout.
    void count_failed_lease(Group& group) noexcept {
        if (options_.fail_fast_after == unlimited) return;
        group.breaker.record_failed_use(options_.fail_fast_after, now(), random_.next(), backoff());
        if (group.breaker.is_tripped(options_.fail_fast_after)) drop_all_idle(group);
    }

    void make_idle(Slot& slot) noexcept {
        state_.make_idle(*slot.group, slot, now(), slot.came_from() == Stage::checking);
    }

    Inventory& inventory_;
    Capacity& capacity_;
    Admission& admission_;
    State& state_ = inventory_.state;
    const PoolOptions& options_ = state_.options;
    Random random_{entropy()};
};

}  // namespace lend::detail
