#include <array>
#include <atomic>
#include <cstdio>
#include <thread>

#include "support/either_pool.hpp"
#include "support/threads.hpp"

namespace lend::test::balancer_rules {

enum class Condition { well, refusing, hanging, hanging_opens, throwing };

struct Server {
    Condition condition = Condition::well;
    Duration use_time = 1ms;
    int served = 0;
};

using Servers = Balancer<Server*>;

Task<Result<Server*>> open_to(Server& server) {
    const Condition condition = server.condition;
    const bool hangs = condition == Condition::hanging || condition == Condition::hanging_opens;
    co_await sleep(hangs ? forever : 2ms);
    if (condition == Condition::throwing) throw std::runtime_error("no such host");
    if (condition == Condition::refusing) co_return fail(std::errc::connection_refused);
    co_return &server;
}

Pool<Server*> pool_of(Server& server, PoolOptions options) {
    return Pool<Server*>::of(
        std::move(options), [&server] { return open_to(server); },
        [](Server* each) {
            return each->condition == Condition::well ||
                   each->condition == Condition::hanging_opens;
        });
}

Task<> query(Server* server) {
    ++server->served;
    co_await sleep(server->use_time);
}

/// Three servers, a, b and c, and callers with a limit of 1 s.
struct Fleet {
    explicit Fleet(std::array<int, 3> tiers = {}, PoolOptions options = {}, int weight_of_c = 1) {
        for (std::size_t i = 0; i < 3; ++i) {
            options.name = std::string{static_cast<char>('a' + i)};
            balancer.add(pool_of(servers[i], options),
                         {.tier = tiers[i], .weight = i == 2 ? weight_of_c : 1});
        }
    }

    Task<> caller(Duration pause, const Stopwatch& watch, Duration span) {
        while (watch.elapsed() < span) {
            const auto done = co_await balancer.with(query).within(1s);
            failures += done ? 0 : 1;
            co_await sleep(pause);
        }
    }

    /// Each server's share of the requests in that time, in percent.
    Task<std::array<double, 3>> shares(int callers, Duration span, Duration pause = 0s) {
        for (Server& server : servers) server.served = 0;
        const Stopwatch watch;
        std::vector<Task<>> tasks;
        while (std::ssize(tasks) < callers) tasks.push_back(caller(pause, watch, span));
        co_await all(std::move(tasks));
        const double each = 100.0 / (servers[0].served + servers[1].served + servers[2].served);
        co_return std::array{servers[0].served * each, servers[1].served * each,
                             servers[2].served * each};
    }

    std::array<Server, 3> servers;
    Servers balancer;
    int failures = 0;
};

bool are_thirds(const std::array<double, 3>& shares) {
    return std::all_of(shares.begin(), shares.end(),
                       [](double share) { return share > 29 && share < 38; });
}

TEST_CASE(
    "equal servers get a third each and one that turns slow under one percent until it recovers") {
    const int callers = GENERATE(1, 6);
    CAPTURE(callers);
    simulate([&]() -> Task<> {
        Fleet fleet;
        for (Server& server : fleet.servers) server.use_time = 5ms;
        const auto equal = co_await fleet.shares(callers, 6s / callers);
        fleet.servers[1].use_time = 100ms;
        const auto slowed = co_await fleet.shares(callers, 12s / callers);
        fleet.servers[1].use_time = 5ms;
        co_await fleet.shares(callers, 30s, 300ms);
        const auto recovered = co_await fleet.shares(callers, 6s / callers);
        std::printf("%d callers: b gets %.1f %%, then %.2f %%, then %.1f %%\n", callers, equal[1],
                    slowed[1], recovered[1]);
        CHECK((are_thirds(equal) && slowed[1] < 1 && are_thirds(recovered) && fleet.failures == 0));
    });
}

TEST_CASE(
    "no caller fails while one server refuses and one hangs and both are back within a minute") {
    const bool retries = GENERATE(false, true);
    const bool is_warm = GENERATE(false, true);
    simulate([&]() -> Task<> {
        Fleet fleet({}, {.fail_fast_after = retries ? 3 : unlimited, .retry_opens = retries});
        if (is_warm) co_await fleet.shares(6, 100ms);
        fleet.servers[0].condition = Condition::refusing;
        fleet.servers[1].condition = Condition::hanging;
        const auto down = co_await fleet.shares(6, 40s, 1s);
        CHECK(down[2] > 99.9);
        const std::string text = fleet.balancer.describe();
        CHECK(text.starts_with("balancer: 3 pools\n  \"a\", tier 0, weight 1: 0 of 10 lent, "));
        CHECK(mentions(text, retries ? "set aside for 4"
                                     : ": could not open a resource: " + refused_text() + "\n"));
        CHECK((retries || mentions(text, ": an open has stalled for ")));
        CHECK(text.ends_with("  \"c\", tier 0, weight 1: 0 of 10 lent, 0 waiting\n"));

        for (Server& server : fleet.servers) server.condition = Condition::well;
        co_await fleet.shares(2, 55s, 1s);
        const auto recovered = co_await fleet.shares(6, 500ms);
        CHECK((are_thirds(recovered) && fleet.failures == 0));
        CHECK_FALSE(mentions(fleet.balancer.describe(), "set aside"));
    });
}

TEST_CASE("a standby serves only while the first tier is down") {
    simulate([]() -> Task<> {
        Fleet fleet({0, 0, 1}, {.maximum = 1, .max_waiters = 1});
        const auto overloaded = co_await fleet.shares(8, 100ms, 1ms);
        CHECK((overloaded[2] == 0 && std::exchange(fleet.failures, 0) > 0));
        fleet.servers[0].condition = Condition::refusing;
        const auto half_down = co_await fleet.shares(1, 100ms);
        CHECK(half_down[2] == 0);
        fleet.servers[1].condition = Condition::hanging;
        const auto down = co_await fleet.shares(1, 10s, 50ms);
        CHECK(down[2] > 99.9);
        fleet.servers[0].condition = Condition::well;
        co_await fleet.shares(1, 6s, 50ms);
        const auto back = co_await fleet.shares(1, 100ms);
        CHECK((back[0] > 99.9 && fleet.failures == 0));
    });
}

TEST_CASE("under load each server's share follows its weight") {
    simulate([]() -> Task<> {
        Fleet fleet({}, {.maximum = 40}, 2);
        const auto shares = co_await fleet.shares(40, 100ms);
        CHECK((shares[2] > 45 && shares[2] < 55));
    });
}

TEST_CASE("a server that freezes is avoided before any of its leases ends") {
    simulate([]() -> Task<> {
        Fleet fleet;
        co_await fleet.shares(3, 100ms);
        fleet.servers[0].use_time = forever;
        co_await fleet.shares(20, 900ms, 5ms);
        CHECK(fleet.failures <= 10);
        co_await fleet.shares(20, 900ms, 5ms);
        CHECK(fleet.servers[0].served == 0);
    });
}

TEST_CASE("a caller keeps its place at a pool that is only busy") {
    simulate([]() -> Task<> {
        const Fleet fleet({}, {.maximum = 1});
        std::vector<Lease<Server*>> leases;
        while (leases.size() < 3) {
            auto lease = co_await fleet.balancer.acquire().within(1s);
            if (lease) leases.push_back(std::move(*lease));
        }
        const auto free_all = [&] {
            for (auto& lease : leases) lease.give_back();
        };
        const std::ptrdiff_t before = fleet.balancer.stats()[0].cancelled;
        const auto ends = co_await all(fleet.balancer.acquire(), after(5s, free_all));
        CHECK(outcome(std::get<0>(ends)) == success);
        CHECK((fleet.balancer.stats()[0].cancelled == before &&
               !mentions(fleet.balancer.describe(), "aside")));
    });
}

TEST_CASE("no caller fails at a server whose new opens hang while its old connections work") {
    const bool opens_time_out = GENERATE(false, true);
    simulate([&]() -> Task<> {
        Fleet fleet({}, {.acquire_timeout = opens_time_out ? forever : 100ms,
                         .open_timeout = opens_time_out ? 20ms : 30s});
        co_await fleet.shares(3, 20ms);
        fleet.servers[0].condition = Condition::hanging_opens;
        for (Server& server : fleet.servers) server.use_time = 50ms;
        co_await fleet.shares(15, 3s);
        CHECK(fleet.failures == 0);
    });
}

TEST_CASE("a primary that is full is not taken for one that has stalled") {
    simulate([]() -> Task<> {
        Fleet fleet({0, 1, 1}, {.maximum = 1, .max_uses = 1});
        fleet.servers[0].use_time = 497ms;  // so the next open is under way at the second look
        const auto shares = co_await fleet.shares(2, 100ms);
        CHECK(shares[0] > 99.9);
    });
}

TEST_CASE("a caller whom a healthy pool refuses does not wait for one that is set aside") {
    simulate([]() -> Task<> {
        Fleet fleet({}, {.maximum = 2, .max_waiters = 0});
        fleet.servers[0].condition = fleet.servers[1].condition = Condition::hanging;
        co_await fleet.shares(1, 2s, 100ms);
        const auto held = co_await all(fleet.balancer.acquire(), fleet.balancer.acquire());
        const Stopwatch watch;
        const auto refused = co_await fleet.balancer.acquire();
        CHECK((outcome(refused) == Errc::overloaded && watch.elapsed() == 0s));
    });
}

TEST_CASE("acquire_timeout limits the whole search") {
    simulate([]() -> Task<> {
        Fleet fleet({}, {.acquire_timeout = 2s});
        for (Server& server : fleet.servers) server.condition = Condition::hanging;
        const Stopwatch watch;
        const auto late = co_await fleet.balancer.acquire();
        CHECK((outcome(late) == Errc::timed_out && watch.elapsed() == 2s));
    });
}

TEST_CASE("a hasty caller sets no pool aside but hasty callers together find one that hangs") {
    simulate([]() -> Task<> {
        Fleet fleet({0, 1, 1});
        fleet.servers[0].condition = Condition::hanging;
        for (int i = 0; i < 30; ++i) {
            (co_await fleet.balancer.acquire().within(30ms)).value().give_back();
            if (i == 0) CHECK_FALSE(mentions(fleet.balancer.describe(), "set aside"));
        }
        CHECK(mentions(fleet.balancer.describe(), "set aside"));
    });
}

TEST_CASE("a caller goes back to a pool whose slow open has ended") {
    simulate([]() -> Task<> {
        const Balancer<int> balancer;
        for (int i = 0; i < 12; ++i)
            balancer.add(
                Pool<int>::of({.name = std::to_string(i)}, [] { return value_after(600ms, 1); }));
        const auto lease = co_await balancer.acquire().within(1s);
        CHECK(outcome(lease) == success);
    });
}

TEST_CASE("when all fail the error names a pool and its failure") {
    simulate([]() -> Task<> {
        Fleet fleet({0, 1, 2});
        for (Server& server : fleet.servers) server.condition = Condition::refusing;
        fleet.servers[1].condition = Condition::throwing;
        const auto failed = co_await fleet.balancer.acquire();
        CHECK(failed.error().message() ==
              "pool \"a\": could not open a resource: " + refused_text());
        CHECK((outcome(failed) == Errc::open_failed &&
               *failed.error().failure() == std::errc::connection_refused));

        fleet.servers[2].condition = Condition::well;
        const auto at_once = co_await fleet.balancer.acquire();
        CHECK(at_once.value().resource() == &fleet.servers[2]);

        for (Server& server : fleet.servers) server.condition = Condition::hanging;
        const auto late = co_await fleet.balancer.with(query).within(1s);
        CHECK(outcome(late) == Errc::timed_out);
        CHECK(late.error().message().ends_with("pool \"c\": an open has stalled for 250 ms"));
        const auto unlimited_wait = co_await fleet.balancer.acquire();
        CHECK(outcome(unlimited_wait) == Errc::timed_out);
    });
}

TEST_CASE("an empty balancer is unavailable and a member needs a name of its own") {
    using Catch::Matchers::StartsWith;
    Server server;
    const Servers balancer;
    CHECK(outcome(balancer.acquire().wait()) == Errc::unavailable);
    CHECK_THROWS_WITH(balancer.add(pool_of(server, {})), StartsWith("lend: PoolOptions::name "));
    const auto pool = pool_of(server, {.name = "a\n"});
    CHECK_THROWS_WITH(balancer.add(pool, {.weight = 0}),
                      StartsWith("lend: MemberOptions::weight "));
    CHECK_THROWS_WITH(balancer.add(pool, {.tier = -1}), StartsWith("lend: MemberOptions::tier "));
    balancer.add(pool);
    CHECK_THROWS_WITH(balancer.add(pool), "lend: the Balancer has a member named \"a\\n\" already");
    CHECK((balancer.stats().size() == 1 && !balancer.remove("b") && balancer.remove("a\n")));
    CHECK(outcome(balancer.with([](Server*) {}).wait()) == Errc::unavailable);
}

TEST_CASE("a plain thread moves on from a pool that hangs and has its limits") {
    Server hanging{Condition::hanging};
    Server standby;
    const Servers balancer;
    balancer.add(pool_of(hanging, {.name = "primary"}));
    CHECK(balancer.acquire().within(1ms).wait().error().message().starts_with(
        "pool \"primary\": timed out"));
    std::stop_source stop;
    stop.request_stop();
    CHECK(outcome(balancer.acquire().cancel_on(stop.get_token()).wait()) == Errc::cancelled);

    const auto second = pool_of(standby, {.name = "standby"});
    balancer.add(second, {.tier = 1});
    auto lease = balancer.acquire({.tag = 8}, {"caller.cpp", 3}).wait();
    CHECK(lease.value().resource() == &standby);
    CHECK(mentions(second.describe(), "caller.cpp:3, tag 8"));
}

TEST_CASE("members come and go while threads and tasks borrow") {
    const Balancer<Counted> balancer;
    const auto record = std::make_shared<Record>();
    const auto make = [&](const char* name, bool refuses) {
        const auto open = [record, refuses] {
            return refuses ? Result<Counted>(fail(std::errc::connection_refused))
                           : Counted(record).finish_opening();
        };
        return CountingPool::of({.name = name, .maximum = 2}, open);
    };
    balancer.add(make("steady", false));
    std::atomic<int> failures = 0;
    std::atomic<int> served = 0;
    const auto work = [&served](Counted& resource) { ++resource.uses, ++served; };
    const auto task = [&](std::stop_token stop) -> Task<> {
        while (!stop.stop_requested()) {
            const auto done = co_await balancer.with({.tenant = 1}, work);
            failures += done ? 0 : 1;
        }
    };
    {
        const std::jthread tasks(
            [&](const std::stop_token& stop) { run(all(task(stop), task(stop))); });
        const std::jthread thread([&](const std::stop_token& stop) {
            while (!stop.stop_requested()) failures += balancer.with(work).wait() ? 0 : 1;
        });
        for (int round = 0; round < 100; ++round) {
            const CountingPool pool = make("passing", round % 3 == 0);
            balancer.add(pool);
            const int before = served;
            REQUIRE(eventually([&] { return served > before + 10; }));
            if (round % 2 == 0) pool.stop();
            CHECK(mentions(balancer.describe(), "passing"));
            balancer.remove("passing");
        }
    }
    balancer.remove("steady");
    CHECK((failures == 0 && record->opens > 2 && record->alive == 0));
}

}  // namespace lend::test::balancer_rules
