// Members that lend nothing or fail their test, and how that shows.

#include <lend/prometheus.hpp>

#include <future>

#include "balancer/farm.hpp"
#include "support/threads.hpp"

namespace lend::test::set_aside_rules {

TEST_CASE("a caller leaves a member whose idle resources all hang in their check") {
    const int idle = GENERATE(1, 5, 10);
    Duration ping = 1ms;
    on_a_farm([&](Farm& farm) -> Task<> {
        const auto check = [&ping](int) -> Task<bool> {
            co_return co_await value_after(ping, 1) == 1;
        };
        farm.servers.emplace_back();
        farm.balancer.add(Pool<int>::of(
            {.name = "0"}, {.open = [&farm] { return farm.open(0); }, .check = check}));
        farm.add({}, {.tier = 1});
        auto leases = co_await farm.take(idle);
        for (Lease<int>& lease : leases) lease.give_back();
        co_await sleep(2s);
        ping = farm[0].open_time = forever;
        co_await farm.send(500, 20ms);
        CHECK((farm.failures == 0 && farm.share(1) == 100));

        ping = farm[0].open_time = 1ms;
        co_await sleep(11s);
        co_await farm.send(10, 20ms);
        CHECK(farm.share(0) == 100);
    });
}

TEST_CASE("a plain open that hangs costs only its own thread") {
    std::promise<void> release;
    const std::shared_future<void> released = release.get_future();
    const Balancer<int> balancer;
    balancer.add(Pool<int>::of({.name = "0"}, [released] { return released.wait(), 0; }));
    balancer.add(Pool<int>::of({.name = "1"}, [] { return 1; }), {.tier = 1});
    const std::jthread stuck([&] { static_cast<void>(balancer.acquire().wait()); });
    const bool has_begun = eventually([&] { return balancer.stats()[0].opening == 1; });
    std::this_thread::sleep_for(300ms);
    auto next = std::async([&] { return balancer.with([](int server) { return server; }).wait(); });
    const bool is_served = next.wait_for(patience) == std::future_status::ready;
    release.set_value();
    CHECK((has_begun && is_served && next.get().value() == 1));
}

TEST_CASE("when all members refuse not every caller tries them all") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(50);
        for (Farm::Server& server : farm.servers) server = {.open_time = 0s, .refuses = true};
        for (int i = 0; i < 100; ++i) {
            const auto refused = co_await farm.balancer.acquire();
            CHECK(outcome(refused) == Errc::open_failed);
        }
        CHECK(farm.sum(&Stats::open_failures) <= 50 + 3 * 99);

        co_await sleep(100ms);
        farm[37].refuses = false;
        const auto lease = co_await farm.balancer.acquire();
        CHECK(lease.value().resource() == 37);
    });
}

TEST_CASE("a queue behind long leases is not emptied into a member that is known to fail") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 2});
        farm[0] = {.use = [] { return 100us; }, .fails = [] { return true; }};
        co_await farm.send(500, 20ms);
        farm[1].use = [&farm] { return farm[1].requests <= 2 ? 30s : 10ms; };
        farm.limit = 1min;
        co_await farm.send(1000, 20ms);
        CHECK(farm.failures < 10);
    });
}

TEST_CASE("a member that fails its test gets no caller from the first on") {
    enum class Way { says_no, throws, hangs };
    const Way way = GENERATE(Way::says_no, Way::throws, Way::hangs);
    const int tier_of_other = GENERATE(0, 1);
    CAPTURE(way, tier_of_other);
    bool lags = true;
    const auto is_current = [&](int& server) -> Task<bool> {
        const bool is_bad = lags && server == 0;
        co_await sleep(is_bad && way == Way::hangs ? forever : 5ms);
        if (is_bad && way == Way::throws) throw std::runtime_error("no such\ntable");
        co_return !is_bad;
    };
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add({}, {.healthy = is_current});
        farm.add({}, {.tier = tier_of_other, .healthy = is_current});
        co_await farm.send(300, 20ms);
        CHECK((farm.share(0) == 0 && farm.failures == 0));
        constexpr std::array findings{"its test has failed\n",
                                      "its test has failed: no such\\ntable\n",
                                      "its test has failed: it timed out after 5 s\n"};
        CHECK(mentions(farm.balancer.describe(), findings.at(static_cast<std::size_t>(way))));

        // It is tested with no caller in sight.
        lags = false;
        co_await sleep(7s);
        co_await farm.send(100, 20ms);
        CHECK(farm.share(0) > 45);
        lags = true;
        co_await sleep(7s);
        co_await farm.send(100, 20ms);
        CHECK(farm.share(0) == 0);
    });
}

TEST_CASE("a full member is tested too and serves though it fails if no other can") {
    int tests = 0;
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add({.maximum = 1}, {.healthy = [&tests](const int&) { return ++tests < 3; }});
        farm.limit = 1min;
        co_await farm.send(1000, 5ms);
        CHECK((tests >= 9 && farm.failures == 0));
        farm.balancer.remove("0");
        const int before = tests;
        co_await sleep(1min);
        CHECK(tests == before);
    });
}

TEST_CASE("a test of another type of resource is refused by name") {
    const Balancer<int> balancer;
    const auto pool = Pool<int>::of({.name = "a"}, [] { return 0; });
    CHECK_THROWS_WITH(balancer.add(pool, {.healthy = [](std::string&) { return true; }}),
                      "lend: MemberOptions::healthy must take the resource of the Balancer");
}

TEST_CASE("members that plain threads use are tested too") {
    const Balancer<int> balancer;
    const auto is_odd = [](int& server) { return server % 2 == 1; };
    for (int i = 0; i < 4; ++i) {
        MemberOptions options;
        if (i < 2) options.healthy = is_odd;
        if (i >= 2) options.healthy = blocking(is_odd);
        balancer.add(Pool<int>::of({.name = std::to_string(i)}, [i] { return i; }), options);
    }
    const auto is_served_by_odd = [&] { return balancer.with(is_odd).wait().value(); };
    REQUIRE(eventually(
        [&] { return is_served_by_odd() && !mentions(balancer.describe(), "yet to pass"); }));
    for (int i = 0; i < 20; ++i) CHECK(is_served_by_odd());
}

TEST_CASE("the metrics of a balancer say who is set aside and how often") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2);
        const auto says = [&](const std::string& family, const char* member, const char* value) {
            return mentions(
                to_prometheus(farm.balancer),
                family + "{db_client_connection_pool_name=\"" + member + "\"} " + value + '\n');
        };
        farm[1].refuses = true;
        co_await farm.send(100, 20ms);
        CHECK((says("lend_set_aside", "0", "0") && says("lend_set_aside", "1", "1")));
        farm[1].refuses = false;
        co_await sleep(5s);
        CHECK((says("lend_set_aside", "1", "0") && says("lend_times_set_aside_total", "1", "1")));
        CHECK(to_prometheus(farm.balancer).starts_with(to_prometheus(farm.balancer.stats())));
        CHECK(to_prometheus(Balancer<int>()).empty());
    });
}

}  // namespace lend::test::set_aside_rules
