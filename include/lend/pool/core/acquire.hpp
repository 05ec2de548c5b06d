#pragma once

#include <lend/pool/lease.hpp>
#include <lend/task/queue/queued.hpp>
#include <new>

namespace lend::detail {

/// One acquire. It makes a `Caller` only if it must wait, which keeps the warm path small.
class Acquire {
public:
    static constexpr bool revocable = true;

    Acquire(Group& group, Place place) noexcept : group_(group), place_(place) {}
    Acquire(const Acquire&) = delete;
    Acquire& operator=(const Acquire&) = delete;

    [[gnu::always_inline]] ~Acquire() {
        if (taken_at_once_ != nullptr || progress_ != Progress::no_caller) clean_up();
    }

    /// True if it has a resource. Otherwise its caller is in the queue, or `needs_slow_path`.
    [[gnu::always_inline]] bool enter(Chain* chain) noexcept {
        // Read before anything atomic, past which the compiler would have to load them again.
        Group& group = group_;
        State& state = group.state;
        const Place place(place_.file, place_.line);
        const bool has_limit = has_limit_;
        Loop* const loop = chain != nullptr ? &chain->loop() : nullptr;
        Locked locked = state.lock.lock_unchecked(loop);
        if (!state.is_bare_at(loop)) return enter_with_options(std::move(locked), chain);
        return acquire<true>(std::move(locked), state, group, place, has_limit, chain, loop,
                             nullptr);
    }

    /// The same, for a caller whose `asked` outlives this.
    [[gnu::noinline]] bool enter(Chain* chain, const AcquireOptions& asked) noexcept {
        Locked locked(group_.state.lock);
        // The slow path counts what a tenant holds, and what is held of the reserve.
        const bool is_counted =
            asked.tenant != 0 || (asked.priority > 0 && group_.state.options.reserved > 0);
        if (!asked.fresh && !is_counted) return acquire(std::move(locked), chain, &asked);
        leave_to_slow_path(std::move(locked), chain, &asked, nullptr);
        return false;
    }

    void note_limit() noexcept { has_limit_ = true; }
    [[nodiscard]] bool needs_slow_path() const noexcept {
        return progress_ == Progress::needs_slow_path;
    }
    [[nodiscard]] Waiter& waiter() noexcept { return caller_; }
    [[nodiscard]] bool throws() const noexcept { return grant() == nullptr && caller_.throws(); }
    [[nodiscard]] bool launch_at_home(Root& root) {
        return group_.state.slow.launch_at_home(root, Guest::follows);
    }
    void refuse(Errc why) noexcept {
        make_caller(nullptr, nullptr, Caller::Where::outside).interrupt(why);
    }

    [[nodiscard]] Duration default_limit() const noexcept { return group_.state.acquire_timeout(); }

    /// A grant that was never taken goes on to the next caller.
    [[gnu::noinline]] void forfeit() noexcept {
        if (!caller_.done() || caller_.slot == nullptr) return;
        Slot& slot = *std::exchange(caller_.slot, nullptr);
        caller_.details = {slot.state};  // a timer or a token may still interrupt
        slot.state->end_lease(slot, DropReason::none);
    }

    /// Acquires without ever queueing. With `thorough`, it goes on past resources that are unfit.
    template <class Resource>
    [[nodiscard, gnu::noinline]] static std::optional<Lease<Resource>> try_now(
        Group& group, Place place, bool thorough) noexcept {
        State& state = group.state;
        if (state.is_inherited) return std::nullopt;
        do {
            Locked locked(state.lock);
            Slot* const slot =
                state.try_lend<false>(group, place, state.read_clock(current_loop()));
            const bool refills = slot != nullptr && group.idle.size() < group.limits.refill_below;
            refills ? state.slow.plan(std::move(locked), group) : std::move(locked).unlock();
            if (slot == nullptr) continue;
            if (state.hooks.reusable.passes(*slot)) {
                state.deliver(*slot, nullptr);
                return Lease<Resource>(*slot);
            }
            state.end_lease(*slot, DropReason::not_reusable);
        } while (thorough && state.slow.refresh(group));
        return std::nullopt;
    }

protected:
    /// Null if it was refused.
    [[nodiscard]] Slot* grant() const noexcept {
        return taken_at_once_ != nullptr ? taken_at_once_ : caller_.slot;
    }

    template <class Resource, class Failure>
    [[gnu::always_inline]] Result<Lease<Resource>, PoolError<Failure>> finish_as(
        const AcquireOptions* asked) {
        Slot* const slot = grant();
        if (slot == nullptr) [[unlikely]] {
            caller_.details->hit_enclosing_limit = false;  // it has an answer after all
            return fail(caller_.error<Failure>());
        }
        slot->state->deliver(*slot, asked);
        // A caller that was granted owns nothing else, so its destructor has nothing to do.
        taken_at_once_ = nullptr;
        progress_ = Progress::no_caller;
        return Lease<Resource>(*slot);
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

    template <bool Bare>
    [[gnu::always_inline]] bool acquire(Locked locked, State& state, Group& group,
                                        const Place& place, bool has_limit, Chain* chain,
                                        Loop* loop, const AcquireOptions* asked) noexcept {
        if (!Bare && state.is_inherited) [[unlikely]] {
            leave_to_slow_path(std::move(locked), chain, asked, nullptr);
            return false;
        }
        const TimePoint now = state.read_clock<Bare>(loop);
        Slot* const slot = state.try_lend<Bare>(group, place, now);
        if (slot == nullptr) {
            Bare ? queue_up_bare(std::move(locked), chain, now)
                 : queue_up<false>(std::move(locked), chain, asked, now);
            return false;
        }
        // The time that `reusable` takes counts toward a limit, so a stale reading will not do.
        if (has_limit && state.hooks.reusable.plain && !state.is_timed)
            slot->lent_at = state.clock.read(loop);
        const bool refills = !Bare && group.idle.size() < group.limits.refill_below;
        refills ? state.slow.plan(std::move(locked), group) : std::move(locked).unlock();
        if (!state.hooks.reusable.passes(*slot)) [[unlikely]] {
            leave_to_slow_path(Locked(state.lock), chain, asked, slot);
            return false;
        }
        taken_at_once_ = slot;
        return true;
    }

    [[gnu::always_inline]] bool acquire(Locked locked, Chain* chain,
                                        const AcquireOptions* asked) noexcept {
        return acquire<false>(std::move(locked), group_.state, group_, place_, has_limit_, chain,
                              current_loop(), asked);
    }

    [[gnu::noinline]] bool enter_with_options(Locked locked, Chain* chain) noexcept {
        group_.state.lock.check_thread(current_loop());
        return acquire(std::move(locked), chain, nullptr);
    }

    [[gnu::noinline]] void queue_up_bare(Locked locked, Chain* chain, TimePoint now) noexcept {
        queue_up<true>(std::move(locked), chain, nullptr, now);
    }

    template <bool Bare>
    [[gnu::always_inline]] void queue_up(Locked locked, Chain* chain, const AcquireOptions* asked,
                                         TimePoint now) noexcept {
        Group& group = group_;
        // The slow path restarts the background thread before the exiting thread blocks.
        const bool can_queue = group.queue.waiting() < group.limits.queue_length &&
                               group.idle.empty() &&
                               (chain != nullptr || !thread_state().has_parked_background);
        if (!can_queue || (asked != nullptr && is_ranked(*asked))) [[unlikely]] {
            return leave_to_slow_path(std::move(locked), chain, asked, nullptr);
        }
        if (now >= group.stall.due) [[unlikely]] {
            return time_stall_and_queue_up(std::move(locked), chain, asked, now);
        }
        enqueue<Bare>(std::move(locked), chain, asked, now);
    }

    template <bool Bare>
    [[gnu::always_inline]] void enqueue(Locked locked, Chain* chain, const AcquireOptions* asked,
                                        TimePoint now) noexcept {
        Group& group = group_;
        State& state = group.state;
        if (!Bare && !group.queue.has_waiters()) {
            group.shedder.standing_since = now;
            state.watch(group, group.shedder.due(state.options, now));
        }
        Caller& caller = make_caller(chain, asked, Caller::Where::queued);
        caller.since = now;
        caller.sequence = ++state.last_sequence;
        group.queue.enqueue(caller);
        ++state.waiting;
        caller.fall_asleep();
        std::move(locked).unlock();
    }

    /// If others are waiting, they may have stalled by now, which the slow path finds out.
    [[gnu::noinline]] void time_stall_and_queue_up(Locked locked, Chain* chain,
                                                   const AcquireOptions* asked,
                                                   TimePoint now) noexcept {
        if (group_.queue.has_waiters())
            return leave_to_slow_path(std::move(locked), chain, asked, nullptr);
        group_.stall.reset();
        group_.stall.due = after(now, group_.stall.patience);
        group_.state.watch_for_stall(group_);
        enqueue<false>(std::move(locked), chain, asked, now);
    }

    /// `refused` is a slot that was lent, and that `reusable` then turned down.
    [[gnu::noinline]] void leave_to_slow_path(Locked locked, Chain* chain,
                                              const AcquireOptions* asked, Slot* refused) noexcept {
        make_caller(chain, asked, Caller::Where::arriving).slot = refused;
        progress_ = Progress::needs_slow_path;
        if (refused != nullptr) {
            const TimePoint now = group_.state.clock.read_exactly(current_loop());
            caller_.count_as_waited(between(refused->lent_at + longest_tick, now));
        }
        std::move(locked).unlock();
    }

    [[gnu::always_inline]] Caller& make_caller(Chain* chain, const AcquireOptions* asked,
                                               Caller::Where where) noexcept {
        State& state = group_.state;
        progress_ = Progress::has_caller;
        return *new (&caller_) Caller(state.lock, state.slow, chain, &group_, place_, where, asked);
    }

    [[gnu::noinline]] void clean_up() noexcept {
        if (taken_at_once_ != nullptr)
            return taken_at_once_->state->end_lease(*taken_at_once_, DropReason::none);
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

/// Stands for the `AcquireOptions` of a caller who gives none, so that it pays for none.
struct NoOptions {};

template <class Options>
concept CallerOptions = std::same_as<Options, AcquireOptions> || std::same_as<Options, NoOptions>;

/// An `Acquire` with the types of its result and of its caller's options. Those are a base so
/// that they outlive the caller.
template <class Resource, class Failure, CallerOptions Options>
class AcquireOf : private Options, public Acquire {
    static constexpr bool has_options = std::is_same_v<Options, AcquireOptions>;

public:
    using Value = Result<Lease<Resource>, PoolError<Failure>>;

    AcquireOf(Group& group, Options options, Place place) noexcept
        : Options(options), Acquire(group, place) {}
    [[gnu::always_inline]] ~AcquireOf() = default;

    [[gnu::always_inline]] bool enter(Chain* chain) noexcept {
        if constexpr (has_options) return Acquire::enter(chain, *this);
        return Acquire::enter(chain);
    }

    [[gnu::always_inline]] Value finish() {
        if constexpr (has_options) return finish_as<Resource, Failure>(this);
        return finish_as<Resource, Failure>(nullptr);
    }

    [[nodiscard]] std::optional<PoolError<Failure>> explain_timeout() {
        SharedFault fault = explain_enclosing_limit();
        if (!fault) return std::nullopt;
        return PoolError<Failure>(Errc::timed_out, std::move(fault));
    }
};

/// It borrows the pool, as a call would: a handle must live until it is awaited.
template <class Resource, class Failure, CallerOptions Options>
struct AcquireRequest {
    using Value = Result<Lease<Resource>, PoolError<Failure>>;

    struct Attempt : AcquireOf<Resource, Failure, Options> {
        explicit Attempt(AcquireRequest request) noexcept
            : Attempt::AcquireOf(*request.group, request.options, request.place) {}
        [[gnu::always_inline]] ~Attempt() = default;
    };

    [[nodiscard]] std::optional<Value> try_now() const noexcept
        requires std::is_same_v<Options, NoOptions>
    {
        return Acquire::try_now<Resource>(*group, place, false);
    }

    [[nodiscard]] Duration default_limit() const noexcept { return group->state.acquire_timeout(); }
    [[nodiscard]] std::shared_ptr<State> share() const noexcept { return group->state.self.lock(); }

    Group* group;
    Place place;
    [[no_unique_address]] Options options;
};

}  // namespace lend::detail
