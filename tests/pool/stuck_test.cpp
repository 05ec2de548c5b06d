// A wait that cannot end says so, and one that can is held up by nothing else.

#include <atomic>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/either_pool.hpp"
#include "support/threads.hpp"

namespace lend::test::stuck_rules {

struct Reports {
    [[nodiscard]] PoolOptions options(int maximum) {
        return {.maximum = maximum, .observer = [this](const Event& event) {
                    if (event.kind == Event::Kind::leak) ages.push_back(event.duration);
                }};
    }

    std::vector<Duration> ages;
};

template <std::invocable Acquire>
Task<> all_want_two(int callers, Acquire& acquire) {
    const auto request = [&acquire]() -> Task<> {
        const auto outer = co_await acquire();
        co_await sleep(1ms);
        const auto inner = co_await acquire();
    };
    std::vector<Task<>> requests;
    while (std::ssize(requests) < callers) requests.push_back(request());
    co_await all(std::move(requests));
}

TEST_CASE("a pool whose holders all wait for a second lease reports its oldest lease once") {
    const bool is_keyed = GENERATE(false, true);
    Simulator simulator;
    Reports reports;
    const auto plain = Pool<int>::of(reports.options(10), [] { return 0; });
    const auto keyed = KeyedPool<int, int>::of(10, reports.options(10), {.open = std::negate()});
    int key = 0;
    auto from_plain = [&] { return plain.acquire(); };
    auto from_keyed = [&] { return keyed.acquire(++key % 4); };
    Task<> stuck = is_keyed ? all_want_two(10, from_keyed) : all_want_two(10, from_plain);
    const Result<void> ended = simulator.run(std::move(stuck).within(10min));
    CHECK(outcome(ended) == Errc::timed_out);
    REQUIRE(reports.ages.size() == 1);
    CHECK((reports.ages[0] >= 30s && reports.ages[0] < 31s));
}

TEST_CASE("a pool that never gets a lease back says so once") {
    const bool is_keyed = GENERATE(false, true);
    const int given_back = GENERATE(-1, 0, 50);
    std::vector<std::string> reports;
    const auto note = [&reports](const Event& event) {
        if (event.kind == Event::Kind::leak) reports.emplace_back(event.text);
    };
    const auto plain = Pool<int>::of({.observer = note}, [] { return 0; });
    const auto keyed = KeyedPool<int, int>::of(10, {.observer = note}, {.open = std::negate()});
    for (int i = 0; i < 300; ++i) {
        CHECK(std::ssize(reports) == (given_back < 0 && i >= 100 ? 1 : 0));
        auto lease = is_keyed ? keyed.acquire(i).wait() : plain.acquire().wait();
        if (i == given_back) lease->give_back();
    }
    CHECK((reports.empty() || mentions(reports[0], "ended without give_back()")));
}

TEST_CASE("a queue that moves is no stall however long it stands") {
    Simulator simulator;
    Reports reports;
    const auto pool = Pool<int>::of(reports.options(1), [] { return 0; });
    const auto request = [&pool]() -> Task<> {
        const auto done = co_await pool.with([](int&) { return sleep(29s); });
        CHECK(done);
    };
    simulator.run(all(request(), request(), request(), request()));
    CHECK(reports.ages.empty());
}

TEST_CASE("a queue behind long jobs is reported once unless leak_after allows for them") {
    const bool is_allowed = GENERATE(false, true);
    Simulator simulator;
    Reports reports;
    PoolOptions options = reports.options(1);
    if (is_allowed) options.leak_after = 10min;
    const auto pool = Pool<int>::of(options, [] { return 0; });
    const auto request = [&pool]() -> Task<> {
        static_cast<void>(co_await pool.with([](int&) { return sleep(40s); }));
    };
    simulator.run(all(request(), request(), request(), request(), request()));
    CHECK(reports.ages.size() == (is_allowed ? 0 : 1));
}

Task<int> open_one() { co_return 1; }

TEST_CASE("wait and run throw on the thread that should run the pool's home") {
    HostExecutor home([] {});
    const auto pool = Pool<int>::of({.min_idle = 1}, open_one);
    CHECK_THROWS_AS(pool.ready().wait(), std::logic_error);
    CHECK_THROWS_AS(run(pool.acquire()), std::logic_error);
}

TEST_CASE("run does not wait for a blocking open that its task has given up on") {
    const auto is_free = std::make_shared<std::atomic<bool>>();
    const auto pool = Pool<bool>::of(
        1, blocking([is_free] { return eventually([&] { return is_free->load(); }); }));
    CHECK(outcome(run(pool.acquire().within(20ms))) == Errc::timed_out);
    *is_free = true;
    CHECK(pool.acquire().wait().value().resource());
}

template <class Work>
Eager call_with(Pool<int> pool, Work& work, std::atomic<int>& ended) {
    const auto done = co_await pool.with(work);
    ended += done ? 1 : 0;
}

TEST_CASE("plain work of coroutines that have no executor holds up no other") {
    const auto pool = Pool<int>::of(4, [] { return 0; });
    std::atomic<int> working = 0;
    std::atomic<int> ended = 0;
    std::atomic<bool> is_free = false;
    const auto work = [&](int&) { return ++working, eventually([&] { return is_free.load(); }); };
    std::array<std::optional<Eager>, 4> callers;
    std::vector<std::jthread> threads(callers.size());
    for (std::size_t i = 0; i < callers.size(); ++i)
        threads[i] = std::jthread([&, i] { callers[i].emplace(call_with(pool, work, ended)); });
    CHECK(eventually([&] { return working == 4; }));
    CHECK(Pool<int>::of(1, open_one).acquire().within(patience).wait());
    is_free = true;
    CHECK(eventually([&] { return ended == 4; }));
    threads.clear();
    background_thread();  // the last of them has left its frame
}

TEST_CASE("the work of a coroutine that has no executor outlasts a home that was only picked") {
    const auto pool = Pool<int>::of(1, [] { return 0; });
    std::atomic<int> ended = 0;
    std::atomic<bool> has_begun = false;
    std::atomic<bool> has_left = false;
    const auto work = [&](int&) -> Task<> {
        has_begun = true;
        while (!has_left) co_await sleep(1ms);
    };
    std::optional<Eager> caller;
    const auto pick_and_leave = [&]() -> Task<> {
        (co_await pool.acquire()).value().give_back();
        std::jthread([&] { caller.emplace(call_with(pool, work, ended)); }).join();
        while (!has_begun) co_await sleep(1ms);
    };
    Scheduler scheduler;
    scheduler.run(pick_and_leave());
    has_left = true;
    CHECK(eventually([&] { return ended == 1; }));
    background_thread();
}

}  // namespace lend::test::stuck_rules
