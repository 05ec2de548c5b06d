#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lend/base/duration.hpp>
#include <lend/base/support/backoff.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/pool/event.hpp>
#include <lend/task/executor.hpp>
#include <string>

namespace lend {

/// Which idle resource is lent next.
enum class Reuse : unsigned char {
    newest_first,  // the rest stay idle, so that `idle_timeout` can shrink the pool
    oldest_first,  // all take turns, which spreads the load behind a proxy
};

struct PoolOptions {
    std::string name{};
    std::ptrdiff_t maximum = 10;             // below 1 is taken as 1
    std::ptrdiff_t min_idle = 0;             // kept warm in the background
    std::ptrdiff_t max_idle = unlimited;     // a return beyond it is dropped, unless someone waits
    std::ptrdiff_t max_waiters = unlimited;  // not counting those who have an open coming
    std::ptrdiff_t max_opening = unlimited;  // opens at a time
    std::ptrdiff_t max_uses = unlimited;
    std::ptrdiff_t fail_fast_after = unlimited;        // failed opens and leases in a row
    Duration acquire_timeout = forever;                // for an acquire with no limit of its own
    Duration open_timeout = std::chrono::seconds(30);  // for an awaitable open
    Duration hook_timeout = std::chrono::seconds(5);   // for an awaitable check, reset or close
    Duration idle_timeout = forever;                   // never takes the pool below min_idle
    Duration max_lifetime = forever;                   // less up to 10 %, drawn once per resource
    Duration check_after = std::chrono::seconds(1);    // `check` runs on a resource idle this long
    Duration keepalive = forever;                      // `reusable` and `check` on idle resources
    Duration shed_after = forever;                     // the longest wait in a standing queue
    Duration leak_after = forever;                     // reports a lease held this long, once
    bool reset_unsettled = false;                      // an unsettled lease goes through `reset`
    Executor* home = nullptr;                          // where timers and awaitable hooks run
    Observer observer{};
    bool retry_opens = false;  // a failed open fails nobody: callers wait out their own limits
    Duration backoff = detail::Backoff().first;  // the pause after a failed open; it doubles up to
    Duration max_backoff = detail::Backoff().longest;
    Reuse reuse = Reuse::newest_first;
    Duration min_lifetime{};       // a `KeyedPool` closes no younger resource for another key
    bool hooks_at_caller = false;  // awaitable hooks run on the executor of whoever needs them
    std::ptrdiff_t reserved = 0;   // of the maximum, for callers with a priority above 0
    bool confined = false;  // only the thread of `home` uses the pool, which so takes no lock
};

/// What one caller asks for. It is trivial, so it is safe inside `co_await` on GCC 12.
struct AcquireOptions {
    int priority = 0;          // higher first
    std::uint64_t tenant = 0;  // within a priority, the waiting tenant that holds least goes next
    std::uint64_t tag = 0;     // the caller's own number, for events and `describe`
    bool fresh = false;        // only a resource whose open began after this call
};

namespace detail {

/// Whether such a caller takes another turn than that of its arrival.
[[nodiscard]] inline bool is_ranked(const AcquireOptions& asked) noexcept {
    return asked.priority != 0 || asked.tenant != 0 || asked.fresh;
}

/// Whether a pool with these options must read the clock when it lends and takes back.
[[nodiscard]] inline bool depends_on_time(const PoolOptions& o) noexcept {
    return !o.name.empty() || o.observer || o.fail_fast_after != unlimited || o.retry_opens ||
           o.min_lifetime != Duration() ||
           std::min({o.acquire_timeout, o.idle_timeout, o.max_lifetime, o.keepalive, o.shed_after,
                     o.leak_after}) != forever;
}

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

}  // namespace detail
}  // namespace lend
