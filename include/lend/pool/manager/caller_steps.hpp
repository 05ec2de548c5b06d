#pragma once

#include <lend/pool/manager/planner.hpp>

namespace lend::detail {

/// A caller's way through the slow path: it arrives, runs the plain hooks that the plan wakes it
/// for, and sleeps or gives up. The pool's lock guards it.
class CallerSteps {
public:
    CallerSteps(Inventory& inventory, Admission& admission, Outcomes& outcomes,
                Planner& planner) noexcept
        : inventory_(inventory), admission_(admission), outcomes_(outcomes), planner_(planner) {}

    /// A wait ends early. A caller who is busy outside the queue learns of it afterwards.
    void interrupt(Caller& caller, Errc why) noexcept {
        if (caller.done()) return;
        if (caller.where == Caller::Where::arriving || caller.where == Caller::Where::in_hook) {
            if (caller.interrupted == Errc{}) caller.interrupted = why;
            return;
        }
        const bool hit_enclosing_limit = caller.had_time && caller.is_past_enclosing_limit();
        const bool timed_out =
            why == Errc::timed_out ? caller.limit() > Duration() : hit_enclosing_limit;
        if (timed_out && caller.where == Caller::Where::queued) blame_supply(caller);
        admission_.refuse(caller, why);
    }

    /// What a caller does once the lock is released: run a plain hook on `slot`, out of the queue,
    /// or with none, be done or sleep.
    struct Next {
        Slot* slot = nullptr;
        bool is_done = false;
    };

    /// For a caller who is awake. Its limits are looked at before every hook but its first.
    [[nodiscard]] Next advance(Caller& caller) noexcept {
        if (caller.done()) return {.is_done = true};
        if (state_.hooks.close.plain) inventory_.effects->caller = &caller;
        const bool is_first_hook = caller.where == Caller::Where::arriving && !caller.slot;
        if (caller.where == Caller::Where::arriving) {
            Slot* const denied = std::exchange(caller.slot, nullptr);
            admission_.arrive(caller, denied);
            if (denied != nullptr) {
                state_.unlend(*denied, now());
                denied->enter(Stage::loose);
                outcomes_.route(*denied, DropReason::not_reusable);
            }
        }
        for (;;) {
            const bool queues = caller.goal == Caller::Goal::resource;
            if (queues && !caller.done()) admission_.set_notified(caller, false);
            planner_.run();
            if (caller.interrupted != Errc{}) interrupt(caller, caller.interrupted);
            if (caller.done()) return {.is_done = true};
            if (!queues || !has_hook_for(caller)) break;
            if (state_.hooks.close.plain && !inventory_.effects->to_destroy.empty()) {
                // Those closes come first. It is woken at once, to look at its limits after them.
                caller.fall_asleep();
                inventory_.effects->wakes.notify(caller);
                return {};
            }
            if (!is_first_hook && caller.is_past_limit()) {
                interrupt(caller, Errc::timed_out);
            } else if (!is_first_hook && caller.is_past_enclosing_limit()) {
                admission_.set_notified(caller, true);  // so that only an outcome wakes it
                break;
            } else if (Slot* const slot = begin_hook_for(caller)) {
                return {slot};
            }
        }
        caller.fall_asleep();
        return {};
    }

private:
    [[nodiscard]] TimePoint now() const noexcept { return state_.clock.now(); }

    /// Whether a queued caller is among those whom `plan` wakes to run a plain hook.
    [[nodiscard]] static bool has_hook_for(Caller& caller) noexcept {
        Group& group = *caller.group;
        return std::ranges::any_of(group.hook_turns(), [&](Group::Stretch turns) {
            return turns.count > 0 && !group.queue.is_among_first(caller, turns.first) &&
                   group.queue.is_among_first(caller, turns.first + turns.count);
        });
    }

    /// Null if the hook has become a job, since this thread must not block, or if memory is out.
    [[nodiscard]] Slot* begin_hook_for(Caller& caller) noexcept {
        Group& group = *caller.group;
        const Purpose purpose = on_shared_thread() ? Purpose::supply : Purpose::none;
        const bool checks = group.idle_to_check > 0 && !caller.wants_fresh();
        Slot* const slot =
            checks ? &group.next_idle(options_.reuse) : planner_.begin_open(group, purpose);
        if (slot != nullptr && slot->stage() == Stage::idle)
            inventory_.begin_check(*slot, purpose, nullptr, !inventory_.is_check_due(*slot));
        if (slot == nullptr || purpose != Purpose::none) return nullptr;
        admission_.move(caller, Caller::Where::in_hook);
        caller.hook_slot = slot;
        return slot;
    }

    /// A caller has timed out, so whatever it was waiting for is too slow to cover the next one.
    void blame_supply(const Caller& caller) noexcept {
        if (caller.goal != Caller::Goal::resource) return;
        Group& group = *caller.group;
        const auto is_within = [&](std::ptrdiff_t count) {
            if (count > 0 && &caller == group.first_in_line()) return true;
            return group.queue.is_among_first(caller, std::min(count, group.wants().all()));
        };
        const bool had_check = !caller.wants_fresh() && is_within(group.checks.supply());
        bool had_open = !had_check && is_within(group.expected());
        if (had_check) outcomes_.check_stalled(group);
        // It was waiting for its own open, and for all that no other waiter counts on.
        for (const List<Slot>* const opens :
             {&group.opens[Purpose::supply], &group.opens[Purpose::spare]}) {
            while (!opens->empty() && (had_open || group.expected() >= group.queue.waiting())) {
                inventory_.set_purpose(opens->front(), Purpose::stalled);
                had_open = false;
            }
        }
    }

    Inventory& inventory_;
    Admission& admission_;
    Outcomes& outcomes_;
    Planner& planner_;
    State& state_ = inventory_.state;
    const PoolOptions& options_ = state_.options;
};

}  // namespace lend::detail
