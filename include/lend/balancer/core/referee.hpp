#pragma once

#include <lend/balancer/core/failed_run.hpp>

namespace lend::detail::balance {

/// Judges members by their leases. One that is to blame for failures, or is silent while others
/// answer, goes to the *bench*. Only a real request can show that it works again, so those on the
/// bench take turns at a *trial*: one caller, two more for each lease that ends well, and so on.
///
/// All trials together take one caller in 250, so under 1 % fail however many members are bad.
/// Whoever calls this refiles the member.
class Referee {
public:
    explicit Referee(Roster& roster) noexcept : roster_(roster) {}

    [[nodiscard]] const UsualPace& usual_pace() const noexcept { return usual_pace_; }
    [[nodiscard]] bool has_benched() const noexcept { return !bench_.empty(); }

    [[nodiscard]] bool has_had_callers() const noexcept { return callers_ > 0; }
    void count_caller() noexcept { ++callers_; }

    [[nodiscard]] bool is_trial_due(TimePoint now) const noexcept {
        return has_benched() && callers_ >= trial_after_ && now >= trial_at_;
    }

    /// How long a wait for a healthy member may be before a `doubted` one, or with null any trial,
    /// is the better risk. One that seldom fails is hardly a risk.
    [[nodiscard]] Duration longest_wait_for(const Member* doubted) const noexcept {
        const bool is_known = doubted != nullptr && !doubted->is_silent;
        const double risk = is_known ? std::min(10 * doubted->record.rate(), 1.0) : 1;
        return 4 * risk * risk *
               std::min<Duration>(usual_pace_.patience(), std::chrono::hours(1)).to_chrono();
    }

    /// When a member gets its trial from a caller who has long waited, though few have come since.
    [[nodiscard]] TimePoint overdue_trial_at() const noexcept {
        if (bench_.empty()) return never;
        return after(trial_at_,
                     std::max<Duration>(longest_wait_for(nullptr), std::chrono::seconds(5)));
    }

    [[nodiscard]] Member& begin_trial(TimePoint now) noexcept {
        Member& member = bench_.front();
        set_credit(member, 1);
        member.has_passed_a_trial = false;
        put_off_trials(now);
        gap_ = std::min(4 * gap_, widest_gap);
        return member;
    }

    /// Where callers go to see if others fail as those in use do, or null.
    [[nodiscard]] const Rotation* others_to_try() const noexcept { return run_.to_try(); }

    /// Whether others have long answered since it last did. One lease that lasts may be meant to,
    /// so it takes two.
    [[nodiscard]] bool is_silent(const Member& member) const noexcept {
        return member.unanswered >= 2 && member.credit == unlimited &&
               answered_at_ > member.silent_since &&
               between(member.silent_since, answered_at_) > member.pace.patience(usual_pace_);
    }

    void bench_for_silence(Member& member, TimePoint now) noexcept {
        member.is_silent = true;
        bench(member, now);
        // Silence is the weakest evidence, so it is the first to be put to the test.
        if (&bench_.front() != &member) {
            bench_.remove(member);
            bench_.insert_before(bench_.front(), member);
        }
    }

    void note_sent(Member& member, Stamp& stamp) noexcept {
        stamp.number = ++leases_;
        stamp.was_trial = member.credit != unlimited && member.credit > 0;
        add_credit(member, -1);
    }

    /// A caller who was sent has shown nothing, for or against.
    void note_unserved(Member& member, const Stamp& stamp) noexcept {
        if (stamp.was_trial && stamp.number > member.benched_after) add_credit(member, +1);
    }

    /// True if the lease is to be timed. Reading the clock costs as much as the rest, so few are.
    [[nodiscard]] static bool note_lent(Member& member, TimePoint now) noexcept {
        if (++member.unanswered == 2) member.silent_since = now;
        if (now < member.next_timing) return false;
        member.next_timing = after(now, std::chrono::milliseconds(1));
        return true;
    }

    /// What `note_lent` has counted is no lease that the member has left unanswered.
    static void note_not_lent(Member& member) noexcept {
        member.unanswered = excess(member.unanswered, 1);
    }

    [[gnu::always_inline]] void note_end(Member& member, const Stamp& stamp, Duration lease,
                                         TimePoint now) noexcept {
        if (stamp.ending == Stamp::Ending::failed) return note_failure(member, stamp, lease, now);
        member.since_answer = Failures::none;
        member.unanswered = 0;
        answered_at_ = now;
        if (stamp.ending == Stamp::Ending::well && run_.has_begun())
            note_break_in_run(*member.rotation, now);
        const bool was_presumed_bad = member.is_silent || member.has_failed_a_run;
        member.is_silent = member.has_failed_a_run = false;
        if (was_presumed_bad && !member.record.is_suspect()) {
            acquit(member);
            gap_ = std::max(gap_ / 4, narrowest_gap);
        }
        if (stamp.ending == Stamp::Ending::says_nothing) return note_unserved(member, stamp);

        member.record.note_success(usual_failures_);
        if (stamp.began != never) {
            member.pace.note(stamp.began, between(stamp.began, now), usual_pace_);
            member.rotation->note_pace(member);
        }
        pass(member, stamp);
    }

    /// It has no failures to answer for, but has yet to show that it works.
    void put_on_trial(Member& member) noexcept {
        if (member.credit != unlimited) return;
        member.benched_after = leases_;
        set_credit(member, 1);
    }

    void forget(Member& member) noexcept { set_credit(member, unlimited); }

private:
    using Failures = Member::Failures;

    // Callers from one trial to the next.
    static constexpr std::uint64_t narrowest_gap = 4;
    static constexpr std::uint64_t widest_gap = 250;
    static constexpr std::ptrdiff_t credit_to_return = 8;

    /// Its lease has done no worse than the others'.
    void pass(Member& member, const Stamp& stamp) noexcept {
        if (member.credit == unlimited || stamp.number <= member.benched_after) return;
        member.has_passed_a_trial = true;
        add_credit(member, +2);
        if (member.credit > credit_to_return) acquit(member);
    }

    [[gnu::noinline]] void note_failure(Member& member, const Stamp& stamp, Duration lease,
                                        TimePoint now) noexcept {
        const bool is_excused = now >= stamp.excused_from;
        member.since_answer =
            std::max(member.since_answer, is_excused ? Failures::excused : Failures::real);
        run_.note_failure(*member.rotation, is_excused);
        if (is_excused || lease <= member.pace.patience(usual_pace_)) note_not_lent(member);
        if (is_excused) return note_unserved(member, stamp);
        if (is_silent(member)) bench_for_silence(member, now);
        member.rotation->note_failure(member);
        using Blame = FailureRecord::Blame;
        const Blame blame = member.record.note_failure(usual_failures_);
        if (!member.vitals.fails_fast && blame == Blame::everyones) return pass(member, stamp);
        // A failure whose blame is unclear still counts against a member with a bad record. Long
        // leases on the others may keep it unclear, and a trial that went on would get the queue.
        const bool is_presumed_bad = member.is_silent || member.has_failed_a_run ||
                                     (stamp.was_trial && member.record.is_suspect());
        if (!member.vitals.fails_fast && blame == Blame::unclear && !is_presumed_bad)
            return note_unserved(member, stamp);
        // A trial has paid for its first lease in advance.
        if (member.credit == unlimited ||
            (stamp.number > member.benched_after && member.has_passed_a_trial))
            bench(member, now);
        if (!member.has_passed_a_trial) set_credit(member, 0);
        // Where failure is slow, a trial costs its caller that long.
        trial_at_ =
            later(trial_at_, after(now, std::min<Duration>(lease, std::chrono::seconds(5))));
    }

    /// A lease has ended well. If that is not with those in use, their run was their own.
    [[gnu::noinline]] void note_break_in_run(const Rotation& answering, TimePoint now) noexcept {
        if (&answering != &roster_.in_use()) {
            if (!run_.is_unlikely()) return;
            for (Member& member : roster_.members()) {
                if (member.rotation->rank() >= answering.rank()) continue;
                if (member.since_answer == Failures::real) {
                    member.has_failed_a_run = true;
                    if (member.credit != 0) bench(member, now);
                } else if (member.since_answer == Failures::excused && member.credit != 0) {
                    bench_for_silence(member, now);  // it was never given the time to answer
                }
                roster_.refile(member, now);
            }
        }
        run_.end();
    }

    void bench(Member& member, TimePoint now) noexcept {
        set_credit(member, 0);
        member.benched_after = leases_;
        member.has_passed_a_trial = false;
        if (callers_ > trial_after_ + 4 * widest_gap) gap_ = narrowest_gap;
        put_off_trials(now);
    }

    /// Its trial has cost nobody anything, so the next can begin.
    void acquit(Member& member) noexcept {
        set_credit(member, unlimited);
        member.is_silent = member.has_failed_a_run = false;
        member.unanswered = 0;
        trial_after_ -= std::min(gap_, trial_after_);
        trial_at_ = answered_at_;
    }

    void put_off_trials(TimePoint now) noexcept {
        trial_after_ = std::max(trial_after_, callers_) + gap_;
        trial_at_ = after(now, std::chrono::milliseconds(5 * gap_));
    }

    void add_credit(Member& member, std::ptrdiff_t change) noexcept {
        if (member.credit != unlimited) set_credit(member, excess(member.credit + change, 0));
    }

    void set_credit(Member& member, std::ptrdiff_t credit) noexcept {
        if ((member.credit == 0) != (credit == 0))
            credit == 0 ? bench_.push_back(member) : bench_.remove(member);
        member.credit = credit;
    }

    Roster& roster_;
    UsualPace usual_pace_;
    UsualFailures usual_failures_;
    List<Member, Referee> bench_;  // those who have no credit, longest first
    std::uint64_t callers_ = 0;
    std::uint64_t leases_ = 0;
    std::uint64_t gap_ = narrowest_gap;
    std::uint64_t trial_after_ = 0;  // so many callers
    TimePoint trial_at_{};
    TimePoint answered_at_{};
    FailedRun run_{roster_, usual_failures_};
};

}  // namespace lend::detail::balance
