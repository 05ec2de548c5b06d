#pragma once

#include <lend/pool/keyed/shared_total.hpp>
#include <lend/pool/manager/manager.hpp>
#include <lend/pool/manager/snapshot.hpp>

// The calls that keys.hpp declares.

namespace lend::detail {

[[nodiscard]] inline SharedTotal& total_of(State& state) noexcept {
    return static_cast<SharedTotal&>(*Manager::of(state).capacity);
}

LEND_DETAIL_DEFINE PoolShare start_keyed_pool(std::ptrdiff_t total, PoolOptions&& options,
                                              SlotHooks&& hooks) {
    return {Manager::start<SharedTotal>(std::move(options), std::move(hooks), total), nullptr};
}

LEND_DETAIL_DEFINE KeyGroup& pin_group(State& state, const SoughtKey& key) {
    SharedTotal& total = total_of(state);
    for (std::unique_ptr<KeyGroup> fresh;; fresh = key.make_group(state)) {
        const Guard guard(state.lock);
        KeyGroup* group = total.find(key);
        if (group == nullptr && fresh) {
            total.add(*fresh);
            group = fresh.release();
        }
        if (group == nullptr) continue;
        total.pin(*group);
        return *group;
    }
}

LEND_DETAIL_DEFINE void unpin_group(KeyGroup& group) noexcept {
    Manager& pool = Manager::of(group.state);
    pool.update([&] {
        group.pins.fetch_sub(1, std::memory_order_relaxed);
        pool.inventory.needs_plan(group);
    });
}

LEND_DETAIL_DEFINE Stats stats_of_key(State& state, const SoughtKey& key) {
    Stats stats{.name = state.name};
    const Guard guard(state.lock);
    const Group* const group = total_of(state).find(key);
    const std::ptrdiff_t maximum = std::min(state.options.maximum, state.maximum);
    stats.max_idle = state.options.max_idle;
    Totals sum;
    if (group == nullptr) {
        fill_in(stats, {.maximum = maximum}, 0, sum);
    } else {
        sum.add(group->totals, group->leases);
        fill_in(stats, Inventory::counts(*group, maximum), group->idle.size(), sum);
    }
    return stats;
}

}  // namespace lend::detail
