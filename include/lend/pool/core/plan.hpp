#pragma once

#include <algorithm>
#include <lend/base/support/backoff.hpp>
#include <lend/pool/options.hpp>

// Whether to open or drop, and when. These are pure functions of the options, some counts and the
// time, and the small values that they consult.

namespace lend::detail {

/// Times a standing queue: one in which, without a break, someone has had no resource coming.
struct Shedder {
    /// When a caller who has waited since `since` is refused.
    [[nodiscard]] TimePoint due(const PoolOptions& options, TimePoint since) const noexcept {
        return later(after(standing_since, patience(options)), after(since, options.shed_after));
    }

    /// How long a queue may stand before anyone is refused: ten times `shed_after`.
    [[nodiscard]] static Duration patience(const PoolOptions& options) noexcept {
        using Tens = std::chrono::duration<std::int64_t, std::ratio<1, 100'000'000>>;
        return Tens(options.shed_after.to_chrono().count());
    }

    TimePoint standing_since = never;
};

/// Times a full pool in which callers wait and no lease ends.
struct Stall {
    /// Nobody is waiting.
    void reset() noexcept { *this = {.reported = reported}; }

    // It doubles with each report, since a queue behind long jobs is likelier than a second stall.
    std::chrono::seconds patience{30};
    TimePoint due{};             // when to look; past while nothing is timed
    TimePoint reported = never;  // when the newest lease of the last stall began
};

/// Keeps `min_idle` from opening spares that would only be dropped again.
struct Spares {
    /// A spare came to nothing before its first use, and the next may too.
    void pause(TimePoint now) noexcept { none_until = after(now, std::chrono::milliseconds(250)); }

    /// `max_idle` has dropped a resource, so spares must leave room for the leases. After a while
    /// one more is tried, and if that is not dropped either, any number.
    void restrain(const PoolOptions& options, TimePoint now) noexcept {
        const bool evicts = options.idle_timeout != forever;
        const Duration period = evicts ? options.idle_timeout : Duration(std::chrono::minutes(10));
        few_until = after(now, period);
        trial_until = after(few_until, period);
    }

    TimePoint none_until{};
    TimePoint few_until{};
    TimePoint trial_until{};
};

namespace plan {

/// When `idle_timeout` drops one of `unused` resources, which has been idle since `idle_since`.
/// The surplus over `min_idle` must have lasted that long too, or it is in steady use.
[[nodiscard, gnu::always_inline]] inline TimePoint eviction(const PoolOptions& options,
                                                            std::ptrdiff_t unused,
                                                            TimePoint surplus_since,
                                                            TimePoint idle_since) noexcept {
    if (unused <= options.min_idle) return never;
    return after(later(surplus_since, idle_since), options.idle_timeout);
}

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

}  // namespace plan
}  // namespace lend::detail
