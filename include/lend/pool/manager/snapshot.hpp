#pragma once

#include <lend/pool/manager/messages.hpp>
#include <list>
#include <string>

// `stats` and `describe`: a look at a whole pool.

namespace lend::detail {

/// Needs the lock. `totals` is the sum of what `counts` and `idle` cover.
inline void fill_in(Stats& stats, const Counts& counts, std::ptrdiff_t idle,
                    const Totals& totals) noexcept {
    stats.maximum = counts.maximum;
    stats.min_idle = std::min(stats.min_idle, counts.maximum);
    stats.max_idle = std::min(stats.max_idle, counts.maximum);
    stats.idle = idle;
    stats.lent = counts.lent;
    stats.opening = counts.opening;
    stats.servicing = counts.servicing;
    stats.waiting = counts.waiting;
    totals.fill_in(stats);
}

/// Needs the lock. Those who wait at a balancer for any of its pools are waiting too.
[[nodiscard]] inline Counts counts_of(const Inventory& inventory) noexcept {
    Counts counts = inventory.counts();
    if (inventory.groups.empty()) return counts;
    for (const auto& watcher : inventory.groups.front().watchers)
        counts.waiting += watcher->waiting();
    return counts;
}

/// In a pool that `is_keyed`, `max_idle` bounds each key and not their sum.
[[nodiscard]] inline Stats stats_of(const Inventory& inventory, bool is_keyed) {
    const State& state = inventory.state;
    Stats stats{.name = state.name};
    const Guard guard(state.lock);
    stats.min_idle = state.options.min_idle;
    stats.max_idle = is_keyed ? unlimited : state.options.max_idle;
    Totals sum = inventory.forgotten;
    for (const Group& group : inventory.groups) sum.add(group.totals, group.leases);
    fill_in(stats, counts_of(inventory), state.idle, sum);
    return stats;
}

[[nodiscard]] inline std::string description(const Inventory& inventory) {
    constexpr std::size_t most_waiters = 1000;  // a flood of callers must not become one of lines
    State& state = inventory.state;
    std::list<CallerInfo> leases;
    std::list<CallerInfo> waiters;
    const auto [counts, idle] = [&] {
        const Guard guard(state.lock);
        const TimePoint now = state.clock.read_exactly(this_threads_loop());
        for (Group& group : inventory.groups) {
            for (const Slot& slot : group.leases) leases.push_back(CallerInfo::of(slot, now));
            for (const Caller& caller : group.callers_in_hook())
                waiters.push_back(CallerInfo::of(caller, now));
            Caller* caller = group.queue.at(0);
            for (std::size_t i = 0; i < most_waiters && caller != nullptr; ++i) {
                waiters.push_back(CallerInfo::of(*caller, now));
                caller = group.queue.behind(*caller);
            }
        }
        return std::pair(counts_of(inventory), state.idle);
    }();
    const auto is_older = [](const CallerInfo& a, const CallerInfo& b) { return a.age > b.age; };
    leases.sort(is_older);
    waiters.sort(is_older);
    while (waiters.size() > most_waiters) waiters.pop_back();

    std::string text = state.name.empty() ? "pool: " : "pool \"" + escaped(state.name) + "\": ";
    text += text_of(counts) + ", " + std::to_string(idle) + " idle\n";
    for (const CallerInfo& lease : leases)
        text += "  held for " + text_of(lease.age) + ", taken at " + text_of(lease) + '\n';
    for (const CallerInfo& waiter : waiters)
        text += "  waiting for " + text_of(waiter.age) + ", at " + text_of(waiter) + '\n';
    const std::ptrdiff_t unlisted = counts.waiting - std::ssize(waiters);
    return unlisted > 0 ? text + "  and " + std::to_string(unlisted) + " more waiting\n" : text;
}

}  // namespace lend::detail
