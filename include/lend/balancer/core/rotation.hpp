#pragma once

#include <lend/balancer/core/member.hpp>
#include <lend/base/containers/tournament.hpp>

namespace lend::detail::balance {

/// The members of one standing and one tier, and whose turn it is among those who have room.
///
/// It is stride scheduling. Each member's rounds are as long as its slowness over its weight, and
/// it has one turn in each, so shares are exact at any load. The turn comes at a random point of
/// the round, so that no pattern in the requests can fall on one member.
///
/// Unreachable members keep their turn until they refuse someone, and then go to the back.
class Rotation : public Link<Rotation>, Pinned {
public:
    Rotation(Standing its_standing, int its_tier, Random& random) noexcept
        : standing(its_standing), tier(its_tier), random_(random) {}

    const Standing standing;
    const int tier;

    [[nodiscard]] Rank rank() const noexcept { return {standing, tier}; }
    [[nodiscard]] const List<Member, Rotation>& members() const noexcept { return members_; }

    /// Of all its members together.
    [[nodiscard]] std::ptrdiff_t max_waiters() const noexcept {
        return without_max_waiters_ > 0 ? unlimited : max_waiters_;
    }

    /// So that nothing else allocates.
    void reserve(std::size_t members) { turns_.reserve(members); }

    void enter(Member& member) noexcept {
        member.rotation = this;
        member.turn.seat = static_cast<std::size_t>(members_.size());
        members_.push_back(member);
        count_waiters(member, +1);
        member.turn.stride = member.pace.slowness() / member.weight;
        member.turn.round = now_ + std::max(member.turn.stride - 1.0 / member.weight, 0.0);
        member.turn.phase = draw_phase();
        standing == Standing::unreachable ? send_back(member) : file(member);
        note_room(member);
    }

    void leave(Member& member) noexcept {
        member.rotation = nullptr;
        members_.remove(member);
        count_waiters(member, -1);
        note_room(member, false, false);
        const auto last_seat = static_cast<std::size_t>(members_.size());
        Member& last = *turns_.at(last_seat);
        turns_.set(last_seat, nullptr, Tournament<Member>::out);
        last.turn.seat = member.turn.seat;
        if (&last != &member) seat(last);
    }

    void count_waiters(const Member& member, std::ptrdiff_t sign) noexcept {
        const bool is_limited = member.max_waiters <= std::numeric_limits<int>::max();
        (is_limited ? max_waiters_ : without_max_waiters_) +=
            sign * (is_limited ? member.max_waiters : 1);
    }

    void note_room(Member& member) noexcept {
        const bool has_room = member.has_room(false);
        if (!has_room || !member.turn.has_room)
            note_room(member, has_room, !has_room && member.has_room(true));
    }

    /// Null if none has room but for those that are `unwanted`, of which there may be one.
    template <std::predicate<const Member&> Unwanted>
    [[nodiscard]] Member* next(bool is_urgent, Unwanted unwanted) const noexcept {
        Member* first = turns_.winner();
        if (first != nullptr && unwanted(*first)) first = turns_.winner_without(first->turn.seat);
        if (first != nullptr) return first;
        for (Member& member : reserves_) {
            if (is_urgent && !unwanted(member)) return &member;
        }
        return nullptr;
    }

    [[nodiscard]] Member* next(bool is_urgent) const noexcept {
        return next(is_urgent, [](const Member&) { return false; });
    }

    /// Each in turn, whether it has room or not.
    [[nodiscard]] Member& any() noexcept {
        Member& member = members_.front();
        members_.move_to_back(member);
        return member;
    }

    void take_turn(Member& member) noexcept {
        if (standing == Standing::unreachable) return;
        if (&member == turns_.winner()) now_ = std::max(now_, member.turn.at);
        member.turn.round += member.turn.stride;
        member.turn.phase = draw_phase();
        if (member.has_room(false)) place(member);  // or else `note_room` does
        if (now_ > last_time) start_over();
    }

    /// Its slowness has changed, which also changes the length of the round that it has had.
    void note_pace(Member& member) noexcept {
        const double stride = member.pace.slowness() / member.weight;
        if (stride == member.turn.stride || standing == Standing::unreachable) return;
        member.turn.round += stride - std::exchange(member.turn.stride, stride);
        file(member);
    }

    /// Costs it a few rounds. So one that fails more gets less, long before that is certain.
    void note_failure(Member& member) noexcept {
        if (standing == Standing::unreachable) return;
        member.turn.round += rounds_for_a_failure / member.weight;
        file(member);
    }

    void bring_forward(Member& member) noexcept {
        if (standing == Standing::unreachable) return;
        member.turn.round = now_;
        member.turn.phase = 0;
        file(member);
    }

    void send_back(Member& member) noexcept {
        if (standing != Standing::unreachable) return;
        member.turn.at = ++now_;
        seat(member);
    }

private:
    static constexpr double rounds_for_a_failure = 8;
    // Below the first a turn could be negative. Beyond the last, short rounds would blur.
    static constexpr double first_time = 4096;
    static constexpr double last_time = 1e6;

    [[nodiscard]] double draw_phase() noexcept {
        return static_cast<double>(static_cast<std::uint32_t>(random_.next())) * 0x1p-32;
    }

    /// Turns that it has missed for want of room are lost, and it owes only so many.
    void file(Member& member) noexcept {
        Member::Turn& turn = member.turn;
        turn.round = std::clamp(turn.round, now_ - turn.stride,
                                now_ + turn.stride + 4 * rounds_for_a_failure / member.weight);
        place(member);
    }

    void place(Member& member) noexcept {
        member.turn.at = member.turn.round + member.turn.phase * member.turn.stride;
        seat(member);
    }

    /// Positive numbers are in the same order as their bits.
    void seat(Member& member) noexcept {
        const Member::Turn& turn = member.turn;
        turns_.set(turn.seat, &member,
                   turn.has_room ? std::bit_cast<std::uint64_t>(turn.at) : Tournament<Member>::out);
    }

    [[gnu::noinline]] void start_over() noexcept {
        const double shift = std::exchange(now_, first_time) - first_time;
        for (Member& member : members_) {
            member.turn.round -= shift;
            file(member);
        }
    }

    [[gnu::noinline]] void note_room(Member& member, bool has_room,
                                     bool has_only_reserve) noexcept {
        Member::Turn& turn = member.turn;
        if (std::exchange(turn.has_only_reserve, has_only_reserve) != has_only_reserve)
            has_only_reserve ? reserves_.push_back(member) : reserves_.remove(member);
        if (std::exchange(turn.has_room, has_room) == has_room) return;
        has_room&& standing != Standing::unreachable ? file(member) : seat(member);
    }

    Random& random_;
    List<Member, Rotation> members_;
    Tournament<Member> turns_;
    List<Member, OnlyReserve> reserves_;  // those who have room only for a priority above 0
    double now_ = first_time;
    std::ptrdiff_t max_waiters_ = 0;
    std::ptrdiff_t without_max_waiters_ = 0;
};

}  // namespace lend::detail::balance
