#pragma once

#include <algorithm>
#include <lend/base/support/backoff.hpp>
#include <lend/pool/core/timing.hpp>
#include <lend/pool/options.hpp>

// Whether to open, and when. These are pure functions of the options, some counts and the time.

namespace lend::detail::plan {

/// What decides how many opens a group begins.
struct Demand {
    std::ptrdiff_t waiting = 0;
    std::ptrdiff_t supply = 0;   // idle resources, and opens and checks that cover a waiter
    std::ptrdiff_t spares = 0;   // opens and checks that cover nobody
    std::ptrdiff_t kept = 0;     // slots in any stage but closing
    std::ptrdiff_t opening = 0;  // for any purpose
    std::ptrdiff_t room = 0;     // below the maximum
    Breaker breaker{};
    Spares spare_limits{};
    std::ptrdiff_t stalled_opens = 0;
    bool is_on_trial = false;  // leases have failed, and a resource is out to show if more will
};

struct Opens {
    std::ptrdiff_t for_waiters = 0;
    std::ptrdiff_t spares = 0;
};

[[nodiscard]] inline Opens opens(const PoolOptions& options, const Demand& demand,
                                 TimePoint now) noexcept {
    const bool has_paused = now >= demand.breaker.retry_at();
    const std::ptrdiff_t probes = has_paused && demand.opening == 0 ? 1 : 0;
    std::ptrdiff_t allowed = std::min(demand.room, excess(options.max_opening, demand.opening));
    if (demand.breaker.is_tripped(options.fail_fast_after)) {
        allowed = std::min(allowed, demand.is_on_trial ? 0 : probes);
    }
    if (options.retry_opens && demand.breaker.opens_are_failing()) {
        const bool retries = has_paused && demand.opening == demand.stalled_opens;
        allowed = std::min<std::ptrdiff_t>(allowed, retries ? 1 : 0);
    }
    const std::ptrdiff_t for_waiters = std::min(allowed, excess(demand.waiting, demand.supply));

    // Nobody waits for a spare, so after a failure they go one at a time and back off.
    if (demand.breaker.opens_are_failing()) allowed = std::min(allowed, probes);
    const auto [none_until, few_until, trial_until] = demand.spare_limits;
    if (now < none_until) allowed = 0;
    const std::ptrdiff_t trial = now < few_until ? 0 : 1;
    if (now < trial_until) allowed = std::min(allowed, options.max_idle - demand.kept + trial);
    const std::ptrdiff_t have = excess(demand.supply, demand.waiting) + demand.spares;
    return {for_waiters, std::min(excess(allowed, for_waiters), excess(options.min_idle, have))};
}

/// The next time at which `opens` may answer otherwise, though the demand stays the same.
[[nodiscard]] inline TimePoint next_change(const PoolOptions& options, const Demand& demand,
                                           TimePoint now) noexcept {
    const auto if_ahead = [now](TimePoint time) { return time > now ? time : never; };
    const TimePoint retry = if_ahead(demand.breaker.retry_at());
    if (options.min_idle == 0) return demand.waiting > 0 ? retry : never;
    const auto [none_until, few_until, trial_until] = demand.spare_limits;
    return std::min({retry, if_ahead(none_until), if_ahead(few_until), if_ahead(trial_until)});
}

}  // namespace lend::detail::plan
