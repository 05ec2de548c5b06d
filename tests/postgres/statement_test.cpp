// What is prepared, and what becomes of it when the schema changes.

#include <array>
#include <string>
#include <vector>

#include "postgres/server.hpp"

namespace lend::test::postgres_rules {

TEST_CASE("nothing is prepared unasked, so literals and types are read anew") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1});
    run_for_real([&]() -> Task<> {
        const std::string earlier = co_await borrow(pool, "SELECT 'now'::timestamptz");
        const std::string later = co_await borrow(pool, "SELECT 'now'::timestamptz");
        CHECK(earlier != later);

        co_await server.ask("CREATE TABLE t (at date, amount real)");
        const char* const insert =
            "INSERT INTO t VALUES ($1, $2) RETURNING at::text || ' ' || amount";
        co_await borrow(pool, insert, "2030-01-02 03:04:05", 1234567.89);
        co_await server.ask("ALTER TABLE t ALTER at TYPE timestamp, ALTER amount TYPE float8");
        const std::string stored = co_await borrow(pool, insert, "2030-01-02 03:04:05", 1234567.89);
        CHECK(stored == "2030-01-02 03:04:05 1234567.89");

        const std::string count =
            co_await borrow(pool, "SELECT count(*) FROM pg_prepared_statements");
        CHECK(count == "0");
    });
}

TEST_CASE("a statement is prepared once, under a name that its text and types decide") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1});
    const auto other = pg::pool(server.conninfo, {.maximum = 1});
    const pg::Statement echo("SELECT $1");
    const char* const listing =
        "SELECT string_agg(name || ' ' || generic_plans + custom_plans, ' ' ORDER BY prepare_time) "
        "FROM pg_prepared_statements WHERE statement = 'SELECT $1'";
    run_for_real([&]() -> Task<> {
        // Enough that the reset, too, comes to be prepared.
        for (int i = 0; i < 300; ++i) {
            const std::string echoed = co_await borrow(pool, echo, i);
            REQUIRE(echoed == std::to_string(i));
        }
        co_await borrow(pool, echo, "text");
        co_await borrow(other, pg::Statement("SELECT $1"), 7);
        const std::string both = co_await borrow(pool, listing);
        const std::string one = co_await borrow(other, listing);
        const std::string name = one.substr(0, one.find(' '));
        CHECK(both.starts_with(name + " 300 lend_"));
        CHECK((both.ends_with(" 1") && both.rfind(name) == 0));

        co_await server.ask("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DEALLOCATE ALL'");
        co_await borrow(pool, "SELECT wipe()");
        const std::string echoed = co_await borrow(pool, echo, 1);
        CHECK(echoed == "1");
        CHECK(pool.stats().opened == 1);
    });
}

TEST_CASE("a statement follows its borrower's time zone and temporary tables") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        const pg::Statement midnight("SELECT timestamptz '2030-01-01 00:00'");
        const pg::Statement in_dollars("SELECT timestamptz $$2030-01-01 00:00$$");
        for (const std::string zone : std::array{"Asia/Tokyo", "UTC"}) {
            co_await must(db, "SET TimeZone = '" + zone + "'");
            for (const pg::Statement& statement : std::array{midnight, in_dollars}) {
                const pg::Rows rows = (co_await db.query(statement)).value();
                CHECK(rows.get<std::string>(0, 0).value().starts_with("2030-01-01 00:00:00+"));
            }
        }
        const pg::Statement empty("DELETE FROM t WHERE n = $1");
        co_await must(db, "CREATE TEMP TABLE earlier ()");
        co_await must(db, "CREATE TABLE t AS SELECT 1 n");
        (co_await db.query(empty, 0)).value();
        co_await must(db, "CREATE TEMP TABLE t AS SELECT 1 n");
        (co_await db.query(empty, 1)).value();
        co_await must(db,
                      "CREATE PROCEDURE shadow() LANGUAGE sql AS 'CREATE TEMP TABLE t (n int)'");
        co_await must(db, "DROP TABLE pg_temp.t");
        (co_await db.query(empty, 0)).value();
        co_await must(db, "CALL shadow()");
        (co_await db.query(empty, 1)).value();
        const int left = co_await server.ask<int>("SELECT count(*) FROM t");
        CHECK(left == 1);
    });
}

TEST_CASE("once one statement proves outdated the whole pool forgets them all") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 4});
    const pg::Statement paint("INSERT INTO cars (paint) VALUES ($1)");
    const pg::Statement date("INSERT INTO cars (at) VALUES ($1) RETURNING at");
    const auto migrate = [&](std::string type) -> Task<> {
        co_await server.ask("DROP TYPE IF EXISTS colour CASCADE");
        co_await server.ask("CREATE TYPE colour AS ENUM ('red')");
        type = "ALTER TABLE cars ADD paint colour, ALTER at TYPE " + type;
        co_await server.ask(type.c_str());
    };
    run_for_real([&]() -> Task<> {
        co_await server.ask("CREATE TABLE cars (at date)");
        co_await migrate("date");
        std::vector<Lease<pg::Connection>> leases;
        for (int i = 0; i < 4; ++i) {
            leases.push_back((co_await pool.acquire()).value());
            (co_await leases.back().resource().query(paint, "red")).value();
            (co_await leases.back().resource().query(date, "2030-01-02 03:04:05")).value();
        }
        co_await migrate("timestamp");
        pg::Connection& db = leases[0].resource();
        const auto painted = co_await db.transaction([&] { return db.query(paint, "red"); });
        CHECK(painted.value().affected() == 1);
        for (const auto& lease : leases) {
            const pg::Rows rows =
                (co_await lease.resource().query(date, "2030-01-02 03:04:05")).value();
            CHECK(rows.get<std::string>(0, 0).value() == "2030-01-02 03:04:05");
        }
        const int count = co_await server.ask<int>("SELECT count(paint) FROM cars");
        CHECK(count == 1);
    });
}

TEST_CASE("a prepared statement that fails as it runs is not run again") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE SEQUENCE runs");
        const pg::Statement divide("SELECT nextval('runs') / $1");
        (co_await db.query(divide, 1)).value();
        const auto refused = co_await db.query(divide, 0);
        CHECK(refused.error().sqlstate() == "22012");
        const int runs = co_await first<int>(db, "SELECT lastval()");
        CHECK(runs == 2);
    });
}

TEST_CASE("behind PgBouncer a statement runs its own SQL on whichever session it reaches") {
    Server server;
    const pg::Statement select("SELECT id FROM t WHERE id = $1");
    const pg::Statement erase("DELETE FROM t WHERE id = $1");
    const pg::Options options{.statement_cache = 256};
    run_for_real([&]() -> Task<> {
        co_await server.ask("CREATE TABLE t AS SELECT generate_series(1, 3) id");
        const std::string proxy = co_await server.pgbouncer();
        auto a = (co_await pg::connect(proxy, options)).value();
        auto b = (co_await pg::connect(proxy, options)).value();
        // Each client begins on a server connection of its own, as under any load.
        co_await must(a, "BEGIN");
        co_await must(b, "BEGIN");
        (co_await a.query(select, 1)).value();
        (co_await b.query(erase, 0)).value();
        co_await must(a, "COMMIT");
        co_await must(b, "COMMIT");
        for (int id = 1; id <= 3; ++id) {
            const pg::Rows rows = (co_await a.query(select, id)).value();
            CHECK(rows.get<int>(0, 0).value() == id);
        }
    });
}

TEST_CASE("a statement cache is bounded and follows the schema") {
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

}  // namespace lend::test::postgres_rules
