#pragma once

#include <lend/balancer/core/roster.hpp>

namespace lend::detail::balance {

/// Judges members by whether they lend at all, and by their tests, and says when each is next
/// looked at. None of that costs a caller anything. Whoever calls this refiles the member.
class Reviews {
public:
    using Trouble = Member::Trouble;
    using Verdict = Member::Verdict;

    /// What is to be done for a member, outside the lock.
    enum class Chore : unsigned char { none, probe, test, report_stall };

    /// How long a pool that is not full may lend nothing.
    [[nodiscard]] static Duration patience_with(const Member& member) noexcept {
        return std::max<Duration>(3 * member.usual_open.to_chrono(), least_patience);
    }

    static constexpr int few = 3;  // members that any caller tries, however bad things look

    /// With every member unreachable, each is tried again, but not by every caller.
    [[nodiscard]] static bool is_worth_a_try(const Member& member, const Seeker& seeker,
                                             TimePoint now) noexcept {
        if (member.trouble_number > seeker.troubles_before) return false;
        return seeker.refusals < few || now >= after(member.refused_at, backoff.first);
    }

    [[nodiscard]] std::uint64_t refusals() const noexcept { return refusals_; }
    /// No review is due before then.
    [[nodiscard]] TimePoint next() const noexcept { return next_; }

    /// Callers wait for the first verdict on a member that was there before them.
    void welcome(Member& member, bool has_had_callers, TimePoint now) noexcept {
        if (!member.test) return;
        member.verdict = has_had_callers ? Verdict::pending : Verdict::awaited;
        member.test_at = now;
        schedule(member);
    }

    void forget(Member& member) noexcept { timers_.remove(member); }

    void note_refusal(Member& member, SharedText text, TimePoint now) noexcept {
        member.refusal = std::move(text);
        member.trouble_number = ++refusals_;
        member.refused_at = now;
        set_aside(member, Trouble::refusal, now);
    }

    /// A caller has waited in vain since `began`. One who had little time is no proof by itself,
    /// but such callers, one after another, are.
    void note_stall(Member& member, TimePoint began, TimePoint now) noexcept {
        if (std::exchange(member.stalled_progress, member.progress()) != member.progress())
            member.stalled_since = began;
        member.stalled_step = member.vitals.slow_step;
        if (between(member.stalled_since, now) < patience_with(member)) return;
        set_aside(member, Trouble::stall, now);
    }

    /// Its pool has shown that the server answers. One that has been away is tested before it is
    /// used, since a replica that comes back lags.
    void note_proof(Member& member, TimePoint now) noexcept {
        if (std::exchange(member.trouble, Trouble::none) == Trouble::none) return;
        member.reached_at = now;
        member.probe_at = never;
        if (member.test && !member.is_being_tested) {
            member.verdict = std::max(member.verdict, Verdict::pending);
            member.test_at = now;
        }
        schedule(member);
    }

    /// A slow member has few turns, and at a light load would have none in which to recover.
    void note_turn(Member& member, const UsualPace& usual, TimePoint now) noexcept {
        const bool is_slow = member.pace.slowness() >= 4;
        if (!is_slow && member.turn_by == never) return;
        const Duration pause = std::max<Duration>(5.0 * member.pace.patience(usual).to_chrono(),
                                                  std::chrono::seconds(15));
        member.turn_by = is_slow ? after(now, pause) : never;
        schedule(member);
    }

    /// With no `verdict`, the test did not get to run.
    void note_test(Member& member, std::optional<Verdict> verdict, SharedText finding,
                   TimePoint now) noexcept {
        member.is_being_tested = false;
        if (verdict) member.finding = std::move(finding);
        member.verdict = verdict.value_or(member.verdict == Verdict::awaited ? Verdict::pending
                                                                             : member.verdict);
        member.test_at = after(now, test_period);
        schedule(member);
    }

    /// Null if none is due.
    [[nodiscard]] Member* take_due(TimePoint now) noexcept {
        if (timers_.gather_due(now) > 0) return &static_cast<Member&>(timers_.take_due());
        next_ = timers_.next();
        return nullptr;
    }

    /// For a member that `take_due` has given.
    [[nodiscard]] Chore review(Member& member, TimePoint now) noexcept {
        Chore chore = Chore::none;
        if (now >= member.turn_by) {
            member.turn_by = never;
            member.rotation->bring_forward(member);
        }
        if (member.vitals.is_closed) return chore;
        if (now >= member.probe_at) {
            pause(member, now);
            chore = Chore::probe;
        } else if (now >= member.test_at && member.is_being_tested) {
            member.test_at = never;
            if (member.verdict == Verdict::awaited) member.verdict = Verdict::pending;
        } else if (now >= member.test_at && member.trouble != Trouble::none) {
            member.test_at = never;
        } else if (now >= member.test_at) {
            member.is_being_tested = true;
            member.test_at =
                member.verdict == Verdict::awaited ? after(now, least_patience) : never;
            chore = Chore::test;
        }
        schedule(member);
        return chore;
    }

private:
    static constexpr Backoff backoff{std::chrono::milliseconds(100), std::chrono::seconds(5)};
    static constexpr std::chrono::milliseconds least_patience{250};
    static constexpr std::chrono::seconds test_period{1};

    void set_aside(Member& member, Trouble trouble, TimePoint now) noexcept {
        if (member.rotation == nullptr) return;
        if (member.verdict == Verdict::awaited) member.verdict = Verdict::pending;
        if (std::exchange(member.trouble, trouble) != Trouble::none) return;
        // One that fails again soon after its return goes on from its last pause.
        if (between(member.reached_at, now) > backoff.longest) member.pause = {};
        pause(member, now);
        schedule(member);
    }

    void pause(Member& member, TimePoint now) noexcept {
        member.pause = backoff.next(member.pause);
        member.probe_at = after(now, shortened(member.pause, 2, random_.next()));
    }

    void schedule(Member& member) noexcept {
        timers_.remove(member);
        const TimePoint due = std::min({member.probe_at, member.test_at, member.turn_by});
        if (due == never || member.rotation == nullptr) return;
        timers_.add(member, due);
        next_ = earlier(next_, due);
    }

    TimerQueue timers_;
    TimePoint next_ = never;
    Random random_{entropy()};
    std::uint64_t refusals_ = 0;
};

}  // namespace lend::detail::balance
