#include <lend/simulator.hpp>

#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <new>

#include "support/child.hpp"
#include "support/counting.hpp"
#include "support/interposed.hpp"
#include "support/seccomp.hpp"

namespace lend::test::fast_path_rules {

// Of this thread alone: an earlier pool may still be leaving the background one.
thread_local long allocations = 0;
thread_local long precise_readings = 0;

/// A keyed pool, used for one key.
struct OneKey {
    [[nodiscard]] auto acquire() const { return pool.acquire(1); }
    [[nodiscard]] auto try_acquire() const { return pool.try_acquire(1); }
    [[nodiscard]] Stats stats() const { return pool.stats(); }

    KeyedPool<int, int> pool;
};

/// Each of these takes a path of its own through the pool.
template <class Test>
void on_each_kind_of_pool(std::ptrdiff_t maximum, Test test) {
    const auto open = [] { return 0; };
    const auto accept = [](int&) { return true; };
    PoolOptions timed{.name = "timed", .maximum = maximum, .acquire_timeout = 1h};
    timed.idle_timeout = timed.max_lifetime = timed.shed_after = timed.leak_after = 1h;
    SECTION("with no hook") { test(Pool<int>::of(maximum, open)); }
    SECTION("with reusable") { test(Pool<int>::of(maximum, open, accept)); }
    SECTION("with reset") {
        test(Pool<int>::of({.maximum = maximum}, {.open = open, .reset = accept}));
    }
    SECTION("with timed options") { test(Pool<int>::of(timed, open, accept)); }
    SECTION("with keys") {
        test(OneKey{KeyedPool<int, int>::of(maximum, maximum, [](int) { return 0; })});
    }
}

template <class AnyPool>
Task<> cycle(AnyPool& pool, int rounds, bool limited, bool hold) {
    for (int round = 0; round < rounds; ++round) {
        if (limited) {
            auto lease = co_await pool.acquire().within(1h);
            if (hold) co_await yield();
            lease.value().give_back();
        } else {
            auto lease = co_await pool.acquire();
            if (hold) co_await yield();
            lease.value().give_back();
        }
    }
}

TEST_CASE("a warm acquire and give-back allocates nothing") {
    const bool limited = GENERATE(false, true);
    on_each_kind_of_pool(8, [&](auto pool) {
        const auto count = [&]() -> Task<long> {
            co_await cycle(pool, 1, limited, false);
            auto warm = cycle(pool, 10'000, limited, false);
            const long before = allocations;
            co_await std::move(warm);
            co_return allocations - before;
        };
        CHECK(run(count()) == 0);
        CHECK(allocations > 0);
    });
}

TEST_CASE("try_acquire and a warm wait allocate nothing") {
    on_each_kind_of_pool(8, [&](auto pool) {
        pool.acquire().wait()->give_back();
        const long before = allocations;
        pool.try_acquire().value().give_back();
        pool.acquire().wait().value().give_back();
        pool.acquire().within(1h).wait().value().give_back();
        const long during = allocations - before;
        CHECK(during == 0);
    });
}

TEST_CASE("callers with a tenant or a priority allocate nothing, warm or queued") {
    const int callers = GENERATE(1, 12);
    const std::uint64_t tenants = GENERATE(3U, 1'000'000U);
    // On a real clock, a pause of the machine puts a tenant in debt, and more are then remembered.
    Simulator sim;
    const auto pool = Pool<int>::of({.maximum = 3, .reserved = 1}, [] { return 0; });
    std::uint64_t served = 0;
    long before = 0;
    long during = -1;
    const auto caller = [&]() -> Task<> {
        while (served < 30'000) {
            auto lease = co_await pool.acquire(
                {.priority = static_cast<int>(served % 3) - 1, .tenant = 1 + served % tenants});
            if (++served == 20'000) before = allocations;
            if (served == 30'000) during = allocations - before;
            co_await yield();
            lease.value().give_back();
        }
    };
    std::vector<Task<>> tasks;
    while (std::ssize(tasks) < callers) tasks.push_back(caller());
    sim.run(all(std::move(tasks)));
    CHECK(during == 0);
}

TEST_CASE("a balancer allocates nothing, warm or queued") {
    const int callers = GENERATE(1, 12);
    const Balancer<int> servers;
    for (const char* name : {"a", "b"})
        servers.add(Pool<int>::of({.name = name, .maximum = 2}, [] { return 0; }));
    const auto count = [&]() -> Task<long> {
        long during = 0;
        for (int round = 0; round < 2; ++round) {
            std::vector<Task<>> tasks;
            while (std::ssize(tasks) < callers) tasks.push_back(cycle(servers, 1000, true, true));
            const long before = allocations;
            co_await all(std::move(tasks));
            during = allocations - before;
        }
        co_return during;
    };
    CHECK(run(count()) <= 4);  // for `all`
}

TEST_CASE("queueing allocates nothing") {
    const bool limited = GENERATE(false, true);
    on_each_kind_of_pool(1, [&](auto pool) {
        long before = 0;
        const auto body = [&](Scope& callers) -> Task<> {
            auto held = co_await pool.acquire();
            for (int i = 0; i < 64; ++i) callers.spawn(cycle(pool, 100, limited, true));
            // No caller has queued yet, so no container can have grown in advance.
            before = pool.stats().waiting == 0 ? allocations : -1;
            while (pool.stats().waiting < 64) co_await yield();
            held->give_back();
        };
        const auto count = [&]() -> Task<long> {
            co_await scope(body);
            co_return allocations - before;
        };
        CHECK(run(count()) == 0);
        CHECK(pool.stats().acquired == 1 + 64 * 100);
    });
}

TEST_CASE("a warm acquire and give-back reads no precise clock") {
    const bool limited = GENERATE(false, true);
    on_each_kind_of_pool(8, [&](auto pool) {
        const auto count = [&]() -> Task<long> {
            co_await cycle(pool, 1, limited, true);
            const long before = precise_readings;
            // Few enough that the task need not yield to its scheduler, which does read the clock.
            co_await cycle(pool, 100, limited, false);
            co_return precise_readings - before;
        };
        CHECK(run(count()) == 0);

        const long before = precise_readings;
        (void)std::chrono::steady_clock::now();
        CHECK(precise_readings > before);
    });
}

TEST_CASE("a warm acquire and give-back makes no system call") {
    on_each_kind_of_pool(8, [](auto pool) {
        const auto exit = in_child([&pool] {
            const auto body = [&]() -> Task<bool> {
                co_await cycle(pool, 1, false, true);
                auto warm = cycle(pool, 100, false, false);
                if (!filter_system_calls(SYS_exit_group, SECCOMP_RET_ALLOW,
                                         SECCOMP_RET_KILL_PROCESS)) {
                    co_return false;
                }
                co_await std::move(warm);
                ::_exit(0);
            };
            return Scheduler().run(body());
        });
        CHECK(exit.signal == 0);
        CHECK(exit.code == 0);
    });
}

}  // namespace lend::test::fast_path_rules

// Out of line, or GCC pairs the malloc and free inside with new and delete, and warns.
[[gnu::noinline]] void* operator new(std::size_t size) {
    ++lend::test::fast_path_rules::allocations;
    void* memory = std::malloc(size);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

// Takes the place of the C library's, for the standard clocks too.
extern "C" int clock_gettime(clockid_t clock, timespec* reading) noexcept {
    if (clock != CLOCK_MONOTONIC_COARSE) ++lend::test::fast_path_rules::precise_readings;
    static const auto real = lend::test::original<int(clockid_t, timespec*)>("clock_gettime");
    return real(clock, reading);
}
