#pragma once

#include <lend/base/program/forks.hpp>
#include <lend/pool/core/give_back.hpp>
#include <lend/pool/core/validation.hpp>
#include <lend/pool/manager/blocked_waits.hpp>
#include <lend/pool/manager/caller_steps.hpp>
#include <lend/pool/manager/forgetting.hpp>
#include <lend/pool/manager/job_host.hpp>
#include <new>

namespace lend::detail {

/// The slow path as the fast path sees it: each of its calls becomes an update.
class Manager final : public JobHost, Inheritable {
public:
    template <std::derived_from<Capacity> C>
    Manager(std::in_place_type_t<C> kind, PoolOptions options, SlotHooks hooks,
            std::ptrdiff_t maximum)
        : JobHost(kind, std::move(options), std::move(hooks), maximum) {
        enlist();
    }

    ~Manager() { delist(); }

    /// Gives the first handle. The last one stops the pool. `maximum` is at least 1.
    template <std::derived_from<Capacity> C>
    [[nodiscard]] static std::shared_ptr<State> start(PoolOptions options, SlotHooks hooks,
                                                      std::ptrdiff_t maximum) {
        const PoolKind kind{.is_keyed = C::is_keyed, .has_reset = static_cast<bool>(hooks.reset)};
        options = validated(std::move(options), kind);
        Validator("Hooks").require("open", static_cast<bool>(hooks.open), "must be set");
        const auto pool = std::make_shared<Manager>(std::in_place_type<C>, std::move(options),
                                                    std::move(hooks), maximum);
        pool->state.self = std::shared_ptr<State>(pool, &pool->state);
        const auto stop = [kept = pool](State*) mutable {
            Manager* const self = kept.get();
            if (self->state.is_inherited)
                return leave_for_exit(new (std::nothrow) std::shared_ptr(std::move(kept)));
            self->state.lock.unconfine_unless_skipped();  // its home may never run
            self->last_stop_.send(std::exchange(kept, nullptr));
        };
        {
            const Guard guard(pool->state.lock);
            pool->home_.start(pool, pool->state.options.home);
        }
        std::shared_ptr<State> handle(&pool->state, stop);
        pool->update([&] { pool->inventory.plan_every_group(); });
        pool->confine_if_asked();
        return handle;
    }

    [[nodiscard]] static Manager& of(State& state) noexcept {
        return static_cast<Manager&>(state.slow);
    }

private:
    void confine_if_asked() noexcept {
        const Guard guard(state.lock);
        if (!state.options.confined || state.home() != &loop_of(*state.options.home)) return;
        home_.request_turn();  // the home skips the lock from that turn on, and a hosted loop
                               // learns its thread
        state.lock.confine_to(loop_of(*state.options.home));
    }

    // What the fast path asks for. Unless these are cold, GCC guesses that a `SlowPath` is a
    // `Manager`, and compiles all of this into each file that borrows.

    [[gnu::cold]] void pick_home(Loop* loop) noexcept override {
        if (!state.stopped) home_.try_pick(loop);
    }

    [[gnu::cold]] void remind(Reminder& item, TimePoint time) noexcept override {
        inventory.remind(item, time);
        // An update calls home when it finishes. With no home to be had, the timer has to wait.
        if (inventory.effects == nullptr) static_cast<void>(home_.call(time, false, false));
    }

    [[gnu::cold]] void plan(Locked locked, Group& group) noexcept override {
        update(std::move(locked), [&] { inventory.needs_plan(group); });
    }

    [[gnu::cold]] void route(Locked locked, Slot& slot, DropReason verdict,
                             bool was_given_back) noexcept override {
        if (was_given_back && verdict == DropReason::none && GiveBack::keep_counted(state, slot))
            return;
        const std::optional<CallerInfo> forgotten =
            verdict == DropReason::unsettled ? forgetting_.note_unsettled(slot) : std::nullopt;
        const std::shared_ptr<State> self = forgotten ? slot.state : nullptr;
        update(std::move(locked), [&] {
            tell_watcher_of(slot);
            slot.enter(Stage::loose);
            if (was_given_back) outcomes.note_give_back(slot);
            outcomes.route(slot, verdict);
        });
        if (forgotten) hooks_.tell_of_leak(*forgotten, ForgettingFinder::remark, true);
    }

    [[gnu::cold]] void reset_at_home(Locked locked, Slot& slot) noexcept override {
        update(std::move(locked), [&] {
            tell_watcher_of(slot);
            outcomes.note_give_back(slot);
            inventory.add_job(slot, current_loop());
        });
    }

    [[gnu::cold]] void interrupt(Caller& caller, Errc why) noexcept override {
        update([&] { steps_.interrupt(caller, why); });
    }

    [[gnu::cold]] SharedFault explain(const Caller& caller, Errc why) const override {
        return report(caller, why);
    }

    [[gnu::cold]] void report_enclosing_limit(const Caller& caller) const noexcept override try {
        if (state.observer)
            tell_of_refusal(caller, Errc::timed_out, explanation(caller, Errc::timed_out));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): nothing to say it with
    }

    [[gnu::cold]] bool refresh(Group& group) noexcept override {
        bool is_lendable = false;
        update([&] { is_lendable = planner_.refresh(group); });
        return is_lendable;
    }

    /// Work cannot follow a scheduler that leaves, and plain work would hold up a stranger's loop.
    [[gnu::cold]] bool launch_at_home(Root& root, HomeVisit visit) override {
        const Guard guard(state.lock);
        if (state.is_inherited) return false;
        JobRunner* const home = home_.find(true);
        if (home == nullptr) return false;
        const Loop& loop = home->loop();
        const bool will_do = visit == HomeVisit::wait || state.options.home != nullptr ||
                             loop.is_shared || loop.is_simulated ||
                             (loop.is_hosted && visit == HomeVisit::task);
        return will_do && home->launch(root);
    }

    [[gnu::cold]] void look_in_on(Caller& caller, bool has_slept) noexcept override {
        update([&] {
            if (caller.done() || caller.where != Caller::Where::queued) return;
            if (caller.group != nullptr) inventory.needs_plan(*caller.group);
            if (has_slept) blocked_waits().look_at_thread(caller);
        });
    }

    [[nodiscard]] BlockedWaits blocked_waits() noexcept { return {inventory, admission, home_}; }

    /// A pool that has never been used has nothing of its parent's, and goes on.
    void was_inherited() noexcept override {
        const bool was_locked = !state.lock.try_lock();
        if (!was_locked) state.lock.unlock();
        if (was_locked || state.slots.all() > 0 || state.waiting > 0 || state.home() != nullptr)
            state.disown();
    }

    // A caller and its plain hooks.

    [[gnu::cold]] bool advance(Caller& caller) noexcept override {
        const std::shared_ptr<State> self = state.self.lock();
        if (state.is_inherited) {
            const SharedFault why = fault_of_fork();
            caller.details = {.state = self, .fault = why, .open_failed = why != nullptr};
            caller.refuse(Errc::closed);
            return true;
        }
        const bool is_in_run =
            thread_state().scheduler != nullptr && Executor::current() == thread_state().scheduler;
        const Loop* const host = is_in_run ? ThreadHost::find() : nullptr;
        CallerSteps::Next next;
        update([&] {
            if (caller.goal == Caller::Goal::drained) stop_locked();
            if (caller.goal == Caller::Goal::served_and_drained) outcomes.refuse_newcomers();
            next = steps_.advance(caller);
            if (is_in_run) blocked_waits().look_at_run(caller, host);
        });
        while (next.slot != nullptr) {
            Slot& slot = *next.slot;
            const auto then = [&](auto outcome) {
                update([&] {
                    admission.move(caller, Caller::Where::queued);  // back to its old place
                    outcome();
                    next = steps_.advance(caller);
                });
            };
            if (slot.stage() == Stage::opening) {
                const TimePoint began = exact_time();
                const bool opened = state.hooks.open.passes(slot);
                const Duration took = exact_time() - began;
                conclude_open(slot, opened, took);
                then([&] { outcomes.open_ended(slot, opened, took); });
            } else if (const DropReason verdict = state.ask_reusable(slot);
                       verdict != DropReason::none || slot.hook.only_reusable) {
                then([&] { outcomes.hook_ended(slot, {verdict}); });
            } else if (state.hooks.reusable && caller.must_give_up()) {
                then([&] { outcomes.check_withdrawn(slot); });
            } else {
                const bool passed = state.hooks.check.passes(slot);
                then([&] {
                    outcomes.hook_ended(slot, {passed ? verdict : DropReason::check_failed});
                });
            }
        }
        return next.is_done;
    }

    [[nodiscard]] TimePoint exact_time() noexcept {
        const Guard guard(state.lock);
        return state.clock.read_exactly(current_loop());
    }

    ForgettingFinder forgetting_{inventory};
    CallerSteps steps_{inventory, admission, outcomes, planner_};
    HomeRequest last_stop_{state.lock, [this] { stop(); }};
};

}  // namespace lend::detail
