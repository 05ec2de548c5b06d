// Real servers, from Asio's coroutines.

#include <utility>

#include <lend/asio.hpp>
#include <lend/tls.hpp>

#include <exception>
#include <optional>
#include <stop_token>

#include "postgres/server.hpp"
#include "support/certificates.hpp"
#include "support/child.hpp"
#include "support/redis.hpp"

namespace lend::test::asio_with_servers {

namespace asio = boost::asio;
using postgres_rules::Server;
using Rows = pg::Result<pg::Rows>;

template <class Body>
void run_in(asio::io_context& io, Body body) {
    asio::co_spawn(io, std::move(body), [](const std::exception_ptr& error) {
        if (error) std::rethrow_exception(error);
    });
    io.run();
}

TEST_CASE("a limit around an Asio coroutine that may have stored something says so") {
    const Server server;
    asio::io_context io;
    AsioExecutor home(io.get_executor());
    const auto pool = pg::pool(server.conninfo, {.maximum = 1, .home = &home});
    std::stop_source stop;
    const auto work = [&](pg::Connection& db) -> asio::awaitable<Rows> {
        const Rows made = co_await db.query("CREATE TABLE t ()");
        stop.request_stop();
        co_return co_await db.transaction([&db] { return db.query("SELECT pg_sleep(600)"); });
    };
    run_in(io, [&]() -> asio::awaitable<void> {
        const Rows rows = co_await pool.with(work).cancel_on(stop.get_token());
        CHECK(rows.error().is_outcome_unknown());
    });
}

TEST_CASE("a query that Asio cancels says that its outcome is unknown") {
    const Server server;
    asio::io_context io;
    pg::Connection db = run(pg::connect(server.conninfo)).value();
    asio::cancellation_signal signal;
    std::optional<Rows> rows;
    async_wait(
        db.query("SELECT pg_sleep(600)"),
        asio::bind_cancellation_slot(
            signal.slot(), asio::bind_executor(io, [&](const std::exception_ptr&, Rows given) {
                rows.emplace(std::move(given));
            })));
    async_wait(
        server.until("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"),
        asio::bind_executor(io, [&](const std::exception_ptr&) {
            signal.emit(asio::cancellation_type::terminal);
        }));
    io.run();
    CHECK((rows->error().is_outcome_unknown() && rows->error().code() == Errc::cancelled));
}

Task<Result<std::string>> ping(TlsSocket& redis) {
    const Result<void> sent = co_await redis.write_all("PING\r\n");
    if (!sent) co_return fail(sent.error());
    co_return co_await redis.read_line();
}

Task<Rows> select_one(pg::Connection& db) { co_return co_await db.query("SELECT 1"); }

/// Serves from both until the threads that helped to connect have ended.
bool serves_on_one_thread(const std::string& conninfo, int port, const TlsContext& context) {
    asio::io_context io;
    AsioExecutor home(io.get_executor());
    const auto databases = pg::pool(conninfo, {.maximum = 2, .home = &home});
    const auto caches = Pool<TlsSocket>::of(
        {.maximum = 2, .home = &home}, [&] { return connect_tls("127.0.0.1", port, context); });
    const auto end = now() + patience / 2;
    int alone = 0;
    bool is_right = true;
    const auto session = [&]() -> asio::awaitable<void> {
        while (alone < 200 && now() < end) {
            const Rows rows = co_await databases.with(select_one).within(patience);
            const Result<std::string> reply = co_await caches.with(ping).within(patience);
            is_right = is_right && rows.value().get<int>(0, 0).value() == 1 && *reply == "+PONG";
            alone = thread_count() == 1 ? alone + 1 : 0;
            co_await sleep(5ms);
        }
    };
    for (int others = 0; others < 3; ++others) asio::co_spawn(io, session, asio::detached);
    run_in(io, session);
    return is_right && alone >= 200;
}

TEST_CASE("a server on one thread of Asio's needs no other for PostgreSQL and TLS") {
    const Server server;
    Authority authority;
    const std::string certificate = authority.issue("IP:127.0.0.1");
    const Redis redis = run(Redis::start(true, {"--tls-cert-file", certificate, "--tls-key-file",
                                                certificate, "--tls-auth-clients", "no"}));
    const TlsContext context({.ca_file = authority.file()});
    // The servers above have started lend's background thread here.
    const Exit exit =
        in_child([&] { return serves_on_one_thread(server.conninfo, redis.port(), context); });
    CHECK(exit.code == 0);
}

}  // namespace lend::test::asio_with_servers
