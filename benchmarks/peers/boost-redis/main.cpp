// Boost.Redis on one thread. Its callers share a few connections, on which it pipelines their
// commands. ../../peers.cpp describes the lines it speaks.

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/redis/connection.hpp>
#include <boost/redis/src.hpp>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <string>

#include "../../get_set.hpp"

namespace asio = boost::asio;
namespace redis = boost::redis;

// The concrete executor spares it the cost of type erasure.
using Executor = asio::io_context::executor_type;
using Connection = redis::basic_connection<Executor>;

asio::awaitable<long, Executor> caller(Connection& connection, int index, long iterations) {
    bench::GetSet own(index);
    redis::request request;
    redis::response<std::string> response;
    long right = 0;
    for (long i = 0; i < iterations; ++i) {
        request.clear();
        std::get<0>(response).value().clear();
        own.next() ? request.push("SET", own.key, own.value) : request.push("GET", own.key);
        co_await connection.async_exec(request, response);
        right += own.is_right(std::get<0>(response).value()) ? 1 : 0;
    }
    co_return right;
}

int main() {
    asio::io_context io(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO);
    redis::config config;
    config.addr.port = std::getenv("BENCH_REDIS_PORT");
    config.health_check_interval = {};
    std::deque<Connection> connections;
    while (connections.size() < 4)  // the fastest of 1, 2, 4 and 8
        connections.emplace_back(io.get_executor(), redis::logger::level::disabled)
            .async_run(config, asio::detached);

    const auto round = [&](int callers, long iterations) {
        long right = 0;
        int running = callers;
        const auto end = [&](const std::exception_ptr& error, long its) {
            if (error) std::rethrow_exception(error);
            right += its;
            if (--running == 0) io.stop();
        };
        for (int i = 0; i < callers; ++i)
            asio::co_spawn(io, caller(connections[i % connections.size()], i, iterations), end);
        io.restart();
        io.run();
        return right;
    };

    std::cout << "get-set-64 get-set-512" << std::endl;
    for (long callers = 0, unused = 0, iterations = 0;
         std::cin >> callers >> unused >> unused >> unused >> unused >> iterations >> unused;) {
        round(callers, iterations / 8 + 1);
        const auto start = std::chrono::steady_clock::now();
        const long right = round(callers, iterations);
        std::cout << std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count()
                  << ' ' << right << std::endl;
    }
}
