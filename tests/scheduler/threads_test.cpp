#include <lend/scheduler.hpp>

#include <atomic>
#include <optional>
#include <set>
#include <stop_token>
#include <thread>

#include "support/catch.hpp"
#include "support/outcome.hpp"
#include "support/tasks.hpp"
#include "support/threads.hpp"

namespace lend::test::thread_rules {

TEST_CASE("posts from other threads wake a scheduler, and each runs once, in order") {
    constexpr int posts = 5000;
    Scheduler scheduler;
    std::stop_source done;
    int in_order = 0;
    const auto post_all = [&](int& next) {
        for (int i = 0; i < posts; ++i) {
            (void)scheduler.post([&, i] {
                if (next++ == i && ++in_order == 2 * posts) done.request_stop();
            });
            // Now and then, lets the scheduler fall asleep.
            if (i % 500 == 0) std::this_thread::sleep_for(1ms);
        }
    };
    int first = 0;
    int second = 0;
    const std::jthread a([&] { post_all(first); });
    const std::jthread b([&] { post_all(second); });

    CHECK(outcome(scheduler.run(sleep(patience).cancel_on(done.get_token()))) == Errc::cancelled);
    CHECK(in_order == 2 * posts);
}

TEST_CASE("a stop from another thread may land at any moment of a wait") {
    SchedulerGroup group(1);
    int cancelled = 0;
    for (int round = 0; round < 2000; ++round) {
        std::stop_source stop;
        (void)group[0].post([stop]() mutable { stop.request_stop(); });
        (void)run(yield().cancel_on(stop.get_token()));
        const auto result = run(sleep(patience).cancel_on(stop.get_token()));
        cancelled += outcome(result) == Errc::cancelled ? 1 : 0;
    }
    CHECK(cancelled == 2000);
}

TEST_CASE("after a foreign awaitable, a task is back on its own executor") {
    Gate gate;
    const std::jthread opener([&] { gate.open(7); });
    const auto body = [&]() -> Task<std::thread::id> {
        const int value = co_await gate;
        co_return value == 7 ? this_thread() : std::thread::id();
    };
    CHECK(run(body()) == this_thread());
}

TEST_CASE("a group has one thread for each scheduler, and tasks do not migrate") {
    SchedulerGroup group(3);
    REQUIRE(group.size() == 3);
    std::set<std::thread::id> threads{this_thread()};
    const auto later = []() -> Task<std::thread::id> {
        co_await sleep(1ms);
        co_return this_thread();
    };
    for (Scheduler* scheduler : {&group[0], &group[1], &group[2]}) {
        threads.insert(run(on(*scheduler, current_thread())));
        threads.insert(run(on(*scheduler, later())));
    }
    CHECK(threads.size() == 4);
}

#if !LEND_PORTABLE
TEST_CASE("the threads of a group or a thread pool keep the signal mask of their maker") {
    const auto blocked = []() -> Task<bool> { co_return blocks_signals(); };
    const bool maker_blocks = GENERATE(false, true);
    std::optional<SchedulerGroup> group;
    std::optional<ThreadPool> threads;
    std::jthread([&] {
        sigset_t all;
        ::sigfillset(&all);
        ::pthread_sigmask(maker_blocks ? SIG_BLOCK : SIG_UNBLOCK, &all, nullptr);
        group.emplace(1);
        threads.emplace();
    }).join();
    CHECK(run(on((*group)[0], blocked())) == maker_blocks);
    CHECK(run(threads->run(blocks_signals)).value() == maker_blocks);
}
#endif

TEST_CASE("on runs a task there and continues here, with its value or its exception") {
    SchedulerGroup group(1);
    const auto main = this_thread();
    const auto body = [&]() -> Task<> {
        const auto there = co_await on(group[0], current_thread());
        const auto here = co_await on(*Executor::current(), current_thread());
        const auto text = co_await thrown_by(on(group[0], throw_after(1ms, "broken")));

        CHECK(there != main);
        CHECK(here == main);
        CHECK(text == "broken");
        CHECK(this_thread() == main);
    };
    run(body());
}

TEST_CASE("cancellation follows a task to another executor, where it unwinds first") {
    SchedulerGroup group(2);
    std::stop_source stop;
    std::string trace;
    const auto inner = [&]() -> Task<> {
        stop.request_stop();
        co_await hang(trace, 'a');
    };
    const auto outer = [&]() -> Task<> {
        const Mark mark(trace, 'b');
        co_await on(group[1], inner());
    };
    CHECK(outcome(run(on(group[0], outer()).cancel_on(stop.get_token()))) == Errc::cancelled);
    CHECK(trace == "ab");
}

TEST_CASE("a result that finished on another executor is never lost to cancellation") {
    SchedulerGroup group(1);
    int finished = 0;
    int delivered = 0;
    const auto work = [&]() -> Task<int> {
        co_await yield();
        co_return ++finished;
    };
    for (int round = 0; round < 2000; ++round) {
        delivered += run(on(group[0], work()).within(1us * (round % 50))) ? 1 : 0;
    }
    CHECK(delivered == finished);
}

TEST_CASE("a scheduler that ends with timers pending unwinds every frame") {
    std::optional<SchedulerGroup> group(std::in_place, 1);
    Scheduler& there = (*group)[0];
    std::string trace;
    std::atomic<int> started = 0;
    const auto sleeper = [&]() -> Task<> {
        const Mark mark(trace, 'a');
        ++started;
        co_await sleep(1h);
        trace += '!';
    };
    const std::jthread ender([&] {
        eventually([&] { return started == 2; });
        group.reset();
    });

    // The tasks have no value to give, so the caller must hear of it.
    CHECK_THROWS(run(all(on(there, sleeper()), on(there, sleeper())).within(patience)));
    CHECK(trace == "aa");
}

}  // namespace lend::test::thread_rules
