#pragma once

#include <lend/pool/lease.hpp>
#include <lend/task/queue/queued.hpp>
#include <new>

// How a lease begins, in the order that it happens. It ends in give_back.hpp.

namespace lend::detail {

/// One acquire. It makes a `Caller` only if it must wait, which keeps the warm path small.
class Acquire : Pinned {
public:
    static constexpr bool revocable = true;

    Acquire(Group& group, Place place) noexcept : group_(group), place_(place) {}

    [[gnu::always_inline]] ~Acquire() {
        if (taken_at_once_ != nullptr || progress_ != Progress::no_caller) clean_up();
    }

    /// The one way in. True if it has a resource. Otherwise its caller is in the queue, or
    /// `needs_slow_path`. `asked` outlives this, or is `nullptr` for a caller with no options.
    template <std::convertible_to<const AcquireOptions*> Asked>
    [[gnu::always_inline]] bool enter(Chain* chain, Asked asked) noexcept {
        // Read before anything atomic, past which the compiler would have to load it again.
        const Place place(place_.file, place_.line);
        const std::uint16_t has_limit = has_limit_;
        const Request request{group_, group_.state, place, has_limit};
        Loop* const loop = chain != nullptr ? &chain->loop() : nullptr;
        Locked locked = request.state.lock.lock_unchecked(loop);
        if (std::is_null_pointer_v<Asked> && request.state.is_bare_at(loop))
            return take<true>(std::move(locked), request, chain, loop, nullptr);
        return take_with_options(std::move(locked), chain, asked);
    }

private:
    struct Request {
        Group& group;
        State& state;
        const Place& place;
        const std::uint16_t& has_limit;
    };

    template <std::convertible_to<const AcquireOptions*> Asked>
    [[gnu::noinline]] bool take_with_options(Locked locked, Chain* chain, Asked given) noexcept {
        const AcquireOptions* const asked = given;
        State& state = group_.state;
        Loop* const loop = current_loop();
        state.lock.check_thread(loop);
        if ((asked != nullptr && asked->fresh) || state.is_inherited) [[unlikely]] {
            return leave_to_slow_path(std::move(locked), chain, asked), false;
        }
        return take<false>(std::move(locked), {group_, state, place_, has_limit_}, chain, loop,
                           asked);
    }

    /// Takes an idle resource, if there is one for a newcomer and `reusable` agrees.
    template <bool Bare>
    [[gnu::always_inline]] bool take(Locked locked, const Request& request, Chain* chain,
                                     Loop* loop, const AcquireOptions* asked) noexcept {
        State& state = request.state;
        const TimePoint now = state.read_clock<Bare>(loop);
        Slot* const slot = state.try_lend<Bare>(request.group, request.place, now, asked);
        if (slot == nullptr) return queue_up<Bare>(std::move(locked), chain, asked, now), false;
        // The time that `reusable` takes counts toward a limit, so a stale reading will not do.
        if (request.has_limit != 0 && state.hooks.reusable.plain && !state.is_timed)
            slot->lease.began = state.clock.read(loop);
        refill_and_unlock<Bare>(std::move(locked), request.group);
        if (!state.hooks.reusable.passes(*slot)) [[unlikely]] {
            return leave_to_slow_path(Locked(state.lock), chain, asked, slot), false;
        }
        taken_at_once_ = slot;
        return true;
    }

    template <bool Bare>
    [[gnu::always_inline]] static void refill_and_unlock(Locked locked, Group& group) noexcept {
        if (Bare || group.idle.size() >= group.limits.refill_below)
            return std::move(locked).unlock();
        group.state.slow.plan(std::move(locked), group);
    }

    /// Joins the queue, if the last plan has said that there is nothing else to do for a newcomer.
    /// In a bare pool any call that it makes is its last act, so it saves no registers.
    template <bool Bare>
    [[gnu::noinline]] void queue_up(Locked locked, Chain* chain, const AcquireOptions* asked,
                                    TimePoint now) noexcept {
        Group& group = group_;
        State& state = group.state;
        if (group.queue.waiting() >= group.limits.queue_length || !group.idle.empty() ||
            (!Bare && asked != nullptr && is_ranked(*asked))) [[unlikely]] {
            return leave_to_slow_path(std::move(locked), chain, asked);
        }
        if (now >= group.stall.due()) [[unlikely]] {
            if (Bare) return queue_up<false>(std::move(locked), chain, asked, now);
            // Those who are waiting may have stalled by now.
            if (group.queue.has_waiters())
                return leave_to_slow_path(std::move(locked), chain, asked);
            group.stall.begin(now);
            state.remind_of_stall(group);
        }
        if (!Bare && !group.queue.has_waiters()) {
            group.shedder = {};
            group.shedder.note_standing(now);
            state.remind(group, group.shedder.due(state.options.shed_after, now));
        }
        Caller& caller = make_caller(chain, asked, Caller::Where::queued);
        caller.since = now;
        caller.sequence = ++state.last_sequence;
        group.queue.enqueue(caller);
        ++state.waiting;
        caller.fall_asleep();
        std::move(locked).unlock();
    }

    /// Its operation goes on with `SlowPath::advance`, once its limits are in force. `refused` is a
    /// slot that was lent, and that `reusable` then turned down.
    [[gnu::noinline]] void leave_to_slow_path(Locked locked, Chain* chain,
                                              const AcquireOptions* asked,
                                              Slot* refused = nullptr) noexcept {
        make_caller(chain, asked, Caller::Where::arriving).slot = refused;
        progress_ = Progress::needs_slow_path;
        if (refused != nullptr) {
            const TimePoint now = group_.state.clock.read_exactly(current_loop());
            caller_.count_as_waited(between(refused->lease.began + longest_tick, now));
        }
        std::move(locked).unlock();
    }

public:
    // The rest of what a `QueueRequest` asks of its attempt.

    void note_limit(const Deadline&) noexcept { has_limit_ = true; }
    [[nodiscard]] bool needs_slow_path() const noexcept {
        return progress_ == Progress::needs_slow_path;
    }
    [[nodiscard]] Caller& waiter() noexcept { return caller_; }
    [[nodiscard]] bool throws() const noexcept { return grant() == nullptr && caller_.throws(); }
    [[nodiscard]] bool launch_at_home(Root& root) {
        return group_.state.slow.launch_at_home(root, HomeVisit::wait);
    }
    void refuse(Errc why, const AcquireOptions* asked = nullptr) noexcept {
        make_caller(nullptr, asked, Caller::Where::outside).interrupt(why);
    }

    [[nodiscard]] Duration default_limit() const noexcept { return group_.state.acquire_timeout(); }

    /// A grant that was never taken goes on to the next caller.
    [[gnu::noinline]] void forfeit() noexcept {
        if (!caller_.done() || caller_.slot == nullptr) return;
        Slot& slot = *std::exchange(caller_.slot, nullptr);
        caller_.details = {slot.state};  // a timer or a token may still interrupt
        end_lease(slot, DropReason::none);
    }

    /// Acquires without ever queueing. With `thorough`, it goes on past resources that are unfit.
    template <class Resource>
    [[nodiscard, gnu::noinline]] static std::optional<Lease<Resource>> try_now(
        Group& group, Place place, bool thorough) noexcept {
        State& state = group.state;
        if (state.is_inherited) return std::nullopt;
        do {
            Locked locked(state.lock);
            Slot* const slot = state.try_lend(group, place, state.read_clock(current_loop()));
            if (slot == nullptr) {
                std::move(locked).unlock();
                continue;
            }
            refill_and_unlock<false>(std::move(locked), group);
            if (state.hooks.reusable.passes(*slot)) return lease_of<Resource>(*slot, nullptr);
            end_lease(*slot, DropReason::not_reusable);
        } while (thorough && state.slow.refresh(group));
        return std::nullopt;
    }

    /// Null if it was refused.
    [[nodiscard]] Slot* grant() const noexcept {
        return taken_at_once_ != nullptr ? taken_at_once_ : caller_.slot;
    }

    /// Turns its grant, which is `slot`, into its caller's lease.
    template <class Resource>
    [[gnu::always_inline]] Lease<Resource> take_lease(Slot& slot,
                                                      const AcquireOptions* asked) noexcept {
        Lease<Resource> lease = lease_of<Resource>(slot, asked);
        // A caller that was granted owns nothing else, so its destructor has nothing to do.
        taken_at_once_ = nullptr;
        progress_ = Progress::no_caller;
        return lease;
    }

    /// For a slot that has been lent, once that reaches its caller.
    template <class Resource>
    [[gnu::always_inline]] static Lease<Resource> lease_of(Slot& slot,
                                                           const AcquireOptions* asked) noexcept {
        slot.state->deliver(slot, asked);
        return Lease<Resource>(slot);
    }

protected:
    template <class Resource, class Failure>
    [[gnu::always_inline]] Result<Lease<Resource>, PoolError<Failure>> finish_as(
        const AcquireOptions* asked) {
        Slot* const slot = grant();
        if (slot == nullptr) [[unlikely]] {
            caller_.details->hit_enclosing_limit = false;  // it has an answer after all
            return fail(caller_.error<Failure>());
        }
        return take_lease<Resource>(*slot, asked);
    }

    /// Null unless a limit around its task has unwound it. That then counts as a timeout.
    [[nodiscard]] SharedFault explain_enclosing_limit() {
        if (progress_ == Progress::no_caller || !caller_.details) return nullptr;
        if (!std::exchange(caller_.details->hit_enclosing_limit, false)) return nullptr;
        {
            const Guard guard(group_.state.lock);
            group_.totals.refused(Errc::timed_out);
        }
        return group_.state.slow.explain(caller_, Errc::timed_out);
    }

private:
    enum class Progress : std::uint16_t { no_caller, has_caller, needs_slow_path };

    [[gnu::always_inline]] Caller& make_caller(Chain* chain, const AcquireOptions* asked,
                                               Caller::Where where) noexcept {
        State& state = group_.state;
        progress_ = Progress::has_caller;
        return *new (&caller_) Caller(state.lock, state.slow, chain, &group_, place_, where, asked);
    }

    [[gnu::noinline]] void clean_up() noexcept {
        if (taken_at_once_ != nullptr) return end_lease(*taken_at_once_, DropReason::none);
        if (caller_.details && caller_.details->hit_enclosing_limit)
            group_.state.slow.report_enclosing_limit(caller_);
        forfeit();
        caller_.Caller::~Caller();
    }

    // With a pointer first, GCC would pack it with the awaiter's into a slower vector store.
    Progress progress_ = Progress::no_caller;
    std::uint16_t has_limit_ = false;  // as wide as `progress_`, so that one store clears both
    Group& group_;
    Place place_;
    Slot* taken_at_once_ = nullptr;
    union {
        Caller caller_;  // not an optional, whose members GCC would call rather than inline
    };
};

}  // namespace lend::detail
