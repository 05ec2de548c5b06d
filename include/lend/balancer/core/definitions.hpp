#pragma once

#include <lend/balancer/core/chores.hpp>
#include <lend/balancer/core/steps.hpp>
#include <stdexcept>

// The calls of a `Balancer` that search.hpp declares.

namespace lend::detail::balance {

struct WatchingMember final : Member {
    using Member::Member;

    Answer look_at(const Group& group, Slot* slot, Wakes& wakes) noexcept override {
        return router->hear_from(*this, group, slot, wakes);
    }

    std::ptrdiff_t waiting() const noexcept override { return router->share_of_lobby(*this); }
};

/// Why it is set aside. Needs the lock.
[[nodiscard]] inline std::string reason_for(const Member& member, TimePoint now) {
    using Trouble = Member::Trouble;
    if (member.vitals.is_closed) return "the pool is closed";
    if (member.trouble == Trouble::refusal)
        return member.refusal ? *member.refusal : "out of memory";
    if (member.trouble == Trouble::stall)
        return text_of_stall(member.stalled_step, between(member.stalled_since, now));
    if (member.verdict == Member::Verdict::pending) return "it has yet to pass its test";
    if (member.verdict == Member::Verdict::failed)
        return "its test has failed" + (member.finding ? ": " + *member.finding : "");
    if (member.vitals.fails_fast || member.has_failed_a_run)
        return "its leases have failed in a row";
    if (member.record.is_suspect())
        return std::to_string(std::lround(100 * member.record.rate())) +
               " % of its leases have failed";
    return member.is_silent ? "none of its leases ends" : "it is on trial";
}

LEND_DETAIL_DEFINE RouterShare start_router() {
    auto router = std::make_shared<Router>();
    router->start();
    return {router.get(), [kept = router](Router*) mutable {
                while (kept->remove(std::nullopt)) {
                }
                kept = nullptr;
            }};
}

LEND_DETAIL_DEFINE void add_member(Router& router, PoolShare pool, int tier, int weight,
                                   SlotHook test) {
    Validator("PoolOptions")
        .require("name", !pool.state->name.empty(), "must be set for a member of a Balancer");
    Group& group = *pool.group;
    const auto member = std::make_shared<WatchingMember>(router.shared_from_this(), std::move(pool),
                                                         tier, weight, std::move(test));
    const std::shared_ptr<Member> hold(member.get(), [member](Member* held) {
        held->test = {};
        held->pool = {};
    });
    if (!router.add(hold))
        throw std::invalid_argument("lend: the Balancer has a member named \"" +
                                    escaped(member->name) + "\" already");
    try {
        watch_pool(group, member);
    } catch (...) {
        static_cast<void>(router.remove(member->name));
        throw;
    }
}

LEND_DETAIL_DEFINE bool remove_member(Router& router, std::string_view name) noexcept {
    return router.remove(name) != nullptr;
}

LEND_DETAIL_DEFINE std::vector<MemberReport> report_on_members(Router& router) {
    std::vector<std::shared_ptr<Member>> holds;
    std::vector<MemberReport> reports;
    router.read([&](const Dispatcher& all) {
        for (const Member& member : all.roster.members()) {
            holds.push_back(member.hold);
            MemberReport& report = reports.emplace_back(
                MemberReport{{}, member.tier, member.weight, member.times_set_aside});
            if (member.set_aside_at == never) continue;
            report.set_aside_for = between(member.set_aside_at, all.now());
            report.reason = reason_for(member, all.now());
        }
    });
    for (std::size_t i = 0; i < holds.size(); ++i)
        reports[i].stats = stats_of_pool(*holds[i]->pool.state);
    return reports;
}

LEND_DETAIL_DEFINE Duration acquire_timeout_of(const Router& router) noexcept {
    return router.acquire_timeout();
}

LEND_DETAIL_DEFINE std::ptrdiff_t slots_in_use(Router& router) noexcept {
    std::ptrdiff_t slots = 0;
    router.read([&slots](const Dispatcher& all) {
        if (all.roster.empty()) return;
        for (const Member& member : all.roster.in_use().members())
            slots += std::min(member.vitals.maximum, unlimited - slots);
    });
    return slots;
}

LEND_DETAIL_DEFINE Slot* try_lend(Router& router, const AcquireOptions& asked,
                                  Place place) noexcept {
    Slot* const slot = asked.fresh ? nullptr : router.try_lend(asked, place);
    if (slot == nullptr || slot->state->hooks.reusable.passes(*slot)) return slot;
    end_lease(*slot, DropReason::not_reusable);
    return nullptr;
}

LEND_DETAIL_DEFINE Lock& lock_of(Router& router) noexcept { return router.lock; }

LEND_DETAIL_DEFINE bool launch_at_home_of(const RouterShare& router, Root& root, HomeVisit visit) {
    std::shared_ptr<Member> first;
    router->read([&](const Dispatcher& all) {
        if (!all.roster.empty()) first = all.roster.members().front().hold;
    });
    return first && launch_at_home_of(first->pool, root, visit);
}

}  // namespace lend::detail::balance
