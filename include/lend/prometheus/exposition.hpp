#pragma once

#include <array>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <lend/pool/stats.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace lend::detail {

/// The length of the UTF-8 character that `text` starts with, or 0 if it is ill-formed.
[[nodiscard]] inline std::size_t character_length(std::string_view text) noexcept {
    const auto lead = static_cast<unsigned char>(text[0]);
    if (lead < 0x80) return 1;
    const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
    // The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF.
    unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (std::size_t i = 1; i < length; ++i, lowest = 0x80, highest = 0xBF) {
        const auto byte = static_cast<unsigned char>(text[i]);
        if (byte < lowest || byte > highest) return 0;
    }
    return length;
}

/// Any bytes as a label's value. One ill-formed label would fail the whole scrape.
[[nodiscard]] inline std::string label_value(std::string_view text) {
    std::string value;
    while (!text.empty()) {
        const std::size_t length = character_length(text);
        if (text[0] == '\\' || text[0] == '"') value += '\\';
        value += length == 0 ? "\xEF\xBF\xBD" : text[0] == '\n' ? "\\n" : text.substr(0, length);
        text.remove_prefix(length == 0 ? 1 : length);
    }
    return value;
}

/// Prometheus's text format, one family of samples at a time.
class Exposition {
public:
    /// What a balancer has to say of one of its members.
    struct Standing {
        bool is_set_aside;
        std::ptrdiff_t times_set_aside;
    };

    void add(const Stats& stats, std::optional<Standing> standing = std::nullopt) {
        // OpenTelemetry requires a name, and two series with the same labels would fail the scrape.
        const std::string name = stats.name.empty() ? "unnamed" : label_value(stats.name);
        std::string unique = name;
        while (!copies_.emplace(unique, 1).second)
            unique = name + '#' + std::to_string(++copies_[name]);
        pools_.push_back({stats, "db_client_connection_pool_name=\"" + unique + '"', standing});
    }

    [[nodiscard]] std::string text() && {
        if (pools_.empty()) return {};
        // Untyped, because Prometheus reserves the suffix for histograms among typed families.
        family("db_client_connection_count", "untyped", "Resources in each state.");
        for (const Named& pool : pools_) {
            sample(pool, "", ",db_client_connection_state=\"idle\"", pool.stats.idle);
            sample(pool, "", ",db_client_connection_state=\"used\"", pool.stats.lent);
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
        family("lend_dropped_by_reason_total", "counter", "Resources dropped for each reason.");
        for (const Named& pool : pools_) {
            for (std::size_t i = 1; i < drop_reason_names.size(); ++i) {
                const std::string label = std::string(",reason=\"") + drop_reason_names[i] + '"';
                sample(pool, "", label, pool.stats.dropped_by_reason[i]);
            }
        }
        if (pools_.front().standing) add_standings();
        return std::move(text_);
    }

private:
    struct Named {
        Stats stats;
        std::string label;
        std::optional<Standing> standing;
    };

    /// Whatever the locale.
    template <class Number>
    static std::string digits(Number value) {
        std::array<char, 32> buffer{};
        return {buffer.data(),
                std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
    }

    void family(std::string_view name, const char* type, const char* help) {
        family_ = name;
        text_ += "# HELP " + family_ + ' ' + help + "\n# TYPE " + family_ + ' ' + type + '\n';
    }

    template <class Number>
    void sample(const Named& pool, const char* suffix, const std::string& labels, Number value) {
        text_ += family_ + suffix + '{' + pool.label + labels + "} " + digits(value) + '\n';
    }

    void number(std::string_view name, std::ptrdiff_t Stats::* field, const char* help) {
        family(name, name.ends_with("_total") ? "counter" : "gauge", help);
        for (const Named& pool : pools_) sample(pool, "", "", pool.stats.*field);
    }

    void histogram(std::string_view name, Histogram Stats::* field, const char* help) {
        family(name, "histogram", help);
        for (const Named& pool : pools_) {
            const Histogram& values = pool.stats.*field;
            std::ptrdiff_t so_far = 0;
            for (std::size_t i = 0; i < values.buckets.size(); ++i) {
                const Duration bound = Histogram::bounds[i];
                const std::chrono::duration<double> seconds = bound.to_chrono();
                const std::string le = bound == forever ? "+Inf" : digits(seconds.count());
                sample(pool, "_bucket", ",le=\"" + le + '"', so_far += values.buckets[i]);
            }
            sample(pool, "_sum", "", values.sum.count());
            sample(pool, "_count", "", values.count);
        }
    }

    void add_standings() {
        family("lend_set_aside", "gauge", "Whether the balancer has set the pool aside.");
        for (const Named& pool : pools_) sample(pool, "", "", pool.standing->is_set_aside ? 1 : 0);
        family("lend_times_set_aside_total", "counter", "Times that it has been set aside.");
        for (const Named& pool : pools_) sample(pool, "", "", pool.standing->times_set_aside);
    }

    std::vector<Named> pools_;
    std::unordered_map<std::string, int> copies_;  // of each name so far
    std::string family_;
    std::string text_;
};

}  // namespace lend::detail
