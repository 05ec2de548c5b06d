#pragma once

#include <lend/base/macros_off.hpp>

#include <array>
#include <concepts>
#include <lend/pool/stats.hpp>
#include <lend/prometheus/exposition.hpp>
#include <string>
#include <utility>

namespace lend {

/// Prometheus's text format, named after OpenTelemetry's `db.client.connection.*` metrics.
/// Give it all the pools of one page together. A pool with no name is "unnamed". A name that
/// repeats gets "#2", "#3" and so on.
template <class Range>
    requires requires(Range& range) {
        { *std::begin(range) } -> std::convertible_to<const Stats&>;
    }
[[nodiscard]] std::string to_prometheus(Range&& pools) {
    detail::Exposition exposition;
    for (const Stats& stats : pools) exposition.add(stats);
    return std::move(exposition).text();
}

[[nodiscard]] inline std::string to_prometheus(const Stats& stats) {
    return to_prometheus(std::array{stats});
}

/// A `Balancer`'s members, and which of them are set aside.
template <class Balancer>
    requires requires(const Balancer& balancer) { members_of(balancer); }
[[nodiscard]] std::string to_prometheus(const Balancer& balancer) {
    detail::Exposition exposition;
    for (const auto& member : members_of(balancer))
        exposition.add(member.stats, {{member.set_aside_for.has_value(), member.times_set_aside}});
    return std::move(exposition).text();
}

}  // namespace lend

#include <lend/base/macros_on.hpp>
