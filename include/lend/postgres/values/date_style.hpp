#pragma once

#include <cstdint>
#include <lend/base/support/words.hpp>
#include <lend/postgres/values/arrays.hpp>
#include <lend/postgres/values/times.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend::detail::pq {

/// Turns the dates of a session whose `DateStyle` is not ISO into ISO 8601. Such a session gives a
/// time zone only by its short name, so this holds what the server says that those names mean.
class DateStyle {
public:
    /// The names and offsets of the session's time zone. It looks at each week, and at each minute
    /// of one in which the offset has changed and the name has not.
    static constexpr const char* zone_query = R"(
        WITH weeks AS (
            SELECT t, to_char(t, 'TZ') n, date_part('timezone', t) o
            FROM generate_series(timestamptz '1840-01-01 00:00Z', '2100-01-01 00:00Z', '168 hours') t),
        minutes AS (
            SELECT generate_series(t - interval '168 hours', t, '1 minute') t
            FROM (SELECT t, n = lag(n) OVER w AND o <> lag(o) OVER w hidden FROM weeks WINDOW w AS (ORDER BY t)) s
            WHERE hidden),
        samples AS (TABLE weeks UNION SELECT t, to_char(t, 'TZ'), date_part('timezone', t) FROM minutes)
        SELECT n, o::int, date_part('epoch', before)::int8, date_part('epoch', t)::int8
        FROM (SELECT *, lag(t) OVER w before, n = lag(n) OVER w AND o = lag(o) OVER w same
              FROM samples WINDOW w AS (ORDER BY t)) s
        WHERE same IS NOT TRUE ORDER BY t)";

    /// `zone` is the answer to that, or null.
    DateStyle(std::string_view setting, const PGresult* zone)
        : is_day_first_(setting.ends_with("DMY")) {
        const auto seconds = [zone](int row, int column, Micros otherwise) {
            const auto number = row < PQntuples(zone)
                                    ? number_in<std::int64_t>(PQgetvalue(zone, row, column))
                                    : std::nullopt;
            return number ? *number * one_second : otherwise;
        };
        for (int row = 0; row < PQntuples(zone); ++row)
            periods_.push_back({PQgetvalue(zone, row, 0), seconds(row, 1, 0),
                                seconds(row, 2, -endless), seconds(row + 1, 3, endless)});
    }

    /// Whether a column of that type needs `in_iso`.
    [[nodiscard]] static bool concerns(Oid type) noexcept {
        return types::has_date(type) || types::has_date(types::element_of(type));
    }

    [[nodiscard]] pg::Result<std::string> in_iso(std::string_view text, Oid type) const {
        if (types::has_date(type)) return one_in_iso(text, type);
        std::string array = "{";
        const auto add = [&](std::optional<std::string_view> element) -> pg::Result<void> {
            if (!element) return append_element(array, std::nullopt), pg::Result<void>();
            return one_in_iso(*element, types::element_of(type))
                .transform([&array](const std::string& iso) { append_element(array, iso); });
        };
        return for_each_element(text, add).transform([&array] { return array + '}'; });
    }

private:
    /// It began after the one time, and ended by the other.
    struct Period {
        std::string name;
        Micros offset;
        Micros after;
        Micros before;
    };

    static constexpr Micros endless = Micros{1} << 100;

    /// "12/17/1997 07:37:16 PST", "17.12.1997 07:37:16 PST", "12-17-1997" or "Wed Dec 17 07:37:16
    /// 1997 PST".
    [[nodiscard]] pg::Result<std::string> one_in_iso(std::string_view text, Oid type) const {
        if (text.ends_with("infinity") || moment_in(text)) return std::string(text);
        const bool is_bc = text.ends_with(" BC");
        TimeReader in(text.substr(0, text.size() - (is_bc ? 3 : 0)));
        Micros year = 0;
        Micros month = 0;
        Micros day = 0;
        Micros time = 0;
        if (text >= "A") {
            take_until(in.rest, ' ');
            for (int field = 0; field < 2; ++field) {
                const std::string_view word = take_until(in.rest, ' ');
                const std::size_t at =
                    std::string_view("JanFebMarAprMayJunJulAugSepOctNovDec").find(word);
                at != word.npos ? month = at / 3 + 1 : day = number_in<int>(word).value_or(0);
            }
            time = in.clock();
            in.require(take(in.rest, " "));
            year = in.whole();
        } else {
            month = in.whole();
            const bool is_german = take_all_of(in.rest, "/-.") == ".";
            day = in.whole();
            take_all_of(in.rest, "/-.");
            year = in.whole();
            if (is_german || is_day_first_) std::swap(month, day);
            if (type != types::date && take(in.rest, " ")) time = in.clock();
        }
        const Micros local = in.midnight(is_bc ? 1 - year : year, month, day) + time;
        const std::string_view name = trimmed(std::exchange(in.rest, {}));
        if (in.has_failed()) return fail(pg::Error("it is in no DateStyle that lend knows"));
        if (type != types::timestamptz) return text_of_moment(local, type != types::date);
        return offset_of(name, local).transform([local](Micros offset) {
            return text_of_moment(local - offset, true);
        });
    }

    [[nodiscard]] pg::Result<Micros> offset_of(std::string_view name, Micros local) const {
        std::optional<Micros> within;
        std::optional<Micros> latest;  // for a time past all that were looked at
        for (const Period& period : periods_) {
            if (!same_but_for_case(period.name, name) || local - period.offset <= period.after)
                continue;
            latest = period.offset;
            if (local - period.offset >= period.before) continue;
            if (within.value_or(period.offset) != period.offset)
                return fail(
                    pg::Error("in the session's DateStyle it stands for two moments; use ISO"));
            within = period.offset;
        }
        if (!latest)
            return fail(pg::Error("its time zone is not the session's; use the DateStyle ISO"));
        return within.value_or(*latest);
    }

    std::vector<Period> periods_;
    bool is_day_first_;
};

}  // namespace lend::detail::pq
