#pragma once

#include <lend/balancer/core/lobby.hpp>
#include <lend/balancer/core/referee.hpp>
#include <lend/balancer/core/visits.hpp>
#include <lend/task/loop/time_base.hpp>

namespace lend::detail::balance {

/// Why a caller who was sent to a member has no lease from it.
enum class Departure : unsigned char {
    no_room,  // the pool's own callers had taken it
    moved,    // the balancer has told it to leave
    busy,     // the pool has answered `overloaded`
    refused,
};

/// Where each caller goes, and when. Every change ends with `dispatch`, so nobody is left in the
/// lobby while a member in use has room. The balancer's lock guards it, and `wakes` is that of the
/// change that holds the lock.
class Dispatcher : Pinned {
public:
    /// The warm path: lends an idle resource of the member whose turn it is, if there is nothing
    /// else to do. It only tries the pool's lock, which is otherwise taken first.
    [[nodiscard, gnu::always_inline]] Slot* try_lend(const AcquireOptions& asked, Place place,
                                                     Loop* loop) noexcept {
        if (roster.empty() || referee.is_trial_due(now()) || referee.others_to_try() != nullptr)
            return nullptr;
        Member* const member = roster.in_use().next(asked.priority > 0);
        if (member == nullptr || referee.is_silent(*member)) return nullptr;
        Group& group = *member->pool.group;
        State& pool = group.state;
        if (pool.is_inherited || !pool.lock.try_lock()) return nullptr;
        pool.lock.check_thread(loop);
        const bool needs_spare = group.idle.size() <= group.limits.refill_below;
        Slot* const slot =
            needs_spare ? nullptr : pool.try_lend(group, place, pool.read_clock(loop), &asked);
        pool.lock.unlock();
        if (slot == nullptr) return nullptr;
        referee.count_caller();
        book(*member, asked, slot->stamp);
        return slot;
    }

    /// A newcomer is sent to a member, queued, or refused.
    void arrive(Seeker& seeker, Wakes& wakes) noexcept {
        seeker.since = now();
        seeker.troubles_before = reviews.refusals();
        lobby.give_ticket(seeker);
        if (roster.empty()) return refuse(seeker, Errc::unavailable, wakes);
        referee.count_caller();
        visits.look_at_those_due(now(), wakes);
        if (referee.is_trial_due(now())) call_for_trial(referee.begin_trial(now()));
        if (!lobby.empty()) dispatch(wakes);
        if (Member* const member = choose(seeker)) return send(seeker, *member);
        queue(seeker, wakes);
        if (seeker.where != Caller::Where::queued || lobby.size() <= roster.in_use().max_waiters())
            return;
        if (!spill(wakes)) refuse(lobby.one_too_many(seeker), Errc::overloaded, wakes);
    }

    /// The same for one who has left a member. False if it has nowhere left to go.
    [[nodiscard]] bool go_on(Seeker& seeker, Member& left, Departure why, Wakes& wakes) noexcept {
        seeker.refusals += why >= Departure::busy ? 1 : 0;
        if (roster.empty() && why <= Departure::moved) refuse(seeker, Errc::unavailable, wakes);
        if (roster.empty()) return false;
        const Rotation& in_use = roster.in_use();
        Member* next = nullptr;
        if (why == Departure::busy) {
            const bool has_tried_enough =
                seeker.refusals >= std::min<std::ptrdiff_t>(in_use.members().size(), Reviews::few);
            next = has_tried_enough ? nullptr : in_use.next(seeker.is_urgent(), Is{left});
            if (next == nullptr) return false;
        } else if (why == Departure::moved && seeker.stalls > 0) {
            next = visits.way_out(seeker, left, now());
        }
        if (next == nullptr) next = choose(seeker);
        if (in_use.standing == Standing::unreachable && why == Departure::refused &&
            (next == nullptr || !Reviews::is_worth_a_try(*next, seeker, now())))
            return false;
        next != nullptr ? send(seeker, *next) : queue(seeker, wakes);
        return true;
    }

    /// A caller who was sent gets no lease. One who never `arrived` leaves its room to another.
    /// `note_change` must follow.
    void unsend(Seeker& seeker, bool arrived) noexcept {
        Member& member = *seeker.member;
        if (!seeker.is_visiting) Referee::note_not_lent(member);
        visits.end(seeker);
        seeker.stamp.watcher = nullptr;
        --member.out;
        if (!arrived) {
            --member.sent;
            member.vitals.take_room(-1);
        }
        lobby.note_ended(seeker.stamp.holder, {}, now());
        referee.note_unserved(member, seeker.stamp);
    }

    /// Ends a wait that has no outcome yet. Some member must count that, as its pool would.
    void refuse(Seeker& seeker, Errc why, Wakes& wakes) noexcept {
        seeker.hit_enclosing_limit = why == Errc::cancelled && seeker.is_past_enclosing_limit();
        seeker.lobby_size = lobby.size() - (why == Errc::overloaded ? 1 : 0);
        seeker.refused_after = between(seeker.since, now());
        if (seeker.where == Caller::Where::queued) lobby.leave(seeker, now());
        if (!seeker.member && !roster.empty()) seeker.member = roster.in_use().any().hold;
        seeker.interrupted = why;
        wakes.notify(seeker);
    }

    void begin_visit(Seeker& seeker) noexcept {
        Referee::note_not_lent(*seeker.member);
        seeker.note_due(clock);
        visits.begin(seeker, now());
    }

    void visit_served(Seeker& seeker) noexcept {
        Member& member = *seeker.member;
        visits.end(seeker);
        ++member.visits_served;
        begin_lease(member, seeker.stamp);
    }

    /// Sends waiters on for as long as there is room for the first.
    [[gnu::noinline]] void dispatch(Wakes& wakes) noexcept {
        while (!lobby.empty()) {
            Seeker& first = lobby.first();
            if (Member* const member = choose(first)) {
                call(first, *member, wakes);
            } else if (now() < spill_at()) {
                break;
            } else if (!spill(wakes)) {
                if (now() < referee.overdue_trial_at()) break;
                call_for_trial(referee.begin_trial(now()));
            }
        }
        while (Seeker* const shed = lobby.one_to_shed(roster.shed_after(), now(), shed_at_))
            refuse(*shed, Errc::overloaded, wakes);
    }

    /// After any change to a member.
    void note_change(Member& member, Wakes& wakes) noexcept {
        visits.refile(member, now(), wakes);
        if (!lobby.empty()) dispatch(wakes);
    }

    /// A pool that has callers of its own in its queue never has room. So whenever that moves, as
    /// many of the balancer's stand there too.
    [[gnu::noinline]] void share_queue(Member& member, Wakes& wakes) noexcept {
        const std::ptrdiff_t own = member.vitals.callers - member.visitors.size();
        if (lobby.empty() || roster.is_passed_over(member) ||
            member.verdict == Member::Verdict::awaited ||
            own <= member.visitors.size() + member.on_their_way())
            return;
        member.has_moved = false;
        call(lobby.first(), member, wakes);
    }

    /// The last member that could serve the lobby is closing or being removed. The callers there
    /// came first, so they join its own queue.
    void hand_over_lobby(Member& member, Wakes& wakes) noexcept {
        while (!lobby.empty()) {
            lobby.first().was_admitted = true;
            call(lobby.first(), member, wakes);
        }
    }

    /// The next time at which a caller who is waiting may have to move.
    [[nodiscard]] TimePoint next_change() noexcept {
        if (lobby.empty()) return visits.next_wake();
        const TimePoint spill = spill_at();
        const TimePoint trial = later(spill, referee.overdue_trial_at());
        return std::min(
            {visits.next_wake(), shed_at_, reviews.next(), spill > now() ? spill : trial});
    }

    [[nodiscard]] TimePoint now() const noexcept { return clock.now(); }

    TimeBase clock;
    Roster roster;
    Referee referee{roster};
    Reviews reviews;
    Lobby lobby;
    Visits visits{roster, reviews};

private:
    /// Null if the caller must wait.
    [[nodiscard]] Member* choose(Seeker& seeker) noexcept {
        if (seeker.avoided != nullptr) [[unlikely]] {
            if (Member* const other = choose_for_retry(seeker)) return other;
        }
        if (const Rotation* const others = referee.others_to_try()) {
            if (Member* const member = others->next(seeker.is_urgent())) return member;
        }
        for (;;) {
            Member* const member = roster.in_use().next(seeker.is_urgent());
            if (member == nullptr || !referee.is_silent(*member)) return member;
            referee.bench_for_silence(*member, now());
            roster.refile(*member, now());
        }
    }

    /// Its work has failed once, so it queues at another member rather than go back to that one.
    [[nodiscard]] Member* choose_for_retry(Seeker& seeker) const noexcept {
        const auto is_avoided = [&](const Member& each) {
            return each.pool.state.get() == seeker.avoided;
        };
        Rotation* const others = roster.best_without(is_avoided);
        if (others == nullptr ||
            (others != &roster.in_use() && others->standing > Standing::doubted))
            return nullptr;
        if (Member* const member = others->next(seeker.is_urgent(), is_avoided)) return member;
        seeker.stays_if_full = true;
        Member& any = others->any();
        return is_avoided(any) ? &others->any() : &any;
    }

    void queue(Seeker& seeker, Wakes& wakes) noexcept {
        // Nothing ever changes in a pool that a forked child has inherited.
        if (Member& any = roster.in_use().members().front(); any.pool.state->is_inherited) {
            seeker.stays_if_full = true;
            return send(seeker, any);
        }
        seeker.note_due(clock);
        if (!lobby.join(seeker, now())) return refuse(seeker, Errc::open_failed, wakes);
        dispatch(wakes);
    }

    /// Sends one who is in the lobby.
    void call(Seeker& seeker, Member& member, Wakes& wakes) noexcept {
        send(seeker, member);
        lobby.leave(seeker, now());
        seeker.stays_if_full = true;
        wakes.notify(seeker);
    }

    void send(Seeker& seeker, Member& member) noexcept {
        seeker.member = member.hold;
        seeker.has_waited = between(seeker.since, now());
        seeker.is_on_trial = member.credit != unlimited || member.rotation != &roster.in_use();
        ++member.sent;
        book(member, seeker.asked, seeker.stamp);
        if (left(now(), seeker.due) < seeker.has_waited) seeker.stamp.excused_from = seeker.due;
    }

    /// The member has one more lease, or a caller on its way to one.
    [[gnu::always_inline]] void book(Member& member, const AcquireOptions& asked,
                                     Stamp& stamp) noexcept {
        stamp = {.watcher = &member};
        lobby.note_sent(asked, stamp.holder);
        referee.note_sent(member, stamp);
        begin_lease(member, stamp);
        ++member.out;
        member.vitals.take_room(1);
        member.rotation->take_turn(member);
        reviews.note_turn(member, referee.usual_pace(), now());
        roster.refile(member, now());
    }

    void begin_lease(Member& member, Stamp& stamp) noexcept {
        if (Referee::note_lent(member, now()) || stamp.began != never)
            stamp.began = clock.read_exactly(current_loop());
    }

    void call_for_trial(Member& member) noexcept {
        roster.refile(member, now());
        member.rotation->bring_forward(member);
    }

    /// When the first in the lobby has waited so long that a member on the bench is the better
    /// risk.
    [[nodiscard]] TimePoint spill_at() noexcept {
        if (!referee.has_benched()) return never;
        const Seeker& first = lobby.first();
        const Member* const doubted = roster.doubted(first.is_urgent());
        if (doubted != nullptr && now() < spills_until_) return first.since;
        const Duration patience =
            std::min({referee.longest_wait_for(doubted), roster.shed_after(),
                      Duration(left(first.since, first.due).to_chrono() / 2)});
        return after(first.since, patience);
    }

    /// True if the first in the lobby has been sent to a doubted member.
    [[nodiscard]] bool spill(Wakes& wakes) noexcept {
        Member* const member = roster.doubted(lobby.first().is_urgent());
        if (member == nullptr) return false;
        // The others cannot carry the load, so those who follow need not each wait as long.
        if (now() >= spills_until_ && !member->is_silent)
            spills_until_ = after(now(), 16 * between(lobby.first().since, now()).to_chrono());
        call(lobby.first(), *member, wakes);
        return true;
    }

    TimePoint spills_until_{};
    TimePoint shed_at_ = never;
};

}  // namespace lend::detail::balance
