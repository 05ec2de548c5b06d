// Codecs, against the server's own idea of each value.

#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <limits>
#include <random>
#include <set>

#include "postgres/server.hpp"

namespace lend::test::postgres_rules {

/// A user's own type.
struct Money {
    friend bool operator==(Money, Money) = default;
    long cents = 0;
};

}  // namespace lend::test::postgres_rules

template <>
struct lend::pg::Codec<lend::test::postgres_rules::Money> {
    using Money = test::postgres_rules::Money;

    static std::string encode(const Money& money) { return std::to_string(money.cents) + "e-2"; }

    static pg::Result<Money> decode(std::string_view text) {
        if (text.find('.') != text.size() - 3) return fail(pg::Error("no sum of money"));
        std::string digits(text);
        std::erase(digits, '.');
        return Money{std::stol(digits)};
    }
};

namespace lend::test::postgres_rules::values {

namespace chrono = std::chrono;
using Moment = chrono::sys_time<chrono::microseconds>;
using Bytes = std::vector<std::byte>;

constexpr std::array sessions{
    "DateStyle = ISO; SET TimeZone = UTC",
    "DateStyle = 'ISO, DMY'; SET TimeZone = 'Asia/Kathmandu'; SET IntervalStyle = sql_standard; "
    "SET bytea_output = escape",
    "DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET IntervalStyle = iso_8601; SET "
    "standard_conforming_strings = off",
    "DateStyle = 'SQL, YMD'; SET TimeZone = 'Europe/Moscow'; SET IntervalStyle = postgres_verbose",
    "DateStyle = German; SET TimeZone = 'Europe/Dublin'; SET IntervalStyle = postgres",
    "DateStyle = 'Postgres, MDY'; SET TimeZone = 'America/New_York'",
    "DateStyle = 'Postgres, DMY'; SET TIME ZONE -3.5"};

/// Draws values of each type, and the extremes first.
class Drawer {
public:
    static constexpr std::size_t count = 24;

    template <class T, class Draw>
    std::vector<T> some(std::vector<T> extremes, Draw draw) {
        while (extremes.size() < count) extremes.push_back(draw());
        return extremes;
    }

    std::int64_t between(std::int64_t least, std::int64_t most) {
        return std::uniform_int_distribution(least, most)(random_);
    }

    std::string text() {
        constexpr std::array pieces{"\"",   "\\", ",", "{",        "}", " ",
                                    "NULL", "\n", "'", "\xC3\xA9", "a", "[1:2]="};
        std::string text;
        for (auto left = between(0, 5); left > 0; --left)
            text += pieces.at(random_() % pieces.size());
        return text;
    }

    template <class Array>
    Array filled(Array bytes) {
        for (auto& byte : bytes) byte = static_cast<typename Array::value_type>(random_());
        return bytes;
    }

    double real() {
        const auto value = std::bit_cast<double>(random_());
        return std::isnan(value) ? 0.1 : value;
    }

    const unsigned seed = std::random_device()();

private:
    std::mt19937_64 random_{seed};
};

/// Each value, and all of them as an array, come back from a column of that type as they went.
template <class T>
void round_trip(pg::Connection& db, const std::string& type, const std::vector<T>& values) {
    CAPTURE(type);
    using Maybe = std::optional<T>;
    std::vector<Maybe> sent(values.begin(), values.end());
    sent.emplace_back();
    run(db.execute("DROP TABLE IF EXISTS t; CREATE TEMP TABLE t (i serial, v " + type + ", a " +
                   type + "[])"))
        .value();
    std::vector<pg::Bound> inserts;
    inserts.reserve(sent.size());
    for (const Maybe& value : sent)
        inserts.push_back(pg::bind("INSERT INTO t (v, a) VALUES ($1, $2)", value,
                                   inserts.empty() ? sent : std::vector<Maybe>()));
    run(db.batch(std::move(inserts))).value();
    const auto rows = run(db.query("SELECT v, a FROM t ORDER BY i"))
                          .value()
                          .as<Maybe, std::vector<Maybe>>()
                          .value();
    for (std::size_t i = 0; i < sent.size(); ++i) {
        CAPTURE(i, pg::Codec<std::vector<Maybe>>::encode({sent[i], std::get<0>(rows.at(i))}));
        CHECK((std::get<0>(rows.at(i)) == sent[i]));
    }
    CHECK((std::get<1>(rows.front()) == sent && std::get<1>(rows.back()).empty()));
}

TEST_CASE(
    "each type comes back as it went, alone and in an array, whatever the session's settings") {
    const Server server;
    pg::Connection db = run(pg::connect(server.conninfo)).value();
    Drawer draw;
    CAPTURE(draw.seed);
    constexpr auto least = std::numeric_limits<std::int64_t>::min();
    constexpr auto most = std::numeric_limits<std::int64_t>::max();
    const chrono::sys_days first_day = chrono::year(-4712) / 1 / 1;
    const auto at = [](std::int64_t micros) { return Moment(chrono::microseconds(micros)); };
    for (const std::string session : sessions) {
        CAPTURE(session);
        run(db.execute("SET " + session)).value();
        round_trip<bool>(db, "bool", {true, false});
        round_trip(db, "int8", draw.some<std::int64_t>({least, most, 0}, [&] {
            return draw.between(least, most);
        }));
        round_trip<std::uint64_t>(db, "numeric", {1, std::numeric_limits<std::uint64_t>::max()});
        round_trip(db, "float8", draw.some<double>({HUGE_VAL, -HUGE_VAL, 5e-324, 0.1}, [&] {
            return draw.real();
        }));
        round_trip(db, "text",
                   draw.some<std::string>({"", "NULL", "null", " "}, [&] { return draw.text(); }));
        round_trip(db, "bytea", draw.some<Bytes>({{}, {std::byte{0}, std::byte{'\\'}}}, [&] {
            return draw.filled(Bytes(9));
        }));
        round_trip(db, "uuid", draw.some<pg::Uuid>({{}}, [&] {
            return pg::Uuid{draw.filled(pg::Uuid().bytes)};
        }));
        round_trip<pg::Json>(db, "json", {pg::Json(), pg::Json(R"({"a" : ["\"", "{,}"]})")});
        round_trip<pg::Json>(db, "jsonb", {pg::Json(R"({"a": 1})")});
        round_trip(db, "numeric",
                   draw.some<pg::Decimal>({pg::Decimal("NaN"), pg::Decimal("-Infinity"),
                                           pg::Decimal(std::string(500, '9') + ".001")},
                                          [&] {
                                              return pg::Decimal(
                                                  std::to_string(draw.between(least, most)) + '.' +
                                                  std::to_string(draw.between(0, most)));
                                          }));
        round_trip(db, "numeric(20, 2)", draw.some<Money>({{-5}}, [&] {
            return Money{draw.between(-most / 2, most / 2)};
        }));
        round_trip(db, "date",
                   draw.some<chrono::sys_days>({first_day, chrono::year(0) / 2 / 29,
                                                chrono::sys_days(chrono::days(2'145'042'905))},
                                               [&] {
                                                   return chrono::sys_days(chrono::days(
                                                       draw.between(-1'000'000, 1'000'000)));
                                               }));
        // The last two are the same time of day, an hour apart, in New York.
        const auto moments = draw.some<Moment>(
            {first_day, at(most - 400'000'000'000), at(-1), at(1'699'162'200'000'000),
             at(1'699'165'800'000'000)},
            [&] { return at(draw.between(1'420'000'000'000'000, 9'000'000'000'000'000)); });
        round_trip(db, "timestamptz", moments);
        round_trip(db, "timestamp", moments);
        round_trip(db, "interval",
                   draw.some<chrono::microseconds>(
                       {0us, -1us, chrono::microseconds(most), chrono::microseconds(-most)}, [&] {
                           return chrono::microseconds(draw.between(least / 2, most) >>
                                                       draw.between(0, 60));
                       }));
        round_trip<chrono::months>(db, "interval",
                                   {chrono::months(-14), chrono::months(0), chrono::months(25)});
    }
}

TEST_CASE("times read as the server counts them, in each style") {
    const Server server;
    pg::Connection db = run(pg::connect(server.conninfo)).value();
    for (const std::string session : sessions) {
        CAPTURE(session);
        run(db.execute("SET " + session)).value();
        // In Moscow, an hour of 26 October 2014 came twice under one name; this steps over such.
        const auto rows = run(db.query(R"(
            SELECT t, (extract(epoch FROM t) * 1000000)::int8, i, (extract(epoch FROM i) * 1000000)::int8
            FROM generate_series(timestamptz '1850-01-01 12:00Z', '2130-01-01 12:00Z', '3912 hours 0.25 seconds') WITH ORDINALITY s(t, n),
                 LATERAL (SELECT make_interval(days => (n % 7 - 3)::int, hours => (n % 5 - 2)::int, secs => (n % 3 - 1) * 61.5) i) spans)"));
        const auto all =
            rows.value().as<Moment, std::int64_t, chrono::microseconds, std::int64_t>().value();
        REQUIRE(all.size() > 600);
        for (const auto& [moment, since, span, micros] : all) {
            CAPTURE(since, micros);
            REQUIRE((moment.time_since_epoch().count() == since && span.count() == micros));
        }
    }
}

TEST_CASE("a value that does not fit is an error that names its column") {
    const Server server;
    pg::Connection db = run(pg::connect(server.conninfo)).value();
    const auto error = [&db]<class T>(const std::string& value, T) {
        const pg::Rows rows = run(db.query("SELECT " + value + " AS odd")).value();
        CHECK(mentions(rows.as<T>().error().message(), "column \"odd\": "));
        return rows.get<T>(0, 0).error().message();
    };
    CHECK(error("'infinity'::timestamptz", Moment()) == "column \"odd\": it is infinite");
    CHECK(mentions(error("'-infinity'::date", chrono::sys_days()), "infinite"));
    CHECK(mentions(error("'2000-01-01 00:00:00.5'::timestamp", chrono::sys_seconds()), "finer"));
    CHECK(mentions(error("'3000-01-01'::timestamp", chrono::sys_time<chrono::nanoseconds>()),
                   "does not fit"));
    CHECK(mentions(error("'1 month'::interval", chrono::seconds()), "months"));
    CHECK(mentions(error("'1 day'::interval", chrono::months()), "days"));
    CHECK(mentions(error("7", chrono::seconds()), "cannot be read as a duration"));
    CHECK(mentions(error("'{{1},{2}}'::int[]", std::vector<int>()), "more than one dimension"));
    CHECK(mentions(error("'{1,NULL}'::int[]", std::vector<int>()), "element 2: it is NULL"));
    CHECK(mentions(error("'{1}'::text[]", std::vector<int>()), "cannot be read"));
    CHECK(mentions(error("'{}'::json", std::vector<std::string>()), "cannot be read"));
    CHECK(mentions(error("0.1::float8", pg::Decimal()), "exact"));
    CHECK(mentions(error("'x'", pg::Uuid()), "no UUID"));
    CHECK(mentions(error("1.5", Money()), "no sum of money"));
    CHECK(run(db.query("SELECT 1, 2")).value().as<int>().error().message() ==
          "the rows have 2 columns, and are read as 1");

    run(db.execute("SET DateStyle = SQL; SET TimeZone = 'Europe/Moscow'")).value();
    CHECK(mentions(error("'2014-10-25 21:30Z'::timestamptz", Moment()), "two moments"));
}

TEST_CASE("values need no cast where people use them") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        const std::set ids{2, 3};
        const std::vector<std::string_view> names{"a,b", "c"};
        const auto now = chrono::system_clock::now();
        const auto rows = co_await db.query(
            "SELECT 3 = ANY($1), 'a,b' = ANY($2), $3, $4, $3::text::timestamptz + $5, "
            "'[0:1]={1,2}'::int[], time '01:00'",
            ids, names, now, names, 90min);
        const auto [has_id, has_name, same, echo, later, shifted, time] =
            rows.value()
                .as<bool, bool, Moment, std::vector<std::string>, Moment, std::vector<int>,
                    chrono::minutes>()
                .value()
                .at(0);
        CHECK((has_id && has_name && same == chrono::floor<chrono::microseconds>(now) &&
               later - same == 90min));
        CHECK((echo.at(0) == "a,b" && shifted.at(1) == 2 && time == 1h));
    });
}

TEST_CASE("a UUID and a decimal are read as people type them") {
    const std::string uuid = "0a1b2c3d-4e5f-6789-abcd-ef0123456789";
    for (const char* text :
         {" {0A1B2C3D-4E5F-6789-ABCD-EF0123456789}\n", "0a1b2c3d4e5f6789abcdef0123456789"})
        CHECK(pg::Uuid::parse(text).value().text() == uuid);
    for (const std::string& text : {uuid + '0', uuid.substr(1), '-' + uuid, std::string()})
        CHECK(!pg::Uuid::parse(text));
    CHECK((pg::Decimal(" +007.50 ").text() == "7.50" && pg::Decimal("-.0").text() == "0.0" &&
           pg::Decimal("5.").text() == "5"));
    CHECK((pg::Decimal("7.50") == pg::Decimal("7.5") && pg::Decimal("70") != pg::Decimal("7") &&
           pg::Decimal("0.00") == pg::Decimal()));
    for (const char* text : {"", ".", "1,5", "1e3", "--1"}) CHECK(!pg::Decimal::parse(text));
    CHECK_THROWS_AS(pg::Decimal("1 000"), std::invalid_argument);
}

}  // namespace lend::test::postgres_rules::values
