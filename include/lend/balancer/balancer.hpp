#pragma once

#include <algorithm>
#include <lend/balancer/core/acquire.hpp>
#include <lend/balancer/core/search.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace lend {

/// Spreads callers over the pools of several servers, and around those that are slow or failing.
/// A copyable, thread-safe handle.
template <std::move_constructible Resource, class Failure = std::error_code>
class Balancer : public detail::Lending<Balancer<Resource, Failure>, Resource> {
    using Members = detail::BalancedMembers<Resource, Failure>;
    using Acquire = detail::BalancedAcquire<Resource, Failure>;

public:
    Balancer() = default;
    // Moving copies, so that no handle is ever empty.
    Balancer(const Balancer&) = default;
    Balancer& operator=(const Balancer&) = default;

    /// Throws `std::invalid_argument` if the pool has no name or that of a member, or naming an
    /// option that makes no sense.
    void add(Pool<Resource, Failure> pool, MemberOptions options = {}) const {
        const detail::Validator field("MemberOptions");
        field.at_least("tier", options.tier, 0);
        field.at_least("weight", options.weight, 1);
        std::string name = pool.stats().name;
        detail::Validator("PoolOptions")
            .require("name", !name.empty(), "must be set for a member of a Balancer");
        const auto member =
            std::make_shared<typename Members::Member>(pool, std::move(name), options);
        change([&](typename Members::List& list) {
            if (find(list, member->name) != list.end()) {
                throw std::invalid_argument("lend: the Balancer has a member named \"" +
                                            detail::escaped(member->name) + "\" already");
            }
            list.push_back(member);
        });
    }

    /// Sends no later caller to that pool. Its leases and waiters are left alone. False if no
    /// member has that name.
    bool remove(std::string_view name) const {
        bool was_member = false;
        change([&](typename Members::List& list) {
            const auto place = find(list, name);
            was_member = place != list.end();
            if (was_member) list.erase(place);
        });
        return was_member;
    }

    /// As `Pool::acquire`. A caller whose pool fails or stalls moves to another, within its limit.
    Acquire acquire(Place place = {}) const noexcept { return {share_, {}, place}; }

    Acquire acquire(AcquireOptions options, Place place = {}) const noexcept {
        return {share_, options, place};
    }

    /// Of each member, in the order that they were added.
    [[nodiscard]] std::vector<Stats> stats() const {
        const auto list = share_->current();
        std::vector<Stats> all;
        all.reserve(list->size());
        for (const auto& member : *list) all.push_back(member->pool.stats());
        return all;
    }

    /// A line for each member, which says whether it is set aside, and why.
    [[nodiscard]] std::string describe() const {
        const auto list = share_->current();
        std::string text = "balancer: " + std::to_string(list->size()) +
                           (list->size() == 1 ? " pool\n" : " pools\n");
        for (const auto& member : *list) {
            const Stats stats = member->pool.stats();
            const detail::Counts counts{stats.maximum, stats.lent, stats.opening, stats.servicing,
                                        stats.waiting};
            text += "  \"" + detail::escaped(member->name) + "\", tier " +
                    std::to_string(member->options.tier) + ", weight " +
                    std::to_string(member->options.weight) + ": " + detail::text_of(counts);
            const detail::TimePoint time = now();
            const detail::Guard guard(member->lock);
            if (const detail::MemberHealth& health = member->health; health.is_set_aside()) {
                text += "; set aside for " +
                        detail::text_of(detail::between(health.set_aside_at(), time)) + ": " +
                        detail::escaped(health.reason());
            }
            text += '\n';
        }
        return text;
    }

private:
    friend detail::Lending<Balancer, Resource>;

    static Acquire request(const std::shared_ptr<Members>& share, AcquireOptions options,
                           Place place, const detail::State* avoided) noexcept {
        return {share, options, place, avoided};
    }

    [[nodiscard]] static typename Members::List::iterator find(typename Members::List& list,
                                                               std::string_view name) noexcept {
        return std::find_if(list.begin(), list.end(),
                            [name](const auto& member) { return member->name == name; });
    }

    template <std::invocable<typename Members::List&> Edit>
    void change(Edit edit) const {
        // Released after the lock, since dropping the last handle of a pool runs its hooks.
        std::shared_ptr<const typename Members::List> old;
        const detail::Guard guard(share_->lock);
        auto list = std::make_shared<typename Members::List>(*share_->list);
        edit(*list);
        old = std::exchange(share_->list, std::move(list));
    }

    std::shared_ptr<Members> share_ = std::make_shared<Members>();
};

}  // namespace lend
