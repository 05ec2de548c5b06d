// 1,000 coroutines share 8 connections to an echo server that runs on the same scheduler.

#include <lend/lend.hpp>

#include <exception>
#include <iostream>
#include <string>
#include <utility>

#include "load.hpp"

using namespace std::chrono_literals;
using Pool = lend::Pool<lend::Socket>;

lend::Task<> echo(lend::Socket socket) {
    for (;;) {
        auto line = co_await socket.read_line();
        if (!line) co_return;
        *line += '\n';
        auto sent = co_await socket.write_all(*line);
        if (!sent) co_return;
    }
}

lend::Task<> serve(lend::Listener& listener) {
    co_await lend::scope([&](lend::Scope& connections) -> lend::Task<> {
        for (;;) {
            auto socket = co_await listener.accept();
            connections.spawn(echo(std::move(socket).value()));
        }
    });
}

lend::Task<load::Outcome> request(Pool& pool, int number) {
    auto lease = co_await pool.acquire().within(5s);
    if (!lease) co_return lend::fail(lease.error().message());

    // Each early return discards the connection, so no one else reads what is left of the reply.
    const std::string line = std::to_string(number) + '\n';
    auto sent = co_await lease->resource().write_all(line);
    if (!sent) co_return lend::fail(sent.error().message());
    auto reply = co_await lease->resource().read_line().within(5s);
    if (!reply) co_return lend::fail(reply.error().message());
    if (*reply + '\n' != line) co_return lend::fail("unexpected reply: " + *reply);

    lease->give_back();
    co_return load::Outcome{};
}

lend::Task<int> app() {
    auto listener = lend::listen("127.0.0.1", 0).value();
    auto open = [port = listener.port()] { return lend::connect("127.0.0.1", port); };
    auto pool = Pool::of(8, open);

    // When the clients are done, the race cancels the server.
    auto clients = load::run(pool, [&](int number) { return request(pool, number); });
    auto finished = co_await lend::race(std::move(clients), serve(listener));
    co_return std::get<0>(finished).value();
}

int main() try { return lend::run(app()); } catch (const std::exception& error) {
    std::cerr << "echo: " << error.what() << '\n';
    return 1;
}
