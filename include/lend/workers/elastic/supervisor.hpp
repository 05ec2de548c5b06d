#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <lend/base/containers/index_set.hpp>
#include <lend/base/support/backoff.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/task/on.hpp>
#include <lend/task/scope.hpp>
#include <lend/workers/member.hpp>
#include <lend/workers/needs.hpp>
#include <lend/workers/options.hpp>
#include <list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <utility>
#include <vector>

namespace lend::detail {

/// Throws `std::invalid_argument` naming the first field that makes no sense.
[[nodiscard]] inline ElasticPoolOptions validated(ElasticPoolOptions options) {
    const Validator field("ElasticPoolOptions");
    field.at_least("min", options.min, 0);
    field.at_least("max", options.max, 1);
    field.at_most("max", options.max, most_members);
    field.require("min", options.min <= options.max, "must not be above max");
    field.positive("stop_timeout", options.stop_timeout);
    for (const Need& need : options.needs) {
        field.require("needs", need.condition->places() >= options.max,
                      "must have a slot for each of max members");
    }
    return options;
}

/// Starts and stops an elastic pool's members. They are the children of one scope, so cancelling
/// the supervisor cancels them, and it ends only after they have.
///
/// No event makes it look at every member: sets of indices say who is stopped, who is idle and who
/// may be able to start, and a timer queue holds the members' deadlines.
class Supervisor final : ConditionObserver {
public:
    using Body = Function<Task<>(Member&)>;

    Supervisor(ElasticPoolOptions options, Body body)
        : options_(validated(std::move(options))),
          policy_(options_.policy.instance()),
          body_(std::move(body)) {
        Validator("ElasticPoolOptions")
            .require("policy", static_cast<bool>(policy_), "must be set");
        Validator("ElasticPool").require("body", static_cast<bool>(body_), "must be set");
        for (std::ptrdiff_t i = 0; i < options_.max; ++i)
            records_.push_back(std::make_unique<MemberRecord>(counts_, i));
        for (const Need& need : options_.needs) {
            needs_.emplace_back(need.condition, static_cast<ConditionObserver&>(*this));
        }
    }

    static Task<Result<void, MemberFault>> run(std::shared_ptr<Supervisor> self) {
        if (self->active_.exchange(true))
            throw std::logic_error("lend: the ElasticPool is running already");
        const OnExit leaving([&self] {
            self->set_supervised(false);
            self->active_ = false;
        });
        self->begin_run();
        co_await scope([&self](Scope& members) { return self->supervise(members); });
        if (self->fault_) co_return fail(*self->fault_);
        co_return {};
    }

    void stop() noexcept {
        stopped_ = true;
        counts_.changed.raise();
    }

    [[nodiscard]] Member& member(std::size_t index) const { return records_.at(index)->member; }

    [[nodiscard]] MemberCounts& counts() noexcept { return counts_; }

private:
    using State = Member::State;

    enum class Start : unsigned char { done, this_one_cannot, none_can };

    /// A member, and what only the supervisor knows of it.
    struct MemberRecord
        : Deadlined {  // its deadline ends a slow stop, or once it has stopped, a backoff
        MemberRecord(MemberCounts& counts, std::ptrdiff_t index) noexcept : member(counts, index) {}

        Member member;
        std::stop_source kill{std::nostopstate};
        TimePoint started{};
        TimePoint not_before{};  // after it returned unasked
        Duration backoff{};
        bool alive = false;
    };

    /// Each run has timers of its own, since it may be on another clock than the last.
    void begin_run() noexcept {
        fault_.reset();
        for (const auto& record : records_) deadlines_->remove(*record);
        deadlines_.emplace();
        for (std::ptrdiff_t i = 0; i < options_.max; ++i) {
            stopped_members_.set(i, true);
            consider(i);
        }
        set_supervised(!stopped_);
    }

    void set_supervised(bool is_supervised) noexcept {
        const Guard guard(counts_.lock);
        counts_.is_supervised = is_supervised;
        counts_.update_floor();
    }

    Task<> supervise(Scope& members) {
        for (bool is_stopping = false;;) {
            counts_.changed.lower();
            ask_again_ = never;
            handle_deadlines();
            if (stopped_ || fault_) {
                if (!std::exchange(is_stopping, true)) stop_all();
                if (alive_ == 0) co_return;
            } else {
                start_floor(members);
                while (follow_policy(members)) {
                }
            }
            const TimePoint next_look = earlier(ask_again_, deadlines_->next());
            static_cast<void>(co_await counts_.changed.raised().until(next_look));
        }
    }

    void stop_all() {
        set_supervised(false);
        for (const auto& record : records_) ask_to_stop(*record, true);
    }

    void need_is_met(std::optional<std::ptrdiff_t> index) noexcept override {
        if (index) consider(*index);
        counts_.changed.raise();
    }

    /// Any thread. Notes that a member of the floor may now be able to start.
    void consider(std::ptrdiff_t index) noexcept {
        const Guard guard(counts_.lock);
        if (index < options_.min) candidates_.set(index, true);
    }

    [[nodiscard]] std::optional<std::ptrdiff_t> next_candidate() noexcept {
        const Guard guard(counts_.lock);
        const std::optional<std::ptrdiff_t> index = candidates_.lowest();
        if (index) candidates_.set(*index, false);
        return index;
    }

    /// A candidate that cannot start becomes one again when its backoff ends or its slot is filled.
    void start_floor(Scope& members) {
        while (const std::optional<std::ptrdiff_t> index = next_candidate()) {
            if (try_start(record_of(*index), members) == Start::none_can) return consider(*index);
        }
    }

    /// Asks once. True if that changed something, and so calls for another question.
    bool follow_policy(Scope& members) {
        Load load{.min = options_.min, .max = options_.max, .now = now()};
        {
            const Guard guard(counts_.lock);
            load.running = counts_.running;
            load.busy = counts_.busy;
            load.peak_busy = std::exchange(counts_.peak_busy, counts_.busy);
        }
        const Decision decision = policy_(load);
        if (decision.scale == Scale::grow) {
            const std::optional<std::ptrdiff_t> index = stopped_members_.lowest();
            if (index && try_start(record_of(*index), members) == Start::done) return true;
        }
        if (decision.scale == Scale::shrink && stop_highest_idle()) return true;
        // A time that has passed must not make the supervisor spin.
        if (const auto& again = decision.ask_again) {
            ask_again_ = *again > load.now ? *again : load.now + std::chrono::milliseconds(1);
        }
        return false;
    }

    bool stop_highest_idle() {
        for (;;) {
            Locked locked(counts_.lock);
            const std::optional<std::ptrdiff_t> index = counts_.idle.highest();
            std::move(locked).unlock();
            if (!index || *index < options_.min) return false;
            if (ask_to_stop(record_of(*index), false))
                return true;  // unless it has just become busy
        }
    }

    Start try_start(MemberRecord& record, Scope& members) {
        if (record.alive) return Start::this_one_cannot;
        if (now() < record.not_before) {
            if (!record.armed()) deadlines_->add(record, record.not_before);
            return Start::this_one_cannot;
        }
        for (const Condition::Subscription& need : needs_) {
            if (need.holds_for(record.member.index())) continue;
            return need.is_same_for_all() ? Start::none_can : Start::this_one_cannot;
        }
        std::stop_source stop;
        record.kill = std::stop_source();
        members.spawn(run_member(record, RunGuard(&record, {this})));
        deadlines_->remove(record);
        set_alive(record, true);
        record.started = now();
        const Guard guard(counts_.lock);
        record.member.stop_.swap(stop);
        record.member.become(State::idle);
        return Start::done;
    }

    bool ask_to_stop(MemberRecord& record, bool even_busy) {
        {
            const Guard guard(counts_.lock);
            const State state = record.member.state_;
            if (state != State::idle && !(even_busy && state == State::busy)) return false;
            record.member.become(State::stopping);
        }
        if (options_.cancel) {
            record.kill.request_stop();
        } else {
            deadlines_->add(record, after(now(), options_.stop_timeout));
        }
        record.member.stop_.request_stop();
        return true;
    }

    void handle_deadlines() {
        for (const TimePoint time = now(); deadlines_->gather_due(time) > 0;) {
            auto& record = static_cast<MemberRecord&>(deadlines_->take_due());
            if (!record.alive) {
                consider(record.member.index());
                continue;
            }
            record.kill.request_stop();
            if (!fault_) fault_ = MemberFault{record.member.index()};
        }
    }

    struct EndRun {
        void operator()(MemberRecord* record) const noexcept { supervisor->member_ended(*record); }
        Supervisor* supervisor;
    };

    /// Calls `member_ended` however the member ends, even if it is cancelled before it begins.
    using RunGuard = std::unique_ptr<MemberRecord, EndRun>;

    Task<> run_member(MemberRecord& record, [[maybe_unused]] RunGuard guard) {
        Executor& executor =
            options_.executor != nullptr ? *options_.executor : *Executor::current();
        try {
            auto work = on(executor, call_body(record.member));
            static_cast<void>(co_await work.cancel_on(record.kill.get_token()));
        } catch (...) {
            if (!fault_) fault_ = MemberFault{record.member.index(), std::current_exception()};
        }
    }

    Task<> call_body(Member& member) const {
        Task<> body = body_(member);
        member.note_begun();
        co_await std::move(body);
    }

    void set_alive(MemberRecord& record, bool alive) noexcept {
        if (std::exchange(record.alive, alive) != alive) alive_ += alive ? 1 : -1;
        stopped_members_.set(record.member.index(), !alive);
    }

    void member_ended(MemberRecord& record) noexcept {
        const bool unasked = record.member.running();
        const bool ran_well = between(record.started, now()) > std::chrono::seconds(5);
        record.backoff =
            unasked ? Backoff().next(ran_well ? Duration() : record.backoff) : Duration();
        record.not_before = after(now(), record.backoff);
        deadlines_->remove(record);
        set_alive(record, false);
        consider(record.member.index());
        const Guard guard(counts_.lock);
        record.member.become(State::stopped);
        counts_.changed.raise();
    }

    [[nodiscard]] MemberRecord& record_of(std::ptrdiff_t index) const noexcept {
        return *records_[static_cast<std::size_t>(index)];
    }

    const ElasticPoolOptions options_;
    MemberCounts counts_{options_.min, options_.max};
    ScalingPolicy::Instance policy_;
    Body body_;
    std::vector<std::unique_ptr<MemberRecord>> records_;
    std::optional<MemberFault> fault_;
    std::ptrdiff_t alive_ = 0;
    IndexSet stopped_members_{options_.max};
    IndexSet candidates_{options_.min};  // guarded by the lock of `counts_`
    std::optional<TimerQueue> deadlines_{std::in_place};
    TimePoint ask_again_ = never;
    std::atomic<bool> active_{false};
    std::atomic<bool> stopped_{false};
    std::list<Condition::Subscription>
        needs_;  // last, so that none calls a supervisor that is ending
};

}  // namespace lend::detail
