// One connection: values, rows, errors, prepared statements and transactions.

#include <poll.h>

#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "postgres/server.hpp"
#include "support/certificates.hpp"
#include "support/tls_server.hpp"

namespace lend::test::postgres_rules {

using Bytes = std::vector<std::byte>;

template <class Body>
void on_a_connection(Body body, pg::Options options = {}) {
    const Server server;
    run_for_real([&]() -> Task<> {
        pg::Result<pg::Connection> db = co_await pg::connect(server.conninfo, options);
        co_await body(server, db.value());
    });
}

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

TEST_CASE("a value that cannot be read is an error that names its column") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        const pg::Rows rows =
            (co_await db.query(
                 "SELECT '7'::text word, NULL::int gap, 300 big, 2.5 half, 4.00 Whole"))
                .value();
        CHECK(rows.get<int>(0, "word").error().message() ==
              "column \"word\": its type, OID 25, cannot be read as an integer");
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
        CHECK(error.message() == "COPY to or from the client is not supported");

        db = (co_await pg::connect(server.conninfo)).value();
        const auto late = co_await db.query("SELECT pg_sleep(1)").within(1ms);
        CHECK(late.error().code() == Errc::timed_out);
        error = co_await refusal(db, "SELECT 1");
        CHECK(mentions(error.message(), "was cancelled"));
    });
}

TEST_CASE("a conninfo is read as people type it and no error holds its password") {
    const Server server;
    const std::string place = "127.0.0.1:" + server.value_of("port") + "/postgres";
    const auto failure = [](const std::string& conninfo) {
        const auto db = run(pg::connect(conninfo).within(patience));
        return db ? pg::Error("none") : db.error();
    };
    CHECK(failure(" PostgreSQL://lend:" + server.value_of("password") + '@' + place + "\r\n")
              .message() == "none");
    CHECK(failure(server.conninfo + " host=localhost target_session_attrs=prefer-standby")
              .message() == "none");

    const pg::Error wrong = failure(server.conninfo + " password=hunter2");
    CHECK(wrong.sqlstate() == "28P01");
    CHECK(wrong.message().ends_with("FATAL:  password authentication failed for user \"lend\""));
    for (const std::string& conninfo :
         {"postgres://lend:a%hunter2@" + place, "postgres://lend:a@hunter2@" + place,
          "postgres://lend:hunter2/a@" + place, server.conninfo + " password=a hunter2",
          server.conninfo + " password=a hunter2=b", server.conninfo + " sslmode= password=hunter2",
          server.conninfo + " user=lend;Password=hunter2",
          server.conninfo + " connect_timeout=soon", server.conninfo + " connect_timeout=5-",
          server.conninfo + " connect_timeout=+-1", "postgres://lend:hunter2@[" + place}) {
        const std::string message = failure(conninfo).message();
        CAPTURE(conninfo, message);
        CHECK(message.starts_with("the conninfo is malformed: "));
        CHECK_FALSE(mentions(message, "hunter2"));
    }
    CHECK(mentions(failure("hots=127.0.0.1").message(), "invalid connection option \"hots\""));
    CHECK(mentions(failure(server.conninfo + " user=lend sslmod=require").message(), "\"sslmod\""));
    CHECK_THROWS_WITH(pg::pool(server.conninfo, {}, {.statement_cache = -1}),
                      "lend: pg::Options::statement_cache must be at least 0, not -1");
}

TEST_CASE("a silent or refusing host does not hide the next") {
    const Server server;
    const ReservedPort refusing;
    const auto silent = listen("127.0.0.1", 0).value();
    const std::string dead = std::to_string(refusing.port()) + ',' + std::to_string(silent.port());
    const std::string hosts = " host=127.0.0.1,127.0.0.1,127.0.0.1 port=" + dead + ',';
    const auto db =
        run(pg::connect(server.conninfo + hosts + server.value_of("port")).within(patience));
    CHECK(PQport(db.value().native_handle()) == server.value_of("port"));

    const auto none = run(pg::connect(server.conninfo + hosts + std::to_string(refusing.port()) +
                                      " connect_timeout=+1"));
    CHECK(mentions(none.error().message(), "Connection refused"));
    CHECK(mentions(none.error().message(), "did not answer within connect_timeout"));
}

TEST_CASE("statements are prepared once in a bounded cache that follows the schema") {
    on_a_connection(
        [](const Server&, pg::Connection& db) -> Task<> {
            const auto prepared = [&db](const char* what) {
                return first<int>(db,
                                  std::string("SELECT ") + what + " FROM pg_prepared_statements");
            };
            for (int i = 0; i < 5; ++i) co_await first<int>(db, "SELECT $1::int", i);
            const int most_uses = co_await prepared("max(generic_plans + custom_plans)");
            CHECK(most_uses == 5);
            for (int i = 0; i < 20; ++i) co_await first<int>(db, "SELECT " + std::to_string(i));
            const int count = co_await prepared("count(*)");
            CHECK(count == 4);

            co_await must(db, "CREATE TABLE t AS SELECT 1 a");
            co_await must(db, "SELECT * FROM t");
            co_await must(db, "ALTER TABLE t ADD b int");
            const pg::Rows wider = (co_await db.query("SELECT * FROM t")).value();
            CHECK(wider.columns() == 2);
            (co_await db.query("INSERT INTO t VALUES ($1)", 100000.0)).value();
            co_await must(db, "ALTER TABLE t ALTER a TYPE bigint");
            static_cast<void>(co_await db.query("INSERT INTO t VALUES ($1)", 3'000'000'000));
            (co_await db.query("INSERT INTO t VALUES ($1)", 3'000'000'000)).value();

            const auto serializable = [&]() -> Task<int> {
                co_await must(db, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE");
                for (int i = 0; i < 20; ++i) co_await must(db, "SELECT " + std::to_string(i));
                co_return co_await prepared("count(*)");
            };
            const auto held = co_await db.transaction(serializable);
            CHECK(held.value() <= 2 * 4);

            co_await must(db, "DISCARD ALL");
            co_await must(db, "SELECT * FROM t");
            co_await must(db, "DO $$ BEGIN EXECUTE 'DEALLOCATE ALL'; END $$");
            co_await must(db, "SELECT * FROM t");
        },
        {.statement_cache = 4});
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
        const auto nested =
            co_await db.transaction([&] { return db.transaction([&] { return insert(6); }); });
        CHECK(nested.error().message() == "a transaction is open already");
        const auto ended = co_await db.transaction([&] { return db.query("ROLLBACK"); });
        CHECK(ended.error().message() == "the body has ended the transaction itself");

        const std::string kept = co_await server.ask("SELECT array_agg(n) FROM t");
        CHECK(kept == "{1}");
    });
}

TEST_CASE("a commit that gets no answer says that its outcome is unknown") {
    on_a_connection([](const Server& server, pg::Connection& other) -> Task<> {
        co_await must(other, "CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
        // Each commit waits for this transaction, to learn whether its row is unique.
        co_await must(other, "BEGIN");
        co_await must(other, "INSERT INTO t VALUES (1)");
        const auto pool = pg::pool(server.conninfo);
        int pid = 0;
        const auto insert = [&pid](pg::Connection& db) {
            pid = pid_of(db);
            return db.transaction([&db] { return db.query("INSERT INTO t VALUES (1)"); });
        };
        std::stop_source stop;
        const auto cut = [&](bool is_lost) -> Task<> {
            co_await until([&] { return pid != 0; });
            co_await server.until("SELECT query = 'COMMIT' FROM pg_stat_activity WHERE pid = $1",
                                  pid);
            if (is_lost) co_await server.terminate(pid);
            if (!is_lost) stop.request_stop();
            pid = 0;
        };
        const auto is_unknown = [](const pg::Result<pg::Rows>& rows) {
            return rows.error().is_outcome_unknown() && !rows.error().is_connection_lost() &&
                   rows.error().message().starts_with("the outcome of the commit is unknown: ");
        };
        const auto lost = co_await all(pool.with(insert), cut(true));
        CHECK(is_unknown(std::get<0>(lost)));
        const auto stopped =
            co_await all(pool.with(insert).cancel_on(stop.get_token()), cut(false));
        CHECK(is_unknown(std::get<0>(stopped)));
        auto lease = (co_await pool.acquire()).value();
        const auto late = co_await insert(lease.resource()).cancel_on(std::stop_token()).within(1s);
        CHECK(is_unknown(late));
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
