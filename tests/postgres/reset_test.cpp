// A borrower gets a session as good as new.

#include <array>
#include <string>
#include <vector>

#include "postgres/relay.hpp"
#include "postgres/server.hpp"
#include "postgres/session_changes.hpp"

namespace lend::test::postgres_rules {

/// Each change must show to its own borrower and never to the next, on the same connection.
Task<> try_each_change(pg::Pool pool, bool has_statement) {
    const pg::Statement statement("SELECT $1");
    const std::string fresh = co_await borrow(pool, describe_session);
    REQUIRE_FALSE(fresh.starts_with('!'));
    for (const char* change : session_changes) {
        CAPTURE(change);
        auto lease = (co_await pool.acquire()).value();
        if (has_statement) (co_await lease.resource().query(statement, 1)).value();
        co_await must(lease.resource(), change);
        const auto own = co_await lease.resource().query(describe_session);
        CHECK((!own || own->get<std::string>(0, 0).value() != fresh));
        lease.give_back();
        const std::string next = co_await borrow(pool, describe_session);
        CHECK(next == fresh);
    }
    CHECK(pool.stats().opened == 1);
}

TEST_CASE("nothing that a borrower does to its session reaches the next") {
    Server server;
    run_for_real([&]() -> Task<> {
        co_await server.ask(session_helpers);
        const auto one = [](const std::string& conninfo) {
            return pg::pool(conninfo, {.maximum = 1});
        };
        co_await try_each_change(one(server.conninfo), false);
        co_await try_each_change(one(server.conninfo), true);
        const std::vector<std::string> script{"SET work_mem = '7MB'", "PREPARE ours AS SELECT 1"};
        co_await try_each_change(pool_opened_with(server.conninfo, script), true);
        const std::string proxy = co_await server.pgbouncer(true);
        co_await try_each_change(one(proxy), true);
    });
}

TEST_CASE("behind a proxy a pool does not keep what another client has left in a session") {
    Server server;
    run_for_real([&]() -> Task<> {
        const std::string proxy = co_await server.pgbouncer();
        auto careless = (co_await pg::connect(proxy)).value();
        co_await must(careless, "SET ROLE pg_monitor");
        const auto pool = pg::pool(proxy + " application_name=ours", {.maximum = 1});
        co_await borrow(pool, "SELECT");
        const std::string seen =
            co_await borrow(pool, "SELECT current_user || current_setting('application_name')");
        CHECK(seen == "lendours");
    });
}

TEST_CASE("a reset that fails is done again before anything of the next borrower's runs") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1});
    run_for_real([&]() -> Task<> {
        co_await server.ask("CREATE TABLE visits (timeout text)");
        auto lease = (co_await pool.acquire()).value();
        // Dropping these takes longer than that.
        co_await must(
            lease.resource(),
            "DO $$ BEGIN FOR i IN 1..200 LOOP EXECUTE format('CREATE TEMP TABLE t%s (n text)', i); "
            "END LOOP; END $$");
        co_await must(lease.resource(), "SET statement_timeout = 1");
        lease.give_back();
        co_await borrow(pool, "INSERT INTO visits VALUES (current_setting('statement_timeout'))");
        const std::string seen = co_await server.ask("SELECT array_agg(timeout) FROM visits");
        CHECK(seen == "{0}");
        CHECK(pool.stats().opened == 1);
    });
}

TEST_CASE("a borrower whose first statement fails still has a session that was reset") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1});
    const pg::Statement set_role("SET ROLE pg_monitor");
    run_for_real([&]() -> Task<> {
        for (const char* opening :
             std::array{"SELECT 1 / 0", "VACUUM pg_am", "BEGIN ISOLATION LEVEL SERIALIZABLE"}) {
            co_await borrow(pool, set_role);
            auto lease = (co_await pool.acquire()).value();
            const pg::Error error = co_await refusal(lease.resource(), opening);
            CHECK(error.message() == (mentions(opening, "/") ? "division by zero" : "none"));
            const std::string user =
                co_await first<std::string>(lease.resource(), "SELECT current_user");
            CHECK(user == "lend");
            lease.give_back();
        }
    });
}

TEST_CASE("locks are freed at give-back though no borrower follows") {
    const Server server;
    const auto pool = pg::pool(server.conninfo + " application_name=locker", {.maximum = 1});
    const auto lock = [](pg::Connection& db) -> Task<> {
        co_await must(db, "SELECT pg_advisory_lock(1)");
        co_await must(db, "BEGIN");
        co_await must(db, "SELECT pg_advisory_xact_lock(2)");
    };
    const char* const is_at_rest =
        "SELECT state = 'idle' AND NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory') "
        "FROM pg_stat_activity WHERE application_name = 'locker'";
    // The pool's home stops running at once, and then goes on.
    run(pool.with(lock)).value();
    std::jthread([&] { CHECK(run(server.until(is_at_rest).within(patience))); }).join();
    run_for_real([&]() -> Task<> {
        (co_await pool.with(lock)).value();
        co_await server.until(is_at_rest);
    });
    CHECK(pool.stats().opened == 1);
}

TEST_CASE("what open has set or made is there for the hundredth borrower") {
    const Server server;
    const std::vector<std::string> settings{"SET search_path = \"Shop's\", public",
                                            "SET app.tenant = 'é; --'",
                                            "SELECT enter_region()",
                                            "INSERT INTO logins VALUES (1)",
                                            "SET log_statement = 'ddl'",
                                            "SET app.scope = ''",
                                            "SET ROLE clerk"};
    std::vector<std::string> objects = settings;
    objects.insert(objects.end(),
                   {"PREPARE \"Ours\" AS SELECT 1", "CREATE TEMP TABLE scratch (n int)",
                    "CREATE TEMP TABLE rates AS SELECT 7 n", "SELECT pg_advisory_lock(5)"});
    const char* const look =
        "SELECT concat_ws('|', current_user, current_setting('search_path'), "
        "current_setting('app.tenant'), current_setting('app.region'), "
        "current_setting('log_statement') || current_setting('app.scope'))";
    const std::array changes{"RESET ROLE", "SET search_path = other", "SET app.tenant = 9",
                             "RESET ALL", "SELECT 1 / 0"};
    run_for_real([&]() -> Task<> {
        co_await server.ask("CREATE ROLE clerk");
        co_await server.ask("ALTER DATABASE postgres SET app.scope = 'all'");
        co_await server.ask("CREATE TABLE logins (n int)");
        co_await server.ask(
            "CREATE FUNCTION enter_region() RETURNS text LANGUAGE sql AS "
            "$$ SELECT set_config('app.region', 'north', false) $$");
        const auto plain = pool_opened_with(server.conninfo, settings);
        const auto rich = pool_opened_with(server.conninfo, objects);
        for (const pg::Pool& pool : std::array{plain, rich}) {
            for (std::size_t i = 0; i < 50; ++i) {
                co_await borrow(pool, changes.at(i % changes.size()));
                const std::string seen = co_await borrow(pool, look);
                REQUIRE(seen == "clerk|\"Shop's\", public|é; --|north|ddl");
            }
        }
        const int logins = co_await server.ask<int>("SELECT count(*) FROM logins");
        CHECK(logins == 2);

        const char* const look_at_objects =
            "SELECT concat_ws('|', (SELECT array_agg(name) FROM pg_prepared_statements), "
            "(SELECT count(*) FROM scratch), (SELECT sum(n) FROM rates), to_regclass('theirs'), "
            "(SELECT array_agg(objid) FROM pg_locks WHERE locktype = 'advisory'))";
        // The first two can be put back. After the others, the connection is replaced.
        const std::array damage{"INSERT INTO scratch VALUES (1)",
                                "PREPARE theirs AS SELECT 2",
                                "DEALLOCATE ALL",
                                "UPDATE rates SET n = 8",
                                "CREATE TEMP TABLE theirs ()",
                                "SELECT pg_advisory_lock(6)"};
        for (std::size_t i = 0; i < damage.size(); ++i) {
            CAPTURE(damage.at(i));
            const std::string done = co_await borrow(rich, damage.at(i));
            CHECK(done.empty());
            co_await borrow(rich, "SELECT");
            co_await server.until("SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory'");
            const std::string seen = co_await borrow(rich, look_at_objects);
            CHECK(seen == "{Ours}|0|7|{5}");
            CHECK(std::cmp_equal(rich.stats().opened, std::max<std::size_t>(i, 1)));
        }
    });
}

TEST_CASE("libpq's own calls find the session reset and inside their transaction") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1});
    const auto exec = [](pg::Connection& db, const char* sql) {
        const std::shared_ptr<PGresult> rows(PQexec(db.native_handle(), sql), PQclear);
        return std::string(PQntuples(rows.get()) > 0 ? PQgetvalue(rows.get(), 0, 0)
                                                     : PQresultErrorMessage(rows.get()));
    };
    run_for_real([&]() -> Task<> {
        co_await borrow(pool, "CREATE TABLE t (n int)");
        co_await borrow(pool, pg::Statement("SET ROLE pg_monitor"));
        for (int round = 0; round < 2; ++round) {
            auto lease = (co_await pool.acquire()).value();
            pg::Connection& db = lease.resource();
            const auto undone = co_await db.transaction([&]() -> Task<pg::Result<void>> {
                CHECK(exec(db, "INSERT INTO t VALUES (1) RETURNING current_user") == "lend");
                co_return fail(pg::Error("no"));
            });
            CHECK(exec(db, "SELECT count(*) FROM t") == "0");
            (co_await db.query(pg::Statement("SELECT"))).value();
            const std::shared_ptr<PGresult> prepared(
                PQprepare(db.native_handle(), "mine", "SELECT", 0, nullptr), PQclear);
            CHECK(PQresultStatus(prepared.get()) == PGRES_COMMAND_OK);
            CHECK(exec(db, "SET ROLE pg_monitor").empty());
            lease.give_back();
        }
        CHECK(pool.stats().opened == 1);
    });
}

TEST_CASE("a reset, a BEGIN and a prepare wait for no answer of their own") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        const auto pool = pg::pool(relay.conninfo, {.maximum = 1, .check_after = forever});
        const pg::Statement marked("SELECT $1");
        co_await borrow(pool, "SELECT");
        // The next borrower comes at once, before the reset's Sync, and after it.
        for (const auto pause : std::array{0ms, 2ms, 40ms}) {
            for (int kind = 0; kind < 3; ++kind) {
                auto lease = (co_await pool.acquire()).value();
                co_await must(lease.resource(), "SET ROLE pg_monitor");
                co_await must(lease.resource(), "BEGIN");
                relay.hold_answers_until = "marked";
                lease.give_back();
                co_await sleep(pause);
                const auto work = [&](pg::Connection& db) -> Task<pg::Result<pg::Rows>> {
                    if (kind == 0) co_return co_await db.query("SELECT 'marked'");
                    if (kind == 1) co_return co_await db.query(marked, "marked");
                    co_return co_await db.transaction([&] { return db.query(marked, "marked"); });
                };
                const pg::Rows rows = (co_await pool.with(work)).value();
                CHECK(rows.get<std::string>(0, 0).value() == "marked");
            }
        }
        CHECK(pool.stats().opened == 1);
    });
}

TEST_CASE("Reset::transaction leaves the rest of a session alone") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1}, {.reset = pg::Reset::transaction});
    run_for_real([&]() -> Task<> {
        co_await borrow(pool, "SET ROLE pg_monitor");
        const std::string user = co_await borrow(pool, "SELECT current_user");
        CHECK(user == "pg_monitor");
    });
}

}  // namespace lend::test::postgres_rules
