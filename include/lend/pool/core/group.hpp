#pragma once

#include <array>
#include <lend/base/support/backoff.hpp>
#include <lend/pool/core/order.hpp>
#include <lend/pool/core/timing.hpp>
#include <lend/pool/core/totals.hpp>
#include <vector>

namespace lend::detail {

using SharedText = std::shared_ptr<const std::string>;

[[nodiscard]] inline std::string_view view_of(const SharedText& text) noexcept {
    return text ? std::string_view(*text) : std::string_view();
}

/// How many slots a group or a pool has, in all and in each stage that has no list of its own.
class Census {
public:
    [[nodiscard]] std::ptrdiff_t all() const noexcept { return all_; }
    [[nodiscard]] std::ptrdiff_t opening() const noexcept { return opening_; }
    [[nodiscard]] std::ptrdiff_t checking() const noexcept { return checking_; }
    [[nodiscard]] std::ptrdiff_t closing() const noexcept { return closing_; }
    [[nodiscard]] std::ptrdiff_t servicing() const noexcept {
        return checking_ + resetting_ + closing_;
    }
    [[nodiscard]] std::ptrdiff_t kept() const noexcept { return all_ - closing_; }
    /// Those that hold a resource which may be lent again.
    [[nodiscard]] std::ptrdiff_t open() const noexcept { return kept() - opening_; }

    /// A slot has entered `stage`, or with -1, has left it.
    [[gnu::always_inline]] void count(Stage stage, std::ptrdiff_t change) noexcept {
        if (stage == Stage::gone) all_ -= change;
        if (stage == Stage::opening) opening_ += change;
        if (stage == Stage::checking) checking_ += change;
        if (stage == Stage::resetting) resetting_ += change;
        if (stage == Stage::closing) closing_ += change;
    }

private:
    std::ptrdiff_t all_ = 0;
    std::ptrdiff_t opening_ = 0;
    std::ptrdiff_t checking_ = 0;
    std::ptrdiff_t resetting_ = 0;
    std::ptrdiff_t closing_ = 0;
};

/// A group's opens, or its checks, by their purpose and oldest first.
class UnderWay {
public:
    [[nodiscard]] const List<Slot>& operator[](Purpose purpose) const noexcept {
        return lists_[static_cast<std::size_t>(purpose)];
    }

    [[nodiscard]] std::ptrdiff_t supply() const noexcept { return (*this)[Purpose::supply].size(); }

    /// Those that cover nobody, and count toward `min_idle`.
    [[nodiscard]] std::ptrdiff_t spares() const noexcept {
        return (*this)[Purpose::spare].size() + (*this)[Purpose::stalled].size();
    }

    [[nodiscard]] std::ptrdiff_t given_up() const noexcept {
        return (*this)[Purpose::stalled].size() + (*this)[Purpose::abandoned].size();
    }

    void set_purpose(Slot& slot, Purpose purpose) noexcept {
        if (slot.purpose_ != Purpose::none) lists_[std::size_t(slot.purpose_)].remove(slot);
        if (purpose != Purpose::none) lists_[std::size_t(purpose)].push_back(slot);
        slot.purpose_ = purpose;
    }

private:
    std::array<List<Slot>, static_cast<std::size_t>(Purpose::none)> lists_;
};

/// Room that `Capacity` has promised to a group, for opens that have yet to begin.
class PromisedRoom {
public:
    [[nodiscard]] std::ptrdiff_t size() const noexcept { return size_; }
    void resize(std::ptrdiff_t size) noexcept { size_ = size; }

    void use_one() noexcept {
        assert(size_ > 0);
        --size_;
    }

private:
    std::ptrdiff_t size_ = 0;
};

/// How far the fast path may go in a group before the plan must run again. Each plan sets them.
struct FastPathLimits {
    static constexpr std::uint64_t no_generation = Slot::lost - 1;

    /// Whether these allow nothing that `planned` would not.
    [[nodiscard]] bool are_within(const FastPathLimits& planned) const noexcept {
        return (generation == no_generation || generation == planned.generation) &&
               (!takes_back() || counted_generation == planned.counted_generation) &&
               queue_length <= planned.queue_length && lend_from >= planned.lend_from;
    }

    [[nodiscard]] bool takes_back() const noexcept { return counted_generation != no_generation; }
    void take_nothing_back() noexcept { generation = counted_generation = no_generation; }

    std::uint64_t generation = no_generation;  // its slots may come back; others go to the plan
    std::ptrdiff_t queue_length = 0;           // callers may join a shorter queue, if none is idle
    std::ptrdiff_t lend_from = 1;              // with fewer idle, the rest are reserved
    std::ptrdiff_t refill_below = 0;           // with fewer idle, a spare must be opened
    /// As `generation`, but only while nobody waits, for a group that `counts_leases`.
    std::uint64_t counted_generation = no_generation;
};

/// Resources of which any will do, and the callers who wait for them. A `Pool` has one group.
/// The pool's lock guards it.
struct Group : Link<>, Reminder {
    /// Some waiters who stand together in the queue.
    struct Stretch {
        std::ptrdiff_t first;
        std::ptrdiff_t count;
    };

    explicit Group(State& its_state) noexcept : Reminder(true), state(its_state) {}
    virtual ~Group() = default;

    /// How many more leases callers with a priority of 0 or less may have. A slot that they have
    /// left to be reset or closed still counts against them, or it would be missing from the
    /// reserve.
    [[nodiscard]] std::ptrdiff_t allowance() const noexcept {
        if (unreserved_ == unlimited) return unlimited;
        return unreserved_ - (slots.all() - unused() - slots.opening() - order.urgent_slots());
    }

    /// `loose` is 1 while a loose slot looks for a caller.
    [[nodiscard]] Order::Wants wants(std::ptrdiff_t loose = 0) const noexcept {
        if (unreserved_ != unlimited)
            return order.wants(excess(allowance() + loose, ordinary_in_hook_));
        return {.any = queue.waiting() - order.fresh_waiters(), .fresh = order.fresh_waiters()};
    }

    /// How many idle resources are kept for callers with a priority above 0.
    [[nodiscard]] std::ptrdiff_t reserved_idle() const noexcept {
        return excess(idle.size(), allowance() - ordinary_in_hook_);
    }

    /// The waiter whose turn it is for a new resource, whose open has the ticket `began`. Null if
    /// nobody may have it.
    [[nodiscard]] Caller* first_in_line(std::ptrdiff_t loose = 0,
                                        std::uint64_t began = ~std::uint64_t{0}) const noexcept {
        const auto [any, fresh] = wants(loose);
        Caller* const first_fresh = fresh > 0 ? order.next(true) : nullptr;
        const bool will_do = first_fresh != nullptr && first_fresh->ticket() < began;
        return order.first_of(any > 0 ? order.next(false) : nullptr,
                              will_do ? first_fresh : nullptr);
    }

    /// Resources that are idle or being checked, beyond what the waiters may take, though some
    /// wait.
    [[nodiscard]] std::ptrdiff_t withheld() const noexcept {
        const std::ptrdiff_t any = wants().any;
        return any < queue.waiting() ? excess(idle.size() + checks.supply(), any) : 0;
    }

    /// How many waiters will be served even if nobody gives anything back.
    [[nodiscard]] std::ptrdiff_t supply() const noexcept {
        return idle.size() + checks.supply() - withheld() + opens.supply();
    }

    /// The same, with those for whom room is promised.
    [[nodiscard]] std::ptrdiff_t provided_for() const noexcept { return supply() + room.size(); }

    /// How many waiters have something coming, if only a spare that opens in its own time.
    [[nodiscard]] std::ptrdiff_t expected() const noexcept {
        return idle.size() + checks.supply() + opens.supply() + opens[Purpose::spare].size();
    }

    /// Who must run a plain hook: on an idle resource, and to open one.
    [[nodiscard]] std::array<Stretch, 2> hook_turns() const noexcept {
        return {{{checks.supply(), idle_to_check}, {supply(), room.size()}}};
    }

    /// The opens that count toward `max_opening`.
    [[nodiscard]] std::ptrdiff_t live_opens() const noexcept {
        return slots.opening() - opens[Purpose::abandoned].size();
    }

    /// The idle resource to lend next. There must be one.
    [[nodiscard, gnu::always_inline]] Slot& next_idle(Reuse reuse) const noexcept {
        return reuse == Reuse::oldest_first ? idle.front() : idle.back();
    }

    /// A check does not interrupt a resource's time of being idle.
    [[nodiscard]] std::ptrdiff_t unused() const noexcept { return idle.size() + slots.checking(); }

    /// When `idle_timeout` drops the oldest idle resource, of which there must be one.
    [[nodiscard, gnu::always_inline]] TimePoint next_eviction(const PoolOptions& o) const noexcept {
        return eviction(o, unused(), surplus_since, idle.front().idle_since);
    }

    /// Whether `order` or a watcher must hear of each lease that ends.
    [[nodiscard]] bool counts_leases() const noexcept {
        return !order.is_first_come_first_served() || !watchers.empty();
    }

    /// A lease that `order` counts has begun or ended on the fast path.
    void follow_holders() noexcept {
        limits.generation =
            counts_leases() ? FastPathLimits::no_generation : limits.counted_generation;
        limits.lend_from = 1 + reserved_idle();
    }

    /// Those of `callers_in_hook` and the queue.
    [[nodiscard]] std::ptrdiff_t callers() const noexcept {
        return queue.waiting() + in_hook_.size();
    }
    [[nodiscard]] std::ptrdiff_t notified() const noexcept { return notified_; }
    [[nodiscard]] const List<Caller, Waiter>& callers_in_hook() const noexcept { return in_hook_; }

    State& state;
    SharedText key_text;  // null in a `Pool`; it never changes

    // Both paths write these.
    PermitQueue<Caller, Waiter> queue;  // one permit for each idle resource
    OrderedList<Slot> idle;             // newest last
    List<Slot> leases;                  // oldest first
    Census slots;
    TimePoint surplus_since{};  // since when more than `min_idle` have been unused
    Shedder shedder;
    Stall stall;
    Totals totals;

    // `Planner` writes these.
    FastPathLimits limits;
    std::ptrdiff_t idle_to_check = 0;  // idle resources on which a waiter must run a plain hook

    // `Outcomes` writes these.
    std::uint64_t generation = 0;         // `invalidate` starts a new one
    std::uint64_t invalidated_after = 0;  // the last ticket before it began
    std::uint64_t newest_served = 0;      // of the tickets that the slow path has served
    std::ptrdiff_t proofs = 0;  // of a server that answers: opens and checks that have passed
    Breaker breaker;
    SharedFault fault;  // of the last open, if it failed
    Spares spare_limits;

    // `Inventory` writes these.
    UnderWay opens;
    UnderWay checks;
    bool needs_plan = false;
    Group* next_in_batch = nullptr;

    std::vector<std::shared_ptr<Watcher>> watchers;  // `Updater` keeps them
    PromisedRoom room;
    mutable Order order{queue, leases.size()};

private:
    friend class Admission;

    List<Caller, Waiter> in_hook_;
    std::ptrdiff_t ordinary_in_hook_ = 0;    // of those, the ones with no priority above 0
    std::ptrdiff_t notified_ = 0;            // waiters who were woken to run a plain hook
    std::ptrdiff_t unreserved_ = unlimited;  // its maximum less `reserved`, if that is set
    std::uint64_t probe_ = 0;  // the ticket of the caller who waits for a tripped breaker's probe
};

using GroupBatch = Queue<Group, &Group::next_in_batch>;

}  // namespace lend::detail
