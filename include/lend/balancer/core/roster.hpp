#pragma once

#include <array>
#include <lend/balancer/core/rotation.hpp>
#include <map>
#include <set>
#include <string_view>

namespace lend::detail::balance {

struct Is {
    bool operator()(const Member& member) const noexcept { return &member == &one; }
    const Member& one;
};

/// A balancer's members, each in the rotation of its standing and tier. It says where a caller
/// goes.
class Roster : Pinned {
public:
    [[nodiscard]] bool empty() const noexcept { return members_.empty(); }
    /// In the order that they were added.
    [[nodiscard]] const List<Member, Roster>& members() const noexcept { return members_; }

    /// Null if there is none.
    [[nodiscard]] Member* find(std::string_view name) const noexcept {
        const auto found = by_name_.find(name);
        return found != by_name_.end() ? found->second : nullptr;
    }

    /// If it throws, nothing has changed.
    void add(const std::shared_ptr<Member>& hold, TimePoint now) {
        Member& member = *hold;
        std::multiset<Duration> limits{member.acquire_timeout, member.shed_after};
        Tier& tier = tiers_.try_emplace(member.tier, member.tier, random_).first->second;
        for (Rotation& rotation : tier.rotations) rotation.reserve(tier.size + 1);
        unreachable_.reserve(by_name_.size() + 1);
        by_name_.emplace(member.name, &member);
        acquire_timeouts_.insert(limits.extract(member.acquire_timeout));
        shed_limits_.insert(limits.extract(member.shed_after));
        ++tier.size;
        members_.push_back(member);
        member.hold = hold;
        enter(member);
        refile(member, now);
    }

    /// Gives its hold, to be released outside the lock.
    [[nodiscard]] std::shared_ptr<Member> remove(Member& member) noexcept {
        leave(member);
        members_.remove(member);
        by_name_.erase(member.name);
        acquire_timeouts_.erase(acquire_timeouts_.find(member.acquire_timeout));
        shed_limits_.erase(shed_limits_.find(member.shed_after));
        if (const auto tier = tiers_.find(member.tier); --tier->second.size == 0)
            tiers_.erase(tier);
        return std::move(member.hold);
    }

    /// After any change to its standing or its room. True if it has moved to another rotation.
    [[gnu::always_inline]] bool refile(Member& member, TimePoint now) noexcept {
        if (member.rotation == nullptr) return false;
        if (member.set_aside_at != never || !member.is_in_good_standing())
            return note_standing(member, now);
        member.rotation->note_room(member);
        return false;
    }

    void note_options(Member& member, const PoolOptions& options) noexcept {
        if (member.rotation == nullptr) return;
        member.rotation->count_waiters(member, -1);
        member.max_waiters = options.max_waiters;
        member.rotation->count_waiters(member, +1);
        replace(acquire_timeouts_, member.acquire_timeout, options.acquire_timeout);
        replace(shed_limits_, member.shed_after, options.shed_after);
    }

    // The shortest that any member has.
    [[nodiscard]] Duration acquire_timeout() const noexcept { return least(acquire_timeouts_); }
    [[nodiscard]] Duration shed_after() const noexcept { return least(shed_limits_); }

    /// Where callers go. There must be a member.
    [[nodiscard]] Rotation& in_use() const noexcept { return live_.front(); }

    /// The best that come after `rank` and can lend, or null.
    [[nodiscard]] Rotation* next_after(Rank rank) const noexcept {
        for (Rotation& rotation : live_) {
            if (rotation.rank() > rank && rotation.standing != Standing::unreachable)
                return &rotation;
        }
        return nullptr;
    }

    /// A doubted member with room, of the tier in use or else a lower one. Null if there is none.
    [[nodiscard]] Member* doubted(bool is_urgent) const noexcept {
        Member* best = nullptr;
        for (const Rotation& rotation : live_) {
            if (rotation.standing != Standing::doubted || rotation.tier > in_use().tier) continue;
            if (Member* const member = rotation.next(is_urgent)) best = member;
        }
        return best;
    }

    /// The best rotation that has a member other than the one that is `unwanted`, or null.
    template <std::predicate<const Member&> Unwanted>
    [[nodiscard]] Rotation* best_without(Unwanted unwanted) const noexcept {
        for (Rotation& rotation : live_) {
            const auto& members = rotation.members();
            if (members.size() > 1 || !unwanted(members.front())) return &rotation;
        }
        return nullptr;
    }

    /// Whether callers would rather be with other members than with this one.
    [[nodiscard]] bool is_passed_over(const Member& member) const noexcept {
        return !empty() && member.rotation != &in_use();
    }

private:
    struct Tier {
        Tier(int number, Random& random) noexcept
            : rotations{{{Standing::healthy, number, random},
                         {Standing::doubted, number, random},
                         {Standing::unfit, number, random},
                         {Standing::failing, number, random}}} {}

        std::array<Rotation, 4> rotations;
        std::size_t size = 0;
    };

    [[nodiscard]] static Duration least(const std::multiset<Duration>& limits) noexcept {
        return limits.empty() ? forever : *limits.begin();
    }

    static void replace(std::multiset<Duration>& limits, Duration& own, Duration next) noexcept {
        if (own == next) return;
        auto node = limits.extract(own);
        node.value() = own = next;
        limits.insert(std::move(node));
    }

    [[gnu::noinline]] bool note_standing(Member& member, TimePoint now) noexcept {
        const Standing standing = member.standing();
        // A trial does not end the time for which it is set aside.
        if (member.is_in_good_standing()) {
            member.set_aside_at = never;
        } else if (member.set_aside_at == never) {
            member.set_aside_at = now;
            ++member.times_set_aside;
        }
        if (member.rotation->standing == standing) return member.rotation->note_room(member), false;
        leave(member);
        enter(member);
        return true;
    }

    void enter(Member& member) noexcept {
        const Standing standing = member.standing();
        Rotation& rotation =
            standing == Standing::unreachable
                ? unreachable_
                : tiers_.find(member.tier)->second.rotations[static_cast<std::size_t>(standing)];
        if (rotation.members().empty())
            live_.insert_sorted(rotation, [](const Rotation& each) { return each.rank(); });
        rotation.enter(member);
    }

    void leave(Member& member) noexcept {
        Rotation& rotation = *member.rotation;
        rotation.leave(member);
        if (rotation.members().empty()) live_.remove(rotation);
    }

    Random random_{entropy()};
    List<Member, Roster> members_;
    std::map<std::string_view, Member*> by_name_;
    std::map<int, Tier> tiers_;
    Rotation unreachable_{Standing::unreachable, 0, random_};  // of every tier
    List<Rotation, Rotation> live_;  // those that have a member, best first
    std::multiset<Duration> acquire_timeouts_;
    std::multiset<Duration> shed_limits_;
};

}  // namespace lend::detail::balance
