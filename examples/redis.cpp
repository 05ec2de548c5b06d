// 1,000 coroutines share 8 connections to Redis, in a pool with the production recipe.
// They only send PING, so no data changes.

#include <lend/redis.hpp>
#include <lend/tls.hpp>  // for rediss://

#include <exception>
#include <iostream>
#include <stdexcept>

#include "load.hpp"
#include "recipe.hpp"

using namespace std::chrono_literals;
namespace redis = lend::redis;

lend::Task<load::Outcome> ping(redis::Pool pool) {
    for (;;) {
        const auto reply =
            co_await pool.with([](redis::Connection& db) { return db.command("PING"); }).within(5s);
        if (reply) co_return load::Outcome{};
        if (reply.error().code() != lend::Errc::overloaded)
            co_return lend::fail(reply.error().message());
        // The recipe sheds a queue that stands for long, as this one may on a slow machine. A
        // service would answer "try later"; these callers are their own clients, so they do.
        co_await lend::sleep(100ms);
    }
}

int main(int argc, char** argv) try {
    if (argc != 2) throw std::runtime_error("usage: redis URL");
    const redis::Pool pool = redis::pool(argv[1], recipe::options("redis"));
    // One request first, so that a wrong address fails once and not a thousand times.
    lend::run(ping(pool)).value();
    return lend::run(load::run(pool, [&pool](int) { return ping(pool); }));
} catch (const std::exception& error) {
    std::cerr << "redis: " << error.what() << '\n';
    return 1;
}
