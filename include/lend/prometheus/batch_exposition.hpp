#pragma once

#include <cstddef>
#include <lend/pool/batch_options.hpp>
#include <lend/prometheus/page.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lend::detail {

/// The metrics of some batchers.
class BatchExposition {
public:
    void add(const BatchStats& stats) { all_.push_back({stats, page_.label_for(stats.name)}); }

    [[nodiscard]] std::string text() && {
        if (all_.empty()) return {};
        // clang-format off
        page_.number(all_, "lend_batch_waiting", &BatchStats::waiting, "Calls that no batch has taken.");
        page_.number(all_, "lend_batch_running", &BatchStats::running, "Batches under way.");
        page_.number(all_, "lend_batch_failures_total", &BatchStats::failed_batches, "Batches that failed.");
        page_.number(all_, "lend_batch_timeouts_total", &BatchStats::timeouts, "Calls that timed out.");
        page_.number(all_, "lend_batch_cancelled_total", &BatchStats::cancelled, "Calls that were cancelled.");
        page_.number(all_, "lend_batch_rejected_total", &BatchStats::rejected, "Calls refused, or given no lease.");
        // clang-format on
        page_.family("lend_batch_size", "histogram", "Requests in each batch.");
        const auto bound = [](std::size_t i) { return BatchStats::size_bounds[i]; };
        for (const Named& each : all_)
            page_.histogram(each.label, each.stats.sizes, bound, each.stats.requests,
                            each.stats.batches);
        return std::move(page_).text();
    }

private:
    struct Named {
        BatchStats stats;
        std::string label;
    };

    std::vector<Named> all_;
    Page page_;
};

}  // namespace lend::detail
