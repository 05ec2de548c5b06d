// An HTTP service over a pool of PostgreSQL connections. It changes no data.

#include <lend/postgres.hpp>
#include <lend/prometheus.hpp>

#include <exception>
#include <iostream>
#include <sstream>
#include <string>

using namespace std::chrono_literals;
namespace pg = lend::pg;

std::string response(const std::string& status, const std::string& body) {
    return "HTTP/1.1 " + status + "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8" +
           "\r\nConnection: close\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
           body;
}

lend::Task<std::string> route(pg::Pool pool, std::string path) {
    if (path == "/metrics") co_return response("200 OK", lend::to_prometheus(pool.stats()));
    if (!path.starts_with("/sleep/")) {
        co_return response("404 Not Found", "try /sleep/0.1 or /metrics\n");
    }
    const auto rows = co_await pool.with([&path](pg::Connection& db) {
        const std::string seconds = path.substr(path.find('/', 1) + 1);
        // Past the limit, the server is told to stop the query, and the connection is kept.
        return db.query("SELECT pg_backend_pid(), pg_sleep($1)", seconds).within(5s);
    });
    if (!rows) co_return response("503 Service Unavailable", rows.error().message() + '\n');
    co_return response("200 OK", "slept in backend " + rows->get<std::string>(0, 0).value() + '\n');
}

/// Just enough HTTP for curl and Prometheus.
lend::Task<> answer(pg::Pool pool, lend::Socket client) {
    std::string method, path;
    for (;;) {
        auto line = co_await client.read_line(8192);
        if (!line) co_return;
        if (line->empty()) break;
        if (method.empty()) std::istringstream(*line) >> method >> path;
    }
    const std::string reply = co_await route(pool, path);
    static_cast<void>(co_await client.write_all(reply));  // a client may leave
}

lend::Task<> accept_all(pg::Pool pool, lend::Listener listener, lend::Scope& requests) {
    const std::string url = "http://127.0.0.1:" + std::to_string(listener.port());
    std::cout << "try " + url + "/sleep/0.1 and " + url + "/metrics; Ctrl-C drains\n" << std::flush;
    for (;;) {
        auto client = co_await listener.accept();
        if (client) {
            requests.spawn(answer(pool, std::move(*client)).within(15s));
        } else {
            std::cerr << "accept: " << client.error().message() << '\n';
            co_await lend::sleep(100ms);  // out of descriptors, most likely
        }
    }
}

lend::Task<> app(pg::Pool pool) {
    (co_await pool.ready()).value();
    auto listener = lend::listen("127.0.0.1", 0).value();

    // The signal ends only the accepting. The scope waits for the requests, and the pool goes last.
    co_await lend::scope([&](lend::Scope& requests) -> lend::Task<> {
        co_await lend::race(lend::stop_signal(), accept_all(pool, std::move(listener), requests));
    });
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
