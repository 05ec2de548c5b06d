#include "support/tended.hpp"

namespace lend::test::life_cycle_rules {

TEST_CASE("ready ends when min_idle are open or with the failure that stops it") {
    simulate([]() -> Task<> {
        auto rig = tended({.min_idle = 3, .max_opening = 1}, "O");
        rig.script->open_time = 1s;
        rig.script->failures = 1;
        auto failed = co_await rig.pool.ready();
        CHECK(failed.error().code() == std::errc::connection_refused);
        auto late = co_await rig.pool.ready().within(2s);
        CHECK(outcome(late) == Errc::timed_out);
        auto ready = co_await rig.pool.ready();
        CHECK(outcome(ready) == success);
        CHECK(rig.script->clock.elapsed() == rig.script->attempt_times.at(1) + 3s);
        CHECK(rig.pool.idle_count() == 3);
        CHECK(rig.pool.stats().timeouts == 0);
        rig.pool.stop();
        auto closed = co_await rig.pool.ready();
        CHECK(outcome(closed) == Errc::closed);
    });
}

TEST_CASE("ready opens nothing without min_idle") {
    simulate([]() -> Task<> {
        auto rig = tended({});
        auto ready = co_await rig.pool.ready();
        CHECK(outcome(ready) == success);
        CHECK(rig.script->attempts == 0);
    });
}

TEST_CASE("drain ends when every lease is back and every close has ended") {
    simulate([]() -> Task<> {
        auto rig = tended({}, "X");
        rig.script->close.time = 1s;
        auto leases = co_await hold(rig.pool, 2);
        leases[0].give_back();
        const auto give_back = [&] { leases[1].give_back(); };
        auto ends = co_await all(rig.pool.drain(), rig.pool.drain(), after(5s, give_back));
        CHECK(outcome(std::get<0>(ends)) == success);
        CHECK(outcome(std::get<1>(ends)) == success);
        CHECK(rig.script->clock.elapsed() == 6s);
        CHECK(rig.script->alive == 0);
    });
}

TEST_CASE("a drain with a limit closes waiters at once and names the lease that is late") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 1}, "x");
        auto held = co_await rig.pool.acquire();
        Answer waiter;
        auto ends = co_await all(ask(rig.pool.acquire(), waiter), rig.pool.drain().within(1s));
        CHECK(waiter.code == Errc::closed);
        CHECK(waiter.waited == 0s);
        REQUIRE(outcome(std::get<1>(ends)) == Errc::timed_out);
        CHECK(mentions(std::get<1>(ends).error().message(), "life_cycle_test.cpp:"));
        held->give_back();
        CHECK(rig.script->trace == "x1");
        CHECK(rig.script->alive == 0);
    });
}

TEST_CASE("a growing resize serves waiters at once") {
    const char* letters = GENERATE("", "O");
    simulate([&]() -> Task<> {
        auto rig = tended({.maximum = 1}, letters);
        auto held = co_await rig.pool.acquire();
        Answer waiter;
        const auto grow = [&] { rig.pool.resize(2); };
        co_await all(ask(rig.pool.acquire(), waiter), after(1s, grow));
        CHECK(waiter.id == 2);
        CHECK(waiter.waited == 1s);
        CHECK(rig.pool.maximum() == 2);
    });
}

TEST_CASE("after a shrinking resize nothing opens until the excess is gone") {
    simulate([]() -> Task<> {
        auto rig = tended({.maximum = 4}, "w");
        auto leases = co_await hold(rig.pool, 4);
        leases[3].give_back();
        rig.pool.resize(-1);
        CHECK(rig.pool.maximum() == 1);
        CHECK(rig.script->alive == 3);
        Answer waiter;
        const auto discard = [&] { leases[0].discard(); };
        const auto excess = [&] { leases[1].give_back(); };
        const auto last = [&] { leases[2].give_back(); };
        co_await all(ask(rig.pool.acquire(), waiter), after(1s, discard), after(2s, excess),
                     after(3s, last));
        CHECK(waiter.id == 3);
        CHECK(waiter.waited == 3s);
        CHECK(rig.script->dropped_for(DropReason::resized) == 2);
    });
}

TEST_CASE("invalidate retires idle resources now and lent ones on return") {
    const char* letters = GENERATE("", "R");
    simulate([&]() -> Task<> {
        auto rig = tended({}, letters);
        auto leases = co_await hold(rig.pool, 3);
        leases[0].give_back();
        co_await settle();
        leases[1].give_back();
        rig.pool.invalidate();
        co_await settle();
        CHECK(rig.script->alive == 1);
        leases[2].give_back();
        CHECK(rig.script->alive == 0);
        co_await warm(rig.pool, 1);
        CHECK(rig.pool.idle_count() == 1);
    });
}

TEST_CASE("detach frees the slot and leaves the resource open") {
    const char* letters = GENERATE("xw", "Xw");
    simulate([&]() -> Task<> {
        auto rig = tended({.maximum = 1}, letters);
        auto lease = co_await rig.pool.acquire();
        const Counted mine = lease->detach();
        lease->give_back();
        auto next = co_await rig.pool.acquire();
        CHECK(mine.id == 1);
        CHECK(id_of(next) == 2);
        CHECK(rig.script->drops == 0);
        CHECK(rig.script->trace.empty());
        CHECK(rig.script->dropped_for(DropReason::detached) == 1);
    });
}

TEST_CASE("when every holder waits for a second resource the pool names their lines") {
    simulate([]() -> Task<> {
        auto rig = tended({.name = "db", .maximum = 2});
        const int line = __LINE__;
        auto first = co_await rig.pool.acquire();
        co_await sleep(1s);
        auto second = co_await rig.pool.acquire();
        const auto place = [&](int offset) {
            return "life_cycle_test.cpp:" + std::to_string(line + offset);
        };
        Answer a;
        Answer b;
        co_await all(ask(rig.pool.acquire().within(100ms), a),
                     ask(rig.pool.acquire().within(1s), b));
        CHECK(a.message ==
              "timed out after 100 ms: 2 of 2 lent, 2 waiting; oldest lease taken at " + place(1));
        const std::string text = rig.pool.describe();
        CHECK(text.starts_with("pool \"db\": 2 of 2 lent, 0 waiting, 0 idle\n  held for 2 s"));
        CHECK(mentions(text, place(1) + "\n  held for 1 s"));
        CHECK(text.ends_with(place(3) + '\n'));
    });
}

TEST_CASE("a timeout tells of the last open failure") {
    simulate([]() -> Task<> {
        auto rig = tended({}, "O");
        rig.script->open_time = 1s;
        rig.script->failures = 1;
        Answer answer;
        co_await ask(rig.pool.acquire(), answer);
        co_await ask(rig.pool.acquire().within(1ms), answer);
        CHECK(answer.code == Errc::timed_out);
        CHECK(mentions(answer.message, refused_text()));
    });
}

}  // namespace lend::test::life_cycle_rules
