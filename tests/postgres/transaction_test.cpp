// Transaction options, savepoints and scripts.

#include <stdexcept>
#include <stop_token>

#include "postgres/relay.hpp"
#include "postgres/server.hpp"

namespace lend::test::postgres_rules::transactions {

using Done = Task<pg::Result<void>>;

constexpr const char* conflict = "DO $$BEGIN RAISE serialization_failure; END$$";

TEST_CASE("a transaction has the isolation and the access that it asks for, behind a reset too") {
    const Server server;
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 1});
    const pg::Statement modes(
        "SELECT current_setting('transaction_isolation') || ' ' || "
        "current_setting('transaction_read_only')");
    const auto modes_of = [&](pg::TransactionOptions options) {
        const auto work = [&](pg::Connection& db) {
            return db.transaction(options, [&] { return db.query(modes); });
        };
        return run(pool.with(work)).value().get<std::string>(0, 0).value();
    };
    CHECK(modes_of({.isolation = pg::Isolation::serializable}) == "serializable off");
    CHECK(modes_of({.isolation = pg::Isolation::repeatable_read, .read_only = true}) ==
          "repeatable read on");
    CHECK(modes_of({}) == "read committed off");
    CHECK_THROWS_WITH(modes_of({.attempts = 0}),
                      "lend: pg::TransactionOptions::attempts must be at least 1, not 0");
}

TEST_CASE(
    "a standby's refusal of a serializable transaction is its error, and costs no connection") {
    Server server;
    const std::string replica = server.conninfo + " port=" + run(server.order("replica"));
    pg::Connection db = run(pg::connect(replica)).value();
    const pg::TransactionOptions options{.isolation = pg::Isolation::serializable};
    const auto hide_error = [&]() -> Task<> { static_cast<void>(co_await db.query("SELECT 1")); };
    CHECK(run(db.transaction(options, hide_error)).error().sqlstate() == "0A000");
    CHECK(run(db.transaction(options, [&] { return db.execute("SELECT 1"); })).error().sqlstate() ==
          "0A000");
    CHECK(run(db.transaction([&] { return db.query("SELECT 1"); })).has_value());
}

TEST_CASE("serializable rivals all commit if they may try again, and none twice") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int)"));
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 6});
    int runs = 0;
    const auto append = [&](pg::Connection& db) -> Done {
        ++runs;
        LEND_CO_TRY(const pg::Rows rows,
                    co_await db.query("SELECT count(*), pg_sleep(0.005) FROM t"));
        LEND_CO_TRY(
            co_await db.query("INSERT INTO t VALUES ($1)", rows.get<int>(0, 0).value() + 1));
        co_return {};
    };
    const auto caller = [&]() -> Task<> {
        for (int i = 0; i < 2; ++i) {
            const auto done = co_await pool.with([&](pg::Connection& db) {
                return db.transaction({.isolation = pg::Isolation::serializable, .attempts = 100},
                                      append);
            });
            CHECK(done.has_value());
        }
    };
    run(all(caller(), caller(), caller(), caller()));
    CHECK((run(server.ask(list_t)) == "1 2 3 4 5 6 7 8" && runs > 8));
}

TEST_CASE(
    "a transaction runs again only for a conflict, however its body tells of that, and within its "
    "limit") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        int runs = 0;
        const auto runs_of = [&](auto body,
                                 pg::TransactionOptions options = {.attempts = 3}) -> Task<int> {
            runs = 0;
            const auto counted = [&] { return ++runs, body(); };
            co_await thrown_by(db.transaction(options, counted));
            co_return runs;
        };
        const auto given = [&] { return db.query(conflict); };
        const auto thrown = [&] { return must(db, "DO $$BEGIN RAISE deadlock_detected; END$$"); };
        const auto hidden = [&]() -> Task<> { co_await refusal(db, conflict); };
        const auto nested = [&] { return db.transaction({.attempts = 5}, given); };
        const auto other = [&] { return db.query("SELECT 1 / 0"); };
        std::vector<int> counts;
        counts.push_back(co_await runs_of(given));
        counts.push_back(co_await runs_of(thrown));
        counts.push_back(co_await runs_of(hidden));
        counts.push_back(co_await runs_of(nested));
        counts.push_back(co_await runs_of(other));
        counts.push_back(co_await runs_of(given, {}));
        CHECK(counts == std::vector{3, 3, 3, 3, 1, 1});

        const auto late = co_await db.transaction({.attempts = 1'000'000}, given).within(300ms);
        CHECK((late.error().sqlstate() == "40001" || late.error().code() == Errc::timed_out));
    });
}

TEST_CASE("a transaction inside another is a savepoint, however it ends") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (n int)");
        const auto insert = [&](int n) {
            return must(db, "INSERT INTO t VALUES (" + std::to_string(n) + ')');
        };
        std::stop_source stop;
        const auto kept = [&] { return db.transaction([&] { return insert(1); }); };
        const auto fails = [&]() -> Task<pg::Result<pg::Rows>> {
            co_await insert(-1);
            (co_await kept()).value();
            co_return co_await db.query("SELECT 1 / 0");
        };
        const auto hides = [&]() -> Task<> { static_cast<void>(co_await fails()); };
        const auto throws = [&]() -> Task<> { (co_await fails()).value(); };
        const auto hangs = [&](bool is_at_server) -> Task<> {
            co_await insert(-2);
            if (is_at_server) co_await must(db, "SELECT pg_sleep(600)");
            stop.request_stop();
            co_await sleep(forever);
        };
        const auto outer = co_await db.transaction([&]() -> Task<> {
            const auto a = co_await db.transaction(kept);
            const auto b = co_await db.transaction(fails);
            const auto c = co_await db.transaction(hides);
            CHECK((a && b.error().sqlstate() == "22012" && c.error().sqlstate() == "25P02"));
            co_await thrown_by(db.transaction(throws));
            const auto unwritable = co_await db.transaction(
                {.read_only = true}, [&] { return db.query("DELETE FROM t"); });
            const auto stricter =
                co_await db.transaction({.isolation = pg::Isolation::serializable}, kept);
            CHECK((unwritable.error().sqlstate() == "25006" &&
                   stricter.error().sqlstate() == "25001"));
            static_cast<void>(
                co_await db.transaction([&] { return hangs(false); }).cancel_on(stop.get_token()));
            co_await insert(2);
            co_await race(
                db.transaction([&] { return hangs(true); }),
                server.until(
                    "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"));
        });
        const std::string stored = co_await server.ask(list_t);
        CHECK((outer && stored == "1 2"));
    });
}

TEST_CASE("a script runs several statements as one transaction, unless it says otherwise") {
    const Server server;
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 1});
    const auto state_of = [&](std::string script) {
        const auto work = [&](pg::Connection& db) -> Done {
            const pg::Result<void> done = co_await db.execute(script);
            co_await must(db, "SELECT 1");
            co_return done;
        };
        const pg::Result<void> done = run(pool.with(work));
        return done ? "ok" : done.error().sqlstate();
    };
    CHECK(state_of("\xEF\xBB\xBF-- a file\r\nCREATE TABLE t (n int);\r\nINSERT INTO t VALUES (1); "
                   "TABLE t; COPY t TO STDOUT; SET geqo_effort = 9") == "ok");
    CHECK(state_of("") == "ok");
    CHECK(state_of("INSERT INTO t VALUES (-1); SELECT 1 / 0") == "22012");
    CHECK(state_of("BEGIN; INSERT INTO t VALUES (2); COMMIT; BEGIN; INSERT INTO t VALUES (-2); "
                   "SELECT 1 / 0; COMMIT") == "22012");
    CHECK(state_of("INSERT INTO t VALUES (-3); COPY t FROM STDIN") == "57014");
    CHECK(state_of(std::string("SELECT 1;\0DROP TABLE t", 22)) == "22021");
    CHECK((run(borrow(pool, list_t)) == "1 2" && run(borrow(pool, "SHOW geqo_effort")) == "5"));
    CHECK(pool.stats().opened == 1);
}

TEST_CASE("a script that is cut short has an unknown outcome, and is stopped") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        pg::Connection db = (co_await pg::connect(relay.conninfo)).value();
        const auto late = co_await db.execute("SELECT 1; SELECT pg_sleep(600)").within(100ms);
        CHECK(late.error().is_outcome_unknown());
        co_await must(db, "SELECT 1");
        relay.lose_answer_to = "doomed";
        const auto lost = co_await db.execute("SELECT 'doomed'");
        CHECK(lost.error().is_outcome_unknown());
    });
}

TEST_CASE("a script cannot end the transaction that it is part of") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (n int)");
        std::string script;
        const auto body = [&]() -> Done {
            LEND_CO_TRY(co_await db.query("INSERT INTO t VALUES (1)"));
            LEND_CO_TRY(co_await db.execute(script));
            LEND_CO_TRY(co_await db.query("SELECT 1 / 0"));
            co_return {};
        };
        for (const char* ends : {"BEGIN; INSERT INTO t VALUES (2); COMMIT;", "SELECT '';end",
                                 "SELECT 'a\\'; /* ' */ Commit; BEGIN", "SELECT 1 a$b$; ROLLBACK",
                                 "CREATE PROCEDURE p() BEGIN ATOMIC SELECT 1; END; COMMIT"}) {
            script = ends;
            const auto done = co_await db.transaction(body);
            CHECK(done.error().sqlstate() == "2D000");
        }
        script = R"(
            SELECT ';commit', E'\';commit', 'a'';commit' ";commit", $$;commit$$, $a$$$;end$a$;
            -- ;commit
            SAVEPOINT s; ROLLBACK TO s; ROLLBACK WORK TO s; /* /* */ ;commit */
            CREATE PROCEDURE p() BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END)";
        const auto done = co_await db.transaction(body);
        const std::string stored = co_await server.ask(list_t);
        CHECK((done.error().sqlstate() == "22012" && stored.empty()));

        // A body that has committed by hand is told so, whatever else has failed.
        const auto commits = [&]() -> Task<pg::Result<pg::Rows>> {
            co_await must(db, "COMMIT");
            co_return co_await db.query("SELECT 1 / 0");
        };
        const auto by_hand = co_await db.transaction(commits);
        CHECK(by_hand.error().sqlstate() == "25P01");
        co_await must(db, "BEGIN");
        const auto own = co_await db.execute("COMMIT");
        CHECK(own.has_value());
    });
}

TEST_CASE("a savepoint is stored only if it says so, whenever its limit passes") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (n int)");
        std::string kept;
        int n = 0;
        // After so many steps of the body, its next wait is the one that is cancelled.
        for (const int steps : {0, 1, 2}) {
            const auto outer = co_await db.transaction([&]() -> Task<> {
                for (const bool fails : {false, true, false, false}) {
                    std::stop_source stop;
                    const auto body = [&]() -> Done {
                        if (steps == 0) stop.request_stop();
                        LEND_CO_TRY(co_await db.query("INSERT INTO t VALUES ($1)", ++n));
                        if (steps == 1) stop.request_stop();
                        if (fails) co_return fail(pg::Error("no"));
                        co_return {};
                    };
                    const auto inner = co_await db.transaction(body).cancel_on(stop.get_token());
                    if (inner) kept += ' ' + std::to_string(n);
                }
                // Each savepoint that has written holds such a lock until it is released.
                const int held = co_await first<int>(
                    db, "SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid'");
                CHECK(held <= 1);
            });
            CHECK(outer.has_value());
        }
        const std::string stored = co_await server.ask(list_t);
        CHECK(' ' + stored == kept);
    });
}

TEST_CASE("the error of a script or an import says where") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        const auto script = co_await db.execute("SELECT 'ééééééé';\nSELECT\n,\n\n\n\n\n1");
        CHECK(script.error().message() == "syntax error at or near \",\" (line 3)");
        co_await must(db, "CREATE TABLE t (n int)");
        const char* rows = "1\nsecret,3\n";
        const auto import = co_await db.copy_in("COPY t FROM STDIN CSV",
                                                [&rows] { return std::exchange(rows, ""); });
        CHECK(import.error().message() == "extra data after last expected column (COPY t, line 2)");
    });
}

}  // namespace lend::test::postgres_rules::transactions
