#pragma once

#include <atomic>
#include <lend/pool/core/group.hpp>
#include <lend/task/loop/confinable_lock.hpp>
#include <lend/task/loop/time_base.hpp>

// A pool is a permit queue beside a stack of idle resources. Its permits count what can be lent
// now, not the maximum. `acquire` takes a permit and the newest idle resource, or joins the queue.
// A give-back or a finished open releases a permit, and `offer` passes it with its resource to the
// oldest waiter. So a waiter takes whichever comes first, and an open outlives its caller.
//
// It is fair because the queue is: only the oldest waiter is ever served, and a newcomer takes
// nothing while anyone waits. A waiter who leaves the queue to run a plain hook keeps its ticket,
// and with it its place. Priorities and tenants change who is next (order.hpp); while any are in
// play, give-backs go by the slow path.
//
// This file is the fast path. When demand exceeds supply, a slot leaves or the timer fires, the
// slow path runs the plan, which opens, checks and drops. It lends and takes back through the same
// functions. No hook, destructor or observer runs under the lock, and no waiter is resumed there.
//
// A slot's stages:
//
//     opening --> offer --> lent --> resetting --> offer     (with no reset: lent --> offer)
//                   |        ^
//                   +-----> idle --> checking ---> offer
//
//     any of them --> closing --> gone                       (a failed open is gone at once)
//
// Invariants, whenever the lock is free. `Planner` asserts them after each plan.
//
//  1. A group has one permit for each idle resource.
//  2. Every slot is in one stage, and the counts of the stages add up to the number of slots.
//  3. No open begins at the maximum. Only a shrinking `resize` leaves the pool above it, and then
//     nothing is idle.
//  4. Nobody waits beside an idle resource, but for a check that is under way, a plain hook that a
//     waiter has been woken to run, or a fresh resource, or because it is reserved.
//  5. A stopped pool has no waiter and nothing idle.

namespace lend::detail {

/// What a pool's handles, slots and callers share. The last handle stops the pool, which answers
/// every waiter, so the fast path needs to touch no reference count.
///
/// Each rule is written once. `Bare` only tells the compiler that `is_bare_at` holds, so that it
/// can leave out the tests that options would need.
class State {
public:
    State(SlowPath& path, PoolOptions given, SlotHooks erased, std::ptrdiff_t most) noexcept
        : maximum(most),
          slow(path),
          name(given.name),
          observer(given.observer),
          hooks(std::move(erased)),
          has_special_give_back_(calls_before_return_ || given.confined),
          special_give_back_(special_give_back_for(given.confined)) {
        configure(std::move(given));
    }

    /// Whether the pool is at home on `loop`, with no `reset` and no option that concerns a lease.
    /// It needs the lock.
    [[nodiscard]] bool is_bare_at(const Loop* loop) const noexcept { return loop == bare_home_; }

    /// Null while it has none. It needs the lock.
    [[nodiscard]] const Loop* home() const noexcept { return home_; }

    /// Any thread, without the lock.
    [[nodiscard]] Duration acquire_timeout() const noexcept {
        return acquire_timeout_.load(std::memory_order_relaxed);
    }

    // A lease's life, called without the lock. It begins in `Acquire::enter`. The ways to end one
    // are out of line, so that they read this thread's identity afresh.

    /// The grant has reached its caller.
    [[gnu::always_inline]] void deliver(Slot& slot, const AcquireOptions* asked) const noexcept {
        if (asked != nullptr) {
            slot.given_tag = asked->tag;
            slot.delivery.store(Slot::Delivery::tagged, std::memory_order_release);
        } else {
            slot.delivery.store(Slot::Delivery::done, std::memory_order_relaxed);
        }
        if (observer) [[unlikely]] {
            tell_of_lease(Event::Kind::lent, slot.waited, slot);
        }
    }

    /// Any call that this makes is its last act, so it saves no registers.
    [[gnu::noinline]] void give_back(Slot& slot) noexcept {
        if (has_special_give_back_ || !lock.try_lock()) return special_give_back_(*this, slot);
        Loop* const loop = current_loop();
        if (!is_bare_at(loop)) return take_back_with_options(Locked::adopt(lock), slot);
        take_back<true>(Locked::adopt(lock), slot, DropReason::none, loop);
    }

    /// The one way back for a resource that is to be kept.
    template <bool Bare>
    [[gnu::always_inline]] void take_back(Locked locked, Slot& slot, DropReason verdict,
                                          Loop* loop) noexcept {
        TimePoint now = read_clock<Bare>(loop);
        slot.group->totals.lease_ended(slot, now);
        unlend<Bare>(slot, now);

        if (!Bare && resets_ && (verdict = reason_to_drop(slot, now)) == DropReason::none) {
            slot.enter(Slot::Stage::resetting);
            ++resetting;
            if (hooks.reset.awaitable || on_shared_thread()) {
                return slow.reset_at_home(std::move(locked), slot);
            }
            std::move(locked).unlock();
            verdict = hooks.reset.passes(slot) ? ask_reusable(slot) : DropReason::reset_failed;
            if (verdict == DropReason::none) slot.unsettled = false;
            locked = Locked(lock);
            now = read_clock(loop);
            --resetting;
            if (slot.has_failed) return slow.take_back(std::move(locked), slot, verdict);
        }

        // Without this, GCC loads what follows so early that it runs out of registers.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        const Group& group = *slot.group;
        const bool is_good =
            verdict == DropReason::none && slot.generation == group.limits.generation;
        if (!is_good || (!Bare && (expiry(slot, now) != DropReason::none ||
                                   has_enough_idle(group, group.queue.has_waiters())))) {
            return slow.take_back(std::move(locked), slot, verdict);
        }
        Caller* const next = offer<Bare>(slot, now);
        next != nullptr ? next->grant_and_unlock(std::move(locked)) : std::move(locked).unlock();
    }

    /// Ends a lease with no hook. With no `verdict` against it, the resource goes on unharmed.
    [[gnu::noinline]] void end_lease(Slot& slot, DropReason verdict) noexcept {
        if (is_inherited) return;
        slot.unsettled = verdict == DropReason::unsettled;
        if (slot.unsettled && resets_unsettled_.load(std::memory_order_relaxed))
            return give_back(slot);
        if (observer && slot.is_delivered()) tell_of_return(slot);
        Locked locked(lock);
        const TimePoint now = read_clock(current_loop());
        Totals& totals = slot.group->totals;
        if (slot.is_delivered()) totals.lease_ended(slot, now);
        if (!slot.is_delivered() && verdict == DropReason::none) totals.refused(Errc::cancelled);
        unlend(slot, now);
        slow.put_back(std::move(locked), slot, verdict);
    }

    [[nodiscard, gnu::always_inline]] DropReason ask_reusable(Slot& slot) const noexcept {
        return hooks.reusable.passes(slot) ? DropReason::none : DropReason::not_reusable;
    }

    void tell(Event event) const noexcept try {
        event.pool = name;
        if (observer) observer(event);
    } catch (...) {  // NOLINT(bugprone-empty-catch): watching must not change what happens
    }

    // The moves that both paths share. They need the lock.

    /// `loop` is this thread's, or null. The first that the pool meets becomes its home.
    template <bool Bare = false>
    [[gnu::always_inline]] TimePoint read_clock(Loop* loop) noexcept {
        if (!Bare && is_timed_and_steady_) return clock.read_steady(loop);
        // With nothing that depends on time, the home's last reading will do for the statistics.
        if (Bare || loop == untimed_home_) return loop->recent();
        if (home_ == nullptr && loop != nullptr) slow.pick_home(loop);
        return clock.read(loop);
    }

    /// Lends the next idle resource, unless someone waits or the plan must see it first.
    template <bool Bare>
    [[nodiscard, gnu::always_inline]] Slot* try_lend(Group& group, const Place& place,
                                                     TimePoint now) noexcept {
        if (!group.queue.can_take(Bare ? 1 : group.limits.lend_from)) return nullptr;
        Slot& slot = Bare ? group.idle.back() : group.next_idle(options);
        if (!Bare && now >= slot.good_until) return nullptr;
        Bare ? void(group.idle.pop_back()) : group.idle.remove(slot);
        group.queue.take(1);
        --idle;
        lend<Bare>(group, slot, place, now, {});
        return &slot;
    }

    /// Releases the permit of a good resource. Gives the waiter who now has it, and must be woken.
    template <bool Bare = false>
    [[nodiscard, gnu::always_inline]] Caller* offer(Slot& slot, TimePoint now) noexcept {
        Group& group = *slot.group;
        Caller* const oldest = group.queue.release_to_oldest();
        if (oldest == nullptr) {
            make_idle<Bare>(group, slot, now);
            return nullptr;
        }
        --waiting;
        hand_to<Bare>(*oldest, group, slot, now);
        return oldest;
    }

    /// For a caller who has left the queue.
    template <bool Bare = false>
    [[gnu::always_inline]] void hand_to(Caller& caller, Group& group, Slot& slot,
                                        TimePoint now) noexcept {
        if (Bare || !slot.is_unused()) slot.idle_since = never;
        caller.slot = &slot;
        lend<Bare>(group, slot, caller.place, now, now - caller.since);
    }

    /// Its permit has been released already.
    template <bool Bare = false>
    [[gnu::always_inline]] void make_idle(Group& group, Slot& slot, TimePoint now) noexcept {
        const bool was_unused = slot.stage() == Slot::Stage::checking;
        slot.enter(Slot::Stage::idle);
        ++idle;
        if (Bare || is_bare) return group.idle.push_back(slot);
        if (!was_unused && group.unused() <= options.min_idle) group.surplus_since = now;
        group.idle.insert(slot);  // after a check or a reset, others may be newer
        if (is_timed) schedule(group, slot);
    }

    /// Takes a slot out of the leases, which leaves it in no stage.
    template <bool Bare = false>
    [[gnu::always_inline]] void unlend(Slot& slot, TimePoint now) noexcept {
        Bare ? void(slot.idle_since = now) : mark_unused(slot, now);
        slot.group->leases.remove(slot);
    }

    /// From now on the resource ages, and it is the newest that its group has.
    [[gnu::always_inline]] void mark_unused(Slot& slot, TimePoint now) noexcept {
        slot.idle_since = slot.checked_at = now;
        slot.sequence = ++last_sequence;
    }

    /// Works out an idle resource's deadlines.
    [[gnu::always_inline]] void schedule(Group& group, Slot& slot) noexcept {
        const TimePoint eviction = group.next_eviction(options);
        const TimePoint check = after(slot.checked_at, check_after);
        slot.good_until = earlier(slot.expires_at, earlier(check, eviction));
        watch(slot, earlier(slot.expires_at, after(slot.checked_at, options.keepalive)));
        watch(group, eviction);
    }

    /// A look that is set earlier stays, so a resource in steady use costs no timer work.
    [[gnu::always_inline]] void watch(Watched& item, TimePoint time) noexcept {
        if (time < item.look_at) [[unlikely]] {
            slow.watch(item, time);
        }
    }

    /// Only a home that is not hosted keeps the time, since a timer would keep its host running, or
    /// start a thread. Otherwise the next caller looks, and so does a thread that is waiting.
    void watch_for_stall(Group& group) noexcept {
        if (home_ != nullptr && !home_->is_hosted) watch(group, group.stall.due);
    }

    /// In a forked child. From now on no path reaches a resource, a hook or the home.
    void disown() noexcept {
        std::construct_at(&lock);
        is_inherited = has_special_give_back_ = true;
        special_give_back_ = [](State&, Slot&) noexcept {};
        bare_home_ = this;
    }

    /// The pool has a new home, or with null, none.
    void follow(const Loop* home) noexcept {
        home_ = home;
        if (home != nullptr) clock.follow(home);
        note_shortcuts();
    }

    /// Takes new options, and works out what the fast path needs to know of them.
    void configure(PoolOptions given) noexcept {
        options = std::move(given);
        acquire_timeout_.store(options.acquire_timeout, std::memory_order_relaxed);
        resets_unsettled_.store(options.reset_unsettled, std::memory_order_relaxed);
        is_timed = hooks.check || depends_on_time(options);
        check_after = hooks.check ? options.check_after : forever;
        is_bare = !is_timed && !resets_ && options.min_idle == 0 && options.max_idle == unlimited &&
                  options.max_uses == unlimited && options.reuse == Reuse::newest_first &&
                  options.reserved == 0;
        note_shortcuts();
    }

    // The rules that both paths share. They need the lock.

    /// Why a resource must not be lent again, if it must not.
    [[nodiscard]] DropReason reason_to_drop(const Slot& slot, TimePoint now) const noexcept {
        if (stopped) return DropReason::stopped;
        if (is_above_maximum(*slot.group)) return DropReason::resized;
        if (slot.generation == slot.group->generation) return expiry(slot, now);
        return slot.generation == Slot::lost ? DropReason::lost : DropReason::invalidated;
    }

    [[nodiscard, gnu::always_inline]] DropReason expiry(const Slot& slot,
                                                        TimePoint now) const noexcept {
        if (slot.uses >= options.max_uses) return DropReason::max_uses;
        return now >= slot.expires_at ? DropReason::max_lifetime : DropReason::none;
    }

    [[nodiscard]] std::ptrdiff_t lent() const noexcept {
        return slots - opening - idle - checking - resetting - closing;
    }

    /// The pool's, or the group's own.
    [[nodiscard]] bool is_above_maximum(const Group& group) const noexcept {
        return slots - closing > maximum || group.slots - group.closing > options.maximum;
    }

    /// Whether one more resource would be idle beyond `max_idle`.
    [[nodiscard]] bool has_enough_idle(const Group& group, bool is_wanted) const noexcept {
        return group.idle.size() >= options.max_idle && !is_wanted;
    }

    mutable ConfinableLock lock;  // guards all that is not const, and the groups, slots and callers
    TimeBase clock;
    bool stopped = false;
    bool is_inherited = false;  // through `fork`; it changes only while there is one thread
    bool is_draining = false;   // it refuses newcomers, and stops once nobody waits
    std::ptrdiff_t maximum;
    std::ptrdiff_t slots = 0;  // those that the next five do not count are lent
    std::ptrdiff_t opening = 0;
    std::ptrdiff_t idle = 0;
    std::ptrdiff_t checking = 0;
    std::ptrdiff_t resetting = 0;
    std::ptrdiff_t closing = 0;
    std::ptrdiff_t waiting = 0;
    std::uint64_t last_sequence = Caller::first_ticket;  // orders waiters, opens and idle resources
    SlowPath& slow;
    std::weak_ptr<State> self;  // set once; unlike a handle, a share does not keep the pool running
    PoolOptions options;
    bool is_timed = false;
    bool is_bare = false;
    Duration check_after = forever;
    const std::string name;  // these two are options that never change, and so need no lock
    const Observer observer;
    const SlotHooks hooks;

private:
    /// The one place where a lease begins.
    template <bool Bare>
    [[gnu::always_inline]] void lend(Group& group, Slot& slot, const Place& place, TimePoint now,
                                     Duration waited) noexcept {
        group.leases.push_back(slot);
        slot.enter(Slot::Stage::lent);
        // Apart: one wide load of two fresh, narrow stores stalls the processor.
        slot.place.file = place.file;
        slot.place.line = place.line;
        slot.lent_at = now;
        slot.waited = waited;
        slot.delivery.store(Slot::Delivery::pending, std::memory_order_relaxed);
        if (!Bare && is_timed) watch(slot, after(now, options.leak_after));
    }

    using GiveBack = void (*)(State&, Slot&) noexcept;

    [[nodiscard]] GiveBack special_give_back_for(bool is_confined) const noexcept {
        if (is_confined && !calls_before_return_) return take_back_confined;
        return is_confined || observer || resets_ ? ask_and_take_back<false>
                                                  : ask_and_take_back<true>;
    }

    /// `Usual` tells the compiler that the pool is not confined, and has no observer or `reset`.
    template <bool Usual = false>
    [[gnu::noinline]] static void ask_and_take_back(State& self, Slot& slot) noexcept {
        if (!Usual && self.observer) self.tell_of_return(slot);
        const DropReason verdict =
            !Usual && self.resets_ ? DropReason::none : self.ask_reusable(slot);
        Locked locked = Usual ? Locked(static_cast<Lock&>(self.lock)) : Locked(self.lock);
        Loop* const loop = current_loop();
        self.is_bare_at(loop) ? self.take_back<true>(std::move(locked), slot, verdict, loop)
                              : self.take_back<false>(std::move(locked), slot, verdict, loop);
    }

    [[gnu::noinline]] static void take_back_confined(State& self, Slot& slot) noexcept {
        Loop* const loop = current_loop();
        if (!self.lock.is_skipped_by(loop) || !self.is_bare_at(loop))
            return ask_and_take_back(self, slot);
        self.take_back<true>(Locked::adopt(self.lock), slot, DropReason::none, loop);
    }

    [[gnu::noinline]] void take_back_with_options(Locked locked, Slot& slot) noexcept {
        take_back<false>(std::move(locked), slot, DropReason::none, current_loop());
    }

    void tell_of_return(const Slot& slot) noexcept {
        Locked locked(lock);
        const TimePoint now = read_clock(current_loop());
        std::move(locked).unlock();
        tell_of_lease(Event::Kind::returned, now - slot.lent_at, slot);
    }

    [[gnu::noinline]] void tell_of_lease(Event::Kind kind, Duration span,
                                         const Slot& slot) const noexcept {
        tell({.kind = kind,
              .duration = span,
              .file = slot.place.file,
              .line = slot.place.line,
              .resource = slot.id,
              .tag = slot.tag(),
              .key = view_of(slot.group->key_text)});
    }

    void note_shortcuts() noexcept {
        const bool is_untimed = home_ != nullptr && !is_timed && clock.agrees_with_home();
        untimed_home_ = is_untimed ? static_cast<const void*>(home_) : this;
        is_timed_and_steady_ =
            is_timed && home_ != nullptr && !home_->is_simulated && clock.agrees_with_home();
        bare_home_ = is_bare ? untimed_home_ : this;
    }

    const bool resets_ = static_cast<bool>(hooks.reset);
    const bool calls_before_return_ = observer || (hooks.reusable && !resets_);
    bool has_special_give_back_;
    GiveBack special_give_back_;  // for a give-back that cannot just take the lock
    std::atomic<bool> resets_unsettled_{false};
    std::atomic<Duration> acquire_timeout_{forever};
    const Loop* home_ = nullptr;
    bool is_timed_and_steady_ = false;
    // Each is the home or, where that does not apply, a value that no loop has, not even none.
    const void* untimed_home_ = this;
    const void* bare_home_ = this;
};

}  // namespace lend::detail
