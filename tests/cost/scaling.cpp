// Puts pools of two sizes through the same day. Callgrind writes what each day cost, under its
// name.

#include <valgrind/callgrind.h>

#include <array>
#include <cstdio>
#include <lend/pool.hpp>
#include <lend/simulator.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace {

using namespace std::chrono_literals;

std::minstd_rand draw;

lend::Duration some_time() { return 1us * (1 + draw() % 5000); }

lend::Task<lend::Result<int>> open_slowly(bool may_fail) {
    co_await lend::sleep(some_time());
    if (may_fail && draw() % 4 == 0) co_return lend::fail(std::errc::connection_refused);
    co_return 0;
}

lend::Task<lend::Result<int>> refuse_slowly() {
    co_await lend::sleep(some_time());
    co_return lend::fail(std::errc::connection_refused);
}

lend::Task<bool> tend_slowly(int&) {
    co_await lend::sleep(some_time());
    co_return draw() % 16 != 0;
}

bool tend(int&) { return draw() % 16 != 0; }

constexpr std::array<std::string_view, 22> each_option{
    "min_idle",     "max_idle",        "max_waiters",     "max_opening",  "max_uses",
    "idle_timeout", "fail_fast_after", "acquire_timeout", "open_timeout", "hook_timeout",
    "max_lifetime", "keepalive",       "shed_after",      "leak_after",   "reset_unsettled",
    "observer",     "plain_open",      "plain_hooks",     "slow_hooks",   "retry_opens",
    "oldest_first", "min_lifetime"};

/// One of `each_option`, "none", or all of them with "all_plain" or "all_slow" hooks.
struct Choice {
    [[nodiscard]] bool has(std::string_view option) const {
        if (!name.starts_with("all_")) return name == option;
        return !option.starts_with(name == "all_plain" ? "slow_" : "plain_");
    }

    [[nodiscard]] lend::PoolOptions options(int maximum, int callers, bool keyed) const {
        lend::PoolOptions all{.maximum = maximum, .check_after = 1ms};
        if (has("min_idle") && !keyed) all.min_idle = maximum / 4;
        if (has("max_idle")) all.max_idle = maximum / 2;
        if (has("max_waiters")) all.max_waiters = callers / 2;
        if (has("max_opening")) all.max_opening = maximum / 2;
        if (has("max_uses")) all.max_uses = 3;
        if (has("fail_fast_after")) all.fail_fast_after = 3;
        if (has("acquire_timeout")) all.acquire_timeout = 100us * callers;
        if (has("open_timeout")) all.open_timeout = 4ms;
        if (has("hook_timeout")) all.hook_timeout = 4ms;
        if (has("idle_timeout")) all.idle_timeout = 80s;
        if (has("max_lifetime")) all.max_lifetime = 100s;
        if (has("keepalive")) all.keepalive = 1min;
        if (has("shed_after")) all.shed_after = 5us * callers;
        if (has("leak_after")) all.leak_after = 4ms;
        if (has("observer") || has("leak_after")) all.observer = [](const lend::Event&) {};
        if (has("oldest_first")) all.reuse = lend::Reuse::oldest_first;
        if (has("min_lifetime")) all.min_lifetime = 4ms;
        all.retry_opens = has("retry_opens");
        all.reset_unsettled = has("reset_unsettled");
        return all;
    }

    template <class Hooks>
    [[nodiscard]] Hooks hooks() const {
        Hooks all{.open = [fails = has("fail_fast_after")](auto...) { return open_slowly(fails); }};
        if (has("plain_open")) all.open = [](auto...) { return 0; };
        if (has("reset_unsettled")) all.reset = tend;
        if (has("plain_hooks")) {
            all.reusable = tend;
            all.check = all.reset = tend;
            all.close = tend;
        } else if (has("slow_hooks") || has("keepalive") || has("hook_timeout")) {
            all.check = all.reset = tend_slowly;
            all.close = tend_slowly;
        }
        return all;
    }

    std::string_view name;
};

template <class Acquire>
lend::Task<> borrow(Acquire acquire) {
    if (draw() % 8 == 0) co_await lend::sleep(some_time());
    auto lease = co_await std::move(acquire);
    if (!lease) co_return;
    co_await lend::sleep(some_time());
    if (draw() % 8 != 0) lease->give_back();
}

template <class Pool>
lend::Task<> upset(Pool pool, int wave) {
    co_await lend::sleep(6ms);
    if (wave == 0) pool.resize(pool.maximum() + 1);
    if (wave == 1) pool.invalidate();
    if (wave == 2) pool.resize(pool.maximum() / 2);
}

template <class Pool, class Acquire>
lend::Task<> day(Pool pool, int callers, Acquire acquire) {
    for (int wave = 0; wave < 3; ++wave) {
        std::vector<lend::Task<>> tasks;
        tasks.push_back(upset(pool, wave));
        for (int i = 0; i < callers; ++i) {
            // Some give up, wherever in the queue they are.
            tasks.push_back(draw() % 8 == 0 ? borrow(acquire(pool).within(some_time()))
                                            : borrow(acquire(pool)));
        }
        co_await lend::all(std::move(tasks));
        co_await lend::sleep(wave == 0 ? 90s : 70s);
    }
    const auto drained = co_await pool.drain();
    drained.value();
}

void plain_day(Choice choice, int maximum, int callers) {
    using Pool = lend::Pool<int>;
    lend::Simulator simulator;
    auto pool = Pool::of(choice.options(maximum, callers, false), choice.hooks<Pool::Hooks>());
    simulator.run(day(pool, callers, [](const Pool& from) { return from.acquire(); }));
}

void keyed_day(Choice choice, int total, int per_key, unsigned keys, int callers) {
    using Pool = lend::KeyedPool<unsigned long, int>;
    lend::Simulator simulator;
    auto pool =
        Pool::of(total, choice.options(per_key, callers, true), choice.hooks<Pool::Hooks>());
    simulator.run(
        day(pool, callers, [keys](const Pool& from) { return from.acquire(draw() % keys); }));
}

/// Each caller has a priority and a tenant, of as many as there are callers.
void ranked_day(Choice choice, int callers) {
    using Pool = lend::Pool<int>;
    lend::Simulator simulator;
    lend::PoolOptions options = choice.options(4, callers, false);
    options.reserved = 1;
    auto pool = Pool::of(options, choice.hooks<Pool::Hooks>());
    simulator.run(day(pool, callers, [callers](const Pool& from) {
        const auto some = [callers] {
            return draw() % 2 == 0 ? static_cast<int>(draw()) % callers : 0;
        };
        return from.acquire({.priority = some(),
                             .tenant = static_cast<unsigned>(some()),
                             .fresh = draw() % 16 == 0});
    }));
}

/// One member in four refuses, or all do.
void balanced_day(int members, int maximum, int callers, bool all_refuse) {
    lend::Simulator simulator;
    const lend::Balancer<int> servers;
    for (int i = 0; i < members; ++i) {
        const auto open = [refuses = all_refuse || i % 4 == 3]() -> lend::Task<lend::Result<int>> {
            return refuses ? refuse_slowly() : open_slowly(false);
        };
        servers.add(lend::Pool<int>::of({.name = std::to_string(i), .maximum = maximum}, open));
    }
    for (int wave = 0; wave < 3; ++wave) {
        std::vector<lend::Task<>> tasks;
        while (std::ssize(tasks) < callers)
            tasks.push_back(borrow(servers.acquire({.tenant = draw() % 4})));
        simulator.run(lend::all(std::move(tasks)));
    }
}

/// Counts 10,000 warm acquires beside so many leases.
template <class Lender>
void acquire_beside(const char* name, const Lender& lender, int leases) {
    const auto count = [&]() -> lend::Task<> {
        std::vector<lend::Lease<int>> held;
        while (std::ssize(held) < leases) {
            auto lease = co_await lender.acquire({.tenant = held.size()});
            held.push_back(std::move(lease).value());
        }
        for (unsigned i = 0; i < 11'000; ++i) {
            if (i == 1000) CALLGRIND_ZERO_STATS;
            auto lease = co_await lender.acquire({.tenant = 1 + i % 8});
            lease.value().give_back();
        }
        CALLGRIND_DUMP_STATS_AT(name);
    };
    lend::Simulator().run(count());
}

void warm_acquires(int members, int leases) {
    const auto make = [](int name) {
        return lend::Pool<int>::of({.name = std::to_string(name), .maximum = 20'000},
                                   [] { return 0; });
    };
    acquire_beside("warm tenants -", make(0), leases);
    const lend::Balancer<int> servers;
    for (int i = 0; i < members; ++i) servers.add(make(i));
    acquire_beside("warm balancer -", servers, leases);
}

/// Counts 10,000 hand-offs, while so many tenants wait.
void hand_off_among(int tenants) {
    const auto pool = lend::Pool<int>::of(1, [] { return 0; });
    int left = tenants + 10'000;
    const auto caller = [&](lend::AcquireOptions asked) -> lend::Task<> {
        while (left > 0) {
            auto lease = co_await pool.acquire(asked);
            co_await lend::yield();
            if (--left == 10'000) CALLGRIND_ZERO_STATS;
            if (left == 0) CALLGRIND_DUMP_STATS_AT("hand_offs tenants -");
            lease.value().give_back();
        }
    };
    std::vector<lend::Task<>> callers;
    while (std::ssize(callers) <= tenants)
        callers.push_back(caller({.tenant = callers.size() + 1}));
    lend::Simulator().run(lend::all(std::move(callers)));
}

void measure(Choice choice, int n) {
    const auto count = [&](const char* what, auto work) {
        const std::string name = what + (' ' + std::string(choice.name) + ' ') + std::to_string(n);
        CALLGRIND_ZERO_STATS;
        work();
        CALLGRIND_DUMP_STATS_AT(name.c_str());
    };
    const auto keys = static_cast<unsigned>(n / 2);
    count("waiters", [&] { plain_day(choice, 4, n); });
    count("ranks", [&] { ranked_day(choice, n); });
    count("resources", [&] { plain_day(choice, n / 2, n); });
    count("waiting_keys", [&] { keyed_day(choice, 8, 4, keys, n); });
    count("open_keys", [&] { keyed_day(choice, n / 2, 4, keys, n); });
    if (choice.name == "none") {
        count("lobby", [&] { balanced_day(4, 2, n, false); });
        count("balanced", [&] { balanced_day(4, n, n, false); });
        count("members", [&] { balanced_day(n / 3, 2, n, false); });
        count("all_refuse", [&] { balanced_day(n / 3, 2, n, true); });
    }
    count("large_keys", [&] { keyed_day(choice, n / 2, n / 3, 2, n); });
}

}  // namespace

int main(int argc, char** argv) {
    std::vector<std::string_view> names{"none", "all_plain", "all_slow"};
    if (argc > 1 && argv[1] == std::string_view("--each-option")) {
        names.insert(names.end(), each_option.begin(), each_option.end());
    }
    for (const std::string_view name : names) {
        for (const int n : {300, 3000}) measure({name}, n);
    }
    for (const int tenants : {10, 10'000}) hand_off_among(tenants);
    warm_acquires(2, 0);
    warm_acquires(100, 10'000);
}
