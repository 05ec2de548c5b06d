// Pools of PostgreSQL connections, on good days and bad.

#include <array>
#include <string>
#include <vector>

#include "postgres/server.hpp"
#include "support/processes.hpp"

namespace lend::test::postgres_rules {

struct Bank {
    pg::Pool pool;
    bool open = true;
    int phase = 0;  // odd during an outage
    int committed = 0;
    int excused = 0;
    int inherited = 0;
    std::vector<std::string> unexcused{};

    Task<pg::Result<void>> transfer(int n) {
        auto lease = co_await pool.acquire();
        if (!lease) co_return fail(lease.error());
        pg::Connection& db = lease->resource();
        if (PQtransactionStatus(db.native_handle()) != PQTRANS_IDLE) ++inherited;

        // The lower row is locked first, so that there is no deadlock.
        const int low = n % 50;
        const int high = 50 + n % 47;
        const int amount = 1 + n % 9;
        auto done = co_await db.query("BEGIN");
        if (done) done = co_await db.query("UPDATE bank SET n = n - $1 WHERE id = $2", amount, low);
        if (!done) co_return fail(done.error());
        // Some walk away half done, by either door. The next COMMIT must not make that stand.
        if (n % 10 == 0) lease->give_back();
        if (n % 10 <= 1) co_return pg::Result<void>();

        done = co_await db.query("UPDATE bank SET n = n + $1 WHERE id = $2", amount, high);
        if (done) done = co_await db.query("INSERT INTO receipts VALUES ($1)", amount);
        if (done) done = co_await db.query("COMMIT");
        if (!done) co_return fail(done.error());
        ++committed;
        lease->give_back();
        co_return pg::Result<void>();
    }

    Task<> teller(int n) {
        for (; open; n += 201) {
            const int began = phase;
            const auto done = co_await transfer(n);
            if (done) continue;
            if (began % 2 == 1 || began != phase) {
                ++excused;
            } else {
                unexcused.push_back(done.error().message());
            }
            co_await sleep(100ms);
        }
    }

    Task<> trade() {
        const int goal = committed + 200;
        co_await until([&] { return committed >= goal; });
    }
};

Task<> terminate_backends(Server& server) {
    const std::string pids = co_await server.ask(
        "SELECT coalesce(array_agg(pid) FILTER (WHERE pg_terminate_backend(pid)), '{}') "
        "FROM pg_stat_activity WHERE application_name = $1",
        "bank");
    CHECK(pids != "{}");
    co_await server.until("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = ANY($1)", pids);
}

Task<> disturb(Server& server, Bank& bank) {
    for (int round = 1; round <= 3; ++round) {
        co_await bank.trade();
        CHECK(bank.excused <= 8 * (round - 1));  // at most one request for each backend
        ++bank.phase;
        co_await terminate_backends(server);
        ++bank.phase;
    }
    // A fast shutdown, then one that needs crash recovery.
    for (const char* signal : std::array{"INT", "QUIT"}) {
        co_await bank.trade();
        const int before = bank.excused;
        ++bank.phase;
        co_await server.order(signal);
        co_await until([&] { return bank.excused > before; });
        co_await server.order("start");
        co_await server.until("SELECT true");
        ++bank.phase;
    }
    co_await bank.trade();
    bank.open = false;
}

TEST_CASE("money is intact while backends are terminated and the server restarts") {
    Server server;
    const PoolOptions options{.maximum = 8, .min_idle = 8, .keepalive = 200ms};
    run_for_real([&]() -> Task<> {
        co_await server.ask("CREATE TABLE receipts (amount int)");
        co_await server.ask("CREATE TABLE bank AS SELECT generate_series(0, 99) id, 1000 n");
        Bank bank{pg::pool(server.conninfo + " application_name=bank", options)};
        co_await scope([&](Scope& tellers) -> Task<> {
            for (int n = 0; n < 200; ++n) tellers.spawn(bank.teller(n));
            co_await disturb(server, bank);
        });
        const int total = co_await server.ask<int>("SELECT sum(n) FROM bank");
        const int receipts = co_await server.ask<int>("SELECT count(*) FROM receipts");
        CAPTURE(bank.committed, bank.excused, bank.unexcused);
        CHECK(total == 100000);
        CHECK(receipts >= bank.committed);  // a COMMIT's answer may have been lost
        CHECK(bank.inherited == 0);
        CHECK(bank.unexcused.empty());

        // No caller is left, so the pool must notice the loss and refill by itself.
        co_await until([&] { return bank.pool.idle_count() == 8; });
        const auto opened = bank.pool.stats().opened;
        co_await server.order("INT");
        co_await until([&] { return bank.pool.open_count() == 0; });
        co_await server.order("start");
        co_await until([&] { return bank.pool.idle_count() == 8; });
        CHECK(bank.pool.stats().opened >= opened + 8);
        (co_await bank.pool.drain()).value();
    });
}

TEST_CASE("the next borrower gets no transaction or notification or running query") {
    const Server server;
    const pg::Reset reset = GENERATE(pg::Reset::session, pg::Reset::transaction);
    const auto pool = pg::pool(server.conninfo, {.maximum = 1}, {.reset = reset});
    run_for_real([&]() -> Task<> {
        auto lease = (co_await pool.acquire()).value();
        const int pid = pid_of(lease.resource());
        co_await must(lease.resource(), "LISTEN news");
        co_await must(lease.resource(), "NOTIFY news");
        co_await must(lease.resource(), "BEGIN");
        co_await refusal(lease.resource(), "SELECT 1 / 0");
        lease.close();

        lease = (co_await pool.acquire()).value();
        CHECK(pid_of(lease.resource()) == pid);
        co_await server.ask("NOTIFY news");
        co_await must(lease.resource(), "SELECT 1");
        CHECK(PQnotifies(lease.resource().native_handle()) == nullptr);

        co_await race(lease.resource().query("SELECT pg_sleep(600)"),
                      server.until("SELECT wait_event IS NOT DISTINCT FROM 'PgSleep' FROM "
                                   "pg_stat_activity WHERE pid = $1",
                                   pid));
        lease.give_back();
        co_await server.until("SELECT state = 'idle' FROM pg_stat_activity WHERE pid = $1", pid);

        // A backend that was terminated while it was idle costs no caller an error.
        lease = (co_await pool.acquire()).value();
        CHECK(pid_of(lease.resource()) == pid);
        lease.give_back();
        co_await server.terminate(pid);
        lease = (co_await pool.acquire()).value();
        co_await must(lease.resource(), "SELECT 1");
    });
}

TEST_CASE("a frozen server keeps no slot and a bounded number of threads") {
    Server server;
    const auto pool = pg::pool(
        server.conninfo, {.maximum = 8, .min_idle = 8, .open_timeout = 1s, .hook_timeout = 100ms});
    const auto query = [](pg::Connection& db) { return db.query("SELECT 1").within(10ms); };
    run_for_real([&]() -> Task<> {
        co_await until([&] { return pool.idle_count() == 8; });
        pool.reconfigure(
            [](PoolOptions& options) { options.min_idle = 0, options.check_after = forever; });
        const auto threads = thread_count();
        co_await server.order("freeze");
        for (int i = 0; i < 8; ++i) {
            const auto rows = co_await pool.with(query);
            CHECK(rows.error().code() == Errc::timed_out);
        }
        const auto unopened = co_await pool.with(query);
        CHECK(unopened.error().message() == "could not open a resource: timed out after 1 s");
        (co_await pool.drain()).value();
        CHECK(pool.stats().dropped == 8);
        CHECK(thread_count() <= threads + 1 + 4 + 8);  // to wait, to cancel, and to set up
    });
}

TEST_CASE("a connection is dropped once its server has left the role that was asked for") {
    Server server;
    run_for_real([&]() -> Task<> {
        // The old primary is played by a session that a reload makes read-only.
        const auto writers =
            pg::pool(server.conninfo + " target_session_attrs=read-write", {.maximum = 1});
        co_await borrow(writers, "SET default_transaction_read_only = on");
        co_await borrow(writers, "CREATE TABLE t (n int)");
        CHECK(writers.stats().opened == 1);
        co_await server.ask("ALTER ROLE lend SET default_transaction_read_only = off");
        co_await server.ask("ALTER SYSTEM SET default_transaction_read_only = on");
        co_await server.ask("SELECT pg_reload_conf()");
        int failures = 0;
        for (int writes = 0; writers.stats().opened == 1 || ++writes < 20;) {
            const std::string outcome = co_await borrow(writers, "INSERT INTO t VALUES (1)");
            failures += outcome.empty() ? 0 : 1;
            REQUIRE(failures <= 1);
        }

        const std::string port = co_await server.order("replica");
        const auto readers =
            pg::pool(server.conninfo + " target_session_attrs=standby port=" + port);
        std::string outcome = co_await borrow(readers, "SELECT pg_is_in_recovery()");
        CHECK(outcome == "t");
        co_await server.order("promote");
        co_await borrow(readers, "SELECT");
        outcome = co_await borrow(readers, "SELECT pg_is_in_recovery()");
        CHECK(mentions(outcome, "server is not in hot standby mode"));
    });
}

TEST_CASE("a callable conninfo rotates passwords and tells keys apart") {
    const Server server;
    run_for_real([&]() -> Task<> {
        co_await server.ask("CREATE ROLE app LOGIN PASSWORD 'one'");
        std::string password = "one";
        const auto pool = pg::pool([&]() -> Task<std::string> {
            co_return server.conninfo + " user=app password=" + password;
        });
        (co_await pool.acquire()).value().discard();
        co_await server.ask("ALTER ROLE app PASSWORD 'two'");
        const auto old =
            co_await pool.with([](pg::Connection& db) { return db.query("SELECT 1"); });
        CHECK((old.error().sqlstate() == "28P01" && old.error().code() == Errc::open_failed));
        password = "two";
        (co_await pool.acquire()).value().discard();

        const auto keyed = KeyedPool<std::string, pg::Connection, pg::Error>::of(
            4, PoolOptions(), pg::hooks([&](const std::string& name) {
                return server.conninfo + " dbname=" + name;
            }));
        auto lease = (co_await keyed.acquire("template1")).value();
        const std::string name =
            co_await first<std::string>(lease.resource(), "SELECT current_database()");
        CHECK(name == "template1");
    });
}

TEST_CASE("a PostgreSQL pool serves plain threads and a home that does no I/O") {
    const Server server;
    const auto double_it = [](pg::Connection& db) { return first<int>(db, "SELECT 2 * $1", 21); };
    {
        const auto pool = pg::pool(server.conninfo, {.maximum = 2});
        std::atomic<int> right = 0;
        std::vector<std::jthread> threads(4);
        for (std::jthread& thread : threads)
            thread =
                std::jthread([&] { right += pool.with(double_it).wait().value() == 42 ? 1 : 0; });
        threads.clear();
        CHECK(right == 4);
    }
    HostExecutor home([] {});
    const auto pool = pg::pool(server.conninfo, {.home = &home});
    int answer = 0;
    const Ticket ticket =
        home.start(pool.with(double_it), [&](const auto& got) { answer = got.value(); });
    CHECK(eventually([&] { return home.turn(), answer == 42; }));
}

TEST_CASE("a program may end while it is connecting to PostgreSQL") {
    const Server server;
    const auto ending = [&](const char* way) {
        return ending_of({LEND_TEST_POSTGRES_EXITING, way, server.conninfo});
    };
    for (int round = 0; round < 5; ++round)
        CHECK(ending("opening") == "connected, exited with code 0");
    CHECK(ending("destructor") == "connected, exited with code 0");
    CHECK(ending("library") == "connected, exited with code 0");
    CHECK(ending("stuck") == "timed out, still draining, exited with code 0");
    CHECK(ending("thread") == "the program is exiting, exited with code 0");
    CHECK(ending("kerberos") == "the program is exiting, exited with code 0");
}

/// Reads that go to any server, and move to another if theirs fails or is silent.
struct Readers {
    Balancer<pg::Connection, pg::Error> servers;
    std::array<int, 2> served{};  // by the primary, and by the replica
    int failed = 0;

    Task<> keep_reading() {
        const auto read = [](pg::Connection& db) {
            return db.query("SELECT pg_is_in_recovery() FROM one").within(500ms);
        };
        const auto judge = [](const pg::Error& error) {
            const bool is_unanswered = error.code() || error.sqlstate().starts_with("08");
            return is_unanswered ? OnError::retry : OnError::give_back;
        };
        for (;;) {
            const auto rows = co_await servers.with(read, judge).within(patience);
            rows ? ++served.at(rows->get<bool>(0, 0).value() ? 1 : 0) : ++failed;
            co_await sleep(2ms);
        }
    }

    /// Until it has served so many in a row.
    Task<> until_served_by(std::size_t server, int count) {
        std::array<int, 2> start = served;
        co_await until([&] {
            if (served.at(1 - server) != start.at(1 - server)) start = served;
            return served.at(server) >= start.at(server) + count;
        });
    }
};

Task<bool> has_caught_up(pg::Connection& db) {
    const auto rows =
        co_await db.query("SELECT pg_last_wal_receive_lsn() - pg_last_wal_replay_lsn() < 100000");
    co_return rows && rows->get<bool>(0, 0).value_or(false);
}

TEST_CASE("no read fails while a replica behind a balancer is frozen and killed and lags") {
    Server server;
    run_for_real([&]() -> Task<> {
        co_await server.ask("CREATE TABLE one AS SELECT 1");
        const std::string replica = server.conninfo + " port=" + co_await server.order("replica");
        Readers readers;
        readers.servers.add(pg::pool(server.conninfo, {.name = "primary"}), {.tier = 1});
        readers.servers.add(pg::pool(replica, {.name = "replica"}), {.healthy = has_caught_up});
        const auto tell_replica = [&](const char* sql) -> Task<> {
            auto db = (co_await pg::connect(replica)).value();
            (co_await db.query(sql)).value();
        };

        co_await scope([&](Scope& load) -> Task<> {
            for (int i = 0; i < 8; ++i) load.spawn(readers.keep_reading());
            for (const bool freezes : std::array{true, false}) {
                co_await readers.until_served_by(1, 200);
                co_await server.order(freezes ? "freeze" : "QUIT");
                co_await readers.until_served_by(0, 200);
                co_await server.order(freezes ? "thaw" : "start");
            }
            co_await readers.until_served_by(1, 200);
            co_await tell_replica("SELECT pg_wal_replay_pause()");
            co_await server.ask("CREATE TABLE many AS SELECT generate_series(1, 20000)");
            co_await readers.until_served_by(0, 200);
            CHECK(mentions(readers.servers.describe(), "its test has failed\n"));
            co_await tell_replica("SELECT pg_wal_replay_resume()");
            co_await readers.until_served_by(1, 200);
            load.cancel();
        });
        CHECK(readers.failed == 0);
    });
}

}  // namespace lend::test::postgres_rules
