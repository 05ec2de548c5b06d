#pragma once

#include <lend/pool/core/order.hpp>
#include <lend/pool/core/plan.hpp>
#include <lend/pool/core/totals.hpp>

namespace lend::detail {

using SharedText = std::shared_ptr<const std::string>;

[[nodiscard]] inline std::string_view view_of(const SharedText& text) noexcept {
    return text ? std::string_view(*text) : std::string_view();
}

/// How far the fast path may go in a group before the plan must run again. Each plan sets them.
struct FastPathLimits {
    static constexpr std::uint64_t no_generation = Slot::lost - 1;

    /// Whether these allow nothing that `planned` would not.
    [[nodiscard]] bool are_within(const FastPathLimits& planned) const noexcept {
        return (generation == no_generation || generation == planned.generation) &&
               queue_length <= planned.queue_length && lend_from >= planned.lend_from;
    }

    std::uint64_t generation = no_generation;  // its slots may come back; others go to the plan
    std::ptrdiff_t queue_length = 0;           // callers may join a shorter queue, if none is idle
    std::ptrdiff_t lend_from = 1;              // with fewer idle, the rest are reserved
    std::ptrdiff_t refill_below = 0;           // with fewer idle, a spare must be opened
};

/// Resources of which any will do, and the callers who wait for them. A `Pool` has one group.
/// The pool's lock guards it.
struct Group : Link<>, Watched {
    explicit Group(State& its_state) noexcept : Watched(true), state(its_state) {}
    virtual ~Group() = default;

    /// How many more leases callers with a priority of 0 or less may have. A slot that they have
    /// left to be reset or closed still counts against them, or it would be missing from the
    /// reserve.
    [[nodiscard]] std::ptrdiff_t allowance() const noexcept {
        if (unreserved == unlimited) return unlimited;
        return unreserved - (slots - unused() - opening - order.urgent_slots());
    }

    /// `in_hand` is 1 while a slot is in no stage, and looks for a caller.
    [[nodiscard]] Order::Wants wants(std::ptrdiff_t in_hand = 0) const noexcept {
        if (unreserved != unlimited)
            return order.wants(excess(allowance() + in_hand, ordinary_in_hook));
        return {.any = queue.waiting() - order.fresh_waiters(), .fresh = order.fresh_waiters()};
    }

    /// The waiter whose turn it is for a new resource, whose open has the ticket `began`. Null if
    /// nobody may have it.
    [[nodiscard]] Caller* first_in_line(std::ptrdiff_t in_hand = 0,
                                        std::uint64_t began = ~std::uint64_t{0}) const noexcept {
        const auto [any, fresh] = wants(in_hand);
        Caller* const first_fresh = fresh > 0 ? order.next(true) : nullptr;
        const bool will_do = first_fresh != nullptr && first_fresh->ticket() < began;
        return order.first_of(any > 0 ? order.next(false) : nullptr,
                              will_do ? first_fresh : nullptr);
    }

    /// Resources that are idle or being checked, beyond what the waiters may take, though some
    /// wait.
    [[nodiscard]] std::ptrdiff_t withheld() const noexcept {
        const std::ptrdiff_t any = wants().any;
        return any < queue.waiting() ? excess(idle.size() + supply_checks.size(), any) : 0;
    }

    /// How many waiters will be served even if nobody gives anything back.
    [[nodiscard]] std::ptrdiff_t supply() const noexcept {
        return idle.size() + supply_checks.size() - withheld() + supply_opens.size();
    }

    /// How many waiters have something coming, if only a spare that opens in its own time.
    [[nodiscard]] std::ptrdiff_t expected() const noexcept {
        return idle.size() + supply_checks.size() + supply_opens.size() + spare_opens.size();
    }

    /// The opens that count toward `max_opening`.
    [[nodiscard]] std::ptrdiff_t live_opens() const noexcept { return opening - abandoned_opens; }

    /// The idle resource to lend next. There must be one.
    [[nodiscard, gnu::always_inline]] Slot& next_idle(const PoolOptions& o) const noexcept {
        return o.reuse == Reuse::oldest_first ? idle.front() : idle.back();
    }

    /// A check does not interrupt a resource's time of being idle.
    [[nodiscard]] std::ptrdiff_t unused() const noexcept { return idle.size() + checking; }

    /// When `idle_timeout` drops the oldest idle resource, of which there must be one.
    [[nodiscard, gnu::always_inline]] TimePoint next_eviction(const PoolOptions& o) const noexcept {
        return plan::eviction(o, unused(), surplus_since, idle.front().idle_since);
    }

    State& state;
    PermitQueue<Caller, Waiter> queue;  // one permit for each idle resource
    OrderedList<Slot> idle;             // newest last
    List<Slot> leases;                  // oldest first
    std::uint64_t generation = 0;       // `invalidate` starts a new one
    TimePoint surplus_since{};          // since when more than `min_idle` have been unused
    Shedder shedder;
    Stall stall;
    Totals totals;
    SharedText key_text;  // null in a `Pool`; it never changes

    FastPathLimits limits;

    // The rest is the slow path's.
    std::ptrdiff_t slots = 0;  // in any stage
    std::ptrdiff_t opening = 0;
    std::ptrdiff_t checking = 0;
    std::ptrdiff_t closing = 0;
    List<Slot> supply_opens;  // by their `purpose`, oldest first
    List<Slot> supply_checks;
    List<Slot> spare_opens;
    List<Slot> stalled_opens;
    List<Slot> other_checks;              // spare or stalled
    std::uint64_t invalidated_after = 0;  // the last ticket before its generation began
    std::ptrdiff_t spares = 0;            // with the stalled, since both count toward `min_idle`
    std::ptrdiff_t promised = 0;          // room for opens that have yet to begin
    std::ptrdiff_t idle_to_check = 0;     // idle resources on which a waiter must run a plain hook
    std::ptrdiff_t notified = 0;          // waiters who were woken for that, or for a plain open
    mutable Order order{queue, leases};
    std::ptrdiff_t unreserved = unlimited;  // its maximum less `reserved`, if that is set
    std::ptrdiff_t ordinary_in_hook = 0;    // of `callers_in_hook`, those with no priority above 0
    std::ptrdiff_t abandoned_opens = 0;
    List<Caller, Waiter> callers_in_hook;
    Breaker breaker;
    SharedFault fault;        // of the last open, if it failed
    std::uint64_t probe = 0;  // the ticket of the caller who waits for a tripped breaker's probe
    Spares spare_limits;
    bool needs_plan = false;
    Group* next_in_batch = nullptr;
};

using GroupBatch = Queue<Group, &Group::next_in_batch>;

}  // namespace lend::detail
