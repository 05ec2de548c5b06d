#pragma once

#include <atomic>
#include <lend/pool/core/group.hpp>
#include <lend/task/loop/confinable_lock.hpp>
#include <lend/task/loop/time_base.hpp>

// A pool is a permit queue beside a stack of idle resources. Its permits count what can be lent
// now, not the maximum. An acquire takes a permit and the newest idle resource, or joins the queue.
// A resource that is given back or has opened goes to the oldest waiter, or else becomes idle. So a
// waiter takes whichever comes first, and an open outlives its caller.
//
// It is fair because the queue is: only the oldest waiter is ever served, and a newcomer takes
// nothing while anyone waits. A waiter who leaves the queue to run a plain hook keeps its ticket,
// and with it its place. Priorities and tenants change who is next (order.hpp); while any are in
// play, a give-back to a waiter goes by the slow path.
//
// The fast path is acquire.hpp and give_back.hpp. When demand exceeds supply, a slot leaves or the
// timer fires, the slow path runs the plan, which opens, checks and drops. Both make their moves
// with this file's functions. No hook, destructor or observer runs under the lock, and no waiter is
// resumed there. In a template, `Bare` only tells the compiler that `is_bare_at` holds, so that it
// can leave out the steps that options would need.
//
// A slot's stages. Within one hold of the lock, the slow path takes it through `loose` on each
// move.
//
//     opening ---+
//     lent ------+--> lent, idle or closing        lent --> resetting
//     resetting -+                                 idle --> checking
//     checking --+
//     idle ------+                                 closing, or a failed open --> gone
//
// Invariants, whenever the lock is free. `Planner` asserts them after each plan.
//
//  1. A group has one permit for each idle resource.
//  2. No slot is loose, and the counts of the stages add up to the number of slots.
//  3. No open begins at the maximum. Only a shrinking `resize` leaves the pool above it, and then
//     nothing is idle.
//  4. Nobody waits beside an idle resource, but for a check that is under way, a plain hook that a
//     waiter has been woken to run, or a fresh resource, or because it is reserved.
//  5. A stopped pool has no waiter and nothing idle.

namespace lend::detail {

/// What a pool's handles, slots and callers share. The last handle stops the pool, which answers
/// every waiter, so the fast path needs to touch no reference count.
class State {
public:
    State(SlowPath& path, PoolOptions given, SlotHooks erased, std::ptrdiff_t most) noexcept
        : maximum(most),
          slow(path),
          name(given.name),
          observer(given.observer),
          hooks(std::move(erased)),
          locks_first_(!asks_on_return_ && !given.confined) {
        configure(std::move(given));
    }

    // Without the lock.

    [[nodiscard]] Duration acquire_timeout() const noexcept {
        return acquire_timeout_.load(std::memory_order_relaxed);
    }

    [[nodiscard]] bool resets_unsettled() const noexcept {
        return resets_unsettled_.load(std::memory_order_relaxed);
    }

    /// False if the lock is not free, or if a give-back must run the user's code first.
    [[nodiscard, gnu::always_inline]] bool try_lock_for_return() noexcept {
        if (locks_first_) [[likely]] {
            return lock.try_lock();
        }
        return !asks_on_return_ && lock.is_skipped_by(current_loop());
    }

    [[nodiscard, gnu::always_inline]] DropReason ask_reusable(Slot& slot) const noexcept {
        return hooks.reusable.passes(slot) ? DropReason::none : DropReason::not_reusable;
    }

    /// False if the reset is still to be done. It always is after a lease that has gone wrong.
    [[nodiscard]] bool reset_at_once(Slot& slot) const noexcept {
        if (!hooks.reset.at_once || slot.lease.is_unsettled || slot.lease.has_failed) return false;
        slot.lease.is_reset =
            hooks.reset.at_once(slot, is_home_shared_.load(std::memory_order_relaxed));
        return slot.lease.is_reset;
    }

    /// The grant has reached its caller.
    [[gnu::always_inline]] void deliver(Slot& slot, const AcquireOptions* asked) const noexcept {
        slot.lease.deliver(asked);
        if (observer) [[unlikely]] {
            tell_of_lease(Event::Kind::lent, slot.lease.waited, slot);
        }
    }

    [[gnu::noinline]] void tell_of_return(const Slot& slot) noexcept {
        Locked locked(lock);
        const TimePoint now = read_clock(current_loop());
        std::move(locked).unlock();
        tell_of_lease(Event::Kind::returned, now - slot.lease.began, slot);
    }

    void tell(Event event) const noexcept try {
        event.pool = name;
        if (observer) observer(event);
    } catch (...) {  // NOLINT(bugprone-empty-catch): observing must not change what happens
    }

    // The moves that both paths share. These, and all that follow, need the lock.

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
    template <bool Bare = false>
    [[nodiscard, gnu::always_inline]] Slot* try_lend(
        Group& group, const Place& place, TimePoint now,
        const AcquireOptions* asked = nullptr) noexcept {
        const bool is_urgent = asked != nullptr && asked->priority > 0;
        if (!group.queue.can_take(Bare || is_urgent ? 1 : group.limits.lend_from)) return nullptr;
        Slot& slot = group.next_idle(Bare ? Reuse::newest_first : options.reuse);
        if (!Bare && now >= slot.good_until) return nullptr;
        end_idleness(group, slot);
        lend<Bare>(group, slot, place, now, {});
        if (asked != nullptr && (asked->tenant != 0 || (is_urgent && options.reserved > 0))) {
            group.order.note_lent(*asked, slot.holder, options.reserved > 0);
            group.follow_holders();
        }
        return &slot;
    }

    /// Lends to a caller who has left the queue.
    template <bool Bare = false>
    [[gnu::always_inline]] void hand_to(Caller& caller, Group& group, Slot& slot, TimePoint now,
                                        bool was_unused = false) noexcept {
        if (!was_unused) slot.idle_since = never;
        caller.slot = &slot;
        lend<Bare>(group, slot, caller.place, now, now - caller.since);
    }

    /// Takes a slot off the leases. It must enter another stage before the lock is released.
    template <bool Bare = false>
    [[gnu::always_inline]] void unlend(Slot& slot, TimePoint now) noexcept {
        mark_unused<Bare>(slot, now);
        slot.group->leases.remove(slot);
    }

    /// From now on the resource ages, and it is the newest that its group has.
    template <bool Bare = false>
    [[gnu::always_inline]] void mark_unused(Slot& slot, TimePoint now) noexcept {
        slot.idle_since = now;
        if (Bare) return;  // see `catch_up_on_bare_pool`
        slot.checked_at = now;
        slot.sequence = ++last_sequence;
    }

    template <bool Bare = false>
    [[gnu::always_inline]] void make_idle(Group& group, Slot& slot, TimePoint now,
                                          bool was_checked = false) noexcept {
        slot.enter(Stage::idle);
        group.queue.release(1);
        ++idle;
        const bool has_deadlines = !Bare && is_timed;
        if (!has_deadlines && (Bare || is_bare)) return group.idle.push_back(slot);
        if (!was_checked && group.unused() <= options.min_idle) group.surplus_since = now;
        group.idle.insert(slot);  // after a check or a reset, others may be newer
        if (has_deadlines) schedule(group, slot);
    }

    /// The slot must enter another stage before the lock is released.
    [[gnu::always_inline]] void end_idleness(Group& group, Slot& slot) noexcept {
        group.idle.remove(slot);
        group.queue.take(1);
        --idle;
    }

    /// Counts a slot in `stage`, or with -1, out of it.
    [[gnu::always_inline]] void count(Group& group, Stage stage, std::ptrdiff_t change) noexcept {
        slots.count(stage, change);
        group.slots.count(stage, change);
    }

    /// Works out an idle resource's deadlines.
    [[gnu::always_inline]] void schedule(Group& group, Slot& slot) noexcept {
        remind(slot, earlier(slot.expires_at, after(slot.checked_at, options.keepalive)));
        const TimePoint eviction = group.next_eviction(options);
        const TimePoint check = after(slot.checked_at, check_after);
        slot.good_until = earlier(slot.expires_at, earlier(check, eviction));
        remind(group, eviction);
    }

    /// A reminder that is set earlier stays, so a resource in steady use costs no timer work.
    [[gnu::always_inline]] void remind(Reminder& item, TimePoint time) noexcept {
        if (time < item.look_at) [[unlikely]] {
            slow.remind(item, time);
        }
    }

    /// Only a home that is not hosted keeps the time, since a timer would keep its host running, or
    /// start a thread. Otherwise the next caller looks, and so does a thread that is waiting.
    void remind_of_stall(Group& group) noexcept {
        if (home_ != nullptr && !home_->is_hosted) remind(group, group.stall.due());
    }

    // The rules that both paths share.

    /// Why a resource must not be lent again, if it must not.
    [[nodiscard]] DropReason reason_to_drop(const Slot& slot, TimePoint now) const noexcept {
        if (stopped) return DropReason::stopped;
        if (is_above_maximum(*slot.group)) return DropReason::resized;
        if (slot.generation == slot.group->generation) return expiry(slot, now);
        return slot.generation == Slot::lost ? DropReason::lost : DropReason::invalidated;
    }

    /// Of those reasons, the ones that lie in the resource itself, so that no plan can foresee
    /// them.
    [[nodiscard, gnu::always_inline]] DropReason expiry(const Slot& slot,
                                                        TimePoint now) const noexcept {
        if (slot.uses >= options.max_uses) return DropReason::max_uses;
        return now >= slot.expires_at ? DropReason::max_lifetime : DropReason::none;
    }

    /// The pool's, or the group's own.
    [[nodiscard]] bool is_above_maximum(const Group& group) const noexcept {
        return slots.kept() > maximum || group.slots.kept() > options.maximum;
    }

    /// Whether one more resource would be idle beyond `max_idle`.
    [[nodiscard]] bool has_enough_idle(const Group& group, bool is_wanted) const noexcept {
        return group.idle.size() >= options.max_idle && !is_wanted;
    }

    [[nodiscard]] std::ptrdiff_t lent() const noexcept {
        return slots.all() - slots.opening() - slots.servicing() - idle;
    }

    // What the fast path may leave out.

    /// Whether the pool is at home on `loop`, with no `reset` and no option that concerns a lease.
    [[nodiscard]] bool is_bare_at(const Loop* loop) const noexcept { return loop == bare_home_; }

    /// Null while it has none.
    [[nodiscard]] const Loop* home() const noexcept { return home_; }

    /// The pool has a new home, or with null, none.
    void follow(const Loop* home) noexcept {
        home_ = home;
        is_home_shared_.store(home != nullptr && home->is_shared, std::memory_order_relaxed);
        if (home != nullptr) clock.follow(home);
        note_shortcuts();
    }

    void configure(PoolOptions given) noexcept {
        options = std::move(given);
        acquire_timeout_.store(options.acquire_timeout, std::memory_order_relaxed);
        resets_unsettled_.store(options.reset_unsettled, std::memory_order_relaxed);
        const PoolOptions& o = options;
        is_timed = hooks.check || !o.name.empty() || o.observer || o.fail_fast_after != unlimited ||
                   o.retry_opens || o.min_lifetime != Duration() ||
                   std::min({o.acquire_timeout, o.idle_timeout, o.max_lifetime, o.keepalive,
                             o.shed_after, o.leak_after}) != forever;
        check_after = hooks.check ? o.check_after : forever;
        is_bare = !is_timed && !resets && o.min_idle == 0 && o.max_idle == unlimited &&
                  o.max_uses == unlimited && o.reuse == Reuse::newest_first && o.reserved == 0;
        note_shortcuts();
    }

    /// In a forked child. From now on no path reaches a resource, a hook or the home.
    void disown() noexcept {
        std::construct_at(&lock);
        is_inherited = true;
        locks_first_ = false;
        bare_home_ = this;
    }

    mutable ConfinableLock lock;  // guards all that is not const, and the groups, slots and callers
    TimeBase clock;

    // Sums over the groups.
    Census slots;
    std::ptrdiff_t idle = 0;
    std::ptrdiff_t waiting = 0;
    std::uint64_t last_sequence = Caller::first_ticket;  // orders waiters, opens and idle resources

    // The slow path writes these.
    std::ptrdiff_t maximum;
    bool stopped = false;
    bool is_draining = false;   // it refuses newcomers, and stops once nobody waits
    bool is_inherited = false;  // through `fork`; it changes only while there is one thread

    // `configure` writes these.
    PoolOptions options;
    bool is_timed = false;  // it must read the clock when it lends and takes back
    bool is_bare = false;
    Duration check_after = forever;

    // These never change, and so need no lock.
    SlowPath& slow;
    std::weak_ptr<State> self;  // unlike a handle, a share does not keep the pool running
    const std::string name;
    const Observer observer;
    const SlotHooks hooks;
    const bool resets = static_cast<bool>(hooks.reset);

private:
    /// The one place where a lease begins.
    template <bool Bare>
    [[gnu::always_inline]] void lend(Group& group, Slot& slot, const Place& place, TimePoint now,
                                     Duration waited) noexcept {
        group.leases.push_back(slot);
        slot.enter(Stage::lent);
        LeaseRecord& lease = slot.lease;
        // Apart: one wide load of two fresh, narrow stores stalls the processor.
        lease.place.file = place.file;
        lease.place.line = place.line;
        lease.began = now;
        lease.waited = waited;
        lease.delivery.store(LeaseRecord::Delivery::pending, std::memory_order_relaxed);
        if (!Bare) remind(slot, after(now, options.leak_after));
    }

    [[gnu::noinline]] void tell_of_lease(Event::Kind kind, Duration span,
                                         const Slot& slot) const noexcept {
        tell({.kind = kind,
              .duration = span,
              .file = slot.lease.place.file,
              .line = slot.lease.place.line,
              .resource = slot.id,
              .tag = slot.lease.tag(),
              .key = view_of(slot.group->key_text)});
    }

    void note_shortcuts() noexcept {
        const bool agrees = home_ != nullptr && clock.agrees_with_home();
        is_timed_and_steady_ = agrees && is_timed && !home_->is_simulated;
        untimed_home_ = agrees && !is_timed ? static_cast<const void*>(home_) : this;
        bare_home_ = is_bare ? untimed_home_ : this;
    }

    const bool asks_on_return_ = observer || (hooks.reusable && !resets) || hooks.reset.at_once;
    bool locks_first_;  // it neither asks on return, nor is confined
    std::atomic<bool> resets_unsettled_{false};
    std::atomic<bool> is_home_shared_{false};  // it is the background thread
    std::atomic<Duration> acquire_timeout_{forever};
    const Loop* home_ = nullptr;
    bool is_timed_and_steady_ = false;
    // Each is the home or, where that does not apply, a value that no loop has, not even none.
    const void* untimed_home_ = this;
    const void* bare_home_ = this;
};

}  // namespace lend::detail
