#pragma once

#include <array>
#include <lend/base/support/validate.hpp>
#include <lend/pool/core/tenants.hpp>
#include <lend/pool/core/timing.hpp>
#include <lend/sync/core/permit_queue.hpp>
#include <new>
#include <optional>

// The order of a group's queue, or a balancer's: who is served next, and who is refused first.
//
// The highest priority goes first. Within it, the tenant that holds least; within that, the oldest
// caller. Between tenants that hold as much, the one that has used less of the pool's time goes
// first, so that they share it evenly on any size of pool.
//
// A caller with a priority, a tenant or a wish for a fresh resource is *ranked*, and stands in a
// lane as well as in the queue. The others stand only in the queue, where the fast path can serve
// them, and count as one more lane: that of tenant 0 at priority 0.

namespace lend::detail {

/// The ranked waiters of one priority.
struct Level {
    std::ptrdiff_t waiting = 0;
    TimePoint since{};  // without a break, and not on account of a flood that has been cut away
};

/// The queue's lock guards it. Once it has seen its usual load, it allocates nothing.
class Order {
public:
    using Queue = PermitQueue<Caller, Waiter>;

    /// How many waiters could be served now, if there were resources.
    struct Wants {
        [[nodiscard]] std::ptrdiff_t all() const noexcept { return any + fresh; }

        std::ptrdiff_t any = 0;
        std::ptrdiff_t fresh = 0;
    };

    /// `leases` is its owner's count of those that are out.
    Order(const Queue& queue, const std::ptrdiff_t& leases) noexcept
        : queue_(queue), leases_(leases) {}

    [[nodiscard]] bool has_ranked_waiters() const noexcept { return ranked_ > 0; }
    [[nodiscard]] std::ptrdiff_t fresh_waiters() const noexcept { return fresh_; }
    [[nodiscard]] std::ptrdiff_t urgent_waiters() const noexcept { return urgent_[0] + urgent_[1]; }
    /// Slots that callers with a priority above 0 hold, or have left to be reset.
    [[nodiscard]] std::ptrdiff_t urgent_slots() const noexcept { return urgent_slots_; }
    /// Whether no priority or tenant is in play, so that it need not hear of leases that end.
    [[nodiscard]] bool is_first_come_first_served() const noexcept {
        return ranked_ + tenants_slots_ + urgent_slots_ == 0;
    }

    /// For a caller who is about to join the queue. False if memory is out.
    [[nodiscard]] bool join(Caller& caller) noexcept {
        // The fast path does not say when it begins a queue, which only makes this too early.
        if (caller.priority() == 0 && waiting_at(0) == 0)
            zero_.since = ranked_ > 0 ? caller.since : TimePoint();
        if (!caller.is_ranked()) {
            if (unranked() == 0 && ranked_ > 0) tenants_.begins_to_wait(tenants_.zero);
            return true;
        }
        if (ranked_ == 0) tenants_.forgive_until(caller.since);
        Tenant* tenant = nullptr;
        try {
            tenant = &tenants_.find_or_add(caller.options->tenant);
            Tenant::Lanes& lanes = lanes_of(*tenant, caller);
            if (lanes.by_priority.empty()) tenants_.begins_to_wait(*tenant);
            Lane& lane = lanes.by_priority[caller.priority()];
            lane.tenant = tenant;
            if (!lane.entry) lane.entry = by_pressure_.insert({{}, &lane});
            if (!lanes.entry) lanes.entry = by_turn(caller.wants_fresh()).insert({{}, &caller});
            if (caller.priority() != 0)
                levels_.try_emplace(caller.priority(), Level{0, caller.since});
            lane.callers.insert_sorted(caller, [](const Caller& each) { return each.ticket(); });
            caller.lane = &lane;
        } catch (const std::bad_alloc&) {
            if (tenant != nullptr) lane_changed(*tenant, caller);
            return false;
        }
        count(caller, +1);
        lane_changed(*tenant, caller);
        return true;
    }

    /// For a caller who has left the queue.
    void leave(Caller& caller, TimePoint now) noexcept {
        const int priority = caller.priority();
        std::ptrdiff_t cut_away = 0;  // of its lane, if that ends here
        if (caller.is_ranked()) {
            Lane& lane = *caller.lane;
            lane.callers.remove(caller);
            if (lane.callers.empty()) cut_away = lane.refused;
            if (lane.tenant->owed == &caller) lane.tenant->owed = nullptr;
            count(caller, -1);
            lane_changed(*lane.tenant, caller);
        } else if (unranked() == 0) {
            cut_away = std::exchange(unranked_refused_, 0);
        }
        // Those who are left are too few to have made the queue stand.
        if (cut_away > std::max<std::ptrdiff_t>(waiting_at(priority), 1))
            level(priority).since = now;
        if (priority != 0 && waiting_at(priority) == 0) levels_.erase(priority);
    }

    /// Of any kind. Someone must be waiting.
    [[nodiscard]] Caller& oldest() const noexcept {
        Caller* oldest = &queue_.oldest();
        for (const std::ptrdiff_t section :
             {urgent_[0], urgent_[0] + unranked(), queue_.waiting() - fresh_}) {
            Caller* const first = queue_.at(section);
            if (first != nullptr && first->ticket() < oldest->ticket()) oldest = first;
        }
        return *oldest;
    }

    /// For a queued caller who is about to be refused as one too many.
    void blame(const Caller& caller) noexcept {
        ++(caller.is_ranked() ? caller.lane->refused : unranked_refused_);
    }

    /// For a queued caller who is about to be served. If an older one of its tenant's is waiting
    /// for a fresh resource, this was that one's turn, and it keeps it.
    void note_turn(const Caller& caller) noexcept {
        if (fresh_ == 0) return;
        Tenant& tenant = tenant_of(caller);
        const auto& entry = tenant.lanes[1].entry;
        if (!entry || caller.wants_fresh() || turn_of(caller) < turn_of(*(*entry)->second)) return;
        tenant.owed = (*entry)->second;
        tenant_changed(tenant);
    }

    /// For a lease that is about to begin. With `reserves`, urgent slots are counted. If memory is
    /// out it is tenant 0's.
    [[gnu::noinline]] void note_lent(const AcquireOptions& asked, Holder& holder,
                                     bool reserves) noexcept try {
        holder.is_urgent = reserves && asked.priority > 0;
        urgent_slots_ += holder.is_urgent ? 1 : 0;
        if (asked.tenant == 0) return;
        holder.tenant = &tenants_.find_or_add(asked.tenant);
        ++holder.tenant->held;
        ++tenants_slots_;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    }

    /// The lease has ended, and so has any reset.
    [[gnu::always_inline]] void note_lease_ended(Holder& holder, Duration lease,
                                                 TimePoint now) noexcept {
        if (!is_first_come_first_served()) release(holder, lease, now);
    }

    /// The next of those who want a `fresh` resource, or of the others. Null if there is none.
    [[nodiscard]] Caller* next(bool fresh) noexcept {
        Caller* const first_unranked = !fresh && unranked() > 0 ? queue_.at(urgent_[0]) : nullptr;
        if (by_turn(fresh).empty()) return first_unranked;
        // The fast path lends to tenant 0 and tells nobody.
        const std::ptrdiff_t held = excess(leases_, tenants_slots_);
        if (std::exchange(tenants_.zero.held, held) != held) tenant_changed(tenants_.zero);
        return first_of(first_unranked, by_turn(fresh).begin()->second);
    }

    /// Of two that `next` has given. Either may be null.
    [[nodiscard]] Caller* first_of(Caller* one, Caller* other) noexcept {
        if (one == nullptr || other == nullptr) return one != nullptr ? one : other;
        return turn_of(*one) < turn_of(*other) ? one : other;
    }

    /// `allowance` is how many more leases callers with a priority of 0 or less may have.
    [[nodiscard]] Wants wants(std::ptrdiff_t allowance) noexcept {
        const std::ptrdiff_t any = queue_.waiting() - fresh_ - urgent_[0];
        std::ptrdiff_t fresh = fresh_ - urgent_[1];
        if (fresh > 0 && any + fresh > allowance) {
            const bool goes_first = first_of(next(false), next(true))->wants_fresh();
            fresh = std::min(fresh, goes_first ? allowance : excess(allowance, any));
        }
        return {urgent_[0] + std::min(any, allowance - fresh), urgent_[1] + fresh};
    }

    /// The queue is one too long since `newcomer` joined it. In a tie, it is the one who goes.
    [[nodiscard]] Caller& one_too_many(Caller& newcomer) const noexcept {
        const Heaviest lane = heaviest();
        return lane.pressure < pressure_of(newcomer) ? *lane.newest : newcomer;
    }

    /// Who is shed next, and when. Callers go only once the queue of their own priority has stood,
    /// or that of a higher one, behind which they would never be served.
    [[nodiscard]] std::pair<Caller*, TimePoint> next_to_shed(
        const Shedder& whole_queue, Duration shed_after, std::ptrdiff_t first_uncovered) noexcept {
        const auto due = [&](const Caller& caller) {
            Shedder shedder = whole_queue;
            shedder.note_break(level(caller.priority()).since);
            return shedder.due(shed_after, caller.since);
        };
        Caller* const lowest = ranked_ > 0 ? heaviest().oldest : queue_.at(first_uncovered);
        if (ranked_ == 0) return {lowest, due(*lowest)};
        // Callers who are always young must not keep the old ones waiting without end. A flood
        // cannot: it is cut in its own time, and the others are fewer.
        const bool is_majority =
            -2 * pressure_of(*lowest).minus_waiting >= waiting_at(lowest->priority());
        const bool is_held_up = oldest().priority() > lowest->priority() || !is_majority;
        return {lowest, is_held_up ? earlier(due(*lowest), due(oldest())) : due(*lowest)};
    }

private:
    /// Whom to refuse: the ends of the lane with the lowest priority and there the most waiters.
    struct Heaviest {
        Pressure pressure;
        Caller* oldest = nullptr;
        Caller* newest = nullptr;
    };

    /// Someone must be waiting.
    [[nodiscard]] Heaviest heaviest() const noexcept {
        const Caller* const first_unranked = unranked() > 0 ? queue_.at(urgent_[0]) : nullptr;
        const auto ranked = by_pressure_.begin();
        if (first_unranked != nullptr &&
            (by_pressure_.empty() ||
             std::pair(pressure_of(*first_unranked), first_unranked->ticket()) < ranked->first)) {
            return {pressure_of(*first_unranked), queue_.at(urgent_[0]),
                    queue_.at(urgent_[0] + unranked() - 1)};
        }
        const List<Caller, Lane>& callers = ranked->second->callers;
        return {ranked->first.first, &callers.front(), &callers.back()};
    }

    /// Of a queued caller's lane.
    [[nodiscard]] Pressure pressure_of(const Caller& caller) const noexcept {
        if (!caller.is_ranked()) return {0, -unranked(), -unranked_refused_};
        return {caller.priority(), -caller.lane->callers.size(), -caller.lane->refused};
    }

    [[nodiscard]] std::ptrdiff_t unranked() const noexcept { return queue_.waiting() - ranked_; }
    [[nodiscard]] Tenant::ByTurn& by_turn(bool fresh) noexcept { return by_turn_[fresh ? 1 : 0]; }

    [[nodiscard]] Level& level(int priority) noexcept {
        return priority == 0 ? zero_ : levels_.find(priority)->second;
    }
    [[nodiscard]] std::ptrdiff_t waiting_at(int priority) noexcept {
        return level(priority).waiting + (priority == 0 ? unranked() : 0);
    }

    [[nodiscard]] static Tenant::Lanes& lanes_of(Tenant& tenant, const Caller& caller) noexcept {
        return tenant.lanes[caller.wants_fresh() ? 1 : 0];
    }

    [[nodiscard]] Tenant& tenant_of(const Caller& caller) noexcept {
        return caller.is_ranked() ? *caller.lane->tenant : tenants_.zero;
    }

    [[nodiscard]] Turn turn_of(const Caller& caller) noexcept {
        const Tenant& tenant = tenant_of(caller);
        const bool is_owed = tenant.owed == &caller;
        return {-std::int64_t{caller.priority()}, is_owed ? -1 : tenant.held, tenant.used.count(),
                caller.ticket()};
    }

    void release(Holder& holder, Duration lease, TimePoint now) noexcept {
        Tenant& tenant = holder.tenant != nullptr ? *holder.tenant : tenants_.zero;
        const Caller* const first =
            queue_.has_waiters() ? first_of(next(false), next(true)) : nullptr;
        tenants_.note_lease(tenant, lease, now, first != nullptr ? &tenant_of(*first) : nullptr,
                            holder.tenant == nullptr || unranked() > 0 || leases_ > tenants_slots_);
        urgent_slots_ -= std::exchange(holder.is_urgent, false) ? 1 : 0;
        if (std::exchange(holder.tenant, nullptr) != nullptr) {
            --tenant.held;
            --tenants_slots_;
        }
        tenant_changed(tenant);
    }

    void count(const Caller& caller, std::ptrdiff_t change) noexcept {
        ranked_ += change;
        level(caller.priority()).waiting += change;
        if (caller.wants_fresh()) fresh_ += change;
        if (caller.priority() > 0) urgent_[caller.wants_fresh() ? 1 : 0] += change;
    }

    /// Files the lane of `caller` anew, or forgets it if it is empty.
    void lane_changed(Tenant& tenant, const Caller& caller) noexcept {
        auto& lanes = lanes_of(tenant, caller).by_priority;
        if (const auto found = lanes.find(caller.priority()); found != lanes.end()) {
            Lane& lane = found->second;
            if (lane.callers.empty()) {
                if (lane.entry) by_pressure_.erase(*lane.entry);
                lanes.erase(found);
            } else {
                const Caller& oldest = lane.callers.front();
                refile(by_pressure_, *lane.entry, std::pair(pressure_of(oldest), oldest.ticket()));
            }
        }
        tenant_changed(tenant);
    }

    /// Files a tenant anew, or lets it rest if it holds and awaits nothing.
    void tenant_changed(Tenant& tenant) noexcept {
        bool is_waiting = false;
        for (const bool fresh : {false, true}) {
            auto& [lanes, entry] = tenant.lanes[fresh ? 1 : 0];
            if (!lanes.empty()) {
                Caller& first = lanes.begin()->second.callers.front();
                (*entry)->second = &first;
                refile(by_turn(fresh), *entry, turn_of(first));
                is_waiting = true;
            } else if (entry) {
                by_turn(fresh).erase(*std::exchange(entry, std::nullopt));
            }
        }
        if (!is_waiting && tenant.held == 0) tenants_.rest(tenant);
    }

    /// Gives an entry a new key, and allocates nothing.
    template <class Map>
    static void refile(Map& map, typename Map::iterator& entry,
                       const typename Map::key_type& key) noexcept {
        if (entry->first == key) return;
        auto node = map.extract(entry);
        node.key() = key;
        entry = map.insert(std::move(node));
    }

    const Queue& queue_;
    const std::ptrdiff_t& leases_;
    Recycler nodes_;
    Tenants tenants_{nodes_};
    // By whether they want a fresh resource.
    std::array<Tenant::ByTurn, 2> by_turn_{Tenant::ByTurn(nodes_), Tenant::ByTurn(nodes_)};
    Lane::ByPressure by_pressure_{nodes_};
    ByPriority<Level> levels_{nodes_};  // but for 0
    Level zero_;
    std::ptrdiff_t ranked_ = 0;               // waiters
    std::ptrdiff_t fresh_ = 0;                // of those
    std::array<std::ptrdiff_t, 2> urgent_{};  // of those, with a priority above 0; as `by_turn_`
    std::ptrdiff_t unranked_refused_ = 0;
    std::ptrdiff_t tenants_slots_ = 0;  // held by any tenant but 0
    std::ptrdiff_t urgent_slots_ = 0;
};

}  // namespace lend::detail
