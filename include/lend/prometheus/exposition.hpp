#pragma once

#include <chrono>
#include <cstddef>
#include <lend/pool/stats.hpp>
#include <lend/prometheus/page.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend::detail {

/// The metrics of some pools.
class Exposition {
public:
    /// What a balancer has to say of one of its members.
    struct Standing {
        bool is_set_aside;
        std::ptrdiff_t times_set_aside;
    };

    void add(const Stats& stats, std::optional<Standing> standing = std::nullopt) {
        pools_.push_back({stats, page_.label_for(stats.name), standing});
    }

    [[nodiscard]] std::string text() && {
        if (pools_.empty()) return {};
        // Untyped, because Prometheus reserves the suffix for histograms among typed families.
        page_.family("db_client_connection_count", "untyped", "Resources in each state.");
        for (const Named& pool : pools_) {
            page_.sample("", pool.label + ",db_client_connection_state=\"idle\"", pool.stats.idle);
            page_.sample("", pool.label + ",db_client_connection_state=\"used\"", pool.stats.lent);
        }
        // clang-format off
        number("db_client_connection_max", &Stats::maximum, "The most resources that may be open.");
        number("db_client_connection_idle_max", &Stats::max_idle, "The most that may be idle.");
        number("db_client_connection_idle_min", &Stats::min_idle, "How many are kept idle.");
        number("db_client_connection_pending_requests", &Stats::waiting, "Callers who wait.");
        number("db_client_connection_timeouts_total", &Stats::timeouts, "Acquires that timed out.");
        histogram("db_client_connection_create_time_seconds", &Stats::open_time, "Time to open.");
        histogram("db_client_connection_wait_time_seconds", &Stats::wait_time, "Time to acquire.");
        histogram("db_client_connection_use_time_seconds", &Stats::use_time, "Time a lease lasted.");
        number("lend_opening", &Stats::opening, "Resources being opened.");
        number("lend_servicing", &Stats::servicing, "Resources being checked, reset or closed.");
        number("lend_reused_total", &Stats::reused, "Leases on a resource lent before.");
        number("lend_open_failures_total", &Stats::open_failures, "Opens that failed.");
        number("lend_cancelled_total", &Stats::cancelled, "Acquires that were cancelled.");
        number("lend_rejected_total", &Stats::rejected, "Acquires overloaded or unavailable.");
        number("lend_dropped_total", &Stats::dropped, "Resources dropped for any reason.");
        number("lend_evicted_total", &Stats::evicted, "Resources dropped as idle too long.");
        number("lend_unsettled_total", &Stats::unsettled, "Resources dropped as never given back.");
        number("lend_discarded_total", &Stats::discarded, "Resources discarded or failed by a holder.");
        number("lend_lost_total", &Stats::lost, "Resources dropped as their process exited.");
        // clang-format on
        page_.family("lend_dropped_by_reason_total", "counter",
                     "Resources dropped for each reason.");
        for (const Named& pool : pools_) {
            for (std::size_t i = 1; i < drop_reason_names.size(); ++i) {
                const std::string label = std::string(",reason=\"") + drop_reason_names[i] + '"';
                page_.sample("", pool.label + label, pool.stats.dropped_by_reason[i]);
            }
        }
        if (pools_.front().standing) add_standings();
        return std::move(page_).text();
    }

private:
    struct Named {
        Stats stats;
        std::string label;
        std::optional<Standing> standing;
    };

    void number(std::string_view name, std::ptrdiff_t Stats::* field, const char* help) {
        page_.number(pools_, name, field, help);
    }

    void histogram(std::string_view name, Histogram Stats::* field, const char* help) {
        const auto seconds = [](std::size_t i) {
            return std::chrono::duration<double>(Histogram::bounds[i].to_chrono()).count();
        };
        page_.family(name, "histogram", help);
        for (const Named& pool : pools_) {
            const Histogram& values = pool.stats.*field;
            page_.histogram(pool.label, values.buckets, seconds, values.sum.count(), values.count);
        }
    }

    void add_standings() {
        page_.family("lend_set_aside", "gauge", "Whether the balancer has set the pool aside.");
        for (const Named& pool : pools_)
            page_.sample("", pool.label, pool.standing->is_set_aside ? 1 : 0);
        page_.family("lend_times_set_aside_total", "counter", "Times that it has been set aside.");
        for (const Named& pool : pools_)
            page_.sample("", pool.label, pool.standing->times_set_aside);
    }

    std::vector<Named> pools_;
    Page page_;
};

}  // namespace lend::detail
