// A search: borrowers change their sessions, fail, time out and are cancelled at random, while
// backends are terminated and the schema is migrated. LEND_TEST_SEEDS says how many seeds to try.

#include <cstdlib>
#include <map>
#include <random>
#include <stop_token>
#include <string>
#include <vector>

#include "postgres/server.hpp"
#include "postgres/session_changes.hpp"

namespace lend::test::postgres_rules {

class Borrowers {
public:
    Borrowers(const Server& server, const std::string& conninfo, unsigned seed)
        : server_(server),
          conninfo_(conninfo),
          is_proxied_(conninfo != server.conninfo),
          pool_(pg::pool(conninfo + " application_name=borrower", {.maximum = 3})),
          random_(seed) {}

    Task<> run() {
        co_await server_.ask("TRUNCATE writes");
        {
            auto db = (co_await pg::connect(conninfo_)).value();
            fresh_ = co_await first<std::string>(db, describe_session);
        }
        co_await scope([this](Scope& tasks) -> Task<> {
            for (int i = 0; i < 6; ++i) tasks.spawn(keep_borrowing());
            co_await disturb();
        });
        // The pool is still open.
        co_await server_.until(
            "SELECT NOT EXISTS (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE "
            "backend_type = 'client backend' AND pid <> pg_backend_pid())");
        auto db = (co_await pg::connect(server_.conninfo)).value();
        const pg::Rows stored = (co_await db.query("SELECT id FROM writes")).value();
        std::map<int, int> copies;
        for (std::size_t i = 0; i < stored.size(); ++i) ++copies[stored.get<int>(i, 0).value()];
        for (const auto& [id, told] : writes_) {
            CAPTURE(id, told);
            CHECK(copies[id] <= (told == "done" || told == "unknown" ? 1 : 0));
            CHECK(copies[id] >= (told == "done" ? 1 : 0));
        }
    }

private:
    using Done = pg::Result<pg::Rows>;

    [[nodiscard]] bool one_in(unsigned count) { return random_() % count == 0; }
    [[nodiscard]] Duration moment() { return random_() % 4000 * 1us; }

    /// Mostly in full. Otherwise under a limit, or a token, that may well cut it short.
    template <class Wait>
    Task<Done> perhaps_cut(Wait wait) {
        if (!one_in(3)) co_return co_await std::move(wait);
        const Duration time = moment();
        if (one_in(2)) co_return co_await wait.within(time);
        std::stop_source stop;
        const auto stopper = [&]() -> Task<> {
            co_await sleep(time);
            stop.request_stop();
        };
        auto ends = co_await all(wait.cancel_on(stop.get_token()), stopper());
        co_return std::move(std::get<0>(ends));
    }

    /// False if it has failed, which only a disturbance excuses.
    static bool is_answered(const Done& rows) {
        if (rows) return true;
        const pg::Error& error = rows.error();
        CAPTURE(error.message(), error.sqlstate());
        CHECK((error.code() || error.is_connection_lost() || error.is_outcome_unknown()));
        return false;
    }

    /// Each result carries what is needed to tell whether it is right for the schema of its moment.
    Task<> read(pg::Connection& db) {
        static const pg::Statement all_columns("SELECT * FROM shifting");
        static const pg::Statement store_number(
            "INSERT INTO widening (amount) VALUES ($1) RETURNING amount::text, "
            "pg_typeof(amount)::text");
        const auto kind = random_() % 4;
        if (kind == 0) {
            const Done rows = co_await perhaps_cut(db.query(describe_session));
            if (is_answered(rows)) CHECK(rows->get<std::string>(0, 0).value() == fresh_);
        } else if (kind == 1) {
            const Done rows = co_await perhaps_cut(db.query(all_columns));
            if (is_answered(rows)) CHECK(rows->get<std::size_t>(0, 0).value() == rows->columns());
        } else {
            auto query = kind == 2 ? db.query(store_number, 1234567.89)
                                   : db.query(
                                         "INSERT INTO widening (at) VALUES ($1) RETURNING "
                                         "at::text, pg_typeof(at)::text",
                                         "2030-01-02 03:04:05");
            const Done rows = co_await perhaps_cut(std::move(query));
            static const std::map<std::string, std::string> by_type{
                {"real", "1.2345679e+06"},
                {"double precision", "1234567.89"},
                {"date", "2030-01-02"},
                {"timestamp without time zone", "2030-01-02 03:04:05"}};
            if (is_answered(rows))
                CHECK(rows->get<std::string>(0, 0).value() ==
                      by_type.at(rows->get<std::string>(0, 1).value()));
        }
    }

    Task<Done> write(pg::Connection& db, int id) {
        static const pg::Statement insert(
            "INSERT INTO writes SELECT $1 + 0 / $2 FROM pg_sleep($3)");
        const int divisor = one_in(8) ? 0 : 1;
        const auto once = [&] { return db.query(insert, id, divisor, one_in(2) ? 0.002 : 0.0); };
        if (one_in(2)) co_return co_await once();
        co_return co_await db.transaction([&]() -> Task<Done> {
            Done rows = co_await db.query("SET LOCAL app.tenant = 7");
            if (rows) rows = co_await db.query("SELECT pg_advisory_xact_lock($1)", id + 100);
            if (rows) rows = co_await perhaps_cut(once());
            // A careless body asks for a commit all the same.
            if (!rows && one_in(2)) careless_[id] = true, rows = co_await db.query("SELECT");
            co_return rows;
        });
    }

    void note(int id, const Done& rows) {
        writes_[id] = !rows && rows.error().is_outcome_unknown() ? "unknown"
                      : !rows                                    ? rows.error().message()
                      : careless_[id]                            ? "denied inside"
                                                                 : "done";
    }

    Task<> borrow_by_hand(int id) {
        auto acquired = co_await pool_.acquire();
        if (!acquired) co_return;  // its backend was terminated as it opened
        Lease<pg::Connection>& lease = *acquired;
        pg::Connection& db = lease.resource();
        for (auto reads = random_() % 3; reads > 0; --reads) co_await read(db);
        if (one_in(2)) {
            const Done rows = co_await perhaps_cut(write(db, id));
            note(id, rows);
        }
        for (auto changes = is_proxied_ ? 0 : random_() % 4; changes > 0; --changes) {
            const char* const change = session_changes.at(random_() % session_changes.size());
            static_cast<void>(co_await perhaps_cut(db.query(change)));
        }
        if (one_in(100)) static_cast<void>(db.native_handle());
        one_in(2) ? lease.give_back() : lease.close();
    }

    Task<> borrow_with(int id) {
        const auto work = [this, id](pg::Connection& db) -> Task<Done> {
            careless_[id] = false;
            Done rows = co_await write(db, id);
            if (!rows || one_in(2)) co_return rows;
            co_return co_await db.transaction([&db] { return db.query("SELECT pg_sleep(0.002)"); });
        };
        const Done rows = co_await perhaps_cut(pool_.with(work, &pg::Error::is_connection_lost));
        note(id, rows);
    }

    Task<> keep_borrowing() {
        while (last_id_ < leases) {
            const int id = ++last_id_;
            auto borrowing = one_in(3) ? borrow_with(id) : borrow_by_hand(id);
            co_await std::move(borrowing);
            const Duration pause = one_in(4) ? moment().to_chrono() * 4 : 0ns;
            co_await sleep(pause);
        }
    }

    Task<> disturb() {
        auto db = (co_await pg::connect(server_.conninfo)).value();
        while (last_id_ < leases) {
            co_await sleep(moment().to_chrono() * 8);
            // PgBouncer 1.18 dies if a backend ends while a request to cancel is on its way there.
            const char* const sql =
                !is_proxied_ && one_in(3)
                    ? "SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity "
                      "WHERE application_name = 'borrower' ORDER BY state_change DESC LIMIT 1) one"
                    : "CALL migrate()";
            co_await must(db, sql);
        }
    }

    static constexpr int leases = 300;

    const Server& server_;
    const std::string conninfo_;
    const bool is_proxied_;
    const pg::Pool pool_;
    std::minstd_rand random_;
    std::string fresh_;
    int last_id_ = 0;
    std::map<int, std::string> writes_;  // what the caller of each was told
    std::map<int, bool> careless_;
};

TEST_CASE("borrowers who behave at random get what a new connection gives and lose no write") {
    Server server;
    run_for_real([&]() -> Task<> {
        co_await server.ask(session_helpers);
        co_await server.ask(R"(DO $$ BEGIN
            CREATE TABLE writes (id int);
            CREATE TABLE shifting AS SELECT 1 columns;
            CREATE TABLE widening (amount real, at date);
            CREATE PROCEDURE migrate() LANGUAGE plpgsql AS '
            BEGIN
                IF (SELECT columns FROM shifting) = 1 THEN
                    ALTER TABLE shifting ADD extra int;
                    ALTER TABLE widening ALTER amount TYPE float8, ALTER at TYPE timestamp;
                ELSE
                    ALTER TABLE shifting DROP extra;
                    ALTER TABLE widening ALTER amount TYPE real, ALTER at TYPE date;
                END IF;
                UPDATE shifting SET columns = 3 - columns;
            END';
        END $$)");
    });
    const std::string proxy = run(server.pgbouncer());
    const char* const asked = std::getenv("LEND_TEST_SEEDS");
    for (const std::string& conninfo : {server.conninfo, proxy}) {
        for (unsigned seed = 1; seed <= (asked != nullptr ? std::stoul(asked) : 2); ++seed) {
            CAPTURE(seed, conninfo == proxy);
            Borrowers borrowers(server, conninfo, seed);
            run_for_real([&] { return borrowers.run(); });
        }
    }
}

}  // namespace lend::test::postgres_rules
