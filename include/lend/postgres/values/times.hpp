#pragma once

#include <array>
#include <chrono>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <lend/base/support/words.hpp>
#include <lend/postgres/codec.hpp>
#include <limits>
#include <optional>
#include <ratio>
#include <string>
#include <string_view>

namespace lend {
namespace detail::pq {

/// Microseconds, which are the server's grain. No date of the server's or of C++'s overflows this.
__extension__ using Micros = __int128;

inline constexpr Micros one_second = 1'000'000;
inline constexpr Micros one_minute = 60 * one_second;
inline constexpr Micros one_hour = 60 * one_minute;
inline constexpr Micros one_day = 24 * one_hour;

/// The calendar repeats after 400 years. `std::chrono::year` holds too few for the server's dates.
inline constexpr Micros days_in_era = 146'097;

[[nodiscard]] constexpr Micros floor_of(Micros value, Micros unit) noexcept {
    return value / unit - (value % unit < 0 ? 1 : 0);
}

/// It rounds down.
template <class Rep, class Period>
[[nodiscard]] Micros micros_in(std::chrono::duration<Rep, Period> span) noexcept {
    using Scale = std::ratio_divide<Period, std::micro>;
    if constexpr (std::is_floating_point_v<Rep>) {
        // What is not finite becomes a value that the server refuses.
        const long double exact = static_cast<long double>(span.count()) * Scale::num / Scale::den;
        return std::fabs(exact) < 1e25L ? static_cast<Micros>(std::round(exact)) : Micros{1} << 84;
    } else {
        return floor_of(Micros{span.count()} * Scale::num, Scale::den);
    }
}

/// `count` times `Unit`, if a `D` holds that exactly.
template <class D, class Unit = std::micro>
[[nodiscard]] pg::Result<D> exactly(Micros count) {
    using Scale = std::ratio_divide<Unit, typename D::period>;
    using Rep = typename D::rep;
    if constexpr (std::is_floating_point_v<Rep>) {
        return D(static_cast<Rep>(static_cast<long double>(count) * Scale::num / Scale::den));
    } else {
        const Micros ticks = count * Scale::num / Scale::den;
        if (count * Scale::num % Scale::den != 0)
            return fail(pg::Error("its value is finer than the type that it is read as"));
        if (ticks < std::numeric_limits<Rep>::min() || ticks > std::numeric_limits<Rep>::max())
            return misfit();
        return D(static_cast<Rep>(ticks));
    }
}

/// Reads the numbers of a date, a time or an interval. After any mistake it `has_failed`.
class TimeReader {
public:
    explicit TimeReader(std::string_view text) noexcept : rest(text) {}

    [[nodiscard]] bool has_failed() const noexcept { return has_failed_ || !rest.empty(); }
    void require(bool holds) noexcept { has_failed_ = has_failed_ || !holds; }

    /// 1 or -1.
    Micros sign() noexcept { return take(rest, "+") || !take(rest, "-") ? 1 : -1; }

    Micros whole() noexcept {
        const auto number = number_in<std::uint64_t>(take_all_of(rest, decimal_digits));
        require(number.has_value());
        return number.value_or(0);
    }

    /// A number that may have a fraction, in millionths.
    Micros fixed() noexcept {
        Micros value = whole() * one_second;
        if (!take(rest, ".")) return value;
        for (Micros place = one_second; const char digit : take_all_of(rest, decimal_digits))
            value += (digit - '0') * (place /= 10);
        return value;
    }

    /// Hours, and perhaps minutes and seconds.
    Micros clock() noexcept {
        Micros value = whole() * one_hour;
        if (take(rest, ":")) value += whole() * one_minute;
        return take(rest, ":") ? value + fixed() : value;
    }

    /// The start of that day, from 1970. The year before 1 is 0.
    Micros midnight(Micros year, Micros month, Micros day) noexcept {
        const Micros era = floor_of(year, 400);
        const auto date = std::chrono::year(static_cast<int>(year - 400 * era)) /
                          static_cast<int>(month) / static_cast<int>(day);
        require(month <= 12 && day <= 31 && date.ok());
        return (std::chrono::sys_days(date).time_since_epoch().count() + era * days_in_era) *
               one_day;
    }

    std::string_view rest;

private:
    bool has_failed_ = false;
};

/// As "04:05:06.000007", with any number of hours.
[[nodiscard]] inline std::string text_of_clock(Micros span) {
    std::array<char, 48> text{};
    std::snprintf(text.data(), text.size(), "%02lld:%02d:%02d.%06d",
                  static_cast<long long>(span / one_hour), static_cast<int>(span / one_minute % 60),
                  static_cast<int>(span / one_second % 60), static_cast<int>(span % one_second));
    return text.data();
}

/// In ISO 8601, which the server reads whatever its `DateStyle`, and in UTC.
[[nodiscard]] inline std::string text_of_moment(Micros moment, bool has_time) {
    const Micros days = floor_of(moment, one_day);
    const Micros era = floor_of(days, days_in_era);
    const std::chrono::year_month_day date(
        std::chrono::sys_days(std::chrono::days(static_cast<int>(days - era * days_in_era))));
    const auto year = static_cast<long long>(static_cast<int>(date.year()) + 400 * era);
    std::array<char, 48> text{};
    std::snprintf(text.data(), text.size(), "%04lld-%02u-%02u", year > 0 ? year : 1 - year,
                  static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
    return text.data() + (has_time ? ' ' + text_of_clock(moment - days * one_day) + "+00" : "") +
           (year > 0 ? "" : " BC");
}

/// A date or a timestamp in ISO 8601. One with no zone is in UTC.
[[nodiscard]] inline pg::Result<Micros> moment_in(std::string_view text) {
    if (text.ends_with("infinity")) return fail(pg::Error("it is infinite"));
    const bool is_bc = text.ends_with(" BC");
    TimeReader in(text.substr(0, text.size() - (is_bc ? 3 : 0)));
    in.require(in.rest.find('-') >= 4);
    const Micros year = in.whole();
    in.require(take(in.rest, "-"));
    const Micros month = in.whole();
    in.require(take(in.rest, "-"));
    Micros moment = in.midnight(is_bc ? 1 - year : year, month, in.whole());
    if (take(in.rest, " ") || take(in.rest, "T")) moment += in.clock();
    if (!in.rest.empty() && !take(in.rest, "Z")) {
        const Micros sign = in.sign();
        in.require(in.rest.substr(0, in.rest.find(':')).size() <= 2);
        moment -= sign * in.clock();
    }
    if (in.has_failed()) return fail(pg::Error("it is no date or timestamp in ISO 8601"));
    return moment;
}

/// An interval in any `IntervalStyle`. A day is 24 hours.
class Interval {
public:
    [[nodiscard]] static pg::Result<Interval> in(std::string_view text) {
        if (text.ends_with("infinity")) return fail(pg::Error("it is infinite"));
        Interval interval;
        TimeReader in(text);
        take(in.rest, "P") ? interval.read_iso(in) : interval.read_fields(in);
        if (in.has_failed() || text.empty()) return fail(pg::Error("it is no interval"));
        return interval;
    }

    Micros months = 0;
    Micros rest = 0;

private:
    /// "1Y2M-3DT4H5M6.5S"
    void read_iso(TimeReader& in) noexcept {
        for (bool is_time = false; !in.rest.empty(); in.rest.remove_prefix(1)) {
            is_time = take(in.rest, "T") || is_time;
            const Micros sign = in.sign();
            const Micros amount = sign * in.fixed();
            const std::string_view unit = in.rest.substr(0, 1);
            in.require(add(amount, unit != "M" ? unit : is_time ? "min" : "mon"));
            if (in.rest.empty()) return;
        }
    }

    /// "1 year -3 days +04:05:06", "@ 1 year 5 mins ago", or the standard's "1-2" and "-3 4:05:06".
    void read_fields(TimeReader& in) noexcept {
        static_cast<void>(take(in.rest, "@ "));
        // In the standard's, a lone sign before the days stands for the time too.
        for (Micros sign = 1; !in.rest.empty();) {
            const std::string_view word = take_until(in.rest, ' ');
            TimeReader field(word);
            if (word == "ago") {
                months = -months;
                rest = -rest;
                continue;
            }
            if (word.starts_with('-') || word.starts_with('+')) sign = field.sign();
            if (word.find(':') != word.npos) {
                rest += sign * field.clock();
            } else if (const Micros amount = sign * field.fixed(); take(field.rest, "-")) {
                months += amount / one_second * 12 + sign * field.whole();
            } else if (!in.rest.empty() && in.rest[0] >= 'a') {
                in.require(add(amount, take_until(in.rest, ' ')));
                sign = 1;
            } else {
                add(amount, "d");
            }
            in.require(!field.has_failed());
        }
    }

    /// `amount` is in millionths. False if there is no such unit.
    bool add(Micros amount, std::string_view unit) noexcept {
        const char first = unit.empty() ? '?' : lower(unit[0]);
        if (first == 'y' || unit.starts_with("mon")) {
            months += amount / one_second * (first == 'y' ? 12 : 1);
        } else {
            rest += amount * (first == 'd' ? 86'400 : first == 'h' ? 3600 : first == 'm' ? 60 : 1);
        }
        return std::string_view("ydhms").find(first) != std::string_view::npos;
    }
};

}  // namespace detail::pq

/// `std::chrono::sys_days` is a date. Any other is a moment, which goes with no type and in UTC, so
/// that neither a `timestamptz` nor a `timestamp` column depends on the session's time zone.
template <class D>
struct pg::Codec<std::chrono::sys_time<D>> {
    using Time = std::chrono::sys_time<D>;
    static constexpr bool is_date =
        std::ratio_greater_equal_v<typename D::period, std::chrono::days::period>;

    [[nodiscard]] static std::string encode(Time time) {
        return detail::pq::text_of_moment(detail::pq::micros_in(time.time_since_epoch()), !is_date);
    }

    [[nodiscard]] static pg::Result<Time> decode(std::string_view text) {
        return detail::pq::moment_in(text).and_then(detail::pq::exactly<D>).transform([](D since) {
            return Time(since);
        });
    }

    static constexpr const char* kind = is_date ? "a date" : "a time";

    [[nodiscard]] static Oid type_of(const Time*) noexcept {
        return is_date ? detail::pq::types::date : detail::pq::types::inferred;
    }

    [[nodiscard]] static bool reads(Oid type) noexcept {
        return detail::pq::types::has_date(type) || detail::pq::types::is_text(type);
    }
};

/// Months and years are the calendar's, and neither they nor the other units stand for each other.
template <class Rep, class Period>
struct pg::Codec<std::chrono::duration<Rep, Period>> {
    using Span = std::chrono::duration<Rep, Period>;
    static constexpr bool is_calendars = std::ratio_equal_v<Period, std::chrono::months::period> ||
                                         std::ratio_equal_v<Period, std::chrono::years::period>;

    [[nodiscard]] static std::string encode(Span span) {
        if constexpr (is_calendars) {
            const bool is_months = std::ratio_equal_v<Period, std::chrono::months::period>;
            return pg::Codec<Rep>::encode(span.count()) + (is_months ? " months" : " years");
        } else {
            const detail::pq::Micros micros = detail::pq::micros_in(span);
            return (micros < 0 ? "-" : "") +
                   detail::pq::text_of_clock(micros < 0 ? -micros : micros);
        }
    }

    [[nodiscard]] static pg::Result<Span> decode(std::string_view text) {
        const pg::Result<detail::pq::Interval> interval = detail::pq::Interval::in(text);
        if (!interval) return fail(interval.error());
        if constexpr (is_calendars) {
            if (interval->rest != 0)
                return fail(pg::Error("it has days or less, which are no part of a month"));
            return detail::pq::exactly<Span, std::chrono::months::period>(interval->months);
        } else {
            if (interval->months != 0)
                return fail(pg::Error("it has months, which have no fixed length"));
            return detail::pq::exactly<Span>(interval->rest);
        }
    }

    static constexpr const char* kind = "a duration";
    [[nodiscard]] static Oid type_of(const Span*) noexcept { return detail::pq::types::interval; }

    [[nodiscard]] static bool reads(Oid type) noexcept {
        return type == detail::pq::types::interval || type == detail::pq::types::time;
    }
};

}  // namespace lend
