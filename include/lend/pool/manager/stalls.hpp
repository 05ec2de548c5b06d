#pragma once

#include <chrono>
#include <lend/pool/manager/capacity.hpp>
#include <lend/pool/manager/messages.hpp>
#include <optional>

namespace lend::detail {

/// Finds a pool that has been full for long, with callers queued and no lease ending, as when each
/// holder waits for a second lease. In such a pool each lease that ends begins another, so the
/// newest lease tells when the last one ended. The pool's lock guards it.
class StallFinder {
public:
    StallFinder(Inventory& inventory, Capacity& capacity) noexcept
        : inventory_(inventory), capacity_(capacity) {}

    /// Gives the oldest lease, once for each stall.
    [[nodiscard]] std::optional<CallerInfo> look_at(Group& group) noexcept {
        const bool lacks_own_room =
            !group.leases.empty() &&
            (group.leases.size() >= capacity_.group_maximum() || group.allowance() <= 0);
        if (!group.queue.has_waiters() || (!lacks_own_room && state_.lent() < state_.maximum)) {
            group.stall.end();
            return std::nullopt;
        }
        const TimePoint now = state_.clock.now();
        const TimePoint newest =
            lacks_own_room ? group.leases.back().lease.began : newest_lease(now);
        if (group.stall.was_reported(newest)) return std::nullopt;
        if (!group.stall.has_lasted(newest, now)) {
            state_.remind_of_stall(group);
            return std::nullopt;
        }
        if (state_.options.leak_after != forever) return std::nullopt;  // which reports the leases
        if (lacks_own_room) return CallerInfo::of(group.leases.front(), now);
        // All the keys that wait for the total are stalled by the same leases.
        if (std::exchange(reported_, newest_) == newest_) return std::nullopt;
        return CallerInfo::of(*inventory_.oldest_lease(), now);
    }

private:
    /// Of any group. Many may ask at once, so the answer serves for a second.
    [[nodiscard]] TimePoint newest_lease(TimePoint now) noexcept {
        if (now < next_search_) return newest_;
        next_search_ = after(now, std::chrono::seconds(1));
        for (const Group& group : inventory_.groups) {
            if (!group.leases.empty()) newest_ = later(newest_, group.leases.back().lease.began);
        }
        return newest_;
    }

    Inventory& inventory_;
    Capacity& capacity_;
    State& state_ = inventory_.state;
    TimePoint newest_{};
    TimePoint next_search_{};
    TimePoint reported_ = never;
};

}  // namespace lend::detail
