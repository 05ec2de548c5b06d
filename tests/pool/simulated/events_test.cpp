#include "support/child.hpp"
#include "support/tended.hpp"

namespace lend::test::event_rules {

using Kind = Event::Kind;

Seen only(const Script& script, Kind kind) {
    const auto found = script.seen(kind);
    REQUIRE(found.size() == 1);
    return found[0];
}

TEST_CASE("an observer hears a resource's life with its durations and place") {
    simulate([]() -> Task<> {
        auto rig = tended({.name = "db", .idle_timeout = 4s}, "Ow");
        rig.script->open_time = 1s;
        const int line = __LINE__ + 1;
        auto lease = co_await rig.pool.acquire();
        co_await sleep(2s);
        lease->give_back();
        co_await sleep(1min);
        const Script& script = *rig.script;
        CHECK(script.events.size() == 4);
        for (const Seen& event : script.events) CHECK(event.pool_name == "db");
        CHECK(only(script, Kind::opened).duration == 1s);
        CHECK(only(script, Kind::lent).duration == 1s);
        CHECK(only(script, Kind::returned).duration == 2s);
        CHECK(only(script, Kind::dropped).duration == 6s);
        CHECK(only(script, Kind::dropped).reason == DropReason::idle_timeout);
        for (const Kind kind : {Kind::lent, Kind::returned}) {
            CHECK(mentions(only(script, kind).file, "events_test.cpp"));
            CHECK(only(script, kind).line == line);
        }
    });
}

TEST_CASE("an observer hears each refusal with the caller's own text") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 1, .max_waiters = 1, .fail_fast_after = 1}, "w");
        const Script& script = *rig.script;
        rig.script->failures = 1;
        std::array<Answer, 3> a;
        co_await ask(rig.pool.acquire(), a[0]);
        CHECK(only(script, Kind::open_failed).error == Errc::open_failed);
        CHECK(only(script, Kind::open_failed).message == refused_text());
        co_await ask(rig.pool.acquire(), a[0]);
        CHECK(only(script, Kind::rejected).error == Errc::unavailable);

        co_await sleep(1s);
        rig.script->events.clear();
        co_await all(ask(rig.pool.acquire(), a[0], 1min), ask(rig.pool.acquire().within(1s), a[1]),
                     ask(rig.pool.acquire(), a[2]));
        CHECK(only(script, Kind::timed_out).duration == 1s);
        CHECK(only(script, Kind::timed_out).message == a[1].message);
        CHECK(only(script, Kind::rejected).error == Errc::overloaded);
        CHECK(only(script, Kind::rejected).message == a[2].message);
    });
}

TEST_CASE("each way to end a lease is one return and gives its drop a reason") {
    simulate([]() -> Task<> {
        auto rig = tended({.max_uses = 2}, "uw");
        co_await warm(rig.pool, 1);
        auto leases = co_await hold(rig.pool, 5);
        leases[1].discard();
        leases[2].close();
        leases[3].resource().broken = true;
        for (auto& lease : leases) lease.give_back();
        rig.pool.invalidate();
        co_await warm(rig.pool, 1);
        rig.pool.stop();
        using enum DropReason;
        for (const auto why : {discarded, unsettled, not_reusable, max_uses, invalidated, stopped})
            CHECK(rig.script->dropped_for(why) == 1);
        CHECK(rig.script->seen(Kind::returned).size() == 7);
        CHECK(rig.pool.stats().dropped == 6);
    });
}

TEST_CASE("each lease held for leak_after is reported once") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 1, .leak_after = 10s}, "w");
        std::array<Answer, 3> a;
        const int line = __LINE__ + 2;
        auto brief = ask(rig.pool.acquire(), a[0], 9s);
        auto first = ask(rig.pool.acquire(), a[1], 60s);
        auto second = ask(rig.pool.acquire(), a[2], 60s);
        co_await all(std::move(brief), std::move(first), std::move(second));
        co_await sleep(1h);
        const auto leaks = rig.script->seen(Kind::leak);
        REQUIRE(leaks.size() == 2);
        CHECK((leaks[0].at == 19s && leaks[0].duration == 10s && leaks[0].line == line));
        CHECK((leaks[1].at == 79s && leaks[1].line == line + 1));
        CHECK(rig.script->drops == 0);
    });
}

TEST_CASE("with no observer a leak goes to stderr") {
    const Exit exit = in_child([] {
        Simulator simulator;
        auto rig = tended({.name = "db", .leak_after = 1s});
        auto lease = simulator.run(rig.pool.acquire());
        simulator.run_for(1min);
        return lease.has_value();
    });
    CHECK(exit.code == 0);
    CHECK(mentions(exit.errors, "events_test.cpp:"));
    CHECK(std::ranges::count(exit.errors, '\n') == 1);
}

TEST_CASE("an observer may call the pool and may throw") {
    simulate([]() -> Task<> {
        const CountingPool* self = nullptr;
        std::ptrdiff_t dropped = 0;
        const auto observer = [&](const Event&) {
            dropped = self->stats().dropped;
            throw std::runtime_error("observer");
        };
        auto rig = tended({.max_uses = 1, .observer = observer});
        self = &rig.pool;
        co_await warm(rig.pool, 2);
        CHECK(dropped == 2);
    });
}

TEST_CASE("histograms put each span in the first bucket whose bound holds it") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 1}, "O");
        rig.script->open_time = 5ms;
        std::array<Answer, 3> a;
        co_await all(ask(rig.pool.acquire(), a[0], 5ms + 1ns), ask(rig.pool.acquire(), a[1], 1min));
        auto held = co_await rig.pool.acquire();
        const Stats stats = rig.pool.stats();
        using Buckets = decltype(Histogram::buckets);
        CHECK(stats.open_time.buckets == Buckets{0, 0, 1});
        CHECK(stats.wait_time.buckets == Buckets{1, 0, 1, 0, 1});
        CHECK(stats.use_time.buckets == Buckets{0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1});
        CHECK((stats.open_time.count == 1 && stats.wait_time.count == 3 &&
               stats.use_time.count == 2));
        CHECK(std::chrono::round<std::chrono::microseconds>(stats.wait_time.sum) == 15ms);
        CHECK(std::chrono::round<std::chrono::microseconds>(stats.use_time.sum) == 60'005ms);
    });
}

}  // namespace lend::test::event_rules
