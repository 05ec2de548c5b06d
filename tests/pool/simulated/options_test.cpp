#include <set>
#include <stdexcept>

#include "support/tended.hpp"

namespace lend::test::option_rules {

std::string complaint(PoolOptions options) {
    try {
        tended(std::move(options));
    } catch (const std::invalid_argument& error) {
        return error.what();
    }
    return "";
}

struct Span {
    const char* name;
    Duration PoolOptions::* field;
};

constexpr std::array<Span, 9> spans{{{"acquire_timeout", &PoolOptions::acquire_timeout},
                                     {"open_timeout", &PoolOptions::open_timeout},
                                     {"hook_timeout", &PoolOptions::hook_timeout},
                                     {"idle_timeout", &PoolOptions::idle_timeout},
                                     {"max_lifetime", &PoolOptions::max_lifetime},
                                     {"check_after", &PoolOptions::check_after},
                                     {"keepalive", &PoolOptions::keepalive},
                                     {"shed_after", &PoolOptions::shed_after},
                                     {"leak_after", &PoolOptions::leak_after}}};

TEST_CASE("options default to ten resources and no limit but on hooks") {
    const PoolOptions o;
    CHECK((o.name.empty() && o.maximum == 10 && o.min_idle == 0));
    for (auto count : {o.max_idle, o.max_waiters, o.max_opening, o.max_uses, o.fail_fast_after})
        CHECK(count == unlimited);
    for (auto span : {o.acquire_timeout, o.idle_timeout, o.max_lifetime, o.keepalive, o.shed_after,
                      o.leak_after})
        CHECK(span == forever);
    CHECK((o.open_timeout == 30s && o.hook_timeout == 5s && o.check_after == 1s));
    CHECK((!o.reset_unsettled && o.home == nullptr && !o.observer));
}

TEST_CASE("a count that makes no sense throws and names its field") {
    const Simulator simulator;
    CHECK(mentions(complaint({.min_idle = -1}), "min_idle"));
    CHECK(mentions(complaint({.maximum = 2, .min_idle = 3}), "min_idle"));
    CHECK(mentions(complaint({.min_idle = 3, .max_idle = 2}), "max_idle"));
    CHECK(mentions(complaint({.max_idle = -1}), "max_idle"));
    CHECK(mentions(complaint({.max_waiters = -1}), "max_waiters"));
    for (const int count : {0, -1}) {
        CHECK(mentions(complaint({.max_opening = count}), "max_opening"));
        CHECK(mentions(complaint({.max_uses = count}), "max_uses"));
        CHECK(mentions(complaint({.fail_fast_after = count}), "fail_fast_after"));
    }
    CHECK(mentions(complaint({.reset_unsettled = true}), "reset_unsettled"));
    CHECK(complaint({.maximum = -1, .min_idle = 1, .max_waiters = 0}).empty());
    CHECK_THROWS_AS(CountingPool::of(PoolOptions{}, CountingPool::Hooks{}), std::invalid_argument);
}

TEST_CASE("a duration of zero or less throws and names its field") {
    const Simulator simulator;
    for (const Span& span : spans) {
        for (const Duration value :
             {Duration(0s), Duration(-1ns), Duration(std::chrono::hours::min())}) {
            PoolOptions options;
            options.*span.field = value;
            const bool allowed = span.field == &PoolOptions::check_after && value == 0s;
            const std::string text = complaint(std::move(options));
            CAPTURE(span.name, text);
            CHECK((allowed ? text.empty() : mentions(text, span.name)));
        }
    }
}

TEST_CASE("a huge duration in any option never fires") {
    for (const Duration huge :
         {Duration(std::chrono::hours::max()), Duration(std::chrono::nanoseconds::max() - 1ns)}) {
        simulate([&]() -> Task<> {
            PoolOptions options{.maximum = 1};
            for (const Span& span : spans) options.*span.field = huge;
            auto rig = tended(std::move(options), "OCRXw");
            Answer first;
            Answer second;
            co_await all(ask(rig.pool.acquire(), first, 20s), ask(rig.pool.acquire(), second));
            co_await sleep(10h);
            CHECK(second.id == 1);
            CHECK(rig.script->trace == "r1r1");
            CHECK(rig.script->seen(Event::Kind::leak).empty());
        });
    }
}

TEST_CASE("min_idle is kept warm within the maximum") {
    const char* letters = GENERATE("", "O");
    simulate([&]() -> Task<> {
        auto rig = tended({.maximum = 3, .min_idle = 2}, letters);
        co_await settle();
        CHECK(rig.pool.idle_count() == 2);
        auto leases = co_await hold(rig.pool, 2);
        co_await settle();
        CHECK(rig.pool.idle_count() == 1);
        leases.clear();
        co_await settle();
        CHECK(rig.pool.idle_count() == 2);
        CHECK(rig.script->peak == 3);
    });
}

TEST_CASE("a min_idle open that fails without suspending backs off from 50 ms to 5 s") {
    const char* letters = GENERATE("", "O");
    simulate([&]() -> Task<> {
        auto rig = tended({.min_idle = 1}, letters);
        rig.script->failures = 9;
        co_await sleep(1min);
        const auto& times = rig.script->attempt_times;
        REQUIRE(times.size() == 10);
        std::size_t attempt = 0;
        for (const int full : {50, 100, 200, 400, 800, 1600, 3200, 5000, 5000}) {
            ++attempt;
            const auto pause = times[attempt] - times[attempt - 1];
            CHECK(pause <= 1ms * full);
            CHECK(pause >= 500us * full);
        }
        CHECK(rig.pool.idle_count() == 1);
    });
}

TEST_CASE("a return beyond max_idle is dropped unless someone waits") {
    simulate([]() -> Task<> {
        auto rig = tended({.max_idle = 2}, "w");
        co_await warm(rig.pool, 5);
        CHECK(rig.pool.idle_count() == 2);
        CHECK(rig.script->dropped_for(DropReason::max_idle) == 3);

        auto none = tended({.maximum = 1, .max_idle = 0});
        Answer first;
        Answer second;
        co_await all(ask(none.pool.acquire(), first, 1s), ask(none.pool.acquire(), second));
        CHECK(second.id == 1);
        CHECK(none.script->alive == 0);
    });
}

TEST_CASE("max_waiters counts only callers that no free slot or open covers") {
    const int waiters = GENERATE(0, 2);
    const char* letters = GENERATE("", "O");
    simulate([&]() -> Task<> {
        auto rig = tended({.maximum = 3, .max_waiters = waiters}, letters);
        rig.script->open_time = 1s;
        std::array<Answer, 7> answers;
        co_await scope([&](Scope& callers) -> Task<> {
            for (Answer& answer : answers) callers.spawn(ask(rig.pool.acquire(), answer, 1s));
            co_return;
        });
        for (int i = 0; const Answer& answer : answers) {
            CHECK(answer.code == (i++ < 3 + waiters ? success : Errc::overloaded));
        }
        CHECK(answers.back().waited == 0s);
        CHECK(rig.pool.stats().rejected == 4 - waiters);
    });
}

TEST_CASE("max_opening lets only so many opens run at a time") {
    simulate([]() -> Task<> {
        auto rig = tended({.max_opening = 2}, "O");
        rig.script->open_time = 1s;
        std::array<Answer, 5> answers;
        co_await scope([&](Scope& callers) -> Task<> {
            for (Answer& answer : answers) callers.spawn(ask(rig.pool.acquire(), answer, 1h));
            co_return;
        });
        for (int i = 0; const Answer& answer : answers) CHECK(answer.waited == 1s * (i++ / 2 + 1));
    });
}

TEST_CASE("a resource retires after max_uses even when it is handed straight on") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 1, .max_uses = 3});
        std::array<Answer, 7> answers;
        co_await scope([&](Scope& callers) -> Task<> {
            for (Answer& answer : answers) callers.spawn(ask(rig.pool.acquire(), answer, 1s));
            co_return;
        });
        for (int i = 0; const Answer& answer : answers) CHECK(answer.id == i++ / 3 + 1);
    });
}

TEST_CASE("acquire_timeout limits only an acquire with no limit of its own") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 1, .acquire_timeout = 2s});
        const std::stop_source source;
        std::array<Answer, 6> a;
        co_await all(ask(rig.pool.acquire(), a[0], 1min), ask(rig.pool.acquire(), a[1]),
                     ask(rig.pool.acquire().cancel_on(source.get_token()), a[2]),
                     ask(rig.pool.acquire().within(1s), a[3]),
                     ask(rig.pool.acquire().within(9s), a[4]),
                     ask(rig.pool.acquire().within(forever), a[5]));
        CHECK(a[1].code == Errc::timed_out);
        CHECK(a[1].waited == 2s);
        CHECK(a[2].waited == 2s);
        CHECK(a[3].waited == 1s);
        CHECK(a[4].waited == 9s);
        CHECK(a[5].code == success);
    });
}

TEST_CASE("an open past open_timeout is cancelled and answers timed_out") {
    simulate([]() -> Task<> {
        auto rig = tended({.open_timeout = 2s}, "O");
        rig.script->open_time = forever;
        Answer answer;
        co_await ask(rig.pool.acquire(), answer);
        CHECK(answer.code == Errc::timed_out);
        CHECK(answer.waited == 2s);
        CHECK(rig.script->alive == 0);
    });
}

TEST_CASE("one open that never ends while the others expire does not stop the refill") {
    simulate([]() -> Task<> {
        auto rig =
            tended({.maximum = 3, .min_idle = 3, .max_opening = 1, .max_lifetime = 20s}, "O");
        co_await settle();
        rig.script->open_time = forever;
        co_await sleep(21s);
        CHECK(rig.pool.open_count() == 0);
        rig.script->open_time = 1ms;
        co_await sleep(30s);
        CHECK(rig.pool.idle_count() == 3);
        CHECK(rig.pool.stats().open_failures == 1);
    });
}

TEST_CASE("idle_timeout evicts on time and never below min_idle") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 4, .min_idle = 1, .idle_timeout = 10s});
        co_await warm(rig.pool, 4);
        co_await sleep(5s);
        co_await warm(rig.pool, 2);
        co_await sleep(5s - 1ns);
        CHECK(rig.pool.idle_count() == 4);
        co_await sleep(2ns);
        CHECK(rig.pool.idle_count() == 2);
        co_await sleep(1h);
        CHECK(rig.pool.idle_count() == 1);
        CHECK(rig.pool.stats().evicted == 3);
        CHECK(rig.script->opens == 4);
    });
}

TEST_CASE("max_lifetime retires an idle resource on time and a lent one on return") {
    simulate([]() -> Task<> {
        auto rig = tended({.max_lifetime = 100s}, "w");
        auto leases = co_await hold(rig.pool, 2);
        leases[0].give_back();
        co_await sleep(90s - 1ns);
        CHECK(rig.script->alive == 2);
        co_await sleep(11s);
        CHECK(rig.script->alive == 1);
        leases[1].give_back();
        CHECK(rig.script->dropped_for(DropReason::max_lifetime) == 2);
    });
}

TEST_CASE("100 busy resources that opened together end their lifetimes spread out") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 100, .max_lifetime = 100s}, "w");
        for (int second = 0; second <= 100; ++second) {
            auto leases = co_await hold(rig.pool, 100);
            co_await sleep(1s);
            for (auto& lease : leases) lease.give_back();
        }
        std::multiset<std::int64_t> seconds;
        for (const Seen& drop : rig.script->seen(Event::Kind::dropped))
            seconds.insert(drop.at / 1s);
        REQUIRE(seconds.size() == 100);
        CHECK(*seconds.begin() >= 90);
        CHECK(*seconds.rbegin() <= 100);
        for (const auto second : seconds) CHECK(seconds.count(second) <= 25);
    });
}

TEST_CASE("keepalive tests idle resources and does not postpone their eviction") {
    const char* letters = GENERATE("uc", "uC");
    simulate([&]() -> Task<> {
        auto rig = tended({.idle_timeout = 35s, .keepalive = 10s}, letters);
        co_await warm(rig.pool, 1);
        rig.script->trace.clear();
        co_await sleep(36s);
        CHECK(rig.script->trace == "u1c1u1c1u1c1");
        CHECK(rig.pool.stats().evicted == 1);
    });
}

TEST_CASE("keepalive replaces a resource that has died") {
    simulate([]() -> Task<> {
        auto rig = tended({.min_idle = 1, .keepalive = 10s}, "Cw");
        rig.script->check.passes = false;
        co_await sleep(11s);
        CHECK(rig.script->dropped_for(DropReason::check_failed) == 1);
        CHECK(rig.script->opens == 2);
        CHECK(rig.pool.idle_count() == 1);
    });
}

TEST_CASE("upkeep sleeps until its next deadline and has no timer without one") {
    Simulator simulator;
    auto& timers = detail::loop_of(simulator).timers();
    const auto start = simulator.now();
    auto rig = tended({.min_idle = 1, .idle_timeout = 1h}, "OC");
    simulator.run_for(1s);
    CHECK(timers.next() == detail::never);
    simulator.run(warm(rig.pool, 3));
    CHECK(timers.next() == start + 1s + 1h);
    simulator.run_for(1h);
    CHECK(rig.pool.idle_count() == 1);
    CHECK(timers.next() == detail::never);
}

TEST_CASE("a steady clock that jumps an hour brings one round of upkeep") {
    Simulator simulator;
    auto rig = tended({.min_idle = 3, .max_lifetime = 1min, .keepalive = 1s}, "OC");
    simulator.run_for(1ms);
    // To the pool, a jump is a timer that fires an hour late.
    auto& timers = detail::loop_of(simulator).timers();
    REQUIRE(timers.gather_due(simulator.now() + 1s) == 1);
    auto& timer = timers.take_due();
    simulator.run_for(1h);
    timers.add(timer, simulator.now());
    simulator.run_for(999ms);
    CHECK(rig.script->drops == 3);
    CHECK(rig.script->opens == 6);
    CHECK(rig.script->trace.empty());
}

TEST_CASE("an absurd min_idle is refused at once") {
    CHECK_THROWS_WITH(
        Pool<int>::of({.maximum = unlimited, .min_idle = 1'000'001}, [] { return 0; }),
        "lend: PoolOptions::min_idle must be at most 1000000, not 1000001");
}

}  // namespace lend::test::option_rules
