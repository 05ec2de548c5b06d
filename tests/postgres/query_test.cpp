// One connection: values, rows, errors and transactions.

#include <poll.h>

#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "postgres/server.hpp"
#include "support/certificates.hpp"
#include "support/tls_server.hpp"

namespace lend::test::postgres_rules {

using Bytes = std::vector<std::byte>;

TEST_CASE("values go to PostgreSQL and come back as they were") {
    const pg::Options options{.statement_cache = GENERATE(0, 256)};
    on_a_connection(
        [](const Server&, pg::Connection& db) -> Task<> {
            // More than a socket's buffers hold, in both directions.
            const std::string text = "'); SELECT ('\\ é" + std::string(8 << 20, 'x');
            const Bytes bytes{std::byte{0}, std::byte{'\\'}, std::byte{255}};
            const auto lowest = std::numeric_limits<std::int64_t>::min();
            const std::optional<int> none;
            const char* const no_text = nullptr;
            const auto result = co_await db.query(
                "SELECT $1::text t, $2::int8, $3::float8, $4::bool, $5, $6::int, $7::text, "
                "$8::text, $9::float4, $10, $11::text",
                text, lowest, 0.1, true, bytes, none, std::nullopt, no_text, -HUGE_VAL, Bytes(),
                "");
            const pg::Rows& rows = result.value();
            CHECK((rows.size() == 1 && rows.columns() == 11));
            CHECK((rows.get<std::string_view>(0, "t").value() == text));
            CHECK(rows.get<std::int64_t>(0, 1).value() == lowest);
            CHECK(rows.get<double>(0, 2).value() == 0.1);
            CHECK(rows.get<std::optional<bool>>(0, 3).value() == true);
            CHECK((rows.get<Bytes>(0, 4).value() == bytes));
            CHECK(!rows.get<std::optional<int>>(0, 5).value());
            CHECK(!rows.get<std::optional<std::string>>(0, 6).value());
            CHECK(!rows.get<std::optional<std::string>>(0, 7).value());
            CHECK(std::isinf(rows.get<float>(0, 8).value()));
            CHECK(rows.get<Bytes>(0, 9).value().empty());
            CHECK(rows.get<std::string>(0, 10).value().empty());
        },
        options);
}

TEST_CASE("a number acts as it would if it were written in the SQL") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        std::vector<std::string> got;
        const auto ask = [&](const char* sql, auto... values) -> Task<> {
            const pg::Result<pg::Rows> rows = co_await db.query(sql, values...);
            got.push_back(rows ? rows->get<std::string>(0, 0).value() : rows.error().message());
        };
        const std::size_t three = 3;
        const std::int64_t million = 1'000'000;
        co_await ask("SELECT $1 < $2", 10, 9);
        co_await ask("SELECT greatest($1, $2)", std::optional<short>(10), 9U);
        co_await ask("SELECT max(n) FROM (VALUES ($1), ($2)) v(n)", 10.5, 9.5);
        co_await ask("SELECT 7 / $1 = 3.5", 2.0);
        co_await ask("SELECT $1 * $2", million, million);
        co_await ask("SELECT $1 - 1", std::numeric_limits<std::uint64_t>::max());
        co_await ask("SELECT repeat('x', $1)", three);
        co_await ask("SELECT 12345678901234567.89 - $1", 0.01);
        co_await ask("SELECT 0.1::real = $1", 0.1F);
        co_await ask("SELECT $1 IS NULL AND to_json($2)::text = 'true'", std::optional<int>(),
                     true);
        co_await ask("SELECT $1::float8", -0.0);
        CHECK(got == std::vector<std::string>{"f", "10", "10.5", "t", "1000000000000",
                                              "18446744073709551614", "xxx", "12345678901234567.88",
                                              "t", "t", "-0"});
    });
}

TEST_CASE("text and doubles mean the same whatever the database's defaults") {
    Server server;
    run_for_real([&]() -> Task<> {
        co_await server.ask(
            "CREATE DATABASE older TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
        co_await server.ask("ALTER DATABASE older SET extra_float_digits = 0");
        const std::string proxy = co_await server.pgbouncer();
        std::mt19937_64 random(1);
        std::vector<double> doubles{0.1 + 0.2, 5e-324, std::numeric_limits<double>::max(),
                                    -HUGE_VAL};
        while (doubles.size() < 40) doubles.push_back(std::bit_cast<double>(random() >> 2));

        for (const std::string& conninfo : std::array{server.conninfo, proxy}) {
            const auto pool = pg::pool(conninfo + " dbname=older", {.maximum = 1});
            auto lone = (co_await pg::connect(conninfo + " dbname=older")).value();
            for (const double sent : doubles) {
                const auto echo = [sent](pg::Connection& db) {
                    return db.query("SELECT length($1), $2::float8", "\xC3\xA9", sent);
                };
                const pg::Rows rows = (co_await pool.with(echo)).value();
                CHECK(rows.get<int>(0, 0).value() == 1);
                CHECK(rows.get<double>(0, 1).value() == sent);
                if (conninfo != proxy) co_await must(lone, "RESET ALL");
                const double echoed = co_await first<double>(lone, "SELECT $1::float8", sent);
                CHECK(echoed == sent);
            }
        }
        for (const char* own :
             std::array{" client_encoding=LATIN1", " options=--client-encoding=LATIN1"}) {
            auto db = (co_await pg::connect(server.conninfo + " dbname=older" + own)).value();
            const std::string letter = co_await first<std::string>(db, "SELECT chr(233)");
            CHECK(letter == "\xE9");
        }
    });
}

TEST_CASE("a value that cannot be read is an error that names its column") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        const pg::Rows rows =
            (co_await db.query(
                 "SELECT '7'::text word, NULL::int gap, 300 big, 2.5 half, 4.00 Whole"))
                .value();
        CHECK(rows.get<int>(0, "word").error().message() ==
              "column \"word\": its type, text, cannot be read as an integer");
        CHECK(rows.get<int>(0, 1).error().message() ==
              "column \"gap\": it is NULL; read it as a std::optional");
        CHECK(mentions(rows.get<std::uint8_t>(0, 2).error().message(),
                       "\"big\": its value does not fit"));
        CHECK(mentions(rows.get<int>(0, 3).error().message(), "\"half\""));
        CHECK(mentions(rows.get<bool>(0, 2).error().message(), "\"big\""));
        CHECK(rows.get<int>(0, "WHOLE").value() == 4);
        CHECK(rows.get<int>(0, "none").error().message() == "there is no column \"none\"");
        CHECK(rows.get<int>(0, -1).error().message() == "there is no column -1 among 5");
        CHECK(rows.get<int>(1, "big").error().message() ==
              "column \"big\": there is no row 1 among 1");
    });
}

TEST_CASE("an error tells a refused statement from a lost connection") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        pg::Error error = co_await refusal(db, "SELECT 1 / $1", 0);
        CHECK((error.sqlstate() == "22012" && !error.is_connection_lost()));
        CHECK(error.message() == "division by zero");
        error = co_await refusal(db, "SELECT $1::int", "a\nb");
        CHECK(error.message() == "invalid input syntax for type integer: \"a b\"");
        error = co_await refusal(db, "ALTER ROLE lend PASSWORD 'secret' NONSENSE");
        CHECK_FALSE(mentions(error.message(), "secret"));
        error = co_await refusal(db, "SELECT $1::int, $2::text", 1, std::string("a\0b", 3));
        CHECK(error.message() == "$2 holds a NUL, which text cannot; pass it as bytes");

        co_await server.terminate(pid_of(db));
        error = co_await refusal(db, "SELECT 1");
        CHECK((error.sqlstate() == "57P01" && error.is_connection_lost()));
        error = co_await refusal(db, "SELECT 1");
        CHECK(error.is_connection_lost());

        db = (co_await pg::connect(server.conninfo)).value();
        error = co_await refusal(db, "COPY (SELECT 1) TO STDOUT");
        CHECK(error.message() ==
              "a query cannot COPY to or from the client; use copy_out or copy_in");
    });
}

TEST_CASE("a transaction commits on success and rolls back otherwise") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
        const auto insert = [&db](int n) { return db.query("INSERT INTO t VALUES ($1)", n); };

        const auto committed = co_await db.transaction([&] { return insert(1); });
        CHECK(committed.value().affected() == 1);
        const auto own = co_await db.transaction([&](pg::Connection&) -> Task<pg::Result<int>> {
            (co_await insert(2)).value();
            co_return fail(pg::Error("no funds"));
        });
        CHECK(own.error().message() == "no funds");
        const auto throwing = [&]() -> Task<> {
            (co_await insert(3)).value();
            throw std::runtime_error("thrown");
        };
        const std::string text = co_await thrown_by<std::runtime_error>(db.transaction(throwing));
        CHECK(text == "thrown");
        const auto cancelled = co_await db
                                   .transaction([&]() -> Task<> {
                                       (co_await insert(4)).value();
                                       co_await sleep(forever);
                                   })
                                   .within(200ms);
        CHECK(cancelled.error().code() == Errc::timed_out);
        const auto ignored = co_await db.transaction([&]() -> Task<> {
            (co_await insert(5)).value();
            static_cast<void>(co_await db.query("SELECT 1 / 0"));
        });
        CHECK(mentions(ignored.error().message(), "the commit was turned into a rollback"));
        for (const char* commit :
             {"/* shop */ -- sale\n commit;", "/* a /* b */ c */END", "; COMMIT",
              "-- sale\r\fCOMMIT\f", "prepare /**/ Transaction'sale'"}) {
            co_await must(db, "BEGIN");
            co_await refusal(db, "SELECT 1 / 0");
            const pg::Error tagged = co_await refusal(db, commit);
            CAPTURE(commit);
            CHECK(tagged.sqlstate() == "25P02");
        }
        const auto deferred = co_await db.transaction([&] { return insert(1); });
        CHECK(deferred.error().sqlstate() == "23505");
        const auto ended = co_await db.transaction([&] { return db.query("ROLLBACK"); });
        CHECK(ended.error().message() == "the body has ended the transaction itself");

        const std::string kept = co_await server.ask("SELECT array_agg(n) FROM t");
        CHECK(kept == "{1}");
    });
}

/// Ends TLS for a plain server, and holds its replies back until they fill a record or pause.
void relay_in_full_records(SSL* client, int port) {
    const int fd = SSL_get_fd(client);
    std::string bytes(SSL3_RT_MAX_PLAIN_LENGTH, 0);
    if (::recv(fd, bytes.data(), 8, MSG_WAITALL) != 8 || ::write(fd, "S", 1) != 1) return;
    if (SSL_accept(client) != 1) return;
    const Socket server = Scheduler().run(connect("127.0.0.1", port)).value();
    std::array<pollfd, 2> ends{{{fd, POLLIN, 0}, {server.native_handle(), POLLIN, 0}}};
    for (std::size_t held = 0;;) {
        const bool has_paused = ::poll(ends.data(), 2, held > 0 ? 2 : -1) == 0;
        if (ends[0].revents != 0) {
            std::array<char, 4096> request{};
            const int count = SSL_read(client, request.data(), request.size());
            if (count <= 0 ||
                ::write(ends[1].fd, request.data(), static_cast<std::size_t>(count)) < 0)
                return;
        }
        if (ends[1].revents != 0) {
            const ssize_t count = ::read(ends[1].fd, &bytes[held], bytes.size() - held);
            if (count <= 0) return;
            held += static_cast<std::size_t>(count);
        }
        if (has_paused || held == bytes.size())
            SSL_write(client, bytes.data(), static_cast<int>(std::exchange(held, 0)));
    }
}

TEST_CASE("large results arrive through a proxy that sends full TLS records") {
    const Server server;
    Authority authority;
    const int port = std::stoi(server.value_of("port"));
    const TlsServer proxy(authority.issue("IP:127.0.0.1"),
                          [port](SSL* client) { relay_in_full_records(client, port); });
    run_for_real([&]() -> Task<> {
        const std::string conninfo =
            server.conninfo + " port=" + std::to_string(proxy.port()) +
            " gssencmode=disable sslmode=verify-full sslrootcert=" + authority.file();
        auto db = (co_await pg::connect(conninfo)).value();
        // Each length ends the reply at another place in libpq's buffer.
        for (std::size_t length = 1000; length < 16'000; length += 100) {
            const auto rows =
                co_await db.query("SELECT repeat('x', $1) FROM generate_series(1, 5)", length);
            REQUIRE(rows.value().get<std::string>(4, 0).value().size() == length);
        }
    });
}

}  // namespace lend::test::postgres_rules
