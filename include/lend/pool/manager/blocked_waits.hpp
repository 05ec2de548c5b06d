#pragma once

#include <chrono>
#include <concepts>
#include <lend/pool/manager/admission.hpp>
#include <lend/scheduler/home/home.hpp>

namespace lend::detail {

/// Refuses a caller who blocks a thread and can only be served by an event loop that stands still.
/// The pool's lock guards it.
class BlockedWaits {
public:
    BlockedWaits(Inventory& inventory, Admission& admission, const Home& home) noexcept
        : inventory_(inventory), admission_(admission), home_(home) {}

    /// On the thread of a caller who is in `wait()`, now and then.
    void look_at_thread(Caller& caller) noexcept {
        look_at(caller, [](const Loop& loop) {
            return loop.has_waited_for_this_thread(std::chrono::milliseconds(900));
        });
    }

    /// For a caller inside `lend::run`, during which `host`, that of its thread, takes no turn.
    void look_at_run(Caller& caller, const Loop* host) noexcept {
        if (host != nullptr || drains(caller))
            look_at(caller, [host](const Loop& loop) { return &loop == host; });
    }

private:
    [[nodiscard]] static bool drains(const Caller& caller) noexcept {
        return caller.goal == Caller::Goal::drained ||
               caller.goal == Caller::Goal::served_and_drained;
    }

    template <std::predicate<const Loop&> IsBlocked>
    void look_at(Caller& caller, IsBlocked is_blocked) noexcept {
        if (caller.done() || caller.where != Caller::Where::queued) return;
        // A drain with a limit ends, and is often in a destructor, which must not throw.
        if (drains(caller) && caller.limit() != forever) return;
        // Whoever drains a pool after stopping its context is not going to run that again.
        const auto stands_still = [&](const Loop* loop) {
            return loop != nullptr &&
                   (is_blocked(*loop) || (drains(caller) && loop->has_stopped_host()));
        };
        if ((stands_still(inventory_.state.home()) && needs_home()) ||
            needs_work(caller, stands_still))
            admission_.refuse(caller, Errc::open_failed, fault_of_blocked_loop());
    }

    /// Plain opens run on their callers' threads, and leases come back on their holders'.
    [[nodiscard]] bool needs_home() const noexcept {
        const Counts counts = inventory_.counts();
        return !inventory_.jobs.empty() || home_.has_jobs() ||
               counts.lent + counts.opening + counts.servicing == 0;
    }

    /// A drain needs every lease to end, and any other wait only one.
    template <std::predicate<const Loop*> StandsStill>
    [[nodiscard]] bool needs_work(const Caller& caller, StandsStill stands_still) const noexcept {
        std::ptrdiff_t stuck = 0;
        for (const Group& group : inventory_.groups) {
            for (const Slot& lease : group.leases) {
                const bool is_stuck =
                    stands_still(lease.lease.worked_on.load(std::memory_order_acquire));
                if (is_stuck == drains(caller)) return is_stuck;
                stuck += is_stuck ? 1 : 0;
            }
        }
        return stuck > 0 && stuck == inventory_.state.slots.all();
    }

    Inventory& inventory_;
    Admission& admission_;
    const Home& home_;
};

}  // namespace lend::detail
