#pragma once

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

}  // namespace detail
}  // namespace lend
