#pragma once

#include <lend/base/platform/lock.hpp>
#include <lend/pool/core/slot.hpp>
#include <lend/pool/options.hpp>
#include <lend/pool/stats.hpp>
#include <lend/task/chain/branch.hpp>

// The seam: every way into the slow path. Nothing on this side of it includes manager/.

namespace lend::detail {

class Caller;

/// What a caller who has no executor brings to the pool's home.
enum class HomeVisit : unsigned char {
    wait,  // a wait in the queue, which moves on when the home leaves
    task,
    plain_work,
};

/// Whoever decides what becomes of a `Caller`: its pool, or a balancer.
class Desk {
public:
    /// Takes a caller as far as it can go, running the plain hooks that it needs on this thread.
    /// True if it is done; otherwise it is asleep in its queue.
    [[nodiscard]] virtual bool advance(Caller& caller) noexcept = 0;
    virtual void interrupt(Caller& caller, Errc why) noexcept = 0;
    /// Explains a refusal, and tells the observer. Throws what the caller's open threw.
    [[nodiscard]] virtual SharedFault explain(const Caller& caller, Errc why) const = 0;
    /// For a thread that has been blocked for another second, or is about to be during exit.
    virtual void look_in_on(Caller& caller, bool has_slept) noexcept = 0;

protected:
    ~Desk() = default;
};

/// What the fast path calls when it cannot finish alone. `Manager` implements it. The calls are
/// virtual so that, even with headers alone, a file that just borrows compiles none of them.
class SlowPath : public Desk {
public:
    // These two are called with the lock held. Those that take `Locked` release it.

    /// Makes `loop` the pool's home, if there is one and it will have the pool.
    virtual void pick_home(Loop* loop) noexcept = 0;
    /// Has the timer look at `item` by `time`.
    virtual void remind(Reminder& item, TimePoint time) noexcept = 0;
    virtual void plan(Locked locked, Group& group) noexcept = 0;
    /// For a slot whose lease or plain reset has ended. Drops it, or with no `verdict` against it,
    /// finds it a waiter or makes it idle.
    virtual void route(Locked locked, Slot& slot, DropReason verdict,
                       bool was_given_back) noexcept = 0;
    virtual void reset_at_home(Locked locked, Slot& slot) noexcept = 0;

    /// Tells the observer of a caller whom a limit around its task has unwound.
    virtual void report_enclosing_limit(const Caller& caller) const noexcept = 0;
    /// For `try_acquire`: drops or checks the next idle resource as needed. True if it can be lent
    /// now.
    [[nodiscard]] virtual bool refresh(Group& group) noexcept = 0;
    /// Starts `root` at home, for a caller that has no executor. False if the home will not do.
    /// Throws if there can be no home.
    [[nodiscard]] virtual bool launch_at_home(Root& root, HomeVisit visit) = 0;

protected:
    ~SlowPath() = default;
};

/// What keeps a pool running. Unlike a handle, it can be moved.
struct PoolShare {
    std::shared_ptr<State> state;
    Group* group;  // null in a `KeyedPool`
};

// What a handle calls, without the lock. manager/definitions.hpp has them.

/// Throws `std::invalid_argument` naming an option that makes no sense.
[[nodiscard]] PoolShare start_pool(PoolOptions&& options, SlotHooks&& hooks);
void stop_pool(State& state) noexcept;
void resize_pool(State& state, std::ptrdiff_t maximum) noexcept;
void reconfigure_pool(State& state, const Function<void(PoolOptions&)>& change);
/// Every group, or `only` one.
void invalidate_pool(State& state, Group* only = nullptr) noexcept;
[[nodiscard]] Stats stats_of_pool(State& state);
[[nodiscard]] std::string describe_pool(State& state);

// What a balancer calls besides.

/// The pool keeps `watcher` until that has finished.
void watch_pool(Group& group, std::shared_ptr<Watcher> watcher);
/// See `Planner::probe`.
[[nodiscard]] bool probe_pool(Group& group) noexcept;
void report_stall(const Group& group) noexcept;

}  // namespace lend::detail
