#pragma once

#include <lend/balancer/core/reviews.hpp>

namespace lend::detail::balance {

/// The callers who wait in a member's own queue, for an open, a check or a reset, and when each had
/// better leave. There are no more of them than the members have room, so looking at each now and
/// then costs nothing for a long lobby.
class Visits : Pinned {
public:
    Visits(Roster& roster, Reviews& reviews) noexcept : roster_(roster), reviews_(reviews) {}

    [[nodiscard]] TimePoint next_look() noexcept { return looks_.next(); }

    /// The same, if a look could wake anyone. One who is in a plain hook cannot leave it.
    [[nodiscard]] TimePoint next_wake() noexcept { return asleep_ > 0 ? looks_.next() : never; }

    void note_asleep(Seeker& seeker) noexcept {
        asleep_ += std::exchange(seeker.went_to_sleep, true) ? 0 : 1;
    }

    void begin(Seeker& seeker, TimePoint now) noexcept {
        Member& member = *seeker.member;
        seeker.is_visiting = true;
        member.visitors.push_back(seeker);
        all_.push_back(seeker);
        seeker.next_look.seeker = &seeker;
        seeker.next_look.since = now;
        seeker.next_look.progress = member.progress();
        seeker.must_leave = has_better_choice(seeker);
        schedule_look(seeker, now);
    }

    void end(Seeker& seeker) noexcept {
        seeker.must_leave = false;
        if (!std::exchange(seeker.is_visiting, false)) return;
        seeker.member->visitors.remove(seeker);
        asleep_ -= std::exchange(seeker.went_to_sleep, false) ? 1 : 0;
        all_.remove(seeker);
        looks_.remove(seeker.next_look);
    }

    /// Its limit or its token is ending a visit before the next look.
    void note_given_up(const Seeker& seeker, TimePoint now) noexcept {
        Member& member = *seeker.member;
        if (seeker.is_visiting && seeker.next_look.progress == member.progress() &&
            !member.vitals.is_full)
            reviews_.note_stall(member, seeker.next_look.since, now);
    }

    /// As `Roster::refile`. Its visitors leave if it has been set aside or removed.
    void refile(Member& member, TimePoint now, Wakes& wakes) noexcept {
        if (roster_.refile(member, now) || member.rotation == nullptr) note_move(member, wakes);
    }

    /// Once some member can lend again, those who had to make do with any other leave that too.
    [[gnu::noinline]] void note_move(Member& member, Wakes& wakes) noexcept {
        for (Seeker& visitor : member.visitors) leave_for_better(visitor, wakes);
        const bool can_lend =
            !roster_.empty() && roster_.in_use().standing != Standing::unreachable;
        if (std::exchange(can_lend_, can_lend) || !can_lend) return;
        for (Seeker& visitor : all_) leave_for_better(visitor, wakes);
    }

    void look_at_those_due(TimePoint now, Wakes& wakes) noexcept {
        while (looks_.gather_due(now) > 0)
            look_at(*static_cast<Seeker::Look&>(looks_.take_due()).seeker, now, wakes);
    }

    /// Where a caller goes from a pool that has stalled: to one that is known to work, if it can.
    /// Null if it had better stay.
    [[nodiscard]] Member* way_out(const Seeker& seeker, const Member& stalled,
                                  TimePoint now) const noexcept {
        const Rotation* const others = roster_.best_without(Is{stalled});
        if (others == nullptr || others->standing > std::max(Standing::doubted, stalled.standing()))
            return nullptr;
        Member* const known = last_to_answer;
        if (known != nullptr && known != &stalled && known->rotation == others &&
            known->standing() != Standing::unreachable && known->has_room(seeker.is_urgent()))
            return known;
        Member* const next = others->next(seeker.is_urgent(), Is{stalled});
        if (next == nullptr || others->standing != Standing::unreachable) return next;
        return !next->vitals.is_closed && Reviews::is_worth_a_try(*next, seeker, now) ? next
                                                                                      : nullptr;
    }

    Member* last_to_answer = nullptr;

private:
    /// One with a short limit must have time left for other members, and for a usual open.
    void schedule_look(Seeker& seeker, TimePoint now) noexcept {
        const Member& member = *seeker.member;
        const auto allowed = left(seeker.since, seeker.due).to_chrono();
        const auto share =
            std::max(allowed / std::clamp<std::ptrdiff_t>(roster_.members().size(), 2, 4),
                     std::min(allowed / 2, 2 * member.usual_open.to_chrono()));
        const Duration patience = std::max<Duration>(share, std::chrono::milliseconds(5));
        looks_.add(seeker.next_look,
                   after(now, std::min(Reviews::patience_with(member), patience)));
    }

    [[nodiscard]] bool has_better_choice(const Seeker& visitor) const noexcept {
        const Member& member = *visitor.member;
        if (!roster_.is_passed_over(member)) return false;
        if (member.rotation == nullptr) return true;
        return !visitor.was_admitted &&
               (member.standing() == Standing::unreachable || !visitor.is_on_trial);
    }

    void leave_for_better(Seeker& visitor, Wakes& wakes) const noexcept {
        if (has_better_choice(visitor)) tell_to_leave(visitor, wakes);
    }

    void look_at(Seeker& visitor, TimePoint now, Wakes& wakes) noexcept {
        Member& member = *visitor.member;
        Seeker::Look& look = visitor.next_look;
        schedule_look(visitor, now);
        if (std::exchange(look.progress, member.progress()) != member.progress()) {
            look.since = now;
        } else if (member.vitals.is_full ? leaves_full_pool(visitor, now)
                                         : leaves_stalled_pool(visitor, now, wakes)) {
            ++visitor.stalls;
            tell_to_leave(visitor, wakes);
        }
        leave_for_better(visitor, wakes);
    }

    /// It is better off in the lobby, where any member's room is its own, unless it may not be
    /// there.
    [[nodiscard]] bool leaves_full_pool(const Seeker& visitor, TimePoint now) const noexcept {
        if (visitor.avoided == nullptr && !visitor.was_admitted) return !roster_.empty();
        return way_out(visitor, *visitor.member, now) != nullptr;
    }

    [[nodiscard]] bool leaves_stalled_pool(Seeker& visitor, TimePoint now, Wakes& wakes) noexcept {
        Member& member = *visitor.member;
        const TimePoint since = visitor.next_look.since;
        reviews_.note_stall(member, since, now);
        refile(member, now, wakes);
        // Between members that all stall, it stays as long as it has waited before.
        const bool is_settled = !can_lend_ && visitor.stalls >= Reviews::few &&
                                between(visitor.since, since) > between(since, now);
        if (!visitor.must_leave && (is_settled || way_out(visitor, member, now) == nullptr))
            return false;
        if (member.rotation != nullptr) member.rotation->send_back(member);
        visitor.stall = {member.vitals.slow_step, between(since, now)};
        return true;
    }

    static void tell_to_leave(Seeker& visitor, Wakes& wakes) noexcept {
        visitor.must_leave = true;
        wakes.notify(visitor);
    }

    Roster& roster_;
    Reviews& reviews_;
    List<Seeker, Seeker> all_;
    TimerQueue looks_;
    std::ptrdiff_t asleep_ = 0;
    bool can_lend_ = false;
};

}  // namespace lend::detail::balance
