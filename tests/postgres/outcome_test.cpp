// Statements that get no answer: what their callers are told, and what becomes of them.

#include <array>
#include <stop_token>
#include <string>

#include "postgres/relay.hpp"
#include "postgres/server.hpp"

namespace lend::test::postgres_rules {

constexpr const char* is_sleeping =
    "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
constexpr const char* is_nobody_sleeping =
    "SELECT count(*) = 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

/// A user's own error, made from lend's.
struct ShopError {
    ShopError(const pg::Error& error) : is_unknown(error.is_outcome_unknown()) {}
    ShopError(const PoolError<pg::Error>& error) : ShopError(pg::Error(error)) {}
    ShopError(Errc) {}

    bool is_unknown = false;
};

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

TEST_CASE("any limit around work that may have stored something says so") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1});
    SchedulerGroup elsewhere(1);
    const auto hang = [](pg::Connection& db) { return db.query("SELECT pg_sleep(600)"); };
    const auto nested = [&](pg::Connection& db) -> Task<pg::Result<pg::Rows>> {
        co_return co_await on(elsewhere[0], hang(db));
    };
    const auto gives_nothing = [&](pg::Connection& db) -> Task<> { (co_await hang(db)).value(); };
    const auto gives_own = [&](pg::Connection& db) -> Task<Result<void, ShopError>> {
        co_await gives_nothing(db);
        co_return {};
    };
    const auto in_transaction = [&](pg::Connection& db) { return db.transaction(hang); };
    const auto after_commit = [&](pg::Connection& db) -> Task<pg::Result<pg::Rows>> {
        (co_await db.transaction([&] { return db.query("CREATE TABLE t ()"); })).value();
        co_return co_await in_transaction(db);
    };
    const auto larger = [&]() -> Task<pg::Result<pg::Rows>> { co_return co_await pool.with(hang); };
    // Cancels it once the server is running its statement, and sees that statement end.
    const auto cut = [&]<class D>(D wait) -> Task<typename D::Value::error_type> {
        std::stop_source stop;
        const auto stopper = [&]() -> Task<> {
            co_await server.until(is_sleeping);
            stop.request_stop();
        };
        auto ends = co_await all(wait.cancel_on(stop.get_token()), stopper());
        co_await server.until(is_nobody_sleeping);
        co_return std::get<0>(ends).error();
    };
    run_for_real([&]() -> Task<> {
        pg::Error error = co_await cut(pool.with(hang));
        CHECK((error.is_outcome_unknown() && error.code() == Errc::cancelled));
        CHECK(error.message() == "the outcome of the statement is unknown: cancelled");
        error = co_await cut(pool.with(nested).within(patience));
        CHECK(error.is_outcome_unknown());
        error = co_await cut(pool.with(gives_nothing));
        CHECK((error.is_outcome_unknown() && error.code() == Errc::cancelled));
        const ShopError own = co_await cut(pool.with(gives_own).within(patience));
        CHECK(own.is_unknown);
        error = co_await cut(larger());
        CHECK(error.is_outcome_unknown());
        error = co_await cut(pool.with(after_commit));
        CHECK(error.message() == "the outcome of the work is unknown: cancelled");
        error = co_await cut(pool.with(in_transaction));
        CHECK(error.message() == "cancelled");

        auto lease = (co_await pool.acquire()).value();
        const auto unserved = co_await pool.with(hang).within(1ms);
        CHECK_FALSE(unserved.error().is_outcome_unknown());
        const auto late = co_await hang(lease.resource()).within(1ms);
        CHECK((late.error().is_outcome_unknown() && late.error().code() == Errc::timed_out));
        lease.close();
    });
    std::stop_source stop;
    const std::jthread stopper([&] {
        run(server.until("SELECT count(*) > 0 FROM pg_stat_activity WHERE query = $1",
                         "SELECT pg_sleep(599)"));
        stop.request_stop();
    });
    const auto waited =
        pool.with([](pg::Connection& db) { return db.query("SELECT pg_sleep(599)"); })
            .cancel_on(stop.get_token())
            .wait();
    CHECK(waited.error().is_outcome_unknown());
    CHECK(pool.stats().opened == 1);  // each was stopped, and its connection kept
}

TEST_CASE("work runs again only if nothing of it can have been stored") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        co_await server.ask("CREATE TABLE payments (id int)");
        std::string target = relay.conninfo;
        const auto pool = pg::pool([&target] { return target; }, {.maximum = 1});
        int id = 0;
        const auto pay = [&](pg::Connection& db) {
            return db.query("INSERT INTO payments VALUES ($1)", id);
        };
        const auto pay_in_transaction = [&](pg::Connection& db) { return db.transaction(pay); };
        const auto pay_and_read = [&](pg::Connection& db) -> Task<pg::Result<pg::Rows>> {
            (co_await pay(db)).value();
            co_return co_await db.transaction([&db] { return db.query("SELECT 'balance'"); });
        };
        const auto other = pg::pool(server.conninfo);
        const auto pay_elsewhere_and_read = [&](pg::Connection& db) -> Task<pg::Result<pg::Rows>> {
            (co_await other.with(pay)).value();
            co_return co_await db.transaction([&db] { return db.query("SELECT 'balance'"); });
        };
        // Gives how often the payment was stored, and "?" if its caller was left in doubt.
        const auto attempt = [&](auto work, const char* unanswered,
                                 auto may_repeat) -> Task<std::string> {
            co_await borrow(pool, "SELECT");
            co_await until([&] { return pool.idle_count() == 1; });
            ++id;
            relay.lose_answer_to = unanswered;
            const pg::Result<pg::Rows> paid = co_await pool.with(work, may_repeat);
            const std::string count =
                co_await server.ask("SELECT count(*) FROM payments WHERE id = $1", id);
            co_return count + (paid ? "" : paid.error().is_outcome_unknown() ? "?" : "!");
        };
        const auto is_lost = &pg::Error::is_connection_lost;
        std::string outcome = co_await attempt(pay, "INSERT", is_lost);
        CHECK(outcome == "1?");
        outcome = co_await attempt(pay_in_transaction, "INSERT", is_lost);
        CHECK(outcome == "1");
        outcome = co_await attempt(pay_and_read, "balance", is_lost);
        CHECK(outcome == "1?");
        outcome = co_await attempt(pay_elsewhere_and_read, "balance", is_lost);
        CHECK(outcome == "1?");
        outcome = co_await attempt(pay, "INSERT", &pg::Error::is_outcome_unknown);
        CHECK(outcome == "2");

        // The second run finds no server, which says nothing of the first.
        co_await until([&] { return pool.idle_count() == 1; });
        target = server.conninfo + " password=wrong";
        relay.lose_answer_to = "INSERT";
        const auto again = co_await pool.with(pay, &pg::Error::is_outcome_unknown);
        CHECK((again.error().is_outcome_unknown() && again.error().code() == Errc::open_failed));
    });
}

TEST_CASE("a lone connection stops a query that nobody waits for and can go on") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (n int)");
        const char* const slow_write = "INSERT INTO t SELECT 1 FROM pg_sleep(600)";
        co_await race(db.query(slow_write), server.until(is_sleeping));
        co_await server.until(is_nobody_sleeping);
        const int count = co_await first<int>(db, "SELECT count(*) FROM t");
        CHECK(count == 0);

        // A transaction that is unwound between two statements lets go of its locks.
        const auto lock_and_wait = [&]() -> Task<> {
            co_await must(db, "LOCK TABLE t");
            co_await sleep(forever);
        };
        co_await race(
            db.transaction(lock_and_wait),
            server.until("SELECT count(*) > 0 FROM pg_locks WHERE relation = 't'::regclass"));
        co_await server.ask("SELECT FROM t");

        co_await race(db.query(slow_write), server.until(is_sleeping));
        db = (co_await pg::connect(server.conninfo)).value();
        co_await server.until(is_nobody_sleeping);
    });
}

TEST_CASE("no commit stores a statement whose caller was told that it had timed out") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        auto db = (co_await pg::connect(relay.conninfo)).value();
        co_await must(db, "CREATE TABLE t (n int)");
        co_await must(db, "BEGIN");
        relay.hold_answers_until = "never";
        co_await race(db.query("INSERT INTO t VALUES (1)"),
                      server.until("SELECT count(*) > 0 FROM pg_stat_activity WHERE state = 'idle "
                                   "in transaction' AND query LIKE 'INSERT%'"));
        relay.hold_answers_until.clear();
        const pg::Error error = co_await refusal(db, "COMMIT");
        CHECK(error.sqlstate() == "25P02");
    });
}

TEST_CASE("a transaction does not commit without a statement that never reached the server") {
    const Server server;
    const auto pool = pg::pool(server.conninfo, {.maximum = 1});
    run_for_real([&]() -> Task<> {
        auto admin = (co_await pg::connect(server.conninfo)).value();
        co_await must(admin, "CREATE TABLE t (n text)");
        for (const bool is_refused : std::array{true, false}) {
            // The next reset waits for this lock, with BEGIN and the statement behind it.
            auto lease = (co_await pool.acquire()).value();
            co_await must(lease.resource(), "CREATE TEMP TABLE child () INHERITS (t)");
            co_await must(admin, "BEGIN");
            if (!is_refused) co_await must(admin, "LOCK pg_inherits");
            lease.give_back();
            const auto body = [&](pg::Connection& db) -> Task<> {
                const std::string text = is_refused ? std::string(1, '\0') : "debit";
                const auto debit =
                    co_await db.query("INSERT INTO t VALUES ($1)", text).within(50ms);
                CHECK_FALSE(debit);
                co_await sleep(50ms);
                co_await must(admin, "COMMIT");
                static_cast<void>(co_await db.query("INSERT INTO t VALUES ('credit')"));
            };
            const auto done =
                co_await pool.with([&](pg::Connection& db) { return db.transaction(body); });
            REQUIRE_FALSE(done);
            CHECK(done.error().sqlstate() == "25P02");
        }
    });
}

TEST_CASE("a statement that was half sent is never completed") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        co_await server.ask("CREATE TABLE uploads (size int)");
        const auto pool = pg::pool(relay.conninfo + " application_name=uploader", {.maximum = 1});
        // The one stays in libpq's buffer, and the other fits the kernel's.
        for (const std::size_t size : std::array{32UL << 20, 512UL << 10}) {
            auto lease = (co_await pool.acquire()).value();
            relay.freeze();
            const std::string text(size, 'x');
            const auto rows = co_await lease.resource()
                                  .query("INSERT INTO uploads VALUES (length($1))", text)
                                  .within(50ms);
            CHECK(rows.error().code() == Errc::timed_out);
            relay.thaw();
            lease.close();
            co_await server.until(
                "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'uploader'");
        }
        const int count = co_await server.ask<int>("SELECT count(*) FROM uploads");
        CHECK(count == 0);
    });
}

TEST_CASE("a frozen server holds up no request to cancel at the one that takes its place") {
    const Server server;
    const bool keeps_address = GENERATE(false, true);
    with_relay(server, [&](Relay& relay) -> Task<> {
        std::string target = relay.conninfo;
        const PoolOptions options{
            .maximum = 6, .min_idle = 6, .hook_timeout = 100ms, .check_after = forever};
        const auto pool = pg::pool([&target] { return target; }, options);
        (co_await pool.ready()).value();
        relay.freeze();
        const auto read = [](pg::Connection& db) { return db.query("SELECT 1").within(10ms); };
        co_await scope([&](Scope& readers) -> Task<> {
            for (int i = 0; i < 6; ++i) readers.spawn(pool.with(read));
            co_return;
        });
        co_await until([&] { return pool.stats().dropped == 6; });
        keeps_address ? relay.serve_newcomers() : void(target = server.conninfo);
        pool.invalidate();
        co_await race(borrow(pool, "SELECT pg_sleep(600)"), server.until(is_sleeping));
        co_await server.until(is_nobody_sleeping);
    });
}

}  // namespace lend::test::postgres_rules
