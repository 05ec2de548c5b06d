#pragma once

#include <lend/balancer/core/request.hpp>
#include <lend/balancer/options.hpp>
#include <lend/pool/pool.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace lend {

/// Spreads callers over the pools of several servers, and around those that are slow or failing.
/// A copyable, thread-safe handle.
template <std::destructible Resource, class Failure = std::error_code>
class Balancer : public detail::Lending<Balancer<Resource, Failure>, Resource> {
    using Acquire = detail::QueuedWait<detail::balance::Request<Resource, Failure>>;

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
        field.require("healthy",
                      !options.healthy.hook ||
                          options.healthy.resource == detail::balance::name_of_type<Resource>(),
                      "must take the resource of the Balancer");
        detail::balance::add_member(*share_, pool_share_of(pool), options.tier, options.weight,
                                    std::move(options.healthy.hook));
    }

    /// Sends no later caller to that pool. Its leases are left alone, and callers who wait for it
    /// move to another member if there is one. False if no member has that name.
    bool remove(std::string_view name) const {
        return detail::balance::remove_member(*share_, name);
    }

    /// As `Pool::acquire`. A caller whose pool fails or stalls moves to another, within its limit.
    Acquire acquire(Place place = {}) const noexcept { return request(share_, {}, place); }

    Acquire acquire(AcquireOptions options, Place place = {}) const noexcept {
        return request(share_, options, place);
    }

    /// Of each member, in the order that they were added.
    [[nodiscard]] std::vector<Stats> stats() const {
        std::vector<Stats> all;
        for (detail::balance::MemberReport& member : members_of(*this))
            all.push_back(std::move(member.stats));
        return all;
    }

    /// A line for each member, which says whether it is set aside, and why.
    [[nodiscard]] std::string describe() const {
        const std::vector<detail::balance::MemberReport> members = members_of(*this);
        std::string text = "balancer: " + std::to_string(members.size()) +
                           (members.size() == 1 ? " pool\n" : " pools\n");
        for (const detail::balance::MemberReport& member : members) {
            const Stats& stats = member.stats;
            const detail::Counts counts{stats.maximum, stats.lent, stats.opening, stats.servicing,
                                        stats.waiting};
            text += "  \"" + detail::escaped(stats.name) + "\", tier " +
                    std::to_string(member.tier) + ", weight " + std::to_string(member.weight) +
                    ": " + detail::text_of(counts);
            if (member.set_aside_for)
                text += "; set aside for " + detail::text_of(*member.set_aside_for) + ": " +
                        detail::escaped(member.reason);
            text += '\n';
        }
        return text;
    }

private:
    friend detail::Lending<Balancer, Resource>;

    [[nodiscard]] friend std::vector<detail::balance::MemberReport> members_of(
        const Balancer& balancer) {
        return detail::balance::report_on_members(*balancer.share_);
    }

    // What a `Batcher` asks of it.
    [[nodiscard]] friend std::string name_of(const Balancer&) { return {}; }

    [[nodiscard]] friend std::ptrdiff_t most_leases_of(const Balancer& balancer) noexcept {
        return detail::balance::slots_in_use(*balancer.share_);
    }

    [[nodiscard]] friend bool launch_at_home_of(const Balancer& balancer, detail::Root& root,
                                                detail::HomeVisit visit) {
        return launch_at_home_of(balancer.share_, root, visit);
    }

    static Acquire request(const detail::balance::RouterShare& share, AcquireOptions options,
                           Place place, const detail::State* avoided = nullptr) noexcept {
        return Acquire({share, options, place, avoided});
    }

    detail::balance::RouterShare share_ = detail::balance::start_router();
};

}  // namespace lend
