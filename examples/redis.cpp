// 1,000 coroutines share 8 connections to Redis, in a pool with the production recipe.
// They only send PING, so no data changes.

#include <lend/pool.hpp>
#include <lend/tls.hpp>

#include <charconv>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>

#include "load.hpp"
#include "recipe.hpp"

using namespace std::chrono_literals;

/// After an error `with` discards the connection, so no one else reads what is left of the reply.
template <class Socket>
lend::Task<load::Outcome> exchange(Socket& socket) {
    auto sent = co_await socket.write_all("PING\r\n");
    if (!sent) co_return lend::fail(sent.error().message());
    auto reply = co_await socket.read_line().within(5s);
    if (!reply) co_return lend::fail("no reply: " + reply.error().message());
    if (*reply != "+PONG") co_return lend::fail("unexpected reply: " + reply->substr(0, 100));
    co_return load::Outcome{};
}

template <class Socket>
lend::Task<load::Outcome> ping(lend::Pool<Socket>& pool) {
    for (;;) {
        auto served = co_await pool.with(&exchange<Socket>);
        if (served) co_return *served;
        if (served.error().kind() != lend::Errc::overloaded)
            co_return lend::fail(served.error().message());
        // The recipe sheds a queue that stands for long, as this one may on a slow machine. A
        // service would answer "try later"; these callers are their own clients, so they do.
        co_await lend::sleep(100ms);
    }
}

template <class Socket, class Open>
lend::Task<int> app(std::string host, std::uint16_t port, Open open) {
    auto pool = lend::Pool<Socket>::of(recipe::options("redis"), open);

    // One request first, so that a wrong address fails once and not a thousand times.
    auto first = co_await ping(pool);
    if (!first) {
        std::cerr << "redis at " << host << " port " << port << ": " << first.error() << '\n';
        co_return 1;
    }
    auto clients = load::run(pool, [&](int) { return ping(pool); });
    co_return co_await std::move(clients);
}

/// Gives 0 for text that is not a port.
std::uint16_t parse_port(const std::string& text) {
    std::uint16_t port = 0;
    const char* end = text.data() + text.size();
    return std::from_chars(text.data(), end, port).ptr == end ? port : 0;
}

int main(int argc, char** argv) try {
    const bool has_tls = argc == 4 && std::string(argv[3]) == "--tls";
    const std::uint16_t port = argc == 3 || has_tls ? parse_port(argv[2]) : 0;
    if (port == 0) {
        std::cerr << "usage: redis HOST PORT [--tls]\n";
        return 1;
    }
    const std::string host = argv[1];
    if (!has_tls)
        return lend::run(app<lend::Socket>(host, port, [&] { return lend::connect(host, port); }));
    const lend::TlsContext context;
    return lend::run(
        app<lend::TlsSocket>(host, port, [&] { return lend::connect_tls(host, port, context); }));
} catch (const std::exception& error) {
    std::cerr << "redis: " << error.what() << '\n';
    return 1;
}
