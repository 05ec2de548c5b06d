#include <lend/pool.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "../examples/recipe.hpp"
#include "bench.hpp"

namespace bench::with_lend {
namespace {

using namespace std::chrono_literals;
using Pool = lend::Pool<Counter*>;
using Leases = std::vector<lend::Lease<Counter*>>;

/// One key of a `KeyedPool`, which every acquire looks up.
struct OneKey {
    [[nodiscard]] auto acquire() const { return pool.acquire(7); }

    lend::KeyedPool<int, Counter*> pool;
};

/// Callers who take turns at being one of eight tenants.
struct Tenants {
    [[nodiscard]] auto acquire() { return pool.acquire({.tenant = 1 + next++ % 8}); }

    Pool pool;
    std::uint64_t next = 0;
};

template <class AnyPool>
Leases take_all(AnyPool& pool) {
    Leases leases;
    leases.reserve(pool_size);
    for (int i = 0; i < pool_size; ++i) leases.push_back(pool.acquire().wait().value());
    return leases;
}

/// Opens every resource up front, as the peers do.
template <class AnyPool>
AnyPool filled(AnyPool pool) {
    for (auto& lease : take_all(pool)) lease.give_back();
    return pool;
}

auto opener(Trial& trial) {
    return [&trial, next = std::make_shared<std::atomic<std::size_t>>()](auto...) {
        return &trial.counters.at((*next)++);
    };
}

bool accept(Counter* counter) { return counter != nullptr; }

Pool bare(Trial& trial) { return filled(Pool::of(pool_size, opener(trial))); }
Pool with_reusable(Trial& trial) { return filled(Pool::of(pool_size, opener(trial), accept)); }

Pool with_reset(Trial& trial) {
    return filled(Pool::of({.maximum = pool_size}, {.open = opener(trial), .reset = accept}));
}

Pool with_recipe(Trial& trial) {
    lend::PoolOptions options = recipe::options("bench");
    options.shed_after = 1s;  // the same work, but a pause of the machine refuses nobody
    return filled(Pool::of(std::move(options), opener(trial), accept));
}

OneKey keyed(Trial& trial) {
    return filled(OneKey{lend::KeyedPool<int, Counter*>::of(100, pool_size, opener(trial))});
}

lend::Balancer<Counter*> balanced(Trial& trial) {
    lend::Balancer<Counter*> servers;
    const auto open = opener(trial);
    for (const char* name : {"a", "b"}) {
        const Pool pool = Pool::of({.name = name, .maximum = pool_size / 2}, open);
        Leases leases;
        while (leases.size() < pool_size / 2) leases.push_back(pool.acquire().wait().value());
        for (auto& lease : leases) lease.give_back();
        servers.add(pool);
    }
    return servers;
}

/// A balancer over 100 pools, with 10,000 leases out.
struct Fleet {
    [[nodiscard]] auto acquire() const { return servers.acquire(); }

    lend::Balancer<Counter*> servers;
    Leases held;
};

Fleet fleet(Trial& trial) {
    Fleet all;
    for (int i = 0; i < 100; ++i) {
        all.servers.add(Pool::of({.name = std::to_string(i), .maximum = 200},
                                 [&trial] { return trial.counters.data(); }));
    }
    while (all.held.size() < 10'100) all.held.push_back(all.acquire().wait().value());
    for (; all.held.size() > 10'000; all.held.pop_back()) all.held.back().give_back();
    return all;
}

Tenants with_tenants(Trial& trial) { return {bare(trial)}; }

template <class Pace, class AnyPool>
lend::Task<> use(AnyPool& pool, Trial& trial) {
    for (Pace pace(trial); pace.next();) {
        auto lease = co_await pool.acquire();
        if (!lease) co_return;
        pace.served();
        ++lease->resource()->uses;
        lease->give_back();
    }
}

lend::Task<> use_once(Pool& pool) {
    auto lease = co_await pool.acquire();
    if (!lease) co_return;
    ++lease->resource()->uses;
    lease->give_back();
}

/// As a server does that gives each request a limit.
void run_within(Trial& trial) {
    Pool pool = bare(trial);
    const auto requests = [&]() -> lend::Task<> {
        for (Timed pace(trial); pace.next();) {
            const auto done = co_await use_once(pool).within(wait_limit);
            if (!done) co_return;
        }
    };
    trial.time([&] { lend::run(requests()); });
}

/// The same through `with`. Work that `awaits` is a task, and the bare calls await one as well.
template <bool awaits, bool through_with>
lend::Task<> work_on(Pool& pool, Trial& trial) {
    const auto plain = [](Counter* counter) -> lend::Result<void> {
        ++counter->uses;
        return {};
    };
    const auto task = [](Counter* counter) -> lend::Task<lend::Result<void>> {
        ++counter->uses;
        co_return {};
    };
    const auto is_stale = [](std::error_code) { return true; };
    for (Timed pace(trial); pace.next();) {
        if constexpr (!through_with) {
            auto lease = co_await pool.acquire();
            if (!lease) co_return;
            const auto done = co_await task(lease->resource());
            if (!done) co_return;
            lease->give_back();
        } else if constexpr (awaits) {
            const auto done = co_await pool.with(task, is_stale);
            if (!done) co_return;
        } else {
            const auto done = co_await pool.with(plain);
            if (!done) co_return;
        }
        pace.served();
    }
}

template <bool awaits, bool through_with>
void run_work(Trial& trial) {
    Pool pool = bare(trial);
    trial.time([&] { lend::run(work_on<awaits, through_with>(pool, trial)); });
}

template <class Pace, bool limited, class AnyPool>
lend::Task<> hold(AnyPool& pool, Trial& trial) {
    const auto acquire = [&pool] {
        if constexpr (limited) {
            return pool.acquire().within(wait_limit);
        } else {
            return pool.acquire();
        }
    };
    for (Pace pace(trial); pace.next();) {
        auto lease = co_await acquire();
        if (!lease) co_return;
        pace.served();
        Counter* counter = lease->resource();
        const auto uses = counter->uses;
        co_await lend::yield();
        counter->uses = uses + 1;
        lease->give_back();
    }
}

/// One thread's share of the workload's callers.
template <class Pace, bool limited, class AnyPool>
lend::Task<> callers(AnyPool& pool, Trial& trial) {
    co_await lend::scope([&](lend::Scope& scope) -> lend::Task<> {
        const Workload& workload = trial.workload;
        for (int i = 0; i < workload.callers / workload.threads; ++i)
            scope.spawn(workload.holds ? hold<Pace, limited>(pool, trial) : use<Pace>(pool, trial));
        co_return;
    });
}

/// Runs the workload's callers on the pool that `make` gives.
template <class Pace, auto make = bare, bool limited = false>
void run(Trial& trial) {
    auto pool = make(trial);
    const auto one_thread = [&] { lend::run(callers<Pace, limited>(pool, trial)); };
    if (trial.workload.threads == 1) return trial.time(one_thread);
    trial.time_threads(trial.workload.threads, [&](std::size_t) { one_thread(); });
}

template <bool limited>
void run_confined(Trial& trial) {
    lend::Scheduler home;
    Pool pool =
        filled(Pool::of({.maximum = pool_size, .home = &home, .confined = true}, opener(trial)));
    trial.time([&] { home.run(callers<Timed, limited>(pool, trial)); });
}

template <class Pace, bool holds>
void run_blocking(Trial& trial) {
    auto pool = bare(trial);
    call_from_threads<Pace, holds>(trial, [&pool](auto work) {
        auto lease = pool.acquire().wait();
        if (!lease) return;
        work(*lease->resource());
        lease->give_back();
    });
}

/// Hand-offs past a queue of constant length. Filling and emptying it are not measured.
class StandingQueue {
public:
    explicit StandingQueue(Trial& trial)
        : trial_(trial), pool_(bare(trial)), held_(take_all(pool_)) {}

    lend::Task<> run(lend::Scope& scope) {
        const int callers = trial_.workload.waiters + pool_size;
        for (int i = 0; i < callers; ++i) scope.spawn(caller());
        while (pool_.stats().waiting < callers) co_await lend::yield();
        co_await lend::sleep(1ms);  // the loop files the new deadlines at its next clock read
        trial_.start();
        for (auto& lease : held_) lease.give_back();
    }

private:
    /// From 10 to 80 minutes, scattered: the worst case for a sorted list.
    std::chrono::milliseconds next_limit() {
        random_ = random_ * 1664525 + 1013904223;
        return 10min + std::chrono::milliseconds(random_ >> 10);
    }

    lend::Task<> caller() {
        for (bool more = true; more;) {
            auto lease = co_await pool_.acquire().within(next_limit());
            if (!lease) co_return;
            more = begun_++ < trial_.iterations_per_caller;
            if (more) {
                Counter* counter = lease->resource();
                const auto uses = counter->uses;
                co_await lend::yield();
                counter->uses = uses + 1;
                if (++ended_ == trial_.iterations_per_caller) trial_.stop();
            }
            lease->give_back();
        }
    }

    Trial& trial_;
    Pool pool_;
    Leases held_;
    std::int64_t begun_ = 0;
    std::int64_t ended_ = 0;
    std::uint32_t random_ = 1;
};

void run_standing_queue(Trial& trial) {
    StandingQueue queue(trial);
    lend::run(lend::scope([&queue](lend::Scope& scope) { return queue.run(scope); }));
}

const Enter entered[] = {
    {"lend", warm, run<Timed>, run<Watched>},
    {"lend-reusable", warm, run<Timed, with_reusable>},
    {"lend-reset", warm, run<Timed, with_reset>},
    {"lend-recipe", warm, run<Timed, with_recipe>},
    {"lend-keyed", warm, run<Timed, keyed>},
    {"lend-tenants", warm, run<Timed, with_tenants>},
    {"lend-tenants", hand_off, run<Timed, with_tenants>},
    {"lend-balancer", warm, run<Timed, balanced>},
    {"lend-fleet", warm, run<Timed, fleet>},
    {"lend-balancer", hand_off, run<Timed, balanced>},
    {"lend-confined", warm, run_confined<false>},
    {"lend-confined", hand_off, run_confined<false>},
    {"lend-confined", timeout, run_confined<true>},
    {"lend-recipe", timeout, run<Timed, with_recipe, true>},
    {"lend-within", warm, run_within},
    {"lend-with", warm, run_work<false, true>},
    {"lend-task", warm, run_work<true, false>},
    {"lend-with-task", warm, run_work<true, true>},
    {"lend", hand_off, run<Timed>, run<Watched>},
    {"lend-reusable", hand_off, run<Timed, with_reusable>},
    {"lend-reset", hand_off, run<Timed, with_reset>},
    {"lend-recipe", hand_off, run<Timed, with_recipe>},
    {"lend-keyed", hand_off, run<Timed, keyed>},
    {"lend", two_threads, run<Timed>, run<Watched>},
    {"lend", contended, run<Timed>, run<Watched>},
    {"lend", timeout, run<Timed, bare, true>, run<Watched, bare, true>},
    {"lend", blocking, run_blocking<Timed, true>, run_blocking<Watched, true>},
    {"lend", blocking_brief, run_blocking<Timed, false>, run_blocking<Watched, false>},
    {"lend", waiters_10, run_standing_queue},
    {"lend", waiters_1k, run_standing_queue},
    {"lend", waiters_1m, run_standing_queue},
};

}  // namespace
}  // namespace bench::with_lend
