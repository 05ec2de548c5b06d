#pragma once

#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <lend/base/support/words.hpp>
#include <lend/pool/options.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace lend::detail {

/// The place of each option that text can set.
struct OptionName {
    std::string_view name;
    std::variant<std::string PoolOptions::*, std::ptrdiff_t PoolOptions::*, Duration PoolOptions::*,
                 bool PoolOptions::*, Reuse PoolOptions::*>
        field;
};

// clang-format off
inline constexpr std::array<OptionName, 26> option_names{{
    {"name", &PoolOptions::name},
    {"maximum", &PoolOptions::maximum},
    {"min_idle", &PoolOptions::min_idle},
    {"max_idle", &PoolOptions::max_idle},
    {"max_waiters", &PoolOptions::max_waiters},
    {"max_opening", &PoolOptions::max_opening},
    {"max_uses", &PoolOptions::max_uses},
    {"fail_fast_after", &PoolOptions::fail_fast_after},
    {"acquire_timeout", &PoolOptions::acquire_timeout},
    {"open_timeout", &PoolOptions::open_timeout},
    {"hook_timeout", &PoolOptions::hook_timeout},
    {"idle_timeout", &PoolOptions::idle_timeout},
    {"max_lifetime", &PoolOptions::max_lifetime},
    {"check_after", &PoolOptions::check_after},
    {"keepalive", &PoolOptions::keepalive},
    {"shed_after", &PoolOptions::shed_after},
    {"leak_after", &PoolOptions::leak_after},
    {"reset_unsettled", &PoolOptions::reset_unsettled},
    {"retry_opens", &PoolOptions::retry_opens},
    {"backoff", &PoolOptions::backoff},
    {"max_backoff", &PoolOptions::max_backoff},
    {"reuse", &PoolOptions::reuse},
    {"min_lifetime", &PoolOptions::min_lifetime},
    {"hooks_at_caller", &PoolOptions::hooks_at_caller},
    {"reserved", &PoolOptions::reserved},
    {"confined", &PoolOptions::confined},
}};
// clang-format on

/// Whatever its letter case, hyphens and underscores.
[[nodiscard]] inline bool is_spelling_of(std::string_view word, std::string_view name) {
    const auto plain = [](std::string_view text) {
        std::string letters(text);
        std::erase_if(letters, [](char letter) { return letter == '-' || letter == '_'; });
        return letters;
    };
    return same_but_for_case(plain(word), plain(name));
}

[[nodiscard]] inline bool means_no_limit(std::string_view word) noexcept {
    return is_one_of(word, {"unlimited", "forever", "never", "none", "infinite", "inf", "off"});
}

/// What "none" or "off" means depends on the option. Gives `text` if that is no limit, as it is for
/// most, and nothing if it could be either.
[[nodiscard]] inline std::optional<std::string_view> in_plain_words(std::string_view text,
                                                                    std::string_view name) {
    if (is_one_of(name, {"min_idle", "min_lifetime", "reserved"}) &&
        is_one_of(text, {"none", "off"}))
        return "0";
    if (is_one_of(name, {"max_idle", "max_waiters"}) && same_but_for_case(text, "none"))
        return std::nullopt;
    return text;
}

/// In nanoseconds. 0 if there is no such unit.
[[nodiscard]] inline double length_of_unit(std::string_view unit) noexcept {
    if (is_one_of(unit, {"ns", "nanosecond", "nanoseconds"})) return 1;
    if (is_one_of(unit, {"us", "\xC2\xB5s", "\xCE\xBCs", "microsecond", "microseconds"}))
        return 1e3;
    if (is_one_of(unit, {"ms", "msec", "millis", "millisecond", "milliseconds"})) return 1e6;
    if (is_one_of(unit, {"s", "sec", "secs", "second", "seconds"})) return 1e9;
    if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return 60e9;
    if (is_one_of(unit, {"h", "hr", "hrs", "hour", "hours"})) return 3600e9;
    return is_one_of(unit, {"d", "day", "days"}) ? 86'400e9 : 0;
}

// Each of these sets an option from the text of its value, or gives what it wants instead.

[[nodiscard]] inline const char* read_option(std::string_view text, std::string& name) {
    name = text;
    return nullptr;
}

[[nodiscard]] inline const char* read_option(std::string_view text,
                                             std::ptrdiff_t& count) noexcept {
    static_cast<void>(take(text, "+"));
    const auto number = means_no_limit(text) ? unlimited : number_in<std::ptrdiff_t>(text);
    count = number.value_or(count);
    return number ? nullptr : "a whole number, or unlimited";
}

/// It may have several parts, as in "1h 30min".
[[nodiscard]] inline const char* read_option(std::string_view text, Duration& span) noexcept {
    if (means_no_limit(text)) return span = forever, nullptr;
    if (text == "0") return span = Duration(), nullptr;
    long double nanoseconds = 0;
    static_cast<void>(take(text, "+"));
    do {
        std::string_view number = take_all_of(text, "0123456789.");
        const std::string_view whole = take_until(number, '.');
        const std::string_view unit = text.substr(0, text.find_first_of(decimal_digits));
        text.remove_prefix(unit.size());
        const double length =
            length_of_unit(trimmed(unit.substr(unit.starts_with("\xC2\xA0") ? 2 : 0)));
        if (length == 0 || whole.size() + number.size() == 0 || number.find('.') != number.npos)
            return "a time with a unit, such as 500ms, 2s or 1.5min, or forever";
        long double amount = 0;
        for (const char digit : whole) amount = amount * 10 + (digit - '0');
        for (long double place = 1; const char digit : number)
            amount += (digit - '0') * (place /= 10);
        nanoseconds += amount * length;
    } while (!text.empty());
    span = std::chrono::duration<long double, std::nano>(std::round(nanoseconds));
    return nullptr;
}

[[nodiscard]] inline const char* read_option(std::string_view text, bool& is_on) noexcept {
    is_on = is_one_of(text, {"true", "yes", "on", "1"});
    return is_on || is_one_of(text, {"false", "no", "off", "0"}) ? nullptr : "true or false";
}

[[nodiscard]] inline const char* read_option(std::string_view text, Reuse& reuse) {
    const bool is_oldest = is_spelling_of(text, "oldest_first") || same_but_for_case(text, "fifo");
    reuse = is_oldest ? Reuse::oldest_first : Reuse::newest_first;
    return is_oldest || is_spelling_of(text, "newest_first") || same_but_for_case(text, "lifo")
               ? nullptr
               : "newest_first or oldest_first";
}

}  // namespace lend::detail
