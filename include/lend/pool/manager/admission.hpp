#pragma once

#include <lend/pool/manager/capacity.hpp>
#include <lend/pool/manager/plan.hpp>

namespace lend::detail {

/// Who may wait, and for how long: the slow path's moves of callers into the queue and out of it,
/// and every reason to refuse one. The pool's lock guards it.
class Admission {
public:
    using Where = Caller::Where;

    Admission(Inventory& inventory, Capacity& capacity) noexcept
        : state_(inventory.state), inventory_(inventory), capacity_(capacity) {}

    /// A caller comes. One whom `reusable` has just denied a slot came when nobody waited, so it
    /// was admitted already, and goes first.
    void arrive(Caller& caller, const Slot* denied) noexcept {
        if (caller.goal != Caller::Goal::resource) {
            caller.where = Where::queued;
            return waiters_for(caller.goal).push_back(caller);
        }
        caller.since = denied != nullptr ? denied->lease.began
                                         : state_.clock.now() - caller.waited().to_chrono();
        caller.take_ticket(denied != nullptr ? ++denials_ : ++state_.last_sequence);
        caller.where = Where::outside;
        caller.had_time = !caller.is_past_enclosing_limit();
        const bool is_new = denied == nullptr && !caller.was_admitted;
        if (state_.stopped || (state_.is_draining && is_new)) return refuse(caller, Errc::closed);
        Group& group = *caller.group;
        note_reserve(group);
        if (!group.queue.has_waiters()) group.stall.end();  // hand-offs do not note its end
        // An open that began before it came will not do, so that must not seem to cover it.
        while (caller.wants_fresh() && !group.opens[Purpose::supply].empty() &&
               group.supply() > group.wants().all())
            inventory_.set_purpose(group.opens[Purpose::supply].back(), Purpose::spare);
        move(caller, Where::queued);
        if (caller.done()) return;
        const std::ptrdiff_t uncovered = group.queue.waiting() - covered(group);
        if (is_new && uncovered > state_.options.max_waiters) return refuse_one_for(caller);
        if (uncovered <= 1) group.shedder.note_break();  // hand-offs do not note a break
    }

    /// A caller who cannot be queued for want of memory is refused.
    void move(Caller& caller, Where to) noexcept {
        Group& group = *caller.group;
        const std::ptrdiff_t ordinary = caller.priority() > 0 ? 0 : 1;
        set_notified(caller, false);
        if (caller.where == Where::queued) {
            group.queue.remove(caller);
            group.order.leave(caller, state_.clock.now());
        } else if (caller.where == Where::in_hook) {
            group.in_hook_.remove(caller);
            group.ordinary_in_hook_ -= ordinary;
        }
        if (std::exchange(caller.where, Where::outside) != Where::outside) --state_.waiting;

        if (to == Where::queued) {
            if (!group.order.join(caller)) return refuse(caller, Errc::open_failed);
            group.queue.requeue(caller);
        } else if (to == Where::in_hook) {
            group.in_hook_.push_back(caller);
            group.ordinary_in_hook_ += ordinary;
        }
        caller.where = to;
        if (to != Where::outside) ++state_.waiting;
    }

    /// After a `resize` to `reserved` or below, callers with no priority still get one resource.
    void note_reserve(Group& group) const noexcept {
        const std::ptrdiff_t reserved = state_.options.reserved;
        group.unreserved_ = reserved > 0
                                ? std::max<std::ptrdiff_t>(capacity_.group_maximum() - reserved, 1)
                                : unlimited;
    }

    void set_notified(Caller& caller, bool notified) noexcept {
        inventory_.needs_plan(*caller.group);
        caller.group->notified_ += (notified ? 1 : 0) - (caller.notified ? 1 : 0);
        caller.notified = notified;
    }

    /// Wakes some waiters to run a plain hook. They stay in the queue
    /// until they do, since a resource may come sooner.
    void notify(Group& group, Group::Stretch stretch) noexcept {
        const std::ptrdiff_t first = stretch.first;
        const std::ptrdiff_t count = std::min(stretch.count, excess(group.queue.waiting(), first));
        // Stopping at one who is awake keeps this cheap. When that one acts, the plan runs again.
        std::ptrdiff_t position = first + count;
        while (position > first && !group.queue.at(position - 1)->notified) --position;
        for (; position < first + count; ++position) {
            Caller& caller = *group.queue.at(position);
            set_notified(caller, true);
            inventory_.effects->wakes.notify(caller);
        }
    }

    /// `failed_open` is the fault of the open whose failure is the caller's answer, if one is.
    void refuse(Caller& caller, Errc why, const SharedFault& failed_open = nullptr) noexcept {
        const PoolOptions& options = state_.options;
        const bool open_failed = failed_open != nullptr;
        const bool hit_enclosing_limit = why == Errc::cancelled && caller.where == Where::queued &&
                                         caller.is_past_enclosing_limit();
        const bool was_outwaited =
            (why == Errc::timed_out || hit_enclosing_limit) && options.retry_opens;
        caller.details = {
            .state = state_.self.lock(),
            .fault = open_failed || caller.group == nullptr ? failed_open : caller.group->fault,
            .open_failed = open_failed,
            .carries_fault = open_failed || was_outwaited || why == Errc::unavailable,
            .hit_enclosing_limit = hit_enclosing_limit};
        if (open_failed) caller.details->limit = options.open_timeout;
        if (hit_enclosing_limit) caller.details->limit = between(caller.since, state_.clock.now());
        if (caller.goal == Caller::Goal::resource) {
            Group& group = *caller.group;
            caller.details->counts = Inventory::counts(group, capacity_.group_maximum());
            caller.details->counts.remark = capacity_.remark(group);
            move(caller, Where::outside);
            group.totals.refused(why);
        } else if (caller.where == Where::queued) {
            caller.details->counts = inventory_.counts();
            const Slot* const oldest = why == Errc::timed_out ? inventory_.oldest_lease() : nullptr;
            if (oldest != nullptr) caller.details->counts.oldest_lease = oldest->lease.place;
            waiters_for(caller.goal).remove(caller);
        }
        inventory_.effects->wakes.refuse(caller, why);
    }

    [[nodiscard]] bool has_goal_waiters() const noexcept {
        return !ready_waiters_.empty() || !drain_waiters_.empty();
    }

    /// An open has failed, and `fault` says why. It is null if memory has run out.
    void charge_failure(Group& group, const SharedFault& fault, bool to_a_waiter) noexcept {
        const Errc why = fault ? fault->kind : Errc::open_failed;
        Caller* const first = to_a_waiter ? group.first_in_line() : nullptr;
        if (first != nullptr) refuse(*first, why, fault);
        while (!ready_waiters_.empty()) refuse(ready_waiters_.front(), why, fault);
    }

    /// With no home there is no timer. Fails all who wait for `ready`, and the first in line of
    /// each group that waits for time. True if the plan must run again.
    [[nodiscard]] bool refuse_for_want_of_timer(const SharedFault& fault) noexcept {
        const std::ptrdiff_t waiting = state_.waiting;
        for (Group& group : inventory_.groups) charge_failure(group, fault, waits_for_time(group));
        return state_.waiting < waiting;
    }

    /// When a tripped breaker begins to refuse callers. Until then they may wait for a young lease:
    /// leases keep coming back from a server that is merely full, while one that has been out for
    /// long says nothing of its server. It is `never` if the breaker is not tripped, and also if a
    /// resource is idle or on its way back.
    [[nodiscard]] TimePoint fails_fast_at(const Group& group) const noexcept {
        const bool all_are_lent = group.slots.open() == group.leases.size();
        if (!group.breaker.is_tripped(state_.options.fail_fast_after) || !all_are_lent)
            return never;
        return young_until(group);
    }

    /// Refuses everyone once the pool has stopped. Once it fails fast, refuses everyone but the
    /// caller who waits for the probe.
    void refuse_if_unavailable(Group& group) noexcept {
        if (!group.queue.has_waiters()) return;
        if (!state_.stopped) {
            if (state_.clock.now() < fails_fast_at(group)) return;
            const bool may_probe = state_.clock.now() >= group.breaker.retry_at();
            const Caller* const first = group.first_in_line();
            if (may_probe && group.live_opens() == 0 && first != nullptr)
                group.probe_ = first->sequence;
        }
        for (Caller* next = &group.queue.oldest(); next != nullptr;) {
            Caller& caller = *std::exchange(next, group.queue.behind(*next));
            if (state_.stopped) {
                refuse(caller, Errc::closed);
            } else if (caller.sequence != group.probe_) {
                refuse(caller, Errc::unavailable);
            }
        }
    }

    /// Cuts a standing queue, and gives the time of the next cut.
    [[nodiscard]] TimePoint shed(Group& group) noexcept {
        if (state_.options.shed_after == forever) return never;
        const TimePoint now = state_.clock.now();
        const bool is_down = is_outage(group);
        const std::ptrdiff_t first_uncovered =
            is_down && state_.options.retry_opens ? unlimited : covered(group);
        while (group.queue.waiting() > first_uncovered) {
            group.shedder.note_standing(now);
            const auto [caller, due] =
                group.order.next_to_shed(group.shedder, state_.options.shed_after, first_uncovered);
            if (due > now) return due;
            group.order.blame(*caller);
            refuse(*caller, is_down ? Errc::unavailable : Errc::overloaded);
        }
        group.shedder.note_break();
        return never;
    }

    [[nodiscard]] plan::Demand demand_of(const Group& group) const noexcept {
        return {.waiting = group.wants().all(),
                .supply = group.supply(),
                .spares = group.opens.spares() + group.checks.spares() + group.withheld(),
                .kept = group.slots.kept(),
                .opening = group.live_opens(),
                .room = state_.stopped || (state_.is_draining && !group.queue.has_waiters())
                            ? 0
                            : room_to_open(group),
                .breaker = group.breaker,
                .spare_limits = group.spare_limits,
                .stalled_opens = group.opens[Purpose::stalled].size(),
                .is_on_trial = group.breaker.failed_uses() > 0 &&
                               group.order.fresh_waiters() == 0 &&
                               fails_fast_at(group) > state_.clock.now()};
    }

    /// Whether room is all that keeps an open from beginning for a caller who wants a fresh
    /// resource.
    [[nodiscard]] bool fresh_lack_room(const Group& group) const noexcept {
        if (group.order.fresh_waiters() == 0) return false;
        const std::ptrdiff_t coming = group.opens.supply() + group.in_hook_.size() +
                                      group.slots.closing() + capacity_.free_room(group);
        plan::Demand demand = demand_of(group);
        demand.room = 1;
        return group.wants().fresh > coming &&
               plan::opens(state_.options, demand, state_.clock.now()).for_waiters > 0;
    }

    void answer_goal_waiters() noexcept {
        Wakes& wakes = inventory_.effects->wakes;
        const std::ptrdiff_t open = state_.slots.open();
        if (state_.stopped || state_.is_draining) {
            while (!ready_waiters_.empty()) refuse(ready_waiters_.front(), Errc::closed);
            if (state_.stopped && state_.slots.all() == 0) drain_waiters_.grant_all(wakes);
        } else if (open >= std::min(state_.options.min_idle, state_.maximum)) {
            ready_waiters_.grant_all(wakes);
        }
    }

private:
    /// Hooks that nobody counts on are not leases, and yet they must not fill the reserve.
    [[nodiscard]] std::ptrdiff_t room_to_open(const Group& group) const noexcept {
        const std::ptrdiff_t room = excess(capacity_.group_maximum(), group.slots.all());
        if (group.unreserved_ == unlimited || group.opens.given_up() + group.checks.given_up() == 0)
            return room;
        const std::ptrdiff_t urgent = group.order.urgent_waiters();
        const std::ptrdiff_t quota = group.unreserved_ + group.order.urgent_slots() + urgent;
        const std::ptrdiff_t coming = group.opens.supply() + group.checks.supply();
        return std::min(room, std::max(excess(quota, group.slots.all()), excess(urgent, coming)));
    }

    /// Until when the newest lease shows that the server answers.
    [[nodiscard]] static TimePoint young_until(const Group& group) noexcept {
        if (group.leases.empty()) return {};
        const Duration young =
            std::max<Duration>(std::chrono::seconds(1), 2 * group.totals.mean_use());
        return after(group.leases.back().lease.began, young);
    }

    /// Whether callers queue because nothing can be opened, and not because too many have come.
    [[nodiscard]] bool is_outage(const Group& group) const noexcept {
        const TimePoint now = state_.clock.now();
        const bool is_serving = group.slots.open() > group.leases.size() ||
                                group.leases.size() >= capacity_.group_maximum() ||
                                now < young_until(group);
        if (is_serving) return false;
        if (group.breaker.opens_are_failing() || !group.opens[Purpose::stalled].empty())
            return true;
        const bool others_fill_total =
            state_.slots.all() >= state_.maximum && state_.lent() > group.leases.size();
        if (others_fill_total) return false;
        // An open may also hang, and that must show before anyone is shed.
        const Slot* const open = !group.opens[Purpose::supply].empty()
                                     ? &group.opens[Purpose::supply].front()
                                 : !group.in_hook_.empty() ? group.in_hook_.front().hook_slot
                                                           : nullptr;
        const Duration too_long = std::min<Duration>(
            std::chrono::seconds(1), Shedder::patience(state_.options.shed_after).to_chrono() / 2);
        return open != nullptr && after(open->opened_at, too_long) <= now;
    }

    /// There is room for the group, or another key's idle resource that could make some, and yet
    /// the plan has begun nothing. So a backoff, a breaker or `min_lifetime` holds it back.
    [[nodiscard]] bool waits_for_time(const Group& group) const noexcept {
        const std::ptrdiff_t under_way = group.room.size() + group.notified_ + group.live_opens() +
                                         group.checks.supply() + state_.slots.closing();
        return under_way == 0 && group.slots.all() < capacity_.group_maximum() &&
               (capacity_.free_room(group) > 0 || state_.idle > group.idle.size());
    }

    /// How many callers need not wait for a give-back: a resource or free room is there for each.
    [[nodiscard]] std::ptrdiff_t covered(Group& group) noexcept {
        const std::ptrdiff_t room = excess(capacity_.group_maximum(), group.slots.all());
        const std::ptrdiff_t being_made =
            std::min(group.order.fresh_waiters(), group.slots.closing());
        const std::ptrdiff_t coming =
            group.expected() + being_made + std::min(room, capacity_.within_reach(group));
        return std::min(coming, group.wants().all());
    }

    void refuse_one_for(Caller& newcomer) noexcept {
        Order& order = newcomer.group->order;
        Caller& caller = order.one_too_many(newcomer);
        order.blame(caller);
        move(caller, Where::outside);  // first, so that its error counts only the others
        refuse(caller, is_outage(*newcomer.group) ? Errc::unavailable : Errc::overloaded);
    }

    [[nodiscard]] WaitQueue<Caller>& waiters_for(Caller::Goal goal) noexcept {
        return goal == Caller::Goal::ready ? ready_waiters_ : drain_waiters_;
    }

    State& state_;
    Inventory& inventory_;
    Capacity& capacity_;
    std::uint64_t denials_ = 0;
    WaitQueue<Caller> ready_waiters_;
    WaitQueue<Caller> drain_waiters_;
};

}  // namespace lend::detail
