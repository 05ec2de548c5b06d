// Real servers, from Asio's coroutines.

#include <utility>

#include <lend/asio.hpp>

#include <exception>
#include <optional>
#include <stop_token>

#include "postgres/server.hpp"

LEND_DETAIL_BEGIN_FRAMES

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

}  // namespace lend::test::asio_with_servers

LEND_DETAIL_END_FRAMES
