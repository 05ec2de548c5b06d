// Who gets how many of the requests.

#include "balancer/farm.hpp"

namespace lend::test::share_rules {

TEST_CASE("members share by weight at any load and in any number") {
    const int members = GENERATE(2, 10, 50);
    const auto gap = GENERATE(values<std::chrono::microseconds>({100us, 1s}));
    const bool varies = GENERATE(false, true);
    CAPTURE(members, gap.count(), varies);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add({.maximum = 200}, {.weight = 10});
        farm.add_many(members - 1, {.maximum = 200});
        if (varies) farm.vary_leases();
        co_await farm.send(1500, gap);
        CHECK(farm.error_of_share(0, 1000.0 / (9 + members)) < 10);
        CHECK(farm.failures == 0);
    });
}

TEST_CASE("a mix of short and long leases leaves the weights as they are") {
    const auto gap = GENERATE(values({5ms, 50ms, 500ms}));
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add({.maximum = 100}, {.weight = 3});
        farm.add_many(2, {.maximum = 100});
        for (Farm::Server& server : farm.servers)
            server.use = [&farm] { return farm.chance() < 0.1 ? 500ms : 5ms; };
        co_await farm.send(2000, gap);
        CHECK(farm.error_of_share(0, 60) < 10);
    });
}

TEST_CASE("a member that is 20 times slower gets under one percent at any scale of time") {
    const auto quick = GENERATE(values<std::chrono::microseconds>({50us, 10ms, 1min}));
    const int members = GENERATE(2, 5);
    CAPTURE(quick.count(), members);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.limit = forever;
        farm.add_many(members, {.maximum = 1000});
        for (Farm::Server& server : farm.servers) server.use = [quick] { return quick; };
        farm[1].use = [quick] { return 20 * quick; };
        const Duration gap = std::max<Duration>(100ms, quick / 10);
        co_await farm.send(500, gap);
        co_await farm.send(2000, gap);
        CHECK(farm.share(1) < 1);
    });
}

TEST_CASE("long leases say nothing about the short ones beside them") {
    const int exports = GENERATE(1, 5);
    const auto gap = GENERATE(values({2ms, 200ms}));
    CAPTURE(exports, gap.count());
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 20});
        co_await farm.send(100, gap);
        std::vector<Lease<int>> held = co_await farm.take(2 * exports);
        for (Lease<int>& lease : held) {
            if (lease.resource() == 1) lease.give_back();
        }
        co_await farm.send(500, gap);
        CHECK(farm.share(0) > 45);
        for (Lease<int>& lease : held) lease.give_back();
        co_await farm.send(200, gap);
        CHECK(farm.share(0) > 45);
    });
}

TEST_CASE("a member that fails fast gets only trials until it works again") {
    const int members = GENERATE(2, 3, 10);
    const int bad = GENERATE(1, 8);
    if (bad >= members) return;
    CAPTURE(members, bad);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add_many(members);
        for (int i = 0; i < bad; ++i)
            farm[i] = {.use = [] { return 200us; }, .fails = [] { return true; }};
        co_await farm.send(100, 20ms);
        co_await farm.send(1000, 20ms);
        CHECK((farm.failures > 0 && farm.failures < 10));
        CHECK(mentions(farm.balancer.describe(), "100 % of its leases have failed"));

        for (int i = 0; i < bad; ++i) farm[i] = {};
        co_await farm.send(300 + 80 * bad, 20ms);
        co_await farm.send(300, 20ms);
        CHECK(farm.error_of_share(0, 100.0 / members) < 10);
        CHECK_FALSE(mentions(farm.balancer.describe(), "set aside"));
    });
}

TEST_CASE("a lease that is discarded blames nobody and one that is left unsettled does") {
    const bool discards = GENERATE(false, true);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add_many(2);
        int at_first = 0;
        for (int i = 0; i < 200; ++i) {
            Lease<int> lease = (co_await farm.balancer.acquire()).value();
            co_await sleep(10ms);
            at_first += lease.resource() == 0 ? 1 : 0;
            if (lease.resource() == 1) lease.give_back();
            if (discards) lease.discard();
        }
        CHECK((discards ? at_first > 90 : at_first < 10));
    });
}

TEST_CASE("errors that all members share move nobody") {
    const double rate = GENERATE(0.01, 0.1, 0.5, 1.0);
    const auto seed = GENERATE(1U, 2U, 3U);
    CAPTURE(rate, seed);
    on_a_farm(
        [&](Farm& farm) -> Task<> {
            farm.add_many(3);
            farm.add({}, {.tier = 1});
            co_await farm.send(100, 5ms);
            for (Farm::Server& server : farm.servers)
                server.fails = [&] { return farm.chance() < rate; };
            co_await farm.send(1500, 5ms);
            for (int i = 0; i < 3; ++i) CHECK(farm.error_of_share(i, 33.3) < 15);
            CHECK(farm.share(3) <= (rate < 1 ? 0.5 : 2));
        },
        seed);
}

TEST_CASE("errors that all members share in bursts set nobody aside") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(3);
        int count = 0;
        for (Farm::Server& server : farm.servers) server.fails = [&] { return ++count % 200 < 10; };
        co_await farm.send(4000, 50ms);
        CHECK(farm.error_of_share(0, 33.3) < 10);
        for (const auto& member : members_of(farm.balancer)) CHECK(member.times_set_aside == 0);
    });
}

TEST_CASE("when the last healthy member fails every lease the others are tried at once") {
    const bool lags = GENERATE(false, true);  // or it is benched, and has recovered
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add({}, {.healthy = [lags](int) { return !lags; }});
        farm.add_many(4);
        for (int i = lags ? 1 : 0; i < 4; ++i) farm[i].fails = [] { return true; };
        co_await farm.send(500, 1s);
        farm[0] = {};
        farm[4].fails = [] { return true; };
        co_await farm.send(100, 1s);
        CHECK(farm.failures < 25);
    });
}

TEST_CASE("a pattern in the requests does not fall on one member") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2);
        int count = 0;
        for (Farm::Server& server : farm.servers) server.fails = [&] { return ++count % 2 == 0; };
        co_await farm.send(1000, 20ms);
        CHECK(farm.error_of_share(0, 50) < 10);
    });
}

TEST_CASE("two of three frozen members are left whether their leases have a limit or not") {
    const bool has_limit = GENERATE(false, true);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.limit = has_limit ? 1s : Duration(1h);
        farm.add_many(3, {.maximum = 100});
        co_await farm.send(100, 10ms);
        farm[0].use = farm[1].use = [] { return forever; };
        co_await farm.send(3000, 10ms);
        CHECK(farm.failures < 30);
    });
}

TEST_CASE("a tier whose leases all fail is left for the first one that works") {
    const auto fail_fast_after = GENERATE(values({std::ptrdiff_t{3}, unlimited}));
    const bool freezes = GENERATE(false, true);
    const int size = GENERATE(1, 16);
    CAPTURE(fail_fast_after, freezes, size);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.limit = 200ms;
        for (int tier = 0; tier < 3; ++tier)
            farm.add({.maximum = tier < 2 ? size : 16, .fail_fast_after = fail_fast_after},
                     {.tier = tier});
        for (int i = 0; i < 2; ++i)
            farm[i] = {.use = [=] { return freezes ? forever : 1ms; },
                       .fails = [] { return true; }};
        co_await farm.send(100, 20ms);
        co_await farm.send(1000, 20ms);
        CHECK(farm.failures < 10);
        CHECK(farm.share(2) > 99);

        farm[0] = {};
        co_await farm.send(600, 20ms);
        co_await farm.send(100, 20ms);
        CHECK(farm.share(0) == 100);
    });
}

TEST_CASE("a member that fails now and then takes what the others cannot carry") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 5});
        farm[0].fails = [&] { return farm.chance() < 0.1; };
        co_await farm.send(1000, 5ms);
        co_await farm.send(1000, 5ms);
        CHECK(farm.failures < 10);
        co_await farm.send(3000, 1500us);
        CHECK((farm.share(0) > 15 && farm.failures < 150));
    });
}

TEST_CASE("callers do not wait long to avoid a member that seldom fails") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2);
        farm[0].fails = [&] { return farm.chance() < 0.02; };
        co_await farm.send(10'000, 667us);
        const std::vector<Stats> stats = farm.balancer.stats();
        CHECK((stats[0].wait_time.sum + stats[1].wait_time.sum) / 10'000 < 10ms);
        CHECK(farm.failures < 100);
    });
}

TEST_CASE("a member is not blamed for a queue of callers who had no time left") {
    const std::uint32_t seed = GENERATE(range(0U, 10U));
    const auto test = [](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 3});
        farm.add({.maximum = 19}, {.tier = 1});
        farm.add({.maximum = 20}, {.tier = 2});
        for (Farm::Server& server : farm.servers) server.use = [] { return 200ms; };
        farm.limit = 12s;
        co_await farm.send(20, 200ms);
        farm[0].use = farm[1].use = [] { return forever; };
        const auto blames = [&]() -> Task<int> {
            int seen = 0;
            for (int i = 0; i < 200; ++i) {
                co_await sleep(100ms);
                const std::string text = farm.balancer.describe();
                seen += mentions(text.substr(text.find("tier 1")), "in a row") ? 1 : 0;
            }
            co_return seen;
        };
        const auto load = [&]() -> Task<int> {
            co_await farm.send(200 + static_cast<int>(400 * farm.chance()), 7ms);
            co_return farm.failures;
        };
        const auto [seen, failures] = co_await all(blames(), load());
        CHECK((seen == 0 && failures > 0));
    };
    on_a_farm(test, seed);
}

TEST_CASE("a tier that is only overloaded is not left") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 2});
        farm.add({}, {.tier = 1});
        farm.vary_leases();
        farm.limit = 500ms;
        co_await farm.send(3000, 1500us);
        CHECK(farm.failures > 100);
        CHECK(farm.share(2) == 0);
    });
}

}  // namespace lend::test::share_rules
