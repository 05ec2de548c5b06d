// Three Redis servers behind a balancer. One is slowed and one is killed, and then both come back.
// No request fails. The servers are this program's own, and end with it.

#include <lend/lend.hpp>
#include <lend/redis.hpp>

#include <array>
#include <csignal>
#include <cstdio>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

using namespace std::chrono_literals;
using Servers = lend::Balancer<lend::redis::Connection, lend::redis::Error>;

struct Redis {
    lend::Task<> start() {
        const lend::Command command{.argv = {"setpriv", "--pdeathsig=KILL", "redis-server",
                                             "--bind", "127.0.0.1", "--port", std::to_string(port),
                                             "--save", ""}};
        process = lend::spawn(command).value();
        for (;;) {
            const auto line = co_await process->read_line();
            if (!line) throw std::runtime_error("redis-server did not start");
            if (line->find("Ready to accept") != std::string::npos) co_return;
        }
    }

    void signal(int number) const { ::kill(process->pid(), number); }

    /// Stops it for 20 ms in every 21.
    lend::Task<> be_slow(int rounds) const {
        for (int round = 0; round < rounds; ++round) {
            signal(SIGSTOP);
            co_await lend::sleep(20ms);
            signal(SIGCONT);
            co_await lend::sleep(1ms);
        }
    }

    int port = lend::listen("127.0.0.1", 0).value().port();
    std::optional<lend::Process> process;
};

lend::Task<lend::redis::Result<lend::redis::Reply>> ping(lend::redis::Connection& db) {
    co_await lend::sleep(2ms);  // stands for a query that takes a while
    co_return co_await db.command("PING");
}

/// A read is safe to repeat, so one that was under way on the killed server is made on another.
lend::Task<> client(Servers servers, int& failures) {
    const auto retry = [](const lend::redis::Error&) { return lend::OnError::retry; };
    for (;;) {
        const auto reply = co_await servers.with(ping, retry).within(1s);
        failures += reply ? 0 : 1;
    }
}

lend::Task<> print_shares(Servers servers, int seconds) {
    std::puts("second     a     b     c   requests");
    std::vector<lend::Stats> before = servers.stats();
    for (int second = 1; second <= seconds; ++second) {
        co_await lend::sleep(1s);
        const std::vector<lend::Stats> now = servers.stats();
        const auto served = [&](std::size_t i) { return now[i].acquired - before[i].acquired; };
        const auto all = served(0) + served(1) + served(2);
        std::printf("%6d", second);
        for (std::size_t i = 0; i < 3; ++i)
            std::printf("%4td %%", all > 0 ? 100 * served(i) / all : 0);
        std::printf("%11td\n", all);
        std::fflush(stdout);
        before = now;
    }
}

lend::Task<> cause_trouble(Servers servers, std::array<Redis, 3>& redis) {
    const auto kill_c = [&]() -> lend::Task<> {
        co_await lend::sleep(2s);
        std::puts("c is killed");
        redis[2].signal(SIGKILL);
    };
    co_await lend::sleep(2100ms);
    std::puts("b is slowed");
    co_await lend::all(redis[1].be_slow(190), kill_c());
    std::printf("%sb and c come back\n", servers.describe().c_str());
    co_await redis[2].start();
}

lend::Task<int> app() {
    std::array<Redis, 3> redis;
    const Servers servers;
    for (std::string name = "a"; Redis & each : redis) {
        co_await each.start();
        servers.add(lend::redis::pool("127.0.0.1:" + std::to_string(each.port), {.name = name}));
        ++name[0];
    }

    int failures = 0;
    co_await lend::scope([&](lend::Scope& scope) -> lend::Task<> {
        for (int i = 0; i < 6; ++i) scope.spawn(client(servers, failures));
        co_await lend::all(print_shares(servers, 18), cause_trouble(servers, redis));
        scope.cancel();
    });
    std::printf("%d requests failed\n", failures);
    co_return failures == 0 ? 0 : 1;
}

int main() try { return lend::run(app()); } catch (const std::exception& error) {
    std::fprintf(stderr, "replicas: %s\n", error.what());
    return 1;
}
