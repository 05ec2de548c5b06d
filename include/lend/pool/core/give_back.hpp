#pragma once

#include <atomic>
#include <lend/pool/core/state.hpp>

// How a lease ends. It begins in acquire.hpp.

namespace lend::detail {

/// The one way back for a resource that is to be kept, in the order that it happens.
class GiveBack {
public:
    /// Out of line, so that it reads this thread's identity afresh. Any call that it makes is its
    /// last act, so it saves no registers.
    [[gnu::noinline]] static void enter(State& state, Slot& slot) noexcept {
        const bool is_locked = state.try_lock_for_return();
        Loop* const loop = current_loop();
        if (!is_locked || !state.is_bare_at(loop)) return with_options(state, slot, is_locked);
        take_back<true>(Locked::adopt(state.lock), state, slot, DropReason::none, loop);
    }

    /// What `SlowPath::route` tries first for a good resource that is given back, so that a lease
    /// with a tenant or a watcher needs no plan either. False, with the lock still held, if it does
    /// need one.
    [[gnu::hot, gnu::noinline]] static bool keep_counted(State& state, Slot& slot) noexcept {
        Group& group = *slot.group;
        const TimePoint now = later(slot.idle_since, state.clock.now());
        if (slot.generation != group.limits.counted_generation || group.queue.has_waiters() ||
            slot.lease.has_failed || !may_keep(state, slot, now))
            return false;
        group.order.note_lease_ended(slot.holder, between(slot.lease.began, now), now);
        state.make_idle(group, slot, now);
        group.follow_holders();
        Wakes wakes;
        for (const auto& watcher : group.watchers)
            static_cast<void>(watcher->look_at(group, &slot, wakes));
        state.lock.unlock();
        return true;
    }

private:
    [[gnu::always_inline]] static bool may_keep(const State& state, const Slot& slot,
                                                TimePoint now) noexcept {
        return state.expiry(slot, now) == DropReason::none &&
               !state.has_enough_idle(*slot.group, slot.group->queue.has_waiters());
    }

    /// The user's code comes before the lock.
    [[gnu::noinline]] static void with_options(State& state, Slot& slot, bool is_locked) noexcept {
        DropReason verdict = DropReason::none;
        if (!is_locked) {
            if (state.is_inherited) return;
            if (state.observer) state.tell_of_return(slot);
            // `reusable` follows the reset.
            if (!state.resets || state.reset_at_once(slot)) verdict = state.ask_reusable(slot);
            state.lock.lock();
        }
        Loop* const loop = current_loop();
        if (state.is_bare_at(loop))
            return take_back<true>(Locked::adopt(state.lock), state, slot, verdict, loop);
        take_back<false>(Locked::adopt(state.lock), state, slot, verdict, loop);
    }

    template <bool Bare>
    [[gnu::always_inline]] static void take_back(Locked locked, State& state, Slot& slot,
                                                 DropReason verdict, Loop* loop) noexcept {
        // The lease is over.
        TimePoint now = state.read_clock<Bare>(loop);
        slot.group->totals.lease_ended(slot, now);
        state.unlend<Bare>(slot, now);

        // A plain `reset` runs here, with the lock released. Any other is a job.
        if (!Bare && state.resets && !std::exchange(slot.lease.is_reset, false) &&
            (verdict = state.reason_to_drop(slot, now)) == DropReason::none) {
            slot.enter(Stage::resetting);
            state.count(*slot.group, Stage::resetting, +1);
            if (state.hooks.reset.awaitable || (on_shared_thread() && !state.hooks.reset.is_brief))
                return state.slow.reset_at_home(std::move(locked), slot);
            std::move(locked).unlock();
            const bool is_reset = state.hooks.reset.passes(slot);
            verdict = is_reset ? state.ask_reusable(slot) : DropReason::reset_failed;
            if (verdict == DropReason::none) slot.lease.is_unsettled = false;
            locked = Locked(state.lock);
            now = state.read_clock(loop);
            state.count(*slot.group, Stage::resetting, -1);
            if (slot.lease.has_failed)
                return state.slow.route(std::move(locked), slot, verdict, true);
        }

        // Without this, GCC loads what follows so early that it runs out of registers.
        std::atomic_signal_fence(std::memory_order_seq_cst);

        // What may have to be dropped, or to go to anyone but the oldest waiter, is for the slow
        // path.
        Group& group = *slot.group;
        if (verdict != DropReason::none || slot.generation != group.limits.generation ||
            (!Bare && !may_keep(state, slot, now)))
            return state.slow.route(std::move(locked), slot, verdict, true);

        // The oldest waiter gets it, or it becomes idle.
        if (!group.queue.has_waiters()) {
            state.make_idle<Bare>(group, slot, now);
            return std::move(locked).unlock();
        }
        Caller& oldest = group.queue.pop_oldest();
        --state.waiting;
        state.hand_to<Bare>(oldest, group, slot, now);
        oldest.grant_and_unlock(std::move(locked));
    }
};

/// Any other end of a lease. With no `verdict` against it, the resource goes on unharmed.
[[gnu::noinline]] inline void end_lease(Slot& slot, DropReason verdict) noexcept {
    State& state = *slot.state;
    if (state.is_inherited) return;
    slot.lease.is_unsettled = verdict == DropReason::unsettled;
    slot.stamp.ending = slot.lease.is_unsettled || slot.lease.has_failed
                            ? Stamp::Ending::failed
                            : Stamp::Ending::says_nothing;
    if (slot.lease.is_unsettled && state.resets_unsettled()) return GiveBack::enter(state, slot);
    const bool is_delivered = slot.lease.is_delivered();
    if (state.observer && is_delivered) state.tell_of_return(slot);
    Locked locked(state.lock);
    const TimePoint now = state.read_clock(current_loop());
    if (is_delivered) slot.group->totals.lease_ended(slot, now);
    if (!is_delivered && verdict == DropReason::none) slot.group->totals.refused(Errc::cancelled);
    state.unlend(slot, now);
    state.slow.route(std::move(locked), slot, verdict, false);
}

}  // namespace lend::detail
