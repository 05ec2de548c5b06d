#pragma once

#include <lend/pool/manager/manager.hpp>

// Changing the options of a pool that runs.

namespace lend::detail {

/// A bare pool does not note when its resources were last good, nor in which order they came back.
inline void catch_up_on_bare_pool(Inventory& inventory) noexcept {
    State& state = inventory.state;
    for (Slot& slot : inventory.slots) {
        if (slot.stage() == Stage::checking) state.mark_unused(slot, slot.idle_since);
    }
    for (Group& group : inventory.groups) {
        for (std::ptrdiff_t left = group.idle.size(); left > 0; --left) {
            Slot& slot = group.idle.pop_front();
            state.mark_unused(slot, slot.idle_since);
            group.idle.push_back(slot);
        }
    }
}

/// Applies new options to what the pool holds, as if it had always had them. A waiter keeps the
/// limit that it came with, and so does a hook that has begun. It is one change of
/// `Manager::update`.
inline void apply_options(Manager& pool, PoolOptions next) noexcept {
    State& state = pool.state;
    Inventory& inventory = pool.inventory;
    const PoolOptions& options = state.options;
    const TimePoint now = state.clock.now();
    const bool has_new_lifetime = next.max_lifetime != options.max_lifetime;
    const bool has_new_spares =
        next.min_idle != options.min_idle || next.max_idle != options.max_idle;
    const bool was_shedding = options.shed_after != forever;
    if (state.is_bare) catch_up_on_bare_pool(inventory);
    state.configure(std::move(next));
    pool.capacity->reconfigured();

    for (Group& group : inventory.groups) {
        inventory.clear_reminder(group);
        inventory.needs_plan(group);
        group.breaker.end_pause_by(after(now, options.max_backoff));
        if (has_new_spares) group.spare_limits = {};
        if (!was_shedding) group.shedder = {};
    }
    for (Slot& slot : inventory.slots) {
        if (slot.stage() == Stage::opening || slot.stage() == Stage::closing) continue;
        if (has_new_lifetime) pool.outcomes.draw_lifetime(slot);
        inventory.clear_reminder(slot);
        slot.good_until = never;
        if (slot.stage() == Stage::lent)
            state.remind(slot, after(slot.lease.began, options.leak_after));
        if (slot.stage() != Stage::idle) continue;
        const DropReason expiry = state.expiry(slot, now);
        expiry != DropReason::none ? inventory.drop_idle(slot, expiry)
                                   : state.schedule(*slot.group, slot);
    }
}

}  // namespace lend::detail
