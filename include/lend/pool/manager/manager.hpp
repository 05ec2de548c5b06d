#pragma once

#include <lend/pool/manager/blocked_waits.hpp>
#include <lend/pool/manager/caller_runners.hpp>
#include <lend/pool/manager/caller_steps.hpp>
#include <lend/pool/manager/hook_runner.hpp>
#include <lend/pool/manager/inheritance.hpp>
#include <lend/pool/manager/validation.hpp>
#include <lend/scheduler/home/home.hpp>
#include <mutex>
#include <new>

namespace lend::detail {

/// The slow path, and the owner of all of a pool. Everything it does has one form, `update`: lock,
/// change the state, run the plan, unlock, and only then wake callers and run the user's code.
class Manager final : SlowPath, JobOwner, Inheritable {
public:
    template <std::derived_from<Capacity> C>
    Manager(std::in_place_type_t<C>, PoolOptions options, SlotHooks hooks, std::ptrdiff_t maximum)
        : state(*this, std::move(options), std::move(hooks), maximum),
          is_keyed(C::is_keyed),
          capacity(std::make_unique<C>(inventory)) {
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

    /// `here` is the runner that calls, if one does.
    template <std::invocable Change>
    void update(Change change, JobRunner* here = nullptr) noexcept {
        update(Locked(state.lock), change, here);
    }

    /// The same, for one who has taken the lock already.
    template <std::invocable Change>
    void update(Locked locked, Change change, JobRunner* here = nullptr) noexcept {
        if (state.is_inherited) return std::move(locked).unlock();
        const std::shared_ptr<State> self = state.self.lock();
        Effects effects;
        begin(effects, here);
        change();
        finish(std::move(locked), effects, here);
    }

    void stop() noexcept {
        update([this] { stop_locked(); });
    }

    /// Asserts that all is as it should be. It looks at every group.
    void audit() const noexcept {
        if (const Guard guard(state.lock); !state.is_inherited) planner_.audit();
    }

    [[nodiscard]] static Manager& of(State& state) noexcept {
        return static_cast<Manager&>(state.slow);
    }

    State state;
    const bool is_keyed;
    Inventory inventory{state};
    const std::unique_ptr<Capacity> capacity;
    Admission admission{inventory, *capacity};
    Outcomes outcomes{inventory, *capacity, admission};
    std::recursive_mutex reconfiguring;  // taken before the pool's lock

private:
    /// A change that any thread may ask for, once. A confined pool makes it at its home.
    class Request final : Work {
    public:
        Request(ConfinableLock& lock, Function<void()> change) noexcept
            : lock_(lock), change_(std::move(change)) {}

        /// `owner` keeps this and the pool alive: the caller's share until this returns, and a
        /// copy until the change is made.
        void send(const std::shared_ptr<const void>& owner) noexcept {
            owner_ = owner;
            if (!lock_.send_home(*this)) run();
        }

    private:
        void run() noexcept override {
            const std::shared_ptr<const void> owner = std::move(owner_);
            change_();
        }

        ConfinableLock& lock_;
        Function<void()> change_;
        std::shared_ptr<const void> owner_;
    };

    /// Carries a resource's report that it is lost to its pool.
    struct Loss {
        Loss(Manager& to, const std::shared_ptr<Slot*>& self_link)
            : request(to.state.lock,
                      [&to, self_link] { to.update([&] { to.outcomes.lose(*self_link); }); }) {}

        std::shared_ptr<State> pool;  // from when it is told
        Request request;
    };

    void confine_if_asked() noexcept {
        const Guard guard(state.lock);
        if (!state.options.confined || state.home() != &loop_of(*state.options.home)) return;
        home_.request_turn();  // the home skips the lock from that turn on, and a hosted loop
                               // learns its thread
        state.lock.confine_to(loop_of(*state.options.home));
    }

    [[gnu::noinline]] void begin(Effects& effects, const JobRunner* here) noexcept {
        if (here == nullptr) pick_home(current_loop());
        state.clock.read_exactly(current_loop());
        effects.is_leaving = here != nullptr && here->is_leaving();
        effects.may_destroy = !on_shared_thread() || (here == nullptr && !state.hooks.close);
        inventory.effects = &effects;
    }

    [[gnu::noinline]] void finish(Locked locked, Effects& effects, JobRunner* here) noexcept {
        for (;;) {
            run_plan();
            const bool is_late = effects.caller != nullptr && effects.caller->must_give_up();
            while (Slot* const slot = is_late ? effects.to_destroy.pop() : nullptr)
                inventory.add_job(*slot, nullptr);
            send_jobs(effects, here);
            const TimePoint now = state.clock.now();
            const std::optional<CallerInfo> stalled = std::exchange(planner_.stalled, std::nullopt);
            inventory.effects = nullptr;
            std::move(locked).unlock();

            effects.wakes.fire();
            if (stalled) hooks_.tell_of_leak(*stalled, true);
            effects.old_fault = nullptr;
            while (Slot* const slot = effects.dead_slots.pop()) {
                std::unique_ptr<Slot> owned(slot);
                if (const auto pin = slot->pin.lock()) pin->swap(owned);
            }
            while (const Group* const group = effects.dead_groups.pop()) delete group;
            while (Slot* const slot = effects.jobs.pop()) start_job(*here, *slot);
            Slot* const dropped = effects.to_destroy.pop();
            if (dropped == nullptr) return;

            // Destroy first: the server must see this connection go before its replacement arrives.
            hooks_.dispose(*dropped, now);
            locked = Locked(state.lock);
            begin(effects, here);
            outcomes.remove(*dropped);
        }
    }

    /// Runs the plan, and stops a draining pool once its last waiter has gone.
    void run_plan() noexcept {
        planner_.run();
        if (!state.is_draining || state.waiting > 0 || state.stopped) return;
        stop_locked();
        planner_.run();
    }

    void stop_locked() noexcept {
        if (std::exchange(state.stopped, true)) return;
        inventory.plan_every_group();
        home_.request_turn();
        caller_runners_.request_turns();
    }

    // What the fast path asks for. Unless these are cold, GCC guesses that a `SlowPath` is a
    // `Manager`, and compiles all of this into each file that borrows.

    [[gnu::cold]] void pick_home(Loop* loop) noexcept override {
        if (!state.stopped) home_.try_pick(loop);
    }

    [[gnu::cold]] void watch(Watched& item, TimePoint time) noexcept override {
        inventory.watch(item, time);
        // An update calls home when it finishes. With no home to be had, the timer has to wait.
        if (inventory.effects == nullptr) static_cast<void>(home_.call(time, false, false));
    }

    [[gnu::cold]] void plan(Locked locked, Group& group) noexcept override {
        update(std::move(locked), [&] { inventory.needs_plan(group); });
    }

    [[gnu::cold]] void put_back(Locked locked, Slot& slot, DropReason verdict) noexcept override {
        update(std::move(locked), [&] { outcomes.put_back(slot, verdict); });
    }

    [[gnu::cold]] void take_back(Locked locked, Slot& slot, DropReason verdict) noexcept override {
        update(std::move(locked), [&] {
            outcomes.note_give_back(slot);
            outcomes.put_back(slot, verdict);
        });
    }

    [[gnu::cold]] void reset_at_home(Locked locked, Slot& slot) noexcept override {
        update(std::move(locked), [&] {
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
    [[gnu::cold]] bool launch_at_home(Root& root, Guest guest) override {
        const Guard guard(state.lock);
        if (state.is_inherited) return false;
        JobRunner* const home = home_.find(true);
        if (home == nullptr) return false;
        const Loop& loop = home->loop();
        const bool will_do = guest == Guest::follows || state.options.home != nullptr ||
                             loop.is_shared || loop.is_simulated ||
                             (loop.is_hosted && guest == Guest::task);
        return will_do && home->launch(root);
    }

    [[gnu::cold]] void look_in_on(Caller& caller) noexcept override {
        update([&] {
            if (caller.done() || caller.where != Caller::Where::queued) return;
            if (caller.group != nullptr) inventory.needs_plan(*caller.group);
            blocked_waits().look_at_thread(caller);
        });
    }

    [[nodiscard]] BlockedWaits blocked_waits() noexcept { return {inventory, admission, home_}; }

    /// A pool that has never been used has nothing of its parent's, and goes on.
    void was_inherited() noexcept override {
        const bool was_locked = !state.lock.try_lock();
        if (!was_locked) state.lock.unlock();
        if (was_locked || state.slots > 0 || state.waiting > 0 || state.home() != nullptr)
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
            if (slot.stage() == Slot::Stage::opening) {
                const TimePoint began = exact_time();
                const bool opened = state.hooks.open.passes(slot);
                const Duration took = exact_time() - began;
                conclude_open(slot, opened, took);
                then([&] { outcomes.open_ended(slot, opened, took); });
            } else if (const DropReason verdict = state.ask_reusable(slot);
                       verdict != DropReason::none || slot.only_reusable) {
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

    /// Before the plan hears of an open, and not under the lock.
    void conclude_open(Slot& slot, bool opened, Duration took) noexcept {
        if (slot.thrown) slot.fault = fault_of_open(std::exchange(slot.thrown, nullptr));
        if (opened && state.hooks.can_be_lost) listen_for_loss(slot);
        if (opened || !slot.is_overdue) hooks_.tell_of_open(slot, opened, took);
    }

    void listen_for_loss(Slot& slot) noexcept try {
        slot.self_link = std::make_shared<Slot*>(&slot);
        // It lets go of the `Loss`, which from then on keeps alive the pool that may own it.
        auto report_loss = [weak = state.self,
                            kept = std::make_shared<Loss>(*this, slot.self_link)]() mutable {
            const std::shared_ptr<Loss> loss = std::move(kept);
            loss->pool = weak.lock();
            if (loss->pool) loss->request.send(loss);
        };
        if (!slot.call_on_loss(report_loss)) report_loss();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `reusable` will notice
    }

    // Jobs, and the executors that run them.

    void moved_to(Loop* loop) noexcept override { state.follow(loop); }

    /// Sees to it that each job is started, and that a home keeps the next deadline.
    void send_jobs(Effects& effects, JobRunner* here) noexcept {
        send_jobs_to_callers();
        const bool can_start_here = here != nullptr && !here->is_leaving();
        if (can_start_here && !here->is_home) caller_runners_.collect(*here, effects.jobs);
        if (can_start_here && here->is_home) {
            const TimePoint due = inventory.timers.next();
            effects.jobs.append(inventory.jobs);
            home_.timer_is_set(due);
            return here->set_timer(state.clock.at_home(due));
        }
        for (;;) {
            // At exit, what a hook uses may be gone, so only a caller or a close gets a thread.
            const bool has_callers = state.waiting > 0 || admission.has_watchers();
            if (has_callers) restart_background_if_exiting();
            const auto called = home_.call(inventory.timers.next(), !inventory.jobs.empty(),
                                           has_callers || state.closing > 0);
            if (called) return;
            const SharedFault why = fault_of_no_home(called.error());
            if (Slot* const slot = inventory.jobs.pop()) {
                give_up_job(*slot, why);
            } else if (!admission.refuse_for_want_of_timer(why)) {
                return;
            }
            run_plan();
            send_jobs_to_callers();
        }
    }

    /// If the exiting thread is to wait for others, they may need it, and cannot start it.
    static void restart_background_if_exiting() noexcept try {
        if (thread_state().has_parked_background) static_cast<void>(background_loop_even_at_exit());
    } catch (...) {  // NOLINT(bugprone-empty-catch): whoever needs it is refused
    }

    /// With no home, an open fails, and any other job's resource is dropped without its awaitable
    /// hooks.
    void give_up_job(Slot& slot, const SharedFault& why) noexcept {
        if (slot.stage() == Slot::Stage::opening) {
            outcomes.open_has_no_home(slot, why);
        } else if (slot.stage() == Slot::Stage::closing) {
            inventory.effects->to_destroy.push(slot);
        } else {
            outcomes.hook_ended(slot, {HookRunner::failure_of(slot.stage())});
        }
    }

    void send_jobs_to_callers() noexcept {
        while (Slot* const slot = inventory.jobs_at_callers.pop()) {
            if (!caller_runners_.send(*slot, home_.owner())) inventory.jobs.push(*slot);
        }
    }

    void take_turn(JobRunner& runner) noexcept override {
        std::optional<CallerInfo> leak;
        bool stopped = false;
        const auto look = [&] {
            if (runner.is_home) state.lock.begin_skipping();
            if (runner.is_home) leak = planner_.look_at_what_is_due();
            stopped = state.stopped;
        };
        for (update(look, &runner); leak; update(look, &runner)) hooks_.tell_of_leak(*leak);
        if (stopped) runner.cancel_jobs();
    }

    void home_is_leaving(JobRunner& runner, Ending why) noexcept override {
        const auto move_out = [&] {
            SlotBatch unstarted;
            if (runner.is_home) {
                unstarted.append(inventory.jobs);
                home_.has_left(why == Ending::stops_pools && runner.loop().is_hosted);
            } else {
                caller_runners_.remove(runner, unstarted);
            }
            if (runner.is_home && why == Ending::stops_pools) {
                state.clock.follow(nullptr);  // a simulator's time ends with it
                stop_locked();
            }
            // What was sent here is finished here, but for opens, which may take long.
            while (Slot* const slot = unstarted.pop()) {
                slot->stage() == Slot::Stage::opening ? outcomes.open_cancelled(*slot)
                                                      : inventory.effects->jobs.push(*slot);
            }
        };
        if (runner.is_home) state.lock.unconfine();
        update(move_out, &runner);
    }

    void start_job(JobRunner& runner, Slot& slot) noexcept {
        const CancelWhen when = slot.stage() == Slot::Stage::opening ? CancelWhen::run_returns
                                : slot.stage() == Slot::Stage::checking
                                    ? CancelWhen::home_is_destroyed
                                    : CancelWhen::not_at_all;
        // A hook that can be cancelled has ended by then, and needs no other answer.
        const auto grace = std::chrono::milliseconds(1);
        const bool has_limit = state.hooks.awaits(slot) && slot.limit < forever.to_chrono() - grace;
        const Listener listener{*this, runner, slot,
                                has_limit ? slot.limit.to_chrono() + grace : forever};
        SharedChain* const job =
            runner.start_job<Verdict>([&] { return hooks_.job(slot); }, when, listener);
        if (job == nullptr || when == CancelWhen::not_at_all) return;
        const Guard guard(state.lock);
        Outcomes::job_began(slot, *job);
    }

    /// The slot keeps the pool alive.
    struct Listener {
        void overdue() const noexcept { pool.job_overdue(runner, slot); }
        void ended(JobEnd<Verdict> end) const noexcept { pool.job_ended(runner, slot, end); }

        Manager& pool;
        JobRunner& runner;
        Slot& slot;
        Duration time_allowed;
    };

    void job_overdue(JobRunner& runner, Slot& slot) noexcept {
        if (slot.stage() == Slot::Stage::opening) {
            slot.fault = fault_of_open(nullptr, slot.limit);
            hooks_.tell_of_open(slot, false, slot.limit);
        }
        update([&] { outcomes.hook_overdue(slot); }, &runner);
    }

    void job_ended(JobRunner& runner, Slot& slot, JobEnd<Verdict>& end) noexcept {
        const auto then = [&](auto outcome) {
            update(
                [&] {
                    slot.job = nullptr;
                    outcome();
                },
                &runner);
        };
        const DropReason failure = HookRunner::failure_of(slot.stage());
        if (end.exception) {
            slot.keep(std::exchange(end.exception, nullptr));
            end.value = {failure};
        }
        if (slot.stage() == Slot::Stage::closing) {
            then([&] { inventory.effects->to_destroy.push(slot); });
        } else if (slot.stage() != Slot::Stage::opening) {
            Verdict verdict = slot.is_overdue ? Verdict{failure}
                                              : end.value.value_or(Verdict{DropReason::stopped});
            // A check that is this slow to fail has most likely met a limit of its own.
            const bool was_slow = end.took >= std::chrono::milliseconds(100);
            if (was_slow && verdict.reason == DropReason::check_failed) verdict.timed_out = true;
            then([&] { outcomes.hook_ended(slot, verdict); });
        } else if (!end.value) {
            then([&] { outcomes.open_cancelled(slot); });
        } else {
            const bool opened = end.value->reason == DropReason::none;
            if (end.value->timed_out) slot.fault = fault_of_open(nullptr, slot.limit);
            conclude_open(slot, opened, end.took);
            then([&] { outcomes.open_ended(slot, opened, end.took); });
        }
    }

    Planner planner_{inventory, *capacity, admission, outcomes};
    CallerSteps steps_{inventory, admission, outcomes, planner_};
    HookRunner hooks_{state};
    Home home_{*this};
    CallerRunners caller_runners_;
    Request last_stop_{state.lock, [this] { stop(); }};
};

}  // namespace lend::detail
