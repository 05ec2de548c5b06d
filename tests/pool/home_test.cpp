#include <atomic>
#include <cstdlib>
#include <optional>
#include <stop_token>
#include <thread>

#include "support/child.hpp"
#include "support/counting.hpp"
#include "support/no_threads.hpp"
#include "support/threads.hpp"

namespace lend::test::home_rules {

/// Notes where the pool's latest open ran.
struct Witness {
    explicit Witness(Record& record) {
        record.on_open = [this] {
            thread = this_thread();
            signals_blocked = blocks_signals();
        };
    }

    std::thread::id thread;
    bool signals_blocked = false;
};

TEST_CASE("an awaitable open runs at options.home") {
    SchedulerGroup group(1);
    auto [pool, record] = slow_pool(1, 0s, &group[0]);
    const Witness open(*record);

    CHECK(run(pool.acquire()));
    CHECK(open.thread == run(on(group[0], current_thread())));
}

TEST_CASE("the home is the first executor that makes or uses the pool") {
    SchedulerGroup group(2);
    const auto make = []() -> Task<Rig> { co_return slow_pool(1, 0s); };
    const bool made_there = GENERATE(true, false);
    auto [pool, record] = made_there ? run(on(group[0], make())) : slow_pool(1, 0s);
    const Witness open(*record);
    if (!made_there) CHECK(run(on(group[0], pool.acquire())));

    CHECK(run(on(group[1], pool.acquire())));
    CHECK(open.thread == run(on(group[0], current_thread())));
}

TEST_CASE("pools with no executor share one background thread, which blocks signals") {
    auto first = slow_pool(1, 0s);
    auto second = slow_pool(1, 0s);
    const Witness first_open(*first.record);
    const Witness second_open(*second.record);

    CHECK(first.pool.acquire().wait());
    CHECK(second.pool.acquire().wait());
    CHECK(first_open.thread != this_thread());
    CHECK(first_open.thread == second_open.thread);
    CHECK(first_open.signals_blocked == !LEND_PORTABLE);
}

#ifdef LEND_TEST_CAN_FORBID_THREADS
TEST_CASE("a caller is told if the background thread cannot start though opens are retried") {
    const Exit exit = in_child([] {
        PoolOptions options{.acquire_timeout = 10s};
        options.retry_opens = true;
        const auto pool = Pool<int>::of(options, {.open = [] { return value_now(1); }});
        try {
            if (forbid_threads()) static_cast<void>(pool.acquire().wait());
        } catch (const std::system_error& error) {
            return error.code() == std::errc::resource_unavailable_try_again &&
                   pool.stats().open_failures == 1;
        }
        return false;
    });
    CHECK(exit.code == 0);
}

TEST_CASE("a caller who waits only for room needs no background thread") {
    const Exit exit = in_child([] {
        bool is_down = true;
        const auto open = [&](const int& key) -> Result<int> {
            if (key == 2 && std::exchange(is_down, false))
                return fail(std::make_error_code(std::errc::connection_refused));
            return key;
        };
        PoolOptions options;
        options.leak_after = 1h;
        options.fail_fast_after = 5;
        const auto pool = KeyedPool<int, int>::of(1, options, {.open = open});
        std::optional<Lease<int>> other;
        std::atomic<bool> is_held = false;
        const std::jthread holder([&] {
            if (eventually([&] { return is_held && pool.stats().waiting == 1; }))
                other->give_back();
        });
        if (!forbid_threads() || pool.acquire(2).wait()) return false;
        other = pool.acquire(1).wait().value();
        is_held = true;
        return pool.acquire(2).wait().has_value();
    });
    CHECK(exit.code == 0);
}
#endif

// The sanitizers cannot start a thread in the child of a process that has several.
#ifndef LEND_TEST_SANITIZED
TEST_CASE("a forked child starts a background thread of its own") {
    REQUIRE(slow_pool(1, 0s).pool.acquire().wait());
    const auto exit =
        in_child([] { return static_cast<bool>(slow_pool(1, 1ms).pool.acquire().wait()); });
    CHECK(exit.code == 0);
}

TEST_CASE("a global pool runs its closes at exit") {
    const bool is_awaitable = GENERATE(true, false);
    const auto exit = in_child([&] {
        static std::atomic<int> closes = 0;
        std::atexit([] { ::_exit(closes == 1 ? 0 : 1); });
        Pool<int>::Hooks hooks{.open = [] { return value_now(0); },
                               .close = [](int&) { ++closes; }};
        if (is_awaitable) hooks.close = [](int&) { return after(1ms, [] { ++closes; }); };
        static const auto pool = Pool<int>::of({}, std::move(hooks));
        pool.acquire().wait().value().give_back();
        std::exit(2);
        return false;
    });
    CHECK(exit.code == 0);
}

TEST_CASE("a short wait during exit times out though the pool's home has long stood still") {
    const auto exit = in_child([] {
        const auto open = [] { return value_now(0); };
        static Scheduler home;
        static const auto pool = Pool<int>::of({.home = &home}, open);
        static const auto use = [] { return outcome(pool.acquire().within(300ms).wait()); };
        std::atexit([] { ::_exit(use() == Errc::timed_out ? 0 : 1); });
        Pool<int>::of(1, open).acquire().wait().value().give_back();  // on the background thread
        home.run(sleep(1ms));
        static_cast<void>(use());
        std::this_thread::sleep_for(1s);
        std::exit(2);
        return false;
    });
    CAPTURE(exit.errors);
    CHECK(exit.code == 0);
}

/// A global pool whose hooks all need a home, and a lease of it.
struct Exiting {
    static inline std::atomic<int> opens = 0;
    static inline std::atomic<int> resets = 0;
    static inline std::atomic<int> closes = 0;
    static inline std::optional<Pool<int>> pool;
    static inline std::optional<Lease<int>> lease;

    /// `at_exit` runs in a child, once its background thread has stopped, and must answer true.
    static void check(PoolOptions options, bool (*at_exit)(), bool has_close = true) {
        const Exit exit = in_child([&] {
            static const auto verdict = at_exit;
            std::atexit([] { ::_exit(verdict() ? 0 : 1); });
            Pool<int>::Hooks hooks{.open = [] { return value_now(++opens); },
                                   .check = [](int&) { return value_now(true); },
                                   .reset = [](int&) { return value_now(++resets > 0); }};
            if (has_close) hooks.close = [](int&) { return after(1ms, [] { ++closes; }); };
            pool = Pool<int>::of(options, std::move(hooks));
            lease = pool->acquire().wait().value();
            std::exit(2);
            return false;
        });
        CAPTURE(exit.errors, exit.signal);
        CHECK(exit.code == 0);
    }
};

TEST_CASE("a destructor may use a global pool after the background thread has stopped") {
    Exiting::check({.check_after = 0s}, [] {
        const auto use = [](int&) {};
        const bool is_served = Exiting::pool->with(use).wait() && Exiting::pool->with(use).wait();
        Exiting::lease->give_back();
        return is_served && Exiting::pool->drain().wait() && Exiting::closes == Exiting::opens;
    });
}

TEST_CASE("a resource that is given back during exit is closed and not reset") {
    Exiting::check({}, [] {
        Exiting::lease->give_back();
        return eventually([] { return Exiting::closes == 1; }) && Exiting::resets == 0;
    });
}

TEST_CASE("no spare is opened during exit and that fails nobody") {
    PoolOptions options{.maximum = 1, .min_idle = 1};
    options.fail_fast_after = 1;
    static bool awaits_ready = false;
    awaits_ready = GENERATE(false, true);
    const auto at_exit = [] {
        Exiting::lease->discard();
        std::this_thread::sleep_for(50ms);
        if (Exiting::opens != 1) return false;
        return awaits_ready ? Exiting::pool->ready().wait().has_value()
                            : Exiting::pool->acquire().wait().has_value();
    };
    Exiting::check(options, at_exit, false);
}

TEST_CASE("a destructor may wait for a resource that another thread gives back") {
    static bool drains = false;
    drains = GENERATE(false, true);
    Exiting::check({.maximum = 1}, [] {
        const std::jthread holder([] {
            std::this_thread::sleep_for(100ms);
            Exiting::lease->give_back();
        });
        return drains ? Exiting::pool->drain().wait() && Exiting::closes == 1
                      : Exiting::pool->acquire().wait() && Exiting::resets == 1;
    });
}

TEST_CASE("a destructor is served though the pool's home leaves while it waits") {
    Exiting::check({.maximum = 1}, [] {
        static std::atomic<bool> is_home = false;
        const std::jthread holder([] {
            run([]() -> Task<> {
                is_home = !Exiting::pool->try_acquire() && co_await Exiting::pool->ready();
                while (Exiting::pool->stats().waiting == 0) co_await sleep(1ms);
            }());
            Exiting::lease->discard();
        });
        return eventually([] { return is_home.load(); }) && Exiting::pool->acquire().wait();
    });
}

template <class T>
bool is_refused_for_exit(const T& result) {
    return outcome(result) == Errc::closed &&
           result.error().message().ends_with("the program is exiting");
}

/// A thread that is waiting for a pool when another ends the program.
struct Stranded {
    static inline std::atomic<int> opens = 0;
    static inline std::atomic<bool> is_answered = false;

    static Task<Result<int>> open(bool succeeds) {
        ++opens;
        if (succeeds) co_return 1;
        co_return fail(std::make_error_code(std::errc::connection_refused));
    }

    static Pool<int> retrying(std::ptrdiff_t min_idle) {
        PoolOptions options{.min_idle = min_idle};
        options.retry_opens = true;
        return Pool<int>::of(options, {.open = [] { return open(false); }});
    }

    /// The program exits once `wait` has caused two opens. It must then answer true.
    static void check(bool (*wait)()) {
        const Exit exit = in_child([&] {
            std::atexit([] { ::_exit(eventually([] { return is_answered.load(); }) ? 0 : 1); });
            std::thread([wait] { is_answered = wait(); }).detach();
            if (!eventually([] { return opens >= 2; })) return false;
            std::this_thread::sleep_for(100ms);
            std::exit(2);
        });
        CAPTURE(exit.errors, exit.signal);
        CHECK(exit.code == 0);
    }
};

TEST_CASE("exit answers a thread that waits for a pool's timer") {
    SECTION("a retry") {
        Stranded::check([] { return is_refused_for_exit(Stranded::retrying(0).acquire().wait()); });
    }
    SECTION("ready") {
        Stranded::check([] { return is_refused_for_exit(Stranded::retrying(1).ready().wait()); });
    }
    SECTION("a drain that serves a retry") {
        Stranded::check([] {
            const Pool<int> pool = Stranded::retrying(0);
            const std::jthread waiter([&] { static_cast<void>(pool.acquire().wait()); });
            return eventually([] { return Stranded::opens > 0; }) &&
                   pool.drain(Drain::serve_waiters).wait();
        });
    }
    SECTION("the room of a resource that is too young to close") {
        Stranded::check([] {
            PoolOptions options;
            options.min_lifetime = 1h;
            const auto pool = KeyedPool<int, int>::of(
                2, options, {.open = [](const int&) { return Stranded::open(true); }});
            for (const int key : {1, 2}) pool.acquire(key).wait().value().give_back();
            return outcome(pool.acquire(3).wait()) == Errc::closed;
        });
    }
}

TEST_CASE("another thread that needs an open during exit gets an error and no exception") {
    PoolOptions options{.acquire_timeout = 10s};
    options.retry_opens = GENERATE(false, true);
    options.fail_fast_after = 1;
    options.observer = [](const Event& event) {
        if (event.kind == Event::Kind::rejected) ::_exit(3);  // that is for a pool in trouble
    };
    Exiting::check(options, [] {
        const auto is_refused = [] { return is_refused_for_exit(Exiting::pool->acquire().wait()); };
        // The second caller would meet an open breaker, had the first refusal counted as a failure.
        int refusals = 0;
        std::thread([&] {
            while (refusals < 2 && is_refused()) ++refusals;
        }).join();
        return refusals == 2;
    });
}
#endif

TEST_CASE("when run returns, the pool keeps its resources and picks a new home") {
    auto [pool, record] = slow_pool(2, 0s);
    const Witness open(*record);
    run(pool.acquire())->give_back();
    CHECK(open.thread == this_thread());

    auto kept = pool.acquire().within(patience).wait();
    auto opened = pool.acquire().within(patience).wait();
    CHECK(id_of(kept) == 1);
    CHECK(id_of(opened) == 2);
    CHECK(open.thread != this_thread());
}

TEST_CASE("an open cancelled by the end of its home starts again at the next and fails nobody") {
    const bool destroyed = GENERATE(false, true);
    std::optional<SchedulerGroup> group(std::in_place, 1);
    auto rig = slow_pool(1, forever, destroyed ? &(*group)[0] : nullptr);
    std::error_code answer = Errc::unavailable;
    std::jthread waiter;
    const auto start_waiter = [&]() -> Task<> {
        (void)co_await rig.pool.acquire().within(1ms);
        waiter =
            std::jthread([&] { answer = outcome(rig.pool.acquire().within(patience).wait()); });
        while (rig.pool.stats().waiting == 0 || rig.record->attempts == 0) co_await sleep(100us);
        rig.record->open_time = 0s;
    };
    run(start_waiter());
    group.reset();
    waiter.join();

    CHECK(answer == success);
    CHECK(rig.record->attempts == 2);
    CHECK(rig.record->peak == 1);
    CHECK(rig.pool.stats().open_failures == 0);
}

TEST_CASE("an open that the end of a run cuts short starts again though nobody waits") {
    auto [pool, record] = slow_pool(1, forever);
    const auto give_up = [](CountingPool on, Record& server) -> Task<> {
        while (server.attempts == 0) (void)co_await on.acquire().within(1ms);
        server.open_time = 0s;
    };
    run(give_up(pool, *record));
    CHECK(eventually([&same = pool] { return same.idle_count() == 1; }));
    CHECK(record->attempts == 2);
}

TEST_CASE("a pool does not pick an executor that is entered only to unwind a task") {
    Scheduler resting;
    auto pool = slow_pool(1, 0s).pool;
    bool is_holding = false;
    const auto hold = [&]() -> Task<> {
        const auto lease = co_await pool.acquire();
        is_holding = true;
        co_await sleep(forever);
    };
    const auto foreign = [&]() -> Eager { co_await hold(); };
    std::optional<Eager> holder;
    const auto start = [&]() -> Task<> {
        holder.emplace(foreign());
        while (!is_holding) co_await yield();
    };
    resting.run(start());

    holder.reset();  // drops the lease on `resting`, between two runs
    CHECK(pool.acquire().within(patience).wait());
}

TEST_CASE("an acquire under on() is answered though the last handle goes before it starts") {
    SchedulerGroup group(1);
    std::optional<CountingPool> pool = counting_pool(1).pool;
    std::atomic<bool> is_gone = false;
    group[0].post([&] { eventually([&] { return is_gone.load(); }); }).value();
    const auto request = [&]() -> Task<> {
        const auto lease = co_await on(group[0], pool->acquire());
        CHECK(outcome(lease) == Errc::closed);
    };
    const auto reload = [&] {
        pool.reset();
        is_gone = true;
    };
    run(all(request(), after(0s, reload)));
}

TEST_CASE("another library's coroutine does not stay behind at a home that it only borrowed") {
    const bool while_it_leaves = GENERATE(false, true);
    auto pool = counting_pool(1).pool;
    std::atomic<int> served = 0;
    std::optional<Lease<Counted>> held;
    const auto borrow_twice = [&]() -> Eager {
        auto first = co_await pool.acquire();
        held.emplace(std::move(*first));
        ++served;
        const auto second = co_await pool.acquire();
        ++served;
    };
    std::optional<Eager> borrower;
    const auto lend_the_home = [&]() -> Task<> {
        auto lease = co_await pool.acquire();
        std::jthread([&] { borrower.emplace(borrow_twice()); }).join();
        lease->give_back();
        while (!while_it_leaves && served == 0) co_await yield();
    };
    run(lend_the_home());

    REQUIRE(eventually([&] { return served == 1; }));
    held->give_back();
    CHECK(eventually([&] { return served == 2; }));
    // This is served at home, so the coroutine has ended by then.
    CHECK(slow_pool(1, 1ms).pool.acquire().wait());
}

TEST_CASE("another library's coroutine with no executor resumes at home") {
    SchedulerGroup group(1);
    auto pool = slow_pool(1, 0s, &group[0]).pool;
    auto held = pool.acquire().wait();
    std::atomic<std::thread::id> resumed_on;
    const auto wait = [&]() -> Eager {
        const auto lease = co_await pool.acquire();
        resumed_on = this_thread();
    };
    const Eager waiter = wait();
    held->give_back();

    REQUIRE(eventually([&] { return resumed_on.load() != std::thread::id(); }));
    // The visit also makes sure that the coroutine has ended before it is destroyed.
    CHECK(run(on(group[0], current_thread())) == resumed_on.load());
}

TEST_CASE("a plain open runs on the thread of the caller that needs it") {
    const bool blocking = GENERATE(true, false);
    SchedulerGroup group(1);
    auto rig = counting_pool(1);
    const Witness open(*rig.record);
    auto held = run(on(group[0], rig.pool.acquire()));
    CHECK(open.thread == run(on(group[0], current_thread())));

    const std::jthread discarder([&] {
        eventually([&] { return rig.pool.stats().waiting == 1; });
        held->discard();
    });
    const auto lease = blocking ? rig.pool.acquire().wait() : run(rig.pool.acquire());
    CHECK(outcome(lease) == success);
    CHECK(open.thread == this_thread());
}

TEST_CASE("blocking opens from several threads run side by side") {
    auto rig = counting_pool(3);
    std::atomic<int> met = 0;
    rig.record->on_open = [&] {
        met += eventually([&] { return rig.record->attempts == 3; }) ? 1 : 0;
    };
    {
        const auto acquire = [&] { (void)rig.pool.acquire().wait(); };
        const std::jthread a(acquire);
        const std::jthread b(acquire);
        acquire();
    }
    CHECK(met == 3);
}

TEST_CASE("a caller inside a plain open is passed over, and no limit interrupts the open") {
    auto rig = counting_pool(2);
    auto held = rig.pool.acquire().wait();
    std::atomic<bool> may_finish = false;
    std::stop_source stop;
    rig.record->on_open = [&] { eventually([&] { return may_finish.load(); }); };
    std::jthread opener([&] {
        auto lease = rig.pool.acquire().cancel_on(stop.get_token()).wait();
        if (lease) lease->give_back();
    });
    REQUIRE(eventually([&] { return rig.record->attempts == 2; }));

    held->give_back();
    auto younger = rig.pool.acquire().within(patience).wait();
    stop.request_stop();
    may_finish = true;
    opener.join();

    CHECK(id_of(younger) == 1);
    CHECK(rig.record->opens == 2);
    CHECK(rig.pool.idle_count() == 1);
}

}  // namespace lend::test::home_rules
