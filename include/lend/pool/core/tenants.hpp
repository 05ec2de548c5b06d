#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <functional>
#include <lend/base/containers/recycler.hpp>
#include <lend/base/support/random.hpp>
#include <lend/pool/core/caller.hpp>
#include <map>
#include <optional>
#include <unordered_map>

namespace lend::detail {

template <class Key, class Value>
using Sorted = std::multimap<Key, Value, std::less<>, Recycling<std::pair<const Key, Value>>>;
/// The highest first.
template <class Value>
using ByPriority = std::map<int, Value, std::greater<>, Recycling<std::pair<const int, Value>>>;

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
    using ByPressure = Sorted<std::pair<Pressure, std::uint64_t>, Lane*>;  // then by oldest ticket

    Tenant* tenant = nullptr;
    List<Caller, Lane> callers;  // oldest first
    std::ptrdiff_t refused = 0;
    std::optional<ByPressure::iterator> entry;
};

struct Tenant : Link<Tenant> {
    using ByTurn = Sorted<Turn, Caller*>;  // each tenant's first caller
    struct Lanes {
        ByPriority<Lane> by_priority;
        std::optional<ByTurn::iterator> entry{};
    };

    Tenant(std::uint64_t its_id, Recycler& nodes)
        : id(its_id), lanes{{{ByPriority<Lane>(nodes)}, {ByPriority<Lane>(nodes)}}} {}

    const std::uint64_t id;
    std::ptrdiff_t held = 0;
    std::chrono::microseconds used{};
    std::chrono::microseconds last_lease{};
    std::array<Lanes, 2> lanes;    // by whether they want a fresh resource
    const Caller* owed = nullptr;  // wants a fresh resource, and has had its turn without one
    bool is_resting = false;       // it holds and awaits nothing
};

/// A queue's tenants, and how much of its pool's time each has used while others waited.
///
/// As in fair queueing, `used` counts only against the mean. Time that a tenant did not ask for
/// earns it nothing, and what it has had above the mean is forgotten as the others catch up.
class Tenants {
    using microseconds = std::chrono::microseconds;

public:
    explicit Tenants(Recycler& nodes) : zero(0, nodes), nodes_(nodes), by_id_(nodes) {}

    /// It is active until `rest`.
    [[nodiscard]] Tenant& find_or_add(std::uint64_t id) {
        if (id == 0) return zero;
        Tenant& tenant = by_id_.try_emplace(id, id, nodes_).first->second;
        if (std::exchange(tenant.is_resting, false)) resting_.remove(tenant);
        return tenant;
    }

    /// It holds and awaits nothing. It is remembered for a while, since a tenant with one caller
    /// rests between each give-back and the next acquire.
    void rest(Tenant& tenant) noexcept {
        if (&tenant == &zero || std::exchange(tenant.is_resting, true)) return;
        resting_.push_back(tenant);
        while (resting_.size() > (resting_.front().used > mean_ ? most_in_debt : most_resting))
            by_id_.erase(+resting_.pop_front().id);
    }

    void begins_to_wait(Tenant& tenant) const noexcept {
        tenant.used = std::max(tenant.used, mean_);
    }

    /// No tenant has waited since the last charge, so that time has paid off as much of any debt.
    void forgive_until(TimePoint now) noexcept {
        const auto since = between(std::exchange(charged_at_, now), now).to_chrono();
        mean_ += std::min(std::chrono::duration_cast<microseconds>(since), most_used_ - mean_);
    }

    /// A lease has ended. It costs nothing if nobody is `next`, and a second at most unless its
    /// tenant's last was long too: one export must not hold up the reads that follow it.
    void note_lease(Tenant& tenant, Duration lease, TimePoint now, const Tenant* next,
                    bool is_zero_active) noexcept {
        const auto whole = std::chrono::duration_cast<microseconds>(lease.to_chrono());
        const microseconds last = std::exchange(tenant.last_lease, whole);
        if (next == nullptr) return;
        constexpr microseconds second = std::chrono::seconds(1);
        // Tenants that are active and yet never served hold the mean back, but only so far.
        mean_ = std::max(mean_, std::min(tenant.used, next->used) - second / 2);
        const microseconds time = std::min(whole, std::max(second, 2 * last));
        tenant.used = std::clamp(tenant.used, mean_, mean_ + second) + time;
        mean_ += time / (std::ssize(by_id_) - resting_.size() + (is_zero_active ? 1 : 0));
        most_used_ = std::max(most_used_, tenant.used);
        charged_at_ = now;
    }

    Tenant zero;  // of the callers who name none

private:
    /// Ids are often multiples of something.
    struct Scatter {
        std::size_t operator()(std::uint64_t id) const noexcept { return Random(id).next(); }
    };

    static constexpr std::ptrdiff_t most_resting = 32;
    static constexpr std::ptrdiff_t most_in_debt = 1024;

    Recycler& nodes_;
    std::unordered_map<std::uint64_t, Tenant, Scatter, std::equal_to<>,
                       Recycling<std::pair<const std::uint64_t, Tenant>>>
        by_id_;
    List<Tenant, Tenant> resting_;  // longest first
    microseconds mean_{};           // used by a tenant that had always had an even share
    microseconds most_used_{};
    TimePoint charged_at_{};
};

}  // namespace lend::detail
