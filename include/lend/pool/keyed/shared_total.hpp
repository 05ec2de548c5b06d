#pragma once

#include <lend/pool/keyed/keys.hpp>
#include <lend/pool/manager/capacity.hpp>
#include <unordered_map>

// How the keys of a `KeyedPool` share its total. Each key has a group. One more permit queue holds
// the room that is free, and its waiters are the groups that lack some, each with the ticket of its
// oldest caller who does. So room goes to the oldest caller, wherever it comes from. When there is
// not enough, idle resources of other keys are closed, the least recently used key's first, but
// none that is younger than `min_lifetime`. After those, hooks that nobody waits for are cancelled.

namespace lend::detail {

/// The pool's lock guards it.
class SharedTotal final : public Capacity {
public:
    explicit SharedTotal(Inventory& inventory) noexcept
        : state_(inventory.state), inventory_(inventory), room_(state_.maximum) {}

    static constexpr bool is_keyed = true;

    /// Null if the key holds nothing.
    [[nodiscard]] KeyGroup* find(const SoughtKey& key) const {
        for (auto place = groups_.find(key.hash);
             place != groups_.end() && place->first == key.hash; ++place) {
            if (key.is_that_of(*place->second)) return place->second;
        }
        return nullptr;
    }

    /// Unless this throws, the group is deleted once it holds nothing.
    void add(KeyGroup& group) {
        groups_.emplace(group.hash, &group);
        inventory_.groups.push_back(group);
    }

    /// A caller has looked the group up. It may go on by the fast path, which tells nobody.
    void pin(KeyGroup& group) noexcept {
        group.pins.fetch_add(1, std::memory_order_relaxed);
        if (group.may_have_idle) may_have_idle_.move_to_back(group);
        if (state_.options.shed_after != forever && unclaimed() > 0) {
            last_unclaimed_at_ = state_.read_clock(this_threads_loop());
        }
    }

private:
    [[nodiscard]] static KeyGroup& keyed(Group& group) noexcept {
        return static_cast<KeyGroup&>(group);
    }

    /// A key that has the whole total is full, as a `Pool` would be.
    [[nodiscard]] std::ptrdiff_t group_maximum() const noexcept override {
        return std::min(state_.options.maximum, state_.maximum);
    }

    void reserve(Group& any, std::ptrdiff_t wanted) noexcept override {
        KeyGroup& group = keyed(any);
        date_standing_queue(group);
        const std::ptrdiff_t kept = room_.available() < 0 ? 0 : std::min(group.room.size(), wanted);
        room_.release(group.room.size() - kept);
        group.room.resize(kept);
        set_lacking(group, wanted - kept);
        share_free_room();
    }

    [[nodiscard]] std::ptrdiff_t within_reach(Group& any) noexcept override {
        KeyGroup& group = keyed(any);
        const std::ptrdiff_t left = unclaimed() - (counts_idle() ? group.idle.size() : 0);
        if (left >= 0) return group.room.size() + group.lacking + left;
        // There is too little for all. Each older group takes at least one.
        const std::ptrdiff_t coming = excess(left + lacking_, 0);
        const bool has_share = group.lacking > 0 && room_.is_among_first(group, coming);
        return group.room.size() + (has_share ? std::min(group.lacking, coming) : 0);
    }

    [[nodiscard]] std::ptrdiff_t free_room(const Group& group) const noexcept override {
        return std::min(excess(group_maximum(), group.slots.all()),
                        group.room.size() + excess(room_.available(), 0));
    }

    void reconfigured() noexcept override {
        for (Group& group : inventory_.groups) keyed(group).all_young_until = {};
    }

    /// A resource that comes back makes room for another key's caller, if that one is older.
    [[nodiscard]] bool claims(Slot& slot) noexcept override {
        TimePoint& young_until = keyed(*slot.group).all_young_until;
        young_until = earlier(young_until, grown_at(slot));
        if (!needs_a_close() || state_.clock.now() < grown_at(slot)) return false;
        const Group& own = *slot.group;
        if (own.queue.has_waiters() && !needs_a_close_before(seniority(own, 0))) return false;
        make_room(slot);
        return true;
    }

    void slot_removed(Slot& slot) noexcept override {
        if (slot.makes_room) making_room_.remove(slot);
        cancelled_ = excess(cancelled_, 1);
        room_.release(1);
    }

    void resized(std::ptrdiff_t growth) noexcept override { room_.release(growth); }

    void planned(Group& any) noexcept override {
        KeyGroup& group = keyed(any);
        if (group.lacking > 0 || needs_a_close()) group.limits.take_nothing_back();
        if (group.limits.takes_back()) group.all_young_until = {};
        const bool may_have_idle = group.limits.takes_back() || !group.idle.empty();
        enlist(have_needless_hooks_, group, group.has_needless_hook,
               needless_hook(group) != nullptr);
        enlist(may_have_idle_, group, group.may_have_idle, group.slots.all() > 0 && may_have_idle);
        remind_of_standing_queue(group);
        if (!group.needs_plan) forget_if_empty(group);
    }

    [[nodiscard]] bool rebalance() noexcept override {
        share_free_room();
        if (!inventory_.unplanned.empty()) return true;
        // A close that has outlasted the need for it is slow, and the next caller gets its own.
        while (making_room_.size() > lacking_) making_room_.pop_front().makes_room = false;
        Slot* const slot = needs_a_close() ? find_spare() : nullptr;
        if (slot == nullptr) return cancel_needless_hook();
        inventory_.loosen(*slot);
        make_room(*slot);
        return true;
    }

    /// A hook may outlast being cancelled, so no caller counts on one as it does on a close.
    [[nodiscard]] bool cancel_needless_hook() noexcept {
        cancelled_ = std::min(cancelled_, lacking_);
        if (lacking_ <= making_room_.size() + cancelled_ || have_needless_hooks_.empty())
            return false;
        KeyGroup& group = have_needless_hooks_.front();
        if (Slot* const slot = needless_hook(group)) {
            inventory_.abandon(*slot);
            ++cancelled_;
        }
        inventory_.needs_plan(group);
        return true;
    }

    /// A check or a slow open that no caller counts on, or null. If one is only too young, the
    /// group is planned again when it no longer is.
    [[nodiscard]] Slot* needless_hook(KeyGroup& group) noexcept {
        if (group.slots.opening() + group.slots.checking() == 0) return nullptr;
        const auto is_ripe = [&](TimePoint time) {
            if (time > state_.clock.now()) state_.remind(group, time);
            return time <= state_.clock.now();
        };
        const bool is_awaited = group.queue.has_waiters();
        TimePoint& until = group.needs_open_until;
        until = is_awaited ? never : earlier(until, after(state_.clock.now(), slow_open));
        for (const Purpose purpose : {Purpose::stalled, Purpose::spare, Purpose::supply}) {
            if (is_awaited && purpose != Purpose::stalled) break;
            const List<Slot>& checks = group.checks[purpose];
            if (!checks.empty() && state_.hooks.check.can_be_cancelled() &&
                is_ripe(grown_at(checks.front())))
                return &checks.front();
            const List<Slot>& opens = group.opens[purpose];
            if (opens.empty() || !state_.hooks.open.can_be_cancelled()) continue;
            const Slot& oldest = opens.front();
            Slot* const second = opens.next(opens.front());
            if (second != nullptr && is_ripe(after(second->opened_at, slow_open))) return second;
            // Its server may only be slower than its callers' limits, so they keep one open.
            if (is_ripe(earlier(until, after(oldest.opened_at, hung_open)))) return &opens.front();
        }
        return nullptr;
    }

    /// The idle resource to close next, or null.
    [[nodiscard]] Slot* find_spare() noexcept {
        while (!may_have_idle_.empty()) {
            KeyGroup& group = may_have_idle_.front();
            if (Slot* const slot = spare_of(group)) return slot;
            // It has nothing to spare, so it must show each resource that comes back.
            group.limits.take_nothing_back();
            enlist(may_have_idle_, group, group.may_have_idle, false);
        }
        return nullptr;
    }

    [[nodiscard]] const char* remark(const Group& group) const noexcept override {
        const bool lacks = static_cast<const KeyGroup&>(group).lacking > 0;
        const bool is_full =
            state_.slots.all() >= state_.maximum && group.slots.all() < group_maximum();
        return lacks || is_full ? "other keys have filled the total" : nullptr;
    }

    [[nodiscard]] TimePoint grown_at(const Slot& slot) const noexcept {
        return after(slot.opened_at, state_.options.min_lifetime);
    }

    /// The group's least recently used resource that may be closed. If all are too young, the
    /// group is planned again when one no longer is.
    [[nodiscard]] Slot* spare_of(KeyGroup& group) noexcept {
        if (group.idle.size() <= group.idle_to_check) return nullptr;
        const TimePoint now = state_.clock.now();
        if (now >= group.all_young_until) {
            TimePoint first = never;
            for (Slot* slot = group.idle.at(0); slot != nullptr; slot = group.idle.next(*slot)) {
                if (now >= grown_at(*slot)) return slot;
                first = earlier(first, grown_at(*slot));
            }
            group.all_young_until = first;
        }
        state_.remind(group, group.all_young_until);
        return nullptr;
    }

    /// Whether idle resources stand for room. They do not while `min_lifetime` keeps them all.
    [[nodiscard]] bool counts_idle() noexcept {
        const bool is_full = room_.available() <= 0;
        return !is_full || state_.options.min_lifetime == Duration() || find_spare() != nullptr;
    }

    /// Room that is free or could be made so, beyond what groups are waiting for.
    [[nodiscard]] std::ptrdiff_t unclaimed() noexcept {
        return room_.available() + (counts_idle() ? state_.idle : 0) + making_room_.size() -
               lacking_;
    }

    [[nodiscard]] bool needs_a_close() const noexcept { return lacking_ > making_room_.size(); }

    /// The same, for the callers who are older than `ticket`. To stay cheap it counts only so many
    /// closes, which may cost a needless one but passes nobody over.
    [[nodiscard]] bool needs_a_close_before(std::uint64_t ticket) noexcept {
        std::ptrdiff_t closes = std::min<std::ptrdiff_t>(making_room_.size(), 16);
        for (KeyGroup* group = &room_.oldest(); group != nullptr && group->sequence < ticket;
             group = room_.behind(*group)) {
            for (std::ptrdiff_t i = 0; i < group->lacking; ++i) {
                const std::ptrdiff_t turn = group->provided_for() + i;
                if (turn >= group->queue.waiting() || seniority(*group, turn) >= ticket) break;
                if (--closes < 0) return true;
            }
        }
        return false;
    }

    /// Orders the waiters of different keys: the urgent first, and then by ticket. It is that of
    /// the one whom `group` serves after `turn` others.
    ///
    /// Among ranked waiters no place in the queue says who that will be. So the key is as old as
    /// its oldest, but never older than one whom it has served: a waiter whom it passes over earns
    /// it nothing.
    [[nodiscard]] static std::uint64_t seniority(const Group& group, std::ptrdiff_t turn) noexcept {
        if (!group.order.has_ranked_waiters()) return group.queue.at(turn)->ticket();
        const std::uint64_t ticket = std::max(group.order.oldest().ticket(), group.newest_served);
        return turn < group.order.urgent_waiters() ? ticket - Caller::lowest_ticket : ticket;
    }

    void set_lacking(KeyGroup& group, std::ptrdiff_t lacking) noexcept {
        if (group.lacking > 0) room_.remove(group);
        if (group.provided_for() >= group.queue.waiting()) lacking = 0;
        lacking_ += lacking - std::exchange(group.lacking, lacking);
        if (lacking == 0) return;
        group.sequence = seniority(group, group.provided_for());
        room_.requeue(group);
    }

    void share_free_room() noexcept {
        while (KeyGroup* const group = room_.serve()) {
            const std::ptrdiff_t lacked = std::exchange(group->lacking, 0);
            lacking_ -= lacked;
            group->room.resize(group->room.size() + 1);
            set_lacking(*group, lacked - 1);
            inventory_.needs_plan(*group);
        }
    }

    void make_room(Slot& slot) noexcept override {
        inventory_.drop(slot, DropReason::made_room);
        slot.makes_room = true;
        making_room_.push_back(slot);
    }

    // Other keys start and break a key's standing queue when they fill the total or free it. To
    // tell each such key would cost a scan. Instead it looks again before it could have to shed,
    // and then works out since when its queue has stood.

    void remind_of_standing_queue(KeyGroup& group) noexcept {
        const bool counts_on_total =
            group.queue.waiting() > group.provided_for() && !group.shedder.is_standing();
        const TimePoint now = state_.clock.now();
        group.held_back_at = counts_on_total && group.lacking == 0 ? now : never;
        if (counts_on_total)
            state_.remind(group, after(now, Shedder::patience(state_.options.shed_after)));
    }

    void date_standing_queue(KeyGroup& group) noexcept {
        if (unclaimed() > 0) {
            last_unclaimed_at_ = state_.clock.now();
        } else if (group.queue.waiting() - group.supply() <= group_maximum() - group.slots.all()) {
            group.shedder.note_standing(group.held_back_at);
            group.shedder.note_break(last_unclaimed_at_);
        }
    }

    /// A key whose opens fail is remembered, or it could never fail fast or back off.
    void forget_if_empty(KeyGroup& group) noexcept {
        constexpr std::ptrdiff_t most_remembered = 1024;
        const bool is_empty = group.slots.all() == 0 && !group.queue.has_waiters() &&
                              group.pins.load(std::memory_order_relaxed) == 0;
        const bool is_failing =
            group.breaker.is_failing() && !state_.stopped &&
            (state_.options.fail_fast_after != unlimited || state_.options.retry_opens);
        enlist(remembered_, group, group.keeps_failures, is_empty && is_failing);
        if (is_empty && !is_failing) {
            auto place = groups_.find(group.hash);
            while (place->second != &group) ++place;
            groups_.erase(place);
            inventory_.forget(group);
        } else if (remembered_.size() > most_remembered) {
            remembered_.front().breaker = {};
            inventory_.needs_plan(remembered_.front());
        }
    }

    /// Takes the group off the list and, if it `belongs`, puts it at the back.
    template <class Tag>
    static void enlist(List<KeyGroup, Tag>& list, KeyGroup& group, bool& is_listed,
                       bool belongs) noexcept {
        if (std::exchange(is_listed, belongs)) list.remove(group);
        if (belongs) list.push_back(group);
    }

    static constexpr std::chrono::milliseconds slow_open{250};

    State& state_;
    Inventory& inventory_;
    std::unordered_multimap<std::size_t, KeyGroup*> groups_;  // by hash
    PermitQueue<KeyGroup, WantsRoom> room_;
    std::ptrdiff_t lacking_ = 0;  // over all groups
    List<Slot> making_room_;      // closes that callers count on, oldest first
    /// Least recently used first. A group that is not here cannot get an idle resource unseen.
    List<KeyGroup, MayHaveIdle> may_have_idle_;
    List<KeyGroup, HasNeedlessHook> have_needless_hooks_;
    std::ptrdiff_t cancelled_ = 0;              // for the sake of their room, which has yet to come
    List<KeyGroup, KeepsFailures> remembered_;  // they hold nothing else
    TimePoint last_unclaimed_at_{};
};

}  // namespace lend::detail
