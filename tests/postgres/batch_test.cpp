// db.batch, and pg::Pipeline.

#include <string>
#include <vector>

#include "postgres/relay.hpp"
#include "postgres/server.hpp"
#include "support/load.hpp"

namespace lend::test::postgres_rules {

using Texts = std::vector<std::string>;

/// The first value that a pipeline gives, or the SQLSTATE of its error behind a "!".
template <class Sql, class... Values>
Task<std::string> piped(pg::Pipeline pipeline, Sql sql, Values... values) {
    const pg::Result<pg::Rows> rows = co_await pipeline.query(sql, values...);
    if (!rows) co_return '!' + rows.error().sqlstate();
    if (rows->empty() || rows->columns() == 0) co_return "";
    co_return rows->get<std::optional<std::string>>(0, 0).value().value_or("NULL");
}

/// These statements as one batch, of as many callers.
Texts together(const pg::Pipeline& pipeline, const Texts& statements) {
    std::vector<Task<std::string>> calls;
    calls.reserve(statements.size());
    for (const std::string& sql : statements) calls.push_back(piped(pipeline, sql));
    return run(all(std::move(calls)).within(patience)).value();
}

/// The SQLSTATE of a batch, through a connection or a pipeline.
template <class Client>
std::string state_of_batch(Client& client, const Texts& statements) {
    std::vector<pg::Bound> bound;
    bound.reserve(statements.size());
    for (const std::string& sql : statements) bound.push_back(pg::bind(sql));
    const auto rows = run(client.batch(std::move(bound)).within(patience));
    return rows ? "ok " + std::to_string(rows->size()) : rows.error().sqlstate();
}

TEST_CASE("a batch gives the rows of each statement, in one round trip") {
    const Server server;
    const pg::Statement twice("SELECT 2 * $1");
    with_relay(server, [&](Relay& relay) -> Task<> {
        pg::Result<pg::Connection> db = co_await pg::connect(relay.conninfo);
        for (const char* middle : {"SELECT 1", "SET LOCAL work_mem = 100"}) {
            relay.hold_answers_until = "last words";
            const auto rows =
                co_await db.value().batch(pg::bind(twice, 2), pg::bind(middle), pg::bind(twice, 3),
                                          pg::bind("SELECT $1", "last words"));
            const auto& [a, b, c, d] = rows.value();
            CHECK((a.get<int>(0, 0).value() == 4 && c.get<int>(0, 0).value() == 6));
            CHECK((d.get<std::string>(0, 0).value() == "last words" && db->is_clean()));
        }
        const int prepared =
            co_await first<int>(*db, "SELECT count(*) FROM pg_prepared_statements");
        CHECK(prepared == 1);
    });
}

TEST_CASE("a batch is stored whole or not at all") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)"));
    run(server.ask("CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'"));
    pg::Connection db = run(pg::connect(server.conninfo)).value();
    const pg::Pipeline pipeline(pg::pool(server.conninfo, {.maximum = 1}));
    const auto check = [&](auto& client) {
        const std::string insert = "INSERT INTO t VALUES (1)";
        CHECK(state_of_batch(client, {insert, "SELECT 1 / 0", "SELECT 1"}) == "22012");
        CHECK(state_of_batch(client, {insert, insert}) == "23505");
        CHECK(state_of_batch(client, {"LOCK t", insert, insert}) == "23505");
        CHECK(state_of_batch(client, {insert, "CALL commits()", "SELECT 1 / 0"}) == "2D000");
        CHECK(state_of_batch(client, {"VACUUM t", insert}) == "25001");
        CHECK(state_of_batch(client, {insert, std::string("SELECT '\0'", 10)}) == "22021");
        for (const char* refused :
             {"COMMIT", "/* */ end", "ROLLBACK", "BEGIN", "COPY t FROM STDIN"})
            CHECK(state_of_batch(client, {insert, refused, "SELECT 1 / 0"}) == "0A000");
        CHECK(run(server.ask(list_t)).empty());
        CHECK(state_of_batch(client, {}) == "ok 0");
        CHECK(state_of_batch(client, {"LOCK t", insert, "UPDATE t SET n = 2"}) == "ok 3");
        CHECK(run(server.ask("DELETE FROM t RETURNING n")) == "2");
    };
    check(db);
    check(pipeline);
}

TEST_CASE("a batch inside a transaction is part of it") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (n int)");
        for (const int divisor : {0, 1}) {
            const auto done = co_await db.transaction([&]() -> Task<pg::Result<pg::Rows>> {
                (co_await db.batch(pg::bind("LOCK t"),
                                   pg::bind("INSERT INTO t VALUES ($1)", divisor)))
                    .value();
                co_return co_await db.query("SELECT 1 / $1", divisor);
            });
            CHECK(done.has_value() == (divisor == 1));
        }
        const std::string stored = co_await server.ask(list_t);
        CHECK(stored == "1");
    });
}

TEST_CASE("a batch whose answer is lost has an unknown outcome") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        pg::Result<pg::Connection> db = co_await pg::connect(relay.conninfo);
        relay.lose_answer_to = "doomed";
        const auto rows =
            co_await db.value().batch(pg::bind("SELECT 1"), pg::bind("SELECT 'doomed'"));
        CHECK(rows.error().is_outcome_unknown());
    });
}

TEST_CASE("a pipeline sends a whole batch before any answer, behind the reset of its last") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        const pg::Pipeline pipeline(pg::pool(relay.conninfo, {.maximum = 1}));
        const pg::Statement echo("SELECT $1");
        co_await piped(pipeline, "SELECT 1");
        for (int round = 0; round < 2; ++round) {
            relay.hold_answers_until = "last words";
            const auto [a, b, c] =
                co_await all(piped(pipeline, echo, "a"), piped(pipeline, echo, "b"),
                             piped(pipeline, echo, "last words"));
            CHECK((a == "a" && b == "b" && c == "last words"));
        }
    });
}

TEST_CASE("one caller's error never touches another's statement in a pipeline") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)"));
    const pg::Pool pool =
        pg::pool(server.conninfo, {.maximum = 1}, {.statement_cache = GENERATE(0, 2)});
    const pg::Pipeline pipeline(pool);
    const auto insert = [](int n) {
        return "INSERT INTO t VALUES (" + std::to_string(n) + ") RETURNING n";
    };
    CHECK(together(pipeline, {insert(1), "SELECT 1 / 0", insert(2), insert(1), "SELEKT",
                              "TABLE none", "TABLE none", "", insert(3)}) ==
          Texts{"1", "!22012", "2", "!23505", "!42601", "!42P01", "!42P01", "", "3"});
    CHECK(run(server.ask(list_t)) == "1 2 3");
    CHECK((pipeline.stats().batches == 1 && pool.stats().dropped == 0));
}

TEST_CASE("a pipeline refuses what would change or hold its connection") {
    const pg::Pipeline pipeline(pg::pool("host=/nowhere"));
    for (const char* sql :
         {"BEGIN", " -- c\n start transaction", "Commit;", "SET ROLE x", "SET\"a.b\" = 1",
          "RESET ALL", "LISTEN a", "COPY(SELECT 1) TO STDOUT", "PREPARE p AS SELECT 1",
          "DEALLOCATE ALL", "DISCARD ALL", "DECLARE c CURSOR WITH HOLD FOR SELECT 1"})
        CHECK(mentions(pipeline.query(sql).wait().error().message(),
                       "a pipeline shares its connection, and refuses"));
    CHECK(mentions(pipeline.query("SET LOCAL a.b = 1").wait().error().message(),
                   "put it in a batch"));
    CHECK(pipeline.stats().requests == 0);
}

TEST_CASE("what one caller leaves in a pipeline's session never reaches the next") {
    const Server server;
    const pg::Reset reset = GENERATE(pg::Reset::session, pg::Reset::transaction);
    const pg::Pipeline pipeline(pg::pool(server.conninfo, {.maximum = 1}, {.reset = reset}));
    const std::string tenant = "SELECT coalesce(current_setting('app.tenant', true), '')";
    const std::string tables = "SELECT count(*) FROM pg_class WHERE relpersistence = 't'";
    CHECK(together(pipeline,
                   {"SELECT SET_CONFIG('app.tenant', 'a, true)', false)", tenant,
                    "DO $$BEGIN SET app.tenant = 'b'; END$$", tenant, "SELECT 1 INTO TEMP mine",
                    tables, "CREATE TEMP TABLE mine ()", tables, "SELECT pg_try_advisory_lock(1)",
                    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"}) ==
          Texts{"a, true)", "", "", "", "", "0", "", "0", "t", "0"});

    run(server.ask("CREATE SEQUENCE s"));
    together(pipeline, {"SELECT 1"});
    CHECK(together(pipeline, {"SELECT nextval('s')", "SELECT lastval()",
                              "SELECT nextval('s') + currval('s')", "SELECT currval('s')"}) ==
          Texts{"1", "!55000", "4", "!55000"});

    const auto [own, next] =
        run(all(pipeline.batch(pg::bind("SELECT set_config('app.tenant', $1, true)", "c"),
                               pg::bind(tenant)),
                piped(pipeline, tenant)));
    CHECK((std::get<1>(own.value()).get<std::string>(0, 0).value() == "c" && next.empty()));
}

TEST_CASE("nothing of a pipeline runs in the session of a borrower whose reset has failed") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int)"));
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 1});
    const pg::Pipeline pipeline(pool);
    const std::string insert =
        "INSERT INTO t SELECT setting::int FROM current_setting('geqo_effort') setting RETURNING n";
    const auto body = [&]() -> Task<Texts> {
        auto lease = (co_await pool.acquire()).value();
        // Dropping so many takes the reset far longer than it is allowed.
        co_await must(lease.resource(),
                      "DO $$BEGIN FOR i IN 1..300 LOOP EXECUTE format('CREATE TEMP TABLE t%s (a "
                      "text)', i); END LOOP; END$$");
        co_await must(lease.resource(), "SET geqo_effort = 9");
        co_await must(lease.resource(), "SET statement_timeout = 3");
        lease.give_back();
        const auto [a, b, c] =
            co_await all(piped(pipeline, insert), piped(pipeline, insert), piped(pipeline, insert));
        co_return Texts{a, b, c};
    };
    CHECK(run(body()) == Texts{"5", "5", "5"});
    CHECK(run(server.ask(list_t)) == "5 5 5");
}

TEST_CASE("callers of a pipeline are served once though a reset between its batches fails") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int)"));
    run(
        server.ask("CREATE FUNCTION spoil() RETURNS void LANGUAGE plpgsql AS $$BEGIN EXECUTE "
                   "'PREPARE p AS SELECT 1'; END$$"));
    const pg::Pipeline pipeline(pg::pool(server.conninfo, {.maximum = 1}));
    const pg::Statement insert("INSERT INTO t VALUES ($1) RETURNING n");
    run_for_real([&]() -> Task<> {
        co_await all(piped(pipeline, insert, 1), piped(pipeline, "SELECT spoil()"));
        const auto [a, b, c] = co_await all(piped(pipeline, insert, 2), piped(pipeline, insert, 3),
                                            piped(pipeline, insert, 4));
        CHECK((a == "2" && b == "3" && c == "4"));
    });
    CHECK(run(server.ask(list_t)) == "1 2 3 4");
}

TEST_CASE("a migration fails no caller of a pipeline") {
    const Server server;
    run(server.ask("CREATE TABLE t AS SELECT 7 n"));
    const pg::Pipeline pipeline(pg::pool(server.conninfo, {.maximum = 1}));
    const pg::Statement read("SELECT n FROM t");
    for (const char* migration :
         {"ALTER TABLE t ALTER n TYPE bigint", "ALTER TABLE t ALTER n TYPE text", "SELECT 1"}) {
        const auto [a, b, c] =
            run(all(piped(pipeline, read), piped(pipeline, read), piped(pipeline, read)));
        CHECK((a == "7" && b == "7" && c == "7"));
        run(server.ask(migration));
    }
}

TEST_CASE("a caller who leaves a pipeline cancels nothing, until all have left") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int)"));
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 1});
    const pg::Pipeline pipeline(pool);
    constexpr const char* blocked =
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    run_for_real([&]() -> Task<> {
        pg::Connection holder = (co_await pg::connect(server.conninfo)).value();
        for (const bool all_leave : {false, true}) {
            co_await must(holder, "BEGIN");
            co_await must(holder, "LOCK t");
            std::stop_source stop;
            const auto insert = [&](int n, bool leaves) {
                return pipeline.query("INSERT INTO t VALUES ($1)", n)
                    .cancel_on(leaves ? stop.get_token() : std::stop_token());
            };
            const auto leave = [&]() -> Task<> {
                co_await server.until(blocked);
                stop.request_stop();
                if (all_leave) co_await piped(pipeline, "SELECT 1");
                co_await must(holder, "COMMIT");
            };
            const auto [a, b, c, nothing] =
                co_await all(insert(1, true), insert(2, all_leave), insert(3, true), leave());
            CHECK((a.error().is_outcome_unknown() && a.error().code() == Errc::cancelled));
            CHECK(b.has_value() == !all_leave);
            const std::string stored = co_await piped(pipeline, list_t);
            CHECK((stored == "1 2 3" && pool.stats().opened == 1));
        }
    });
}

TEST_CASE("a limit around a task says whether its call to a pipeline was sent") {
    const Server server;
    const pg::Pipeline pipeline(pg::pool(server.conninfo, {.maximum = 1}));
    const auto sleep_long = [&]() -> Task<pg::Result<pg::Rows>> {
        co_return co_await pipeline.query("SELECT pg_sleep(600)");
    };
    std::stop_source stop;
    const auto second = [&]() -> Task<pg::Result<pg::Rows>> {
        co_await server.until(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
        auto unsent = co_await sleep_long().within(10ms);
        stop.request_stop();
        co_return unsent;
    };
    const auto [sent, unsent] = run(all(sleep_long().cancel_on(stop.get_token()), second()));
    CHECK(sent.error().is_outcome_unknown());
    CHECK((unsent.error().code() == Errc::timed_out && !unsent.error().is_outcome_unknown()));
}

TEST_CASE(
    "a pipeline's batch larger than the socket's buffers does not deadlock, behind PgBouncer too") {
    Server server;
    const bool is_proxied = GENERATE(false, true);
    const pg::Pipeline pipeline(
        pg::pool(is_proxied ? run(server.pgbouncer()) : server.conninfo, {.maximum = 1}));
    const auto text = [](std::size_t i) {
        return std::string(i % 8 == 0 ? 2 << 20 : 200'000, static_cast<char>('a' + i % 26));
    };
    std::vector<Task<std::string>> calls;
    calls.reserve(48);
    for (std::size_t i = 0; i < 48; ++i) calls.push_back(piped(pipeline, "SELECT $1", text(i)));
    const Texts replies = run(all(std::move(calls)).within(patience)).value();
    for (std::size_t i = 0; i < 48; ++i) CHECK((replies[i] == text(i)));

    const auto rows = pipeline
                          .batch(pg::bind("SELECT repeat('x', 16 << 20)"),
                                 pg::bind("SELECT length($1)", std::string(16 << 20, 'x')))
                          .within(patience)
                          .wait();
    CHECK(std::get<1>(rows.value()).get<int>(0, 0).value() == 16 << 20);
}

TEST_CASE(
    "no write is lost, doubled or misreported while PostgreSQL is frozen and killed under a "
    "pipeline") {
    using Told = WritingCrowd::Told;
    Server server;
    run(server.ask("CREATE TABLE t (n int, part int)"));
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 4, .max_backoff = 100ms});
    const pg::Pipeline pipeline(pool);
    const pg::Statement insert(
        "INSERT INTO t VALUES ($1, $2) RETURNING n / ($1 % 10 <> 4 OR $2 = 0)::int");
    const auto told = [](const pg::Error& error) {
        return error.is_outcome_unknown() ? Told::unknown : Told::not_stored;
    };
    WritingCrowd crowd([&](int number, Duration limit) -> Task<Told> {
        int echo = 0;
        if (number % 2 == 1) {
            const auto rows = co_await pipeline.query(insert, number, 0).within(limit);
            if (!rows) co_return told(rows.error());
            echo = rows->get<int>(0, 0).value();
        } else {
            const auto rows =
                co_await pipeline.batch(pg::bind(insert, number, 0), pg::bind(insert, number, 1))
                    .within(limit);
            if (!rows) co_return told(rows.error());
            echo = std::get<1>(*rows).get<int>(0, 0).value();
        }
        co_return echo == number ? Told::done : Told::wrong;
    });
    const auto bad_night = [&]() -> Task<> {
        co_await crowd.until_more_are_done(500);
        co_await server.order("freeze");
        co_await sleep(250ms);
        co_await server.order("thaw");
        co_await crowd.until_more_are_done(500);
        co_await server.ask(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() "
            "AND usename = 'lend'");
        co_await crowd.until_more_are_done(500);
        co_await server.order("QUIT");
        co_await server.order("start");
        co_await crowd.until_more_are_done(500);
    };
    run_for_real([&]() -> Task<> { co_await race(crowd.keep_writing(), bad_night()); });

    const pg::Rows rows = pipeline.query("SELECT n FROM t WHERE part = 0").wait().value();
    std::vector<int> stored(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) stored[i] = rows.get<int>(i, 0).value();
    crowd.check(stored);
    CHECK(run(server.ask<int>("SELECT count(*) FROM (SELECT FROM t WHERE n % 2 = 0 GROUP BY n "
                              "HAVING count(*) <> 2) halves")) == 0);
}

}  // namespace lend::test::postgres_rules
