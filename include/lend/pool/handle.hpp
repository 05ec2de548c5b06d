#pragma once

#include <concepts>
#include <functional>
#include <lend/pool/core/requests.hpp>
#include <lend/task/queue/queued.hpp>

namespace lend {

/// What a `drain` does with the callers who are waiting.
enum class Drain : unsigned char { refuse_waiters, serve_waiters };

}  // namespace lend

namespace lend::detail {

/// What `Pool` and `KeyedPool` have in common. Any thread may call any of it.
template <class Failure>
class Handle {
public:
    // Moving copies, so that no handle is ever empty.
    Handle(const Handle&) = default;
    Handle& operator=(const Handle&) = default;

    /// Drops the idle resources, cancels opens, and answers `closed` from now on. Leases stay
    /// valid. Destroying the last handle does the same.
    void stop() const noexcept { stop_pool(state()); }
    void close() const noexcept { stop(); }

    /// Ends when `min_idle` resources are open, or without `retry_opens`, when an open fails.
    QueuedWait<GoalRequest<Failure>> ready() const noexcept { return reach(Caller::Goal::ready); }

    /// Once awaited, stops the pool, and ends when every resource is returned and closed.
    /// With `serve_waiters` it refuses only newcomers, and stops the pool once nobody waits.
    QueuedWait<GoalRequest<Failure>> drain(Drain how = Drain::refuse_waiters) const noexcept {
        return reach(how == Drain::serve_waiters ? Caller::Goal::served_and_drained
                                                 : Caller::Goal::drained);
    }

    /// Below 1 is taken as 1. The excess is dropped, lent resources as they return.
    template <std::integral Count>
    void resize(Count maximum) const noexcept {
        resize_pool(state(), maximum < 1 ? 1 : to_count(maximum));
    }

    /// Has `change` edit the options. All of it takes effect, or after an exception, nothing.
    /// Throws `std::invalid_argument` naming a field that is fixed or makes no sense.
    template <std::invocable<PoolOptions&> Change>
    void reconfigure(Change change) const {
        require_callable(change, "reconfigure");
        reconfigure_pool(state(), std::ref(change));
    }

    /// Completes a failover: no later caller gets what is open or opening now. Lent resources are
    /// dropped as they return, opens and checks are cancelled, and past failures are forgotten.
    void invalidate() const noexcept { invalidate_pool(state()); }

    [[nodiscard]] std::ptrdiff_t maximum() const noexcept {
        const Guard guard(state().lock);
        return state().maximum;
    }

    [[nodiscard]] std::ptrdiff_t idle_count() const noexcept {
        const Guard guard(state().lock);
        return state().idle;
    }

    /// Idle plus lent.
    [[nodiscard]] std::ptrdiff_t open_count() const noexcept {
        const Guard guard(state().lock);
        return state().idle + state().lent();
    }

    [[nodiscard]] Stats stats() const { return stats_of_pool(state()); }

    /// The counts, then a line for each lease and waiter, with its age and its file and line.
    [[nodiscard]] std::string describe() const { return describe_pool(state()); }

protected:
    explicit Handle(PoolShare share) noexcept : share_(std::move(share)) {}
    ~Handle() = default;

    [[nodiscard]] State& state() const noexcept { return *share_.state; }

    PoolShare share_;

private:
    [[nodiscard]] friend const PoolShare& pool_share_of(const Handle& handle) noexcept {
        return handle.share_;
    }

    QueuedWait<GoalRequest<Failure>> reach(Caller::Goal goal) const noexcept {
        return QueuedWait<GoalRequest<Failure>>({state().self.lock(), share_.group, goal});
    }
};

}  // namespace lend::detail
