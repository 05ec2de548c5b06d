#pragma once

#include <array>
#include <compare>
#include <functional>
#include <lend/base/support/validate.hpp>
#include <lend/pool/core/caller.hpp>
#include <lend/sync/core/permit_queue.hpp>
#include <map>
#include <new>
#include <optional>

// The order of a group's permit queue: who is served next, and who is refused first.
//
// The highest priority goes first. Within it, the tenant that holds least; within that, the oldest
// caller. Between tenants that hold as much, the one that has used less of the pool's time goes
// first, so that they share it evenly on any size of pool. As in fair queueing, time that a tenant
// did not ask for earns it nothing: one that begins to wait has used at least the mean.
//
// A caller with a priority, a tenant or a wish for a fresh resource is *ranked*, and stands in a
// lane as well as in the queue. The others stand only in the queue, where the fast path can serve
// them, and count as one more lane: that of tenant 0 at priority 0.

namespace lend::detail {

/// The lower is served first.
struct Turn {
    std::int64_t minus_priority = 0;
    std::ptrdiff_t held = 0;
    std::chrono::microseconds::rep used = 0;
    std::uint64_t ticket = 0;

    friend std::strong_ordering operator<=>(const Turn&, const Turn&) = default;
};

/// The lower is refused first. Earlier refusals tell a flood that has been cut from a quiet tenant.
struct Pressure {
    int priority = 0;
    std::ptrdiff_t minus_waiting = 0;
    std::ptrdiff_t minus_refused = 0;

    friend std::strong_ordering operator<=>(const Pressure&, const Pressure&) = default;
};

/// One tenant's waiters of one priority, who all want a fresh resource or all take any.
struct Lane {
    using ByPressure =
        std::multimap<std::pair<Pressure, std::uint64_t>, Lane*>;  // then by oldest ticket

    Tenant* tenant = nullptr;
    List<Caller, Lane> callers;  // oldest first
    std::ptrdiff_t refused = 0;
    std::optional<ByPressure::iterator> entry;
};

/// A tenant that holds or awaits something.
struct Tenant {
    using ByTurn = std::multimap<Turn, Caller*>;  // each tenant's first caller

    struct Lanes {
        std::map<int, Lane, std::greater<>> by_priority;
        std::optional<ByTurn::iterator> entry;
    };

    std::uint64_t id = 0;
    std::ptrdiff_t held = 0;
    std::chrono::microseconds used{};
    std::array<Lanes, 2> lanes{};  // by whether they want a fresh resource
};

/// The ranked waiters of one priority.
struct Level {
    std::ptrdiff_t waiting = 0;
    TimePoint since{};  // without a break, and not on account of a flood that has been cut away
};

/// The pool's lock guards it.
class Order {
public:
    using Queue = PermitQueue<Caller, Waiter>;

    /// How many waiters could be served now, if there were resources.
    struct Wants {
        [[nodiscard]] std::ptrdiff_t all() const noexcept { return any + fresh; }

        std::ptrdiff_t any = 0;
        std::ptrdiff_t fresh = 0;
    };

    /// Whom to refuse: the ends of the lane with the lowest priority and there the most waiters.
    struct Heaviest {
        Pressure pressure;
        Caller* oldest = nullptr;
        Caller* newest = nullptr;
    };

    Order(const Queue& queue, const List<Slot>& leases) noexcept : queue_(queue), leases_(leases) {}

    [[nodiscard]] bool has_ranked_waiters() const noexcept { return ranked_ > 0; }
    [[nodiscard]] std::ptrdiff_t fresh_waiters() const noexcept { return fresh_; }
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
            if (unranked() == 0 && ranked_ > 0)
                tenant_zero_.used = std::max(tenant_zero_.used, mean_used_);
            return true;
        }
        Tenant* tenant = nullptr;
        try {
            const std::uint64_t id = caller.options->tenant;
            tenant = id == 0 ? &tenant_zero_ : &tenants_[id];
            tenant->id = id;
            Tenant::Lanes& lanes = lanes_of(*tenant, caller);
            if (lanes.by_priority.empty()) tenant->used = std::max(tenant->used, mean_used_);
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

    /// Since when others of a queued caller's priority have waited without a break.
    [[nodiscard]] TimePoint standing_since(const Caller& caller) noexcept {
        return level(caller.priority()).since;
    }

    /// Whether a queued caller's lane is most of those who wait at its priority.
    [[nodiscard]] bool is_majority(const Caller& caller) noexcept {
        return -2 * pressure_of(caller).minus_waiting >= waiting_at(caller.priority());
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

    /// For a queued caller who is about to get `slot`. With `reserves`, urgent slots are counted.
    void note_lent(const Caller& caller, Slot& slot, bool reserves) noexcept {
        slot.is_urgent_ = reserves && caller.priority() > 0;
        urgent_slots_ += slot.is_urgent_ ? 1 : 0;
        if (!caller.is_ranked() || caller.lane->tenant == &tenant_zero_) return;
        slot.tenant_ = caller.lane->tenant;
        ++slot.tenant_->held;
        ++tenants_slots_;
    }

    /// The lease of `slot` has ended, and so has any reset.
    void note_lease_ended(Slot& slot, TimePoint now) noexcept {
        if (is_first_come_first_served()) return;
        urgent_slots_ -= std::exchange(slot.is_urgent_, false) ? 1 : 0;
        Tenant& tenant = slot.tenant_ != nullptr ? *slot.tenant_ : tenant_zero_;
        charge(tenant, between(slot.lease.began, now));
        if (std::exchange(slot.tenant_, nullptr) != nullptr) {
            --tenant.held;
            --tenants_slots_;
        }
        tenant_changed(tenant);
    }

    /// The next of those who want a `fresh` resource, or of the others. Null if there is none.
    [[nodiscard]] Caller* next(bool fresh) noexcept {
        Caller* const first_unranked = !fresh && unranked() > 0 ? queue_.at(urgent_[0]) : nullptr;
        if (by_turn(fresh).empty()) return first_unranked;
        // The fast path lends to tenant 0 and tells nobody.
        const std::ptrdiff_t held = excess(leases_.size(), tenants_slots_);
        if (std::exchange(tenant_zero_.held, held) != held) tenant_changed(tenant_zero_);
        return first_of(first_unranked, by_turn(fresh).begin()->second);
    }

    /// Of two that `next` has given. Either may be null.
    [[nodiscard]] Caller* first_of(Caller* one, Caller* other) const noexcept {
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

private:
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

    [[nodiscard]] Turn turn_of(const Caller& caller) const noexcept {
        const Tenant& tenant = caller.is_ranked() ? *caller.lane->tenant : tenant_zero_;
        return {-std::int64_t{caller.priority()}, tenant.held, tenant.used.count(),
                caller.ticket()};
    }

    /// What a tenant has had above the mean counts against it for a second at most.
    void charge(Tenant& tenant, Duration lease) noexcept {
        using std::chrono::microseconds;
        const auto time = std::chrono::duration_cast<microseconds>(lease.to_chrono());
        tenant.used = std::clamp<microseconds>(tenant.used, mean_used_,
                                               mean_used_ + std::chrono::seconds(1)) +
                      time;
        const bool counts_tenant_zero =
            &tenant == &tenant_zero_ || unranked() > 0 || leases_.size() > tenants_slots_;
        mean_used_ += time / (std::ssize(tenants_) + (counts_tenant_zero ? 1 : 0));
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

    /// Files a tenant anew, or forgets it if it holds and awaits nothing.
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
        if (!is_waiting && tenant.held == 0 && &tenant != &tenant_zero_) tenants_.erase(+tenant.id);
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
    const List<Slot>& leases_;
    std::map<std::uint64_t, Tenant> tenants_;
    Tenant tenant_zero_;                     // tenant 0
    std::array<Tenant::ByTurn, 2> by_turn_;  // by whether they want a fresh resource
    Lane::ByPressure by_pressure_;
    std::map<int, Level> levels_;  // by priority, but for 0
    Level zero_;
    std::chrono::microseconds mean_used_{};   // by a tenant that had always had an even share
    std::ptrdiff_t ranked_ = 0;               // waiters
    std::ptrdiff_t fresh_ = 0;                // of those
    std::array<std::ptrdiff_t, 2> urgent_{};  // of those, with a priority above 0; as `by_turn_`
    std::ptrdiff_t unranked_refused_ = 0;
    std::ptrdiff_t tenants_slots_ = 0;  // held by any tenant but 0
    std::ptrdiff_t urgent_slots_ = 0;
};

}  // namespace lend::detail
