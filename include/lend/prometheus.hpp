#pragma once

#include <lend/base/macros_off.hpp>

#include <array>
#include <concepts>
#include <lend/pool/stats.hpp>
#include <lend/prometheus/batch_exposition.hpp>
#include <lend/prometheus/exposition.hpp>
#include <string>
#include <type_traits>
#include <utility>

namespace lend {
namespace detail {

template <class Range, class T>
concept RangeOf = requires(Range& range) {
    { *std::begin(range) } -> std::convertible_to<const T&>;
};

}  // namespace detail

/// Prometheus's text format, named after OpenTelemetry's `db.client.connection.*` metrics.
/// Give it all the pools of one page together, and then all its batchers. A pool with no name is
/// "unnamed". A name that repeats gets "#2", "#3" and so on.
template <class Range>
    requires detail::RangeOf<Range, Stats> || detail::RangeOf<Range, BatchStats>
[[nodiscard]] std::string to_prometheus(Range&& all) {
    std::conditional_t<detail::RangeOf<Range, Stats>, detail::Exposition, detail::BatchExposition>
        exposition;
    for (const auto& stats : all) exposition.add(stats);
    return std::move(exposition).text();
}

[[nodiscard]] inline std::string to_prometheus(const BatchStats& stats) {
    return to_prometheus(std::array{stats});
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
