#pragma once

#include <algorithm>
#include <lend/base/support/validate.hpp>
#include <lend/pool/options.hpp>

namespace lend::detail {

/// What else decides whether a pool's options make sense.
struct PoolKind {
    bool is_keyed = false;
    bool has_reset = false;
};

/// Throws `std::invalid_argument` naming the first field that makes no sense.
[[nodiscard]] inline PoolOptions validated(PoolOptions options, PoolKind kind) {
    if (options.maximum < 1) options.maximum = 1;
    const Validator field("PoolOptions");
    field.require("min_idle", !kind.is_keyed || options.min_idle == 0, "must be 0 in a KeyedPool");
    field.at_least("min_idle", options.min_idle, 0);
    field.at_most("min_idle", options.min_idle, 1'000'000);
    field.at_least("max_idle", options.max_idle, 0);
    field.at_least("max_waiters", options.max_waiters, 0);
    field.at_least("max_opening", options.max_opening, 1);
    field.at_least("max_uses", options.max_uses, 1);
    field.at_least("fail_fast_after", options.fail_fast_after, 1);
    field.require("min_idle", options.min_idle <= options.maximum, "must not be above maximum");
    field.require("min_idle", options.min_idle <= options.max_idle, "must not be above max_idle");
    field.positive("acquire_timeout", options.acquire_timeout);
    field.positive("open_timeout", options.open_timeout);
    field.positive("hook_timeout", options.hook_timeout);
    field.positive("idle_timeout", options.idle_timeout);
    field.positive("max_lifetime", options.max_lifetime);
    field.require("check_after", options.check_after >= Duration(), "must not be negative");
    field.positive("keepalive", options.keepalive);
    field.positive("shed_after", options.shed_after);
    field.positive("leak_after", options.leak_after);
    field.require("backoff", options.backoff > Duration() && options.backoff != forever,
                  "must be above zero, and not forever");
    field.require("max_backoff", options.max_backoff >= options.backoff,
                  "must not be below backoff");
    field.require("reuse", options.reuse <= Reuse::oldest_first,
                  "must be newest_first or oldest_first");
    field.require("min_lifetime", options.min_lifetime >= Duration(), "must not be negative");
    field.at_least("reserved", options.reserved, 0);
    field.require("reserved", options.reserved < options.maximum, "must be below maximum");
    field.require("confined", !options.confined || options.home != nullptr, "needs a home");
    field.require("reset_unsettled", !options.reset_unsettled || kind.has_reset,
                  "needs a reset hook");
    return options;
}

/// Throws `std::invalid_argument` naming a field of `next` that is fixed or makes no sense.
[[nodiscard]] inline PoolOptions validated_change(const PoolOptions& old, PoolOptions next,
                                                  PoolKind kind) {
    const Validator field("PoolOptions");
    const char* const fixed = "cannot be changed once the pool is made";
    field.require("name", next.name == old.name, fixed);
    field.require("home", next.home == old.home, fixed);
    field.require("observer", next.observer.is_copy_of(old.observer), fixed);
    field.require("hooks_at_caller", next.hooks_at_caller == old.hooks_at_caller, fixed);
    field.require("confined", next.confined == old.confined, fixed);
    // A `resize` may have gone below `min_idle` or `reserved`, which is no fault of a change to
    // something else.
    const bool keeps_size = next.maximum == old.maximum && next.min_idle == old.min_idle &&
                            next.reserved == old.reserved;
    if (keeps_size) next.maximum = std::max({next.maximum, next.min_idle, next.reserved + 1});
    next = validated(std::move(next), kind);
    if (keeps_size) next.maximum = old.maximum;
    return next;
}

}  // namespace lend::detail
