// Callers for whom no member has room: their order, their limits, and how they are counted.

#include <map>

#include "balancer/farm.hpp"

namespace lend::test::lobby_rules {

/// Notes its letter when it is answered, behind a dash if that is a refusal.
Task<> call(const Farm& farm, AcquireOptions asked, char letter, std::string& trace) {
    auto lease = co_await farm.balancer.acquire(asked);
    trace += lease ? std::string{letter} : std::string{'-', letter};
    co_await sleep(1ms);
    if (lease) lease->give_back();
}

template <class Lender>
Task<> keep_asking(Lender lender, int& served) {
    for (;; ++served) {
        const auto done = co_await lender.with([](int) { return sleep(10ms); }).within(1s);
        done.value();
    }
}

TEST_CASE("every slot of every member can be taken whatever their sizes and reserves") {
    const int reserved = GENERATE(0, 1);
    on_a_farm([&](Farm& farm) -> Task<> {
        for (const int size : {2, 20, 3}) farm.add({.maximum = size, .reserved = reserved});
        co_await farm.send(50, 5ms);
        const auto ordinary = co_await farm.take(25 - 3 * reserved);
        const auto one_more = co_await farm.balancer.acquire().within(10s);
        CHECK(outcome(one_more) == Errc::timed_out);
        const Stopwatch watch;
        const auto urgent = co_await farm.take(3 * reserved, {.priority = 1});
        CHECK((farm.sum(&Stats::lent) == 25 && watch.elapsed() <= 3ms));
    });
}

TEST_CASE("a waiter takes the first room that any member has") {
    enum class Way { give_back, discard, resize, add, own_lease };
    const Way way = GENERATE(Way::give_back, Way::discard, Way::resize, Way::add, Way::own_lease);
    const auto which = GENERATE(0U, 1U);
    CAPTURE(way, which);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 2});
        co_await farm.send(20, 3ms);
        auto own = (co_await farm.pools[which].acquire()).value();  // unseen by the balancer
        auto held = co_await farm.take(3);
        const auto make_room = [&] {
            if (way == Way::give_back) held[which].give_back();
            if (way == Way::discard) held[which].discard();
            if (way == Way::resize) farm.pools[which].resize(3);
            if (way == Way::add) farm.add();
            if (way == Way::own_lease) own.give_back();
        };
        const Stopwatch watch;
        const auto ends = co_await all(farm.balancer.acquire(), after(5s, make_room));
        CHECK((std::get<0>(ends) && watch.elapsed() <= 5001ms));
        CHECK(farm.sum(&Stats::cancelled) == 0);
    });
}

TEST_CASE("a slot that waits for a reset or for another open is no room") {
    const bool resets = GENERATE(false, true);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.servers.emplace_back().open_time = resets ? 1ms : 200ms;
        Pool<int>::Hooks hooks{.open = [&farm] { return farm.open(0); }};
        if (resets)
            hooks.reset = [](int) -> Task<bool> { co_return co_await value_after(200ms, 1) == 1; };
        farm.balancer.add(
            Pool<int>::of({.name = "0", .maximum = resets ? 2 : 100, .max_opening = 1}, hooks));
        farm.add({.maximum = 100});
        farm[0].use = farm[1].use = [] { return 50ms; };
        co_await farm.send(500, 2ms);
        CHECK(farm.balancer.stats()[0].wait_time.sum < (resets ? 10ms : 1000ms));
    });
}

TEST_CASE("the lobby serves by priority and then by tenant and then by age") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 1});
        auto first = co_await farm.take(1);
        const auto second = co_await farm.take(1, {.tenant = 5});
        std::string trace;
        const auto free_one = [&] {
            CHECK(farm.pools[0].stats().waiting + farm.pools[1].stats().waiting == 5);
            first[0].give_back();
        };
        co_await all(call(farm, {.priority = -1}, 'a', trace),
                     call(farm, {.tenant = 5}, 'b', trace), call(farm, {.tenant = 6}, 'c', trace),
                     call(farm, {.tenant = 6}, 'd', trace), call(farm, {.priority = 1}, 'e', trace),
                     after(1s, free_one));
        CHECK(trace == "ecdba");
    });
}

TEST_CASE("the max_waiters of the members add up and the lowest priority is refused") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 1, .max_waiters = 1});
        auto held = co_await farm.take(2);
        std::string trace;
        co_await all(call(farm, {}, 'a', trace), call(farm, {}, 'b', trace),
                     call(farm, {}, 'c', trace), call(farm, {.priority = 1}, 'd', trace),
                     after(1s, [&] { held[0].give_back(); }));
        CHECK((trace == "-c-bda" && farm.sum(&Stats::rejected) == 2));
    });
}

TEST_CASE("shed_after cuts a lobby that stands") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 1, .shed_after = 50ms});
        const auto held = co_await farm.take(2);
        const Stopwatch watch;
        const auto shed = co_await farm.balancer.acquire();
        CHECK((outcome(shed) == Errc::overloaded && watch.elapsed() == 500ms));
    });
}

TEST_CASE("acquire_timeout limits only a balanced caller who has no limit of its own") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add({.maximum = 1, .acquire_timeout = 2s});
        auto held = co_await farm.take(1);
        const std::stop_source never_stops;
        auto [hasty, patient, _] =
            co_await all(farm.balancer.acquire(),
                         farm.balancer.acquire().cancel_on(never_stops.get_token()).within(10s),
                         after(5s, [&] { held[0].give_back(); }));
        CHECK(
            hasty.error().message().starts_with("pool \"0\": timed out after 2 s: 1 of 1 lent, 2 "
                                                "waiting; oldest lease taken at farm.hpp:"));
        CHECK(patient);
        CHECK(farm.balancer.stats()[0].wait_time.sum.count() > 5);
    });
}

TEST_CASE("each refusal of a balanced caller is counted once and told once") {
    const bool is_full = GENERATE(false, true);  // or its opens fail
    std::map<Event::Kind, int> events;
    on_a_farm([&](Farm& farm) -> Task<> {
        const auto observe = [&events](const Event& event) {
            events[event.kind] += event.tag == 7 ? 1 : 0;
        };
        farm.add_many(2, {.maximum = 1, .observer = observe, .retry_opens = true});
        const auto held = co_await farm.take(is_full ? 2 : 0);
        farm[0].refuses = farm[1].refuses = true;
        for (int i = 0; i < 5; ++i) {
            const auto late = co_await farm.balancer.acquire({.tag = 7}).within(1s);
            const auto done = co_await farm.balancer.with({.tag = 7}, [](int) {}).within(1s);
            for (const auto& error : {late.error(), done.error()}) {
                CHECK(mentions(error.message(), ": timed out after 1 s: "));
                CHECK((error.kind() == Errc::timed_out && (error.failure() == nullptr) == is_full));
            }
            static_cast<void>(co_await race(farm.balancer.acquire(), sleep(1s)));
        }
        CHECK((farm.sum(&Stats::timeouts) == 10 && farm.sum(&Stats::cancelled) == 10));
        CHECK((events[Event::Kind::timed_out] == 10 && farm.sum(&Stats::waiting) == 0));
    });
}

TEST_CASE("a lobby behind leases that never end is reported") {
    int reports = 0;
    on_a_farm([&](Farm& farm) -> Task<> {
        const auto observe = [&reports](const Event& event) {
            reports += event.kind == Event::Kind::leak ? 1 : 0;
        };
        farm.add_many(2, {.maximum = 1, .observer = observe});
        const auto held = co_await farm.take(2);
        const auto late = co_await farm.balancer.acquire().within(1h);
        CHECK((!late && reports == 1));
    });
}

TEST_CASE("ten times the waiters in a lobby take about ten times the steps") {
    Simulator simulator;
    Farm farm;
    farm.limit = forever;
    farm.add_many(2, {.maximum = 2});
    farm[0].use = farm[1].use = [] { return 100ms; };
    const auto steps_for = [&](int callers) {
        int steps = 0;
        simulator.check_each_step([&steps] { ++steps; });
        simulator.run(farm.send(callers, 0s));
        simulator.check_each_step(nullptr);
        return steps;
    };
    CHECK(steps_for(3000) < 11 * steps_for(300));
}

TEST_CASE("a drain that serves waiters serves those in the lobby") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 1});
        auto held = co_await farm.take(2);
        std::string trace;
        const auto drain = [&](std::size_t which) -> Task<> {
            co_await sleep(1ms);
            (co_await farm.pools[which].drain(Drain::serve_waiters)).value();
        };
        const auto come_late = [&]() -> Task<> {
            co_await sleep(500ms);
            co_await call(farm, {}, 'c', trace);
        };
        co_await all(call(farm, {}, 'a', trace), call(farm, {}, 'b', trace), drain(0), drain(1),
                     come_late(), after(1s, [&] { held[0].give_back(), held[1].give_back(); }));
        CHECK(trace == "-cab");
    });
}

TEST_CASE("a pool's own callers and the balancer's take turns") {
    const int callers = GENERATE(2, 3, 8);
    on_a_farm([&](Farm& farm) -> Task<> {
        const Pool<int> pool = farm.add({.maximum = 2});
        int own = 0;
        int balanced = 0;
        std::vector<Task<>> tasks;
        tasks.reserve(static_cast<std::size_t>(callers) + 8);
        for (int i = 0; i < callers + 8; ++i)
            tasks.push_back(i < callers ? keep_asking(pool, own)
                                        : keep_asking(farm.balancer, balanced));
        static_cast<void>(co_await all(std::move(tasks)).within(5s));
        CHECK(std::min(own, balanced) > 200);
    });
}

TEST_CASE("two balancers share their members") {
    on_a_farm([](Farm& farm) -> Task<> {
        farm.add_many(2, {.maximum = 2});
        const Balancer<int> other;
        for (const Pool<int>& pool : farm.pools) other.add(pool);
        std::array<int, 2> served{};
        std::vector<Task<>> tasks;
        tasks.reserve(16);
        for (std::size_t i = 0; i < 16; ++i)
            tasks.push_back(keep_asking(i < 8 ? farm.balancer : other, served.at(i / 8)));
        static_cast<void>(co_await all(std::move(tasks)).within(5s));
        CHECK(std::min(served[0], served[1]) > 700);
    });
}

TEST_CASE("a waiter moves to the member that replaces its own") {
    const bool is_full = GENERATE(false, true);  // or silent
    const bool goes_first = GENERATE(false, true);
    on_a_farm([&](Farm& farm) -> Task<> {
        farm.add({.maximum = 1});
        const auto held = co_await farm.take(is_full ? 1 : 0);
        farm[0].open_time = 1h;
        const auto replace = [&] {
            if (goes_first) farm.balancer.remove("0");
            farm.add();
            farm.balancer.remove("0");
        };
        const Stopwatch watch;
        const auto ends = co_await all(farm.balancer.acquire(), after(100ms, replace));
        CHECK((std::get<0>(ends).value().resource() == 1 && watch.elapsed() == 101ms));
    });
}

TEST_CASE("a wait keeps its balancer and a lease outlives both") {
    Simulator simulator;
    const auto record = std::make_shared<Record>();
    std::optional<Balancer<Counted>> balancer(std::in_place);
    balancer->add(
        CountingPool::of({.name = "a"}, [record] { return Counted(record).finish_opening(); }));
    auto wait = std::optional(balancer->acquire({.tenant = 3}));
    balancer.reset();
    auto lease = simulator.run(*wait);
    wait.reset();
    CHECK(record->alive == 1);
    lease.value().give_back();
    CHECK(record->alive == 0);
}

}  // namespace lend::test::lobby_rules
