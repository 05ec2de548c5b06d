#include <lend/scheduler.hpp>

#include <array>
#include <atomic>
#include <exception>
#include <memory>
#include <set>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include <functional>
#include "support/child.hpp"
#include "support/latch.hpp"
#include "support/no_threads.hpp"
#include "support/simulate.hpp"
#include "support/threads.hpp"

namespace lend::test::thread_pool_rules {

/// A job that holds its thread until it is released or asked to stop.
struct Blocker {
    void operator()(const std::stop_token& token) {
        started = true;
        eventually([&] { return released || token.stop_requested(); });
        saw_stop = token.stop_requested();
    }

    void occupy(ThreadPool& pool) {
        pool.enqueue([this](const std::stop_token& token) { (*this)(token); }).value();
        REQUIRE(eventually([this] { return started.load(); }));
    }

    std::atomic<bool> started{false};
    std::atomic<bool> released{false};
    std::atomic<bool> saw_stop{false};
};

std::string text_of(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& exception) {
        return exception.what();
    }
}

#if !LEND_PORTABLE
TEST_CASE("a thread pool has two threads by default and numbers their names from 1") {
    std::array<std::array<char, 16>, 2> names{};
    Latch together(2);
    std::atomic<int> workers{0};
    ThreadPool other;
    ThreadPool pool({.name = "decode"});
    for (auto& name : names) {
        const auto job = [&] {
            ::pthread_getname_np(::pthread_self(), name.data(), name.size());
            workers += pool.is_worker_thread() && !other.is_worker_thread() ? 1 : 0;
            together.arrive_and_wait();
        };
        pool.enqueue(job).value();
    }
    pool.shutdown(patience);
    CHECK(std::set<std::string>{names[0].data(), names[1].data()} ==
          std::set<std::string>{"decode-1", "decode-2"});
    CHECK(workers == 2);
    CHECK_FALSE(pool.is_worker_thread());
}
#endif

TEST_CASE("a thread pool without threads is refused by the field's name") {
    CHECK_THROWS_AS(ThreadPool({.threads = 0}), std::invalid_argument);
    CHECK_THROWS_WITH(ThreadPool({.threads = -1}),
                      "lend: ThreadPoolOptions::threads must be at least 1, not -1");
}

TEST_CASE("a thread pool runs move-only jobs in order and its destructor drains them") {
    std::string order;
    {
        ThreadPool pool({.threads = 1});
        for (const char letter : {'a', 'b', 'c'}) {
            pool.enqueue([&order, box = std::make_unique<char>(letter)] { order += *box; }).value();
        }
    }
    CHECK(order == "abc");
}

TEST_CASE("a thread pool is idle only with no job queued or running") {
    Blocker blocker;
    std::atomic<int> idle_when_finished{0};
    std::unique_ptr<ThreadPool> pool;
    const auto finished = [&] { idle_when_finished += pool->is_idle() ? 1 : 0; };
    pool = std::make_unique<ThreadPool>(ThreadPoolOptions{.threads = 1, .on_finished = finished});
    CHECK(pool->is_idle());
    blocker.occupy(*pool);
    CHECK_FALSE(pool->is_idle());

    pool->enqueue([] {}).value();
    blocker.released = true;
    pool->shutdown(patience);
    CHECK(pool->is_idle());
    CHECK(idle_when_finished == 1);  // after the first job, the second was still queued
}

TEST_CASE("on_error gets what a job or on_finished throws and the worker goes on") {
    std::string trace;
    ThreadPool pool({.threads = 1,
                     .on_error = [&](const std::exception_ptr& error) { trace += text_of(error); },
                     .on_finished = [] { throw std::runtime_error("finished "); }});
    pool.enqueue([] { throw std::runtime_error("failed "); }).value();
    pool.enqueue([&] { trace += "ran "; }).value();
    pool.shutdown(patience);
    CHECK(trace == "failed finished ran finished ");
}

TEST_CASE("run gives the value or rethrows on the caller's executor") {
    ThreadPool pool;
    simulate([&]() -> Task<> {
        const auto home = this_thread();
        const auto add = [&](std::unique_ptr<int> a, int b) {
            return pool.is_worker_thread() ? *a + b : 0;
        };
        const auto sum = co_await pool.run(add, std::make_unique<int>(2), 3);
        CHECK(sum.value() == 5);
        CHECK(this_thread() == home);

        const auto text = co_await thrown_by(pool.run([] { throw std::runtime_error("bad"); }));
        CHECK(text == "bad");
        CHECK(this_thread() == home);
    });
}

TEST_CASE("a run cancelled while it is queued never runs") {
    Blocker blocker;
    bool ran = false;
    ThreadPool pool({.threads = 1});
    blocker.occupy(pool);
    Simulator simulator;
    CHECK(outcome(simulator.run(pool.run([&] { ran = true; }).within(1s))) == Errc::timed_out);
    blocker.released = true;
    CHECK(pool.shutdown(patience).discarded == 0);
    CHECK_FALSE(ran);
}

TEST_CASE("a run cancelled while it runs is asked to stop and awaited") {
    Blocker blocker;
    ThreadPool pool;
    std::string trace;
    const auto caller = [&]() -> Task<> {
        const Mark frame(trace, 'f');
        (void)co_await pool.run([&](const std::stop_token& token) {
            blocker(token);
            trace += 'j';
        });
        co_await sleep(forever);
    };
    const auto started = [&] { REQUIRE(eventually([&] { return blocker.started.load(); })); };
    Simulator().run(race(caller(), after(1s, started)));
    CHECK(blocker.saw_stop);
    CHECK(trace == "jf");
}

TEST_CASE("shutdown past its limit discards the queue and stops the stragglers") {
    Blocker enqueued;
    Blocker awaited;
    std::atomic<int> finished{0};
    bool ran = false;
    ThreadPool pool({.on_finished = [&] { ++finished; }});
    enqueued.occupy(pool);
    const auto shut_down = [&] {
        REQUIRE(eventually([&] { return awaited.started.load(); }));
        pool.enqueue([&] { ran = true; }).value();
        const ShutdownReport report = pool.shutdown(1ms);
        CHECK(report.discarded == 2);
        CHECK(report.still_running == 2);
    };
    Simulator simulator;
    const auto ends = simulator.run(
        all(pool.run(std::ref(awaited)), pool.run([&] { ran = true; }), after(1s, shut_down)));
    CHECK(outcome(std::get<0>(ends)) == success);
    CHECK(outcome(std::get<1>(ends)) == Errc::closed);
    CHECK(outcome(pool.enqueue([&] { ran = true; })) == Errc::closed);
    CHECK(outcome(simulator.run(pool.run([&] { ran = true; }))) == Errc::closed);

    const ShutdownReport again = pool.shutdown(patience);
    CHECK(again.discarded + again.still_running == 0);
    CHECK((enqueued.saw_stop && awaited.saw_stop));
    CHECK(finished == 2);
    CHECK_FALSE(ran);
}

TEST_CASE("a straggler outlives its pool with the hooks intact") {
    Blocker deaf;
    auto finished = std::make_shared<std::atomic<bool>>(false);
    {
        ThreadPool pool({.on_finished = [finished] { *finished = true; }});
        pool.enqueue([&] { deaf({}); }).value();
        REQUIRE(eventually([&] { return deaf.started.load(); }));
        CHECK(pool.shutdown(0s).still_running == 1);
    }
    CHECK_FALSE(*finished);
    deaf.released = true;
    CHECK(eventually([&] { return *finished && finished.use_count() == 1; }));
}

TEST_CASE("the destructor asks a late job to stop and still runs every job that it accepted") {
    Blocker late;
    bool ran = false;
    {
        ThreadPool pool({.threads = 1});
        late.occupy(pool);
        pool.enqueue([&] { ran = true; }).value();
    }
    CHECK((late.saw_stop && ran));
}

TEST_CASE("a job may destroy its own thread pool") {
    auto pool = std::make_unique<ThreadPool>();
    std::atomic<int> step{0};
    const auto job = [&] {
        eventually([&] { return step == 1; });
        pool.reset();
        step = 2;
    };
    pool->enqueue(job).value();
    step = 1;
    CHECK(eventually([&] { return step == 2; }));
}

TEST_CASE("shutdown from outside waits for workers that are shutting the pool down too") {
    for (int round = 0; round < 200; ++round) {
        Latch together(4);
        std::atomic<int> ended{0};
        ThreadPool pool({.threads = 3});
        for (const bool shuts_down : {true, true, false}) {
            const auto job = [&, shuts_down] {
                together.arrive_and_wait();
                if (shuts_down) {
                    pool.shutdown(patience);
                } else {
                    std::this_thread::sleep_for(200us);  // lets the others fall asleep first
                }
                ++ended;
            };
            pool.enqueue(job).value();
        }
        const std::jthread rival([&] {
            together.wait();
            pool.shutdown(patience);
        });
        together.count_down();
        const ShutdownReport report = pool.shutdown(patience);
        const int ended_by_then = ended;
        eventually([&] { return ended == 3; });
        REQUIRE(report.still_running == 0);
        REQUIRE(ended_by_then == 3);
    }
}

TEST_CASE("a job that arrives as the last worker goes idle runs") {
    std::atomic<int> done{0};
    ThreadPool pool({.threads = 1});
    for (int job = 1; job <= 2000; ++job) {
        pool.enqueue([&] { ++done; }).value();
        // Spinning lands the next job in the worker's last steps before it sleeps.
        for (int spin = 0; spin < 20000 && done != job;) ++spin;
        if (!eventually([&] { return done == job; })) break;
    }
    CHECK(done == 2000);
}

TEST_CASE("a job that arrives during shutdown runs or is refused or is reported discarded") {
    for (int round = 0; round < 100; ++round) {
        std::atomic<int> accepted{0};
        std::atomic<int> ran{0};
        ThreadPool pool({.threads = 1});
        std::thread producer([&] {
            while (accepted < 500 && pool.enqueue([&] { ++ran; })) ++accepted;
        });
        while (accepted < round % 5) std::this_thread::yield();
        const bool patient = round % 2 == 0;
        const auto discarded = pool.shutdown(patient ? patience : 0s).discarded;
        producer.join();
        pool.shutdown(patience);
        REQUIRE(ran + discarded == accepted);
        if (patient) REQUIRE(discarded == 0);
    }
}

// Sanitizers start no threads in a forked child.
#ifndef LEND_TEST_SANITIZED

TEST_CASE("without on_error a job's exception is one line on stderr") {
    const auto exit = in_child([] {
        ThreadPool pool({.name = "decode"});
        return pool.enqueue([] { throw std::runtime_error("bad\nframe"); }).has_value();
    });
    CHECK(exit.code == 0);
    CHECK(exit.errors == "lend: decode: a job failed: bad frame\n");
}

#endif

#ifdef LEND_TEST_CAN_FORBID_THREADS

TEST_CASE("a thread pool whose threads cannot all start throws and leaves none") {
    const bool some_start = GENERATE(false, true);
    const auto exit = in_child([&] {
        // Huge stacks run out with memory to spare, without which glibc aborts a new thread.
        pthread_attr_t huge{};
        ::pthread_attr_init(&huge);
        ::pthread_attr_setstacksize(&huge, std::size_t{1} << 30);
        if (::pthread_setattr_default_np(&huge) != 0) return false;
        const rlimit space{.rlim_cur = rlim_t{7} << 29, .rlim_max = rlim_t{7} << 29};
        if (some_start ? ::setrlimit(RLIMIT_AS, &space) != 0 : !forbid_threads()) return false;
        try {
            const ThreadPool pool({.threads = 4096});
        } catch (const std::system_error&) {
            return eventually([] { return thread_count() == 1; });
        }
        return false;
    });
    CAPTURE(some_start, exit.errors, exit.signal);
    CHECK(exit.code == 0);
}

#endif

TEST_CASE("until_idle waits for the jobs that jobs add and leaves the pool open") {
    std::atomic<int> ran = 0;
    std::atomic<int> finished = 0;
    ThreadPool threads({.threads = 3, .on_finished = [&] { ++finished; }});
    run(threads.until_idle());
    std::function<void(int)> fan_out = [&](int depth) {
        ++ran;
        for (int i = 0; depth > 0 && i < 2; ++i)
            threads.enqueue([&, depth] { fan_out(depth - 1); }).value();
    };
    for (int round = 1; round <= 20; ++round) {
        threads.enqueue([&] { fan_out(5); }).value();
        round % 2 == 0 ? run(threads.until_idle()) : Simulator().run(threads.until_idle());
        REQUIRE(ran == 63 * round);
        REQUIRE(finished == 63 * round);
    }
}

TEST_CASE("until_idle takes a limit and is refused in a job of its own pool") {
    ThreadPool threads({.threads = 1});
    CHECK_THROWS_AS(run(threads.run([&] { run(threads.until_idle()); })), std::logic_error);
    threads
        .enqueue(
            [](const std::stop_token& stop) { eventually([&] { return stop.stop_requested(); }); })
        .value();
    threads.enqueue([] {}).value();
    CHECK(outcome(run(threads.until_idle().within(1ms))) == Errc::timed_out);
    threads.shutdown(0s);
    CHECK(outcome(run(threads.until_idle().within(patience))) == success);
}

TEST_CASE("a pool knows its threads by their ids for as long as they live") {
    ThreadPool threads;
    const std::thread::id worker = run(threads.run(this_thread)).value();
    CHECK(threads.is_worker_thread(worker));
    CHECK_FALSE(ThreadPool().is_worker_thread(worker));
    CHECK_FALSE(threads.is_worker_thread(this_thread()));
    CHECK_FALSE(threads.is_worker_thread({}));
    threads.shutdown(patience);
    CHECK_FALSE(threads.is_worker_thread(worker));
}

}  // namespace lend::test::thread_pool_rules
