#pragma once

#include <lend/pool/manager/updater.hpp>

namespace lend::detail {

/// A change that any thread may ask for, once. A confined pool makes it at its home.
class HomeRequest final : Work {
public:
    HomeRequest(ConfinableLock& lock, Function<void()> change) noexcept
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

/// A pool's side of its home: it takes the timer's turns, starts jobs, and makes an update of each
/// one's end, and of a resource that says that it is lost.
class JobHost : public Updater {
public:
    using Updater::Updater;

protected:
    ~JobHost() = default;

    /// Before the plan hears of an open, and not under the lock.
    void conclude_open(Slot& slot, bool opened, Duration took) noexcept {
        if (slot.hook.thrown)
            slot.hook.fault = fault_of_open(std::exchange(slot.hook.thrown, nullptr));
        if (opened && state.hooks.can_be_lost) listen_for_loss(slot);
        if (opened || !slot.hook.is_overdue) hooks_.tell_of_open(slot, opened, took);
    }

private:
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
                slot->stage() == Stage::opening ? outcomes.open_cancelled(*slot)
                                                : inventory.effects->jobs.push(*slot);
            }
        };
        if (runner.is_home) state.lock.unconfine();
        update(move_out, &runner);
    }

    void start_job(JobRunner& runner, Slot& slot) noexcept override {
        const CancelWhen when = slot.stage() == Stage::opening    ? CancelWhen::run_returns
                                : slot.stage() == Stage::checking ? CancelWhen::home_is_destroyed
                                                                  : CancelWhen::not_at_all;
        // A hook that can be cancelled has ended by then, and needs no other answer.
        const auto grace = std::chrono::milliseconds(1);
        const bool has_limit =
            state.hooks.awaits(slot) && slot.hook.limit < forever.to_chrono() - grace;
        const Listener listener{*this, runner, slot,
                                has_limit ? slot.hook.limit.to_chrono() + grace : forever};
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

        JobHost& pool;
        JobRunner& runner;
        Slot& slot;
        Duration time_allowed;
    };

    void job_overdue(JobRunner& runner, Slot& slot) noexcept {
        if (slot.stage() == Stage::opening) {
            slot.hook.fault = fault_of_open(nullptr, slot.hook.limit);
            hooks_.tell_of_open(slot, false, slot.hook.limit);
        }
        update([&] { outcomes.hook_overdue(slot); }, &runner);
    }

    void job_ended(JobRunner& runner, Slot& slot, JobEnd<Verdict>& end) noexcept {
        const auto then = [&](auto outcome) {
            update(
                [&] {
                    slot.hook.job = nullptr;
                    outcome();
                },
                &runner);
        };
        const DropReason failure = HookRunner::failure_of(slot.stage());
        if (end.exception) {
            slot.thrown() = std::exchange(end.exception, nullptr);
            end.value = {failure};
        }
        if (slot.stage() == Stage::closing) {
            then([&] { inventory.effects->to_destroy.push(slot); });
        } else if (slot.stage() != Stage::opening) {
            Verdict verdict = slot.hook.is_overdue
                                  ? Verdict{failure}
                                  : end.value.value_or(Verdict{DropReason::stopped});
            // A check that is this slow to fail has most likely met a limit of its own.
            const bool was_slow = end.took >= std::chrono::milliseconds(100);
            if (was_slow && verdict.reason == DropReason::check_failed) verdict.timed_out = true;
            then([&] { outcomes.hook_ended(slot, verdict); });
        } else if (!end.value) {
            then([&] { outcomes.open_cancelled(slot); });
        } else {
            const bool opened = end.value->reason == DropReason::none;
            if (end.value->timed_out) slot.hook.fault = fault_of_open(nullptr, slot.hook.limit);
            conclude_open(slot, opened, end.took);
            then([&] { outcomes.open_ended(slot, opened, end.took); });
        }
    }

    /// Carries a resource's report that it is lost to its pool.
    struct Loss {
        Loss(JobHost& to, const std::shared_ptr<Slot*>& self_link)
            : request(to.state.lock,
                      [&to, self_link] { to.update([&] { to.outcomes.lose(*self_link); }); }) {}

        std::shared_ptr<State> pool;  // from when it is told
        HomeRequest request;
    };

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
};

}  // namespace lend::detail
