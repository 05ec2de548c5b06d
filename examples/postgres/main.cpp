// An HTTP service over a pool of PostgreSQL connections. It changes no data.

#include <lend/postgres.hpp>
#include <lend/prometheus.hpp>

#include <exception>
#include <iostream>
#include <string>

#include "../http.hpp"

using namespace std::chrono_literals;
namespace pg = lend::pg;

lend::Task<http::Response> route(pg::Pool pool, const http::Request& request) {
    if (request.is("GET", {"metrics"})) co_return {200, lend::to_prometheus(pool.stats())};
    if (!request.is("GET", {"sleep", "*"})) co_return {404, "try /sleep/0.1 or /metrics\n"};
    const auto rows = co_await pool.with([&request](pg::Connection& db) {
        // Past the limit, the server is told to stop the query, and the connection is kept.
        return db.query("SELECT pg_backend_pid(), pg_sleep($1)", request.path[1]).within(5s);
    });
    if (!rows) co_return {503, rows.error().message() + '\n'};
    co_return {200, "slept in backend " + rows->get<std::string>(0, 0).value() + '\n'};
}

lend::Task<> app(pg::Pool pool) {
    (co_await pool.ready()).value();
    // The pool goes last, once the requests have ended.
    co_await http::serve("/sleep/0.1 and /metrics",
                         [&pool](http::Request& request) { return route(pool, request); });
    (co_await pool.drain().within(10s)).value();
    const lend::Stats stats = pool.stats();
    std::cout << "drained: " << stats.opened << " opened, " << stats.dropped << " closed\n";
}

int main(int argc, char** argv) try {
    if (argc != 2) {
        std::cerr << "usage: postgres CONNINFO\n";
        return 1;
    }
    const lend::PoolOptions options{
        .name = "postgres",
        .maximum = 8,
        .min_idle = 1,
        .max_waiters = 1000,
        .acquire_timeout = 5s,
        .open_timeout = 5s,
        .hook_timeout = 2s,
        .idle_timeout = 10min,
        .max_lifetime = 30min,
        .keepalive = 30s,
    };
    lend::run(app(pg::pool(argv[1], options)));
} catch (const std::exception& error) {
    std::cerr << "postgres: " << error.what() << '\n';
    return 1;
}
