#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <span>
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
class Page {
public:
    /// OpenTelemetry requires a name, and two series with the same labels would fail the scrape.
    [[nodiscard]] std::string label_for(const std::string& pool) {
        const std::string name = pool.empty() ? "unnamed" : label_value(pool);
        std::string unique = name;
        while (!copies_.emplace(unique, 1).second)
            unique = name + '#' + std::to_string(++copies_[name]);
        return "db_client_connection_pool_name=\"" + unique + '"';
    }

    void family(std::string_view name, const char* type, const char* help) {
        family_ = name;
        text_ += "# HELP " + family_ + ' ' + help + "\n# TYPE " + family_ + ' ' + type + '\n';
    }

    template <class Number>
    void sample(const char* suffix, const std::string& labels, Number value) {
        text_ += family_ + suffix + '{' + labels + "} " + digits(value) + '\n';
    }

    /// A family with one field of each of `all`, which have `stats` and a `label`.
    template <class Labelled, class Stats>
    void number(const std::vector<Labelled>& all, std::string_view name,
                std::ptrdiff_t Stats::* field, const char* help) {
        family(name, name.ends_with("_total") ? "counter" : "gauge", help);
        for (const Labelled& each : all) sample("", each.label, each.stats.*field);
    }

    /// `counts` are not cumulative. `bound_of` gives the bound of each but the last.
    template <std::invocable<std::size_t> BoundOf, class Number>
    void histogram(const std::string& label, std::span<const std::ptrdiff_t> counts,
                   BoundOf bound_of, Number sum, std::ptrdiff_t count) {
        std::ptrdiff_t so_far = 0;
        for (std::size_t i = 0; i < counts.size(); ++i) {
            const std::string le = i + 1 == counts.size() ? "+Inf" : digits(bound_of(i));
            sample("_bucket", (label + ",le=\"").append(le) + '"', so_far += counts[i]);
        }
        sample("_sum", label, sum);
        sample("_count", label, count);
    }

    [[nodiscard]] std::string text() && noexcept { return std::move(text_); }

private:
    /// Whatever the locale.
    template <class Number>
    static std::string digits(Number value) {
        std::array<char, 32> buffer{};
        return {buffer.data(),
                std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
    }

    std::unordered_map<std::string, int> copies_;  // of each name so far
    std::string family_;
    std::string text_;
};

}  // namespace lend::detail
