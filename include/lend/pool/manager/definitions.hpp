#pragma once

#include <lend/pool/manager/reconfigure.hpp>
#include <lend/pool/manager/snapshot.hpp>
#include <mutex>

// The calls of a handle that core/slow_path.hpp declares.

namespace lend::detail {

LEND_DETAIL_DEFINE PoolShare start_pool(PoolOptions&& options, SlotHooks&& hooks) {
    const std::ptrdiff_t maximum = std::max<std::ptrdiff_t>(options.maximum, 1);
    auto state = Manager::start<SingleGroup>(std::move(options), std::move(hooks), maximum);
    Group& group = static_cast<SingleGroup&>(*Manager::of(*state).capacity).group;
    return {std::move(state), &group};
}

LEND_DETAIL_DEFINE void stop_pool(State& state) noexcept { Manager::of(state).stop(); }

LEND_DETAIL_DEFINE void resize_pool(State& state, std::ptrdiff_t maximum) noexcept {
    Manager& pool = Manager::of(state);
    pool.update([&] { pool.outcomes.resize(maximum); });
}

/// `change` runs once, on a copy, and not under the pool's lock.
LEND_DETAIL_DEFINE void reconfigure_pool(State& state, const Function<void(PoolOptions&)>& change) {
    Manager& pool = Manager::of(state);
    std::unique_lock one_at_a_time(pool.reconfiguring);
    const PoolOptions old = [&] {
        const Guard guard(state.lock);
        return state.options;
    }();
    PoolOptions next = old;
    change(next);
    next = validated_change(old, std::move(next),
                            {pool.is_keyed, static_cast<bool>(state.hooks.reset)});

    Locked locked(state.lock);
    one_at_a_time.unlock();
    pool.update(std::move(locked), [&] {
        if (next.maximum == old.maximum)
            next.maximum = state.options.maximum;  // after any `resize`
        if (!pool.is_keyed) pool.outcomes.resize(next.maximum);
        apply_options(pool, std::move(next));
    });
}

LEND_DETAIL_DEFINE void invalidate_pool(State& state, Group* only) noexcept {
    Manager& pool = Manager::of(state);
    pool.update([&] {
        if (only != nullptr) return pool.outcomes.invalidate(*only);
        for (Group& group : pool.inventory.groups) pool.outcomes.invalidate(group);
    });
}

LEND_DETAIL_DEFINE Stats stats_of_pool(State& state) {
    const Manager& pool = Manager::of(state);
#ifndef NDEBUG
    pool.audit();  // here, where it costs no more than the call does anyway
#endif
    return stats_of(pool.inventory, pool.is_keyed);
}

LEND_DETAIL_DEFINE std::string describe_pool(State& state) {
    return description(Manager::of(state).inventory);
}

LEND_DETAIL_DEFINE void watch_pool(Group& group, std::shared_ptr<Watcher> watcher) {
    {
        const Guard guard(group.state.lock);
        group.watchers.push_back(std::move(watcher));
        group.limits = {.lend_from = group.limits.lend_from};
    }
    group.state.slow.plan(Locked(group.state.lock), group);
}

LEND_DETAIL_DEFINE bool probe_pool(Group& group) noexcept {
    return Manager::of(group.state).probe(group);
}

LEND_DETAIL_DEFINE void report_stall(const Group& group) noexcept {
    Manager::of(group.state).report_stall(group);
}

}  // namespace lend::detail
