// stream, copy_out and copy_in.

#include <stdexcept>
#include <stop_token>
#include <thread>

#include "postgres/server.hpp"

namespace lend::test::postgres_rules::flows {

using Count = pg::Result<std::size_t>;

/// Gives `text` in pieces of `size`.
auto pieces_of(std::string text, std::size_t size) {
    return [text = std::move(text), size, at = std::size_t{0}]() mutable {
        return text.substr(std::exchange(at, std::min(at + size, text.size())), size);
    };
}

TEST_CASE("a stream gives every row once and in order, a part at a time") {
    const Server server;
    pg::Connection db = run(pg::connect(server.conninfo + " options=-cDateStyle=German")).value();
    int next = 1;
    int parts = 0;
    const auto take = [&](const pg::Rows& rows) -> Task<> {
        ++parts;
        using Day = std::chrono::sys_days;
        for (const auto& [n, text, day] : rows.as<int, std::optional<std::string>, Day>().value()) {
            const std::optional<std::string> expected =
                n % 3 == 0 ? std::nullopt : std::optional(std::string(n % 3 == 1 ? 0 : 5, 'x'));
            if (n == next && text == expected && day == Day(std::chrono::days(n))) ++next;
        }
        co_await yield();
    };
    const pg::Statement series(
        "SELECT n, (ARRAY[NULL, '', 'xxxxx'])[n % 3 + 1], date '1970-01-01' + n FROM "
        "generate_series(1, $1) n");
    CHECK(run(db.stream(series, take, 10'000)).value() == 10'000);
    CHECK((next == 10'001 && parts >= 10));
    CHECK((run(db.stream(series, take, 0)).value() == 0 && db.is_clean()));
    CHECK(run(db.stream("SELECT FROM generate_series(1, 3)", [](const pg::Rows&) {})).value() == 3);
}

TEST_CASE("what copy_out gives, copy_in takes, however it is cut") {
    const Server server;
    pg::Connection db = run(pg::connect(server.conninfo)).value();
    run(db.execute(
            R"(CREATE TABLE a AS SELECT n, repeat(E'"\n,\\', CASE n WHEN 7 THEN 100000 ELSE n % 5 END) s FROM generate_series(1, 5000) n;
                      CREATE TABLE b (LIKE a))"))
        .value();
    std::string all;
    CHECK(run(db.copy_out("COPY a TO STDOUT CSV", [&all](std::string_view part) {
              all += part;
          })).value() == 5000);
    for (const std::size_t size : {std::size_t{13}, all.size()}) {
        run(db.execute("TRUNCATE b")).value();
        const auto pieces = pieces_of(all, size);
        CHECK(run(db.copy_in("COPY b FROM STDIN CSV", pieces)).value() == 5000);
        CHECK(run(server.ask<int>("SELECT count(*) FROM (TABLE a INTERSECT TABLE b) same")) ==
              5000);
    }
    const auto nothing = pieces_of("", 1);
    CHECK(run(db.copy_in("COPY b FROM STDIN", nothing)).value() == 0);
}

TEST_CASE("a slow reader holds its server back, and a slow server its writer") {
    const Server server;
    run_for_real([&]() -> Task<> {
        pg::Connection db = (co_await pg::connect(server.conninfo)).value();
        const auto wait_for_server = [&](const auto&) -> Task<Result<void>> {
            co_await server.until(
                "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'ClientWrite'");
            co_return fail(std::errc::broken_pipe);
        };
        const Count streamed =
            co_await db.stream("SELECT generate_series(1, 2000000000)", wait_for_server);
        const Count copied = co_await db.copy_out(
            "COPY (SELECT generate_series(1, 2000000000)) TO STDOUT", wait_for_server);
        CHECK((streamed.error().code() == std::errc::broken_pipe &&
               copied.error().code() == std::errc::broken_pipe));

        co_await must(db, "CREATE TABLE t (s text CHECK (pg_sleep(600) IS NULL))");
        std::size_t given = 0;
        const auto endless = [&given] { return ++given, std::string(100'000, 'x') + '\n'; };
        const Count late = co_await db.copy_in("COPY t FROM STDIN", endless).within(500ms);
        CHECK((late.error().code() == Errc::timed_out && !late.error().is_outcome_unknown() &&
               given < 300));
    });
}

TEST_CASE("a flow that fails or is cancelled stores nothing, and its connection serves on") {
    const Server server;
    run(server.ask("CREATE TABLE t AS SELECT 1 n"));
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 1});
    const bool is_in_transaction = GENERATE(false, true);
    std::stop_source stop;
    /// The words of the error. Inside a transaction it is ignored, and the commit must fail.
    const auto refusal_of = [&](std::function<Task<Count>(pg::Connection&)> flow) {
        stop = {};
        std::string words;
        const auto ignore = [&](pg::Connection& db) -> Task<> {
            if (is_in_transaction) co_await must(db, "INSERT INTO t VALUES (-1)");
            try {
                const Count count = co_await flow(db).cancel_on(stop.get_token());
                words = count.error().message();
            } catch (const std::runtime_error& thrown) {
                words = thrown.what();
            }
        };
        const auto work = [&](pg::Connection& db) { return db.transaction(ignore); };
        CHECK((is_in_transaction ? !run(pool.with(work)) : run(pool.with(ignore)).has_value()));
        CHECK(run(borrow(pool, list_t)) == "1");
        return words;
    };
    const std::function<Task<Result<void, std::string>>()> endings[] = {
        []() -> Task<Result<void, std::string>> { co_return fail(std::string("own words")); },
        []() -> Task<Result<void, std::string>> {
            co_return throw std::runtime_error("own words"), Result<void, std::string>();
        },
        [&stop]() -> Task<Result<void, std::string>> {
            stop.request_stop();
            co_await sleep(forever);
            co_return {};
        }};
    const auto stream = [](std::string sql, auto take) {
        return [=](pg::Connection& db) -> Task<Count> { co_return co_await db.stream(sql, take); };
    };
    const auto copy_out = [](std::string sql, auto take) {
        return
            [=](pg::Connection& db) -> Task<Count> { co_return co_await db.copy_out(sql, take); };
    };
    const auto copy_in = [](std::string sql,
                            std::function<Task<Result<std::string, std::string>>()> give) {
        return [=](pg::Connection& db) -> Task<Count> { co_return co_await db.copy_in(sql, give); };
    };
    for (const auto& end : endings) {
        const std::string words = &end == &endings[2] ? "cancelled" : "own words";
        const auto take = [&end](const auto&) { return end(); };
        int calls = 0;
        const auto give = [&]() -> Task<Result<std::string, std::string>> {
            if (++calls > 1) LEND_CO_TRY(co_await end());
            co_return std::string(70'000, '0') + "5\n";
        };
        CHECK(refusal_of(stream("DELETE FROM t RETURNING n", take)) == words);
        CHECK(refusal_of(copy_out("COPY (DELETE FROM t RETURNING n) TO STDOUT", take)) == words);
        CHECK(refusal_of(copy_in("COPY t FROM STDIN", give)) == words);
    }

    const auto drop = [](const auto&) {};
    bool has_given = false;
    const auto bad_row = [&]() -> Task<Result<std::string, std::string>> {
        co_return (has_given = !has_given) ? "5\nx\n" : "";
    };
    CHECK(mentions(refusal_of(copy_in("COPY t FROM STDIN", bad_row)), "invalid input syntax"));
    CHECK(mentions(refusal_of(copy_in("COPY none FROM STDIN", bad_row)), "does not exist"));
    CHECK(mentions(refusal_of(copy_in("DELETE FROM t", bad_row)), "copy_in takes"));
    CHECK(mentions(refusal_of(copy_in("COPY t TO STDOUT", bad_row)), "copy_in takes"));
    CHECK(mentions(refusal_of(copy_out("COPY t FROM STDIN", drop)), "copy_out takes"));
    CHECK(mentions(
        refusal_of(copy_out(
            "COPY (SELECT 1 / (9999 - n) FROM generate_series(1, 9999) n) TO STDOUT", drop)),
        "division"));
    CHECK(
        mentions(refusal_of(stream("SELECT 1 / (9999 - n) FROM generate_series(1, 9999) n", drop)),
                 "division"));
    // The server asks for data, and fails before it has read any.
    run(server.ask("CREATE VIEW v AS SELECT n FROM t"));
    CHECK(mentions(refusal_of(copy_in("COPY v FROM STDIN;", bad_row)), "cannot copy to view"));
    CHECK(mentions(refusal_of(copy_out("COPY t TO STDOUT; DELETE FROM t", drop)), "multiple"));
    CHECK(
        mentions(refusal_of(copy_out("COPY (SELECT ';--') TO STDOUT; COMMIT", drop)), "multiple"));
    CHECK(mentions(refusal_of(stream("/* all */ copy t FROM STDIN", drop)), "no COPY"));
    CHECK(pool.stats().opened == 1);
}

TEST_CASE("a flow whose server dies is a lost connection, and never a short result") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int)"));
    for (int kind = 0; kind < 3; ++kind) {
        pg::Connection db = run(pg::connect(server.conninfo)).value();
        const int pid = run(first<int>(db, "SELECT pg_backend_pid()"));
        bool is_alive = true;
        const auto take = [&](const auto&) -> Task<> {
            if (std::exchange(is_alive, false))
                co_await server.ask("SELECT pg_terminate_backend($1)", pid);
        };
        const auto give = [&]() -> Task<std::string> {
            co_await take(0);
            co_return std::string(100'000, '0') + '\n';
        };
        const Count count =
            kind == 0 ? run(db.stream("SELECT generate_series(1, 2000000000)", take))
            : kind == 1
                ? run(db.copy_out("COPY (SELECT generate_series(1, 2000000000)) TO STDOUT", take))
                : run(db.copy_in("COPY t FROM STDIN", give));
        CAPTURE(kind, count.error().message());
        CHECK((count.error().is_connection_lost() && !db.is_clean()));
    }
}

TEST_CASE("work whose flow has begun is not run again as if its connection had been stale") {
    const Server server;
    run(server.ask("CREATE TABLE t (n int)"));
    const pg::Pool pool = pg::pool(server.conninfo, {.maximum = 1});
    // From a thread, since a statement of the work's own would leave its outcome unknown.
    const auto kill = [&server] {
        const char* const sql =
            "SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity WHERE datname = "
            "current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'";
        std::thread([&] { run(server.ask(sql)); }).join();
    };
    int rows_given = 0;  // outside the work, as the position of a file is
    const auto give = [&]() -> std::string {
        if (rows_given == 2) kill();
        return ++rows_given <= 4 ? "1\n" : "";
    };
    const auto import = [&](pg::Connection& db) { return db.copy_in("COPY t FROM STDIN", give); };
    run(borrow(pool, list_t));
    const Count count = run(pool.with(import, &pg::Error::is_connection_lost));
    CHECK((!count && count.error().is_connection_lost()));
    CHECK(run(server.ask<int>("SELECT count(*) FROM t")) == 0);

    // One that dies before its flow begins was stale, whatever an earlier borrower did with it.
    rows_given = 3;
    CHECK(run(pool.with(import)).value() == 1);
    rows_given = 3;
    bool is_first_run = true;
    const auto import_late = [&](pg::Connection& db) {
        if (std::exchange(is_first_run, false)) kill();
        return import(db);
    };
    CHECK(run(pool.with(import_late, &pg::Error::is_connection_lost)).value() == 1);
}

TEST_CASE("an import lets other tasks run after each part, though its server keeps up") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (s text)");
        int parts = 0;
        int most_in_a_row = 0;
        const auto give = [&parts] {
            std::this_thread::sleep_for(2ms);
            return ++parts <= 20 ? std::string(65'535, 'x') + '\n' : "";
        };
        const auto watch = [&]() -> Task<> {
            for (int seen = 0; seen <= 20; seen = parts) {
                co_await yield();
                most_in_a_row = std::max(most_in_a_row, parts - seen);
            }
        };
        const auto [count, nothing] = co_await all(db.copy_in("COPY t FROM STDIN", give), watch());
        CHECK((count.value() == 20 && most_in_a_row == 1));
    });
}

TEST_CASE("an import that ends while its server lags fails only its own savepoint") {
    on_a_connection([](const Server& server, pg::Connection& db) -> Task<> {
        co_await must(db, "CREATE TABLE t (n int)");
        co_await must(db, "CREATE TABLE slow (s text CHECK (pg_sleep(600) IS NULL))");
        const auto endless = [] { return std::string(100'000, 'x') + '\n'; };
        const auto import = [&] { return db.copy_in("COPY slow FROM STDIN", endless); };
        const auto outer = co_await db.transaction([&]() -> Task<> {
            const Count late = co_await db.transaction(import).within(300ms);
            CHECK(late.error().code() == Errc::timed_out);
            co_await must(db, "INSERT INTO t VALUES (1)");
        });
        const std::string stored = co_await server.ask(list_t);
        CHECK((outer && stored == "1"));
    });
}

TEST_CASE("a socket's error passes through a task that gives a pg::Result") {
    const auto send = []() -> Task<pg::Result<void>> {
        LEND_CO_TRY(co_await connect_unix("/nowhere"));
        co_return {};
    };
    CHECK(run(send()).error().code() == std::errc::no_such_file_or_directory);
}

TEST_CASE("a query after a stream or a script gives all its rows") {
    on_a_connection([](const Server&, pg::Connection& db) -> Task<> {
        const char* const three = "SELECT generate_series(1, 3)";
        std::vector<std::size_t> counts;
        const auto each_in_turn = [&]() -> Task<> {
            for (const char* sql : {three, "SELECT 1 / 0", "SELECT pg_sleep(600)"}) {
                const auto stream = [&] { return db.stream(sql, [](const pg::Rows&) {}); };
                const auto script = [&] { return db.execute(sql); };
                const auto count = [&]() -> Task<> {
                    const pg::Result<pg::Rows> rows = co_await db.query(three);
                    counts.push_back(rows.value().size());
                };
                static_cast<void>(co_await db.transaction(stream).within(100ms));
                co_await count();
                static_cast<void>(co_await db.transaction(script).within(100ms));
                co_await count();
            }
            static_cast<void>(co_await db.stream(three, [](const pg::Rows&) {}));
            const pg::Result<pg::Rows> after_stream = co_await db.query(three);
            static_cast<void>(co_await db.execute(three));
            const pg::Result<pg::Rows> after_script = co_await db.query(three);
            counts.push_back(after_stream.value().size());
            counts.push_back(after_script.value().size());
        };
        co_await each_in_turn();
        (co_await db.transaction(each_in_turn)).value();
        CHECK(counts == std::vector<std::size_t>(16, 3));
    });
}

}  // namespace lend::test::postgres_rules::flows
