#include <cstdio>

#include "search/explore/pool_trial.hpp"
#include "support/tended.hpp"

namespace lend::test::trials::pools {

enum class Trouble { none, failures, timeout, token, unwinding, stop };

/// The trouble is aimed at the second caller, who has one before it and one after.
inline Task<> three_callers(PoolTrial& trial, Trouble trouble, bool late) {
    std::stop_source source;
    const std::stop_token none;
    const std::stop_token token = source.get_token();
    const auto second = [&]() -> Task<> {
        if (trouble == Trouble::unwinding) {
            (void)co_await trial.borrow(0, forever, none).cancel_on(token);
        } else {
            co_await trial.borrow(0, trouble == Trouble::timeout ? 1ms : forever, token);
        }
    };
    const auto third = [&]() -> Task<> {
        if (late) co_await yield();
        co_await trial.borrow(0, forever, none);
    };
    // Between any two steps, or never.
    trial.between_steps = [&, struck = false]() mutable {
        if (trouble < Trouble::token || struck || choose(2) == 0) return;
        struck = true;
        trouble == Trouble::stop ? trial.stop() : void(source.request_stop());
    };
    if (trouble == Trouble::failures) trial.server->fails_one_in = 2;
    if (trouble == Trouble::timeout) trial.use_time = 1ms;
    co_await all(trial.borrow(0, forever, none), second(), third());
    trial.between_steps = nullptr;
    co_await trial.conclude();
}

TEST_CASE("three callers keep every rule under every schedule") {
    constexpr std::array names{"no trouble", "failing opens", "a timeout",
                               "a token",    "unwinding",     "stop"};
    const auto trouble = GENERATE(range(0U, 6U));
    const int maximum = GENERATE(1, 2);
    const bool awaitable = GENERATE(false, true);
    CAPTURE(names[trouble], maximum, awaitable);
    // The third caller may arrive at any step, except where that makes too many schedules.
    const bool late = maximum == 1 || !awaitable || trouble == 0;
    const auto schedules = explore([&](Simulator& simulator) {
        PoolTrial trial({.maximum = maximum}, awaitable ? "O" : "");
        judge(simulator, trial, three_callers(trial, static_cast<Trouble>(trouble), late));
    });
    std::printf("pool of %d, %s open, %s: %td schedules\n", maximum,
                awaitable ? "awaitable" : "plain", names[trouble], schedules);
    std::fflush(stdout);
    CHECK(schedules > 1);
}

inline PoolOptions any_options(bool keyed, std::string_view letters, int rarity) {
    const auto count = [&](int least) { return one_in(rarity) ? least + choose(3) : unlimited; };
    const auto span = [&] { return one_in(rarity) ? some_time() : forever; };
    const auto has = [&](const char* any) { return letters.find_first_of(any) != letters.npos; };
    PoolOptions options{.maximum = 1 + choose(4),
                        .max_idle = count(0),
                        .max_waiters = count(0),
                        .max_opening = count(1),
                        .max_uses = count(1),
                        .fail_fast_after = count(1),
                        .open_timeout = span(),
                        .hook_timeout = span(),
                        .idle_timeout = span(),
                        .max_lifetime = span(),
                        .check_after = 1ms * choose(3),
                        .keepalive = span(),
                        .shed_after = one_in(rarity) ? Duration(100us * (1 + choose(10))) : forever,
                        .leak_after = has("w") ? span() : forever,
                        .reset_unsettled = has("rR") && one_in(2),
                        .retry_opens = one_in(rarity),
                        .backoff = one_in(rarity) ? 1ms : 50ms,
                        .max_backoff = one_in(rarity) ? 50ms : 5s,
                        .reuse = one_in(rarity) ? Reuse::oldest_first : Reuse::newest_first,
                        .min_lifetime = one_in(rarity) ? some_time() : 0s,
                        .hooks_at_caller = one_in(rarity)};
    if (one_in(rarity)) options.reserved = choose(options.maximum);
    // Callers wait out every pause, and a run of long ones would outlast the search's time limit.
    if (options.retry_opens) options.max_backoff = 100ms;
    if (!keyed && one_in(rarity))
        options.min_idle = choose(1 + std::min(options.maximum, options.max_idle));
    return options;
}

/// Most options close the short paths, so some runs set few of them or none.
inline int any_rarity() { return std::array{2, 4, 12, 1000}[choose(4U)]; }

inline Task<> anything(Simulator& simulator, PoolTrial& trial, bool keyed, std::string letters) {
    trial.wants_fresh = one_in(3);
    trial.has_priorities = one_in(3);
    trial.has_tenants = one_in(3);
    const bool reconfigures = one_in(3);
    if (one_in(3)) trial.computes_on = &simulator;
    const bool moves = one_in(3);
    trial.server->stalls_one_in = std::array{0, 0, 2, 6}[choose(4U)];
    trial.server->erratic = true;
    trial.server->fails_one_in = std::array{0, 2, 5, 12}[choose(4U)];
    co_await scope([&](Scope& callers) -> Task<> {
        Cancellations& cancellations = trial.cancellations;
        for (int events = 4 + choose(28); events > 0; --events) {
            const int event = choose(60);
            const int key = trial.some_key();
            if (event < 38) {
                const Duration limit = some_limit();
                callers.spawn(
                    cancellations.expose(trial.borrow(key, limit, cancellations.token())));
            } else if (event < 43) {
                callers.spawn(cancellations.expose(trial.try_borrow(key)));
            } else if (event < 51) {
                cancellations.stop_one();
            } else if (event < 56) {
                trial.resize(1 + choose(4));
            } else if (event < 59) {
                trial.invalidate(key);
            } else if (one_in(2)) {
                one_in(2) ? trial.stop() : callers.spawn(trial.serve_waiters());
            }
            if (reconfigures && one_in(6))
                trial.reconfigure(any_options(keyed, letters, any_rarity()));
            if (moves && one_in(4)) detail::Disturbance::end_home(simulator, one_in(2));
            if (one_in(2)) co_await dawdle();
        }
    });
    co_await trial.conclude();
}

inline void any_pool(Simulator& simulator, bool keyed) {
    const int rarity = any_rarity();
    std::string letters = one_in(2) ? "O" : "";
    for (const char* hook : {"uu", "cC", "rR", "xX", "ww"}) {
        if (one_in(std::min(rarity, 6))) letters += hook[choose(2)];
    }
    const PoolOptions options = any_options(keyed, letters, rarity);
    PoolTrial trial(options, letters, keyed ? 1 + choose(4) : 0);
    judge(simulator, trial, anything(simulator, trial, keyed, letters));
}

TEST_CASE("a Pool keeps every rule under random options and hooks and events") {
    const auto runs = explore(seeds(), [](Simulator& simulator) { any_pool(simulator, false); });
    CHECK(runs > 0);
}

TEST_CASE("a KeyedPool keeps every rule under random options and hooks and events") {
    const auto runs = explore(seeds(), [](Simulator& simulator) { any_pool(simulator, true); });
    CHECK(runs > 0);
}

/// Callers come and leases end one at a time, so that each grant can be held against the rule.
inline Task<> take_turns() {
    struct Request {
        AcquireOptions asked;
        std::optional<Lease<Counted>> lease{};
        bool is_waiting = true;
    };
    const auto rig = tended({.maximum = 1 + choose(4)}, std::array{"", "u", "Or"}[choose(3U)]);
    std::deque<Request> requests;
    const auto rank = [&](const Request& request) {
        const auto held = std::count_if(requests.begin(), requests.end(), [&](const Request& each) {
            return each.lease && each.asked.tenant == request.asked.tenant;
        });
        return std::pair(-request.asked.priority, held);
    };
    const auto wait = [&](Request& request) -> Task<> {
        auto lease = (co_await rig.pool.acquire(request.asked)).value();
        for (const Request& other : requests) {
            if (other.is_waiting && rank(other) < rank(request))
                throw std::logic_error(
                    "broken: the highest priority goes first, and there who holds least");
        }
        request.is_waiting = false;
        request.lease = std::move(lease);
    };
    co_await scope([&](Scope& callers) -> Task<> {
        for (int event = 0; event < 40; ++event) {
            Request& request = requests.emplace_back(
                Request{{.priority = one_in(4) ? choose(3) - 1 : 0, .tenant = choose(4U)}});
            callers.spawn(wait(request));
            co_await sleep(1ms * (1 + choose(3)));
            const auto first = requests.begin() + choose(std::ssize(requests));
            const auto holder =
                std::find_if(one_in(2) ? first : requests.begin(), requests.end(),
                             [](const Request& each) { return each.lease.has_value(); });
            if (holder != requests.end() && !one_in(3))
                std::exchange(holder->lease, std::nullopt)->give_back();
            co_await sleep(1ms);
        }
        callers.cancel();
    });
}

TEST_CASE("a Pool under random priorities and tenants serves them in turn") {
    ExploreOptions some = seeds();
    some.seeds = (some.seeds + 3) / 4;
    CHECK(explore(some, take_turns) > 0);
}

/// Callers of any key, tenant and priority ask again and again. One whom no priority outranks is
/// served within a few turns of all the others.
inline Task<> ask_without_end() {
    struct Regular {
        int key;
        AcquireOptions asked;
        Duration use;
        Duration pause;
        Duration limit;
        bool discards;
    };
    const int keys = one_in(3) ? 1 : 2 + choose(3);
    const std::ptrdiff_t total = 1 + choose(4);
    PoolOptions options{.maximum = keys == 1 ? total : 1 + choose(4),
                        .min_lifetime = one_in(4) ? some_time() : 0s};
    if (one_in(4)) options.reserved = choose(options.maximum);
    const bool is_plain = one_in(2);
    const auto open = [](auto...) { return value_after(1ms * choose(3), 0); };
    const auto open_now = [](auto...) { return 0; };
    using Keyed = KeyedPool<int, int>;
    const auto plain = is_plain ? Pool<int>::of(options, open_now) : Pool<int>::of(options, open);
    const auto keyed =
        is_plain ? Keyed::of(total, options, open_now) : Keyed::of(total, options, open);

    const int lowest = choose(3) - 1;
    const int fresh_one_in = one_in(2) ? 2 : 8;
    std::vector<Regular> regulars(4 + choose(9U));
    for (Regular& each : regulars) {
        each = {choose(keys),
                {.priority = lowest + (one_in(4) ? 0 : 1),
                 .tenant = choose(4U),
                 .fresh = one_in(fresh_one_in)},
                keys == 1 ? some_time() : 1ms * (4 + choose(5)),
                one_in(2) ? 0s : Duration(500us * choose(4)),
                one_in(6) ? some_time() : forever,
                one_in(6)};
    }
    const auto is_outranked = [&](const Regular& regular) {
        return std::ranges::any_of(regulars, [&](const Regular& other) {
            const int own = regular.asked.priority;
            return other.asked.priority > own &&
                   (other.key == regular.key || (own <= 0 && other.asked.priority > 0));
        });
    };
    // A tenant that pays off a debt does so only in its key's turns.
    const int rounds = keys == 1 ? 3 : 5;
    const auto bound = rounds * std::ssize(regulars) * (10ms + options.min_lifetime.to_chrono());
    const auto keep_asking = [&](const Regular& regular) -> Task<> {
        const Duration limit = std::min(regular.limit, is_outranked(regular) ? forever : bound);
        for (;;) {
            std::optional<Result<Lease<int>, PoolError<std::error_code>>> lease;
            if (keys == 1) lease = co_await plain.acquire(regular.asked).within(limit);
            if (keys > 1) lease = co_await keyed.acquire(regular.key, regular.asked).within(limit);
            if (!*lease && limit == bound) throw std::logic_error("broken: nobody starves");
            if (!*lease) continue;
            co_await sleep(regular.use);
            regular.discards ? (*lease)->discard() : (*lease)->give_back();
            if (regular.pause > 0s) co_await sleep(regular.pause);
        }
    };
    std::vector<Task<>> tasks;
    tasks.reserve(regulars.size());
    for (const Regular& regular : regulars) tasks.push_back(keep_asking(regular));
    (void)co_await all(std::move(tasks)).within(2 * bound);
}

TEST_CASE("under random keys and tenants and priorities nobody starves who is not outranked") {
    ExploreOptions some = seeds();
    some.seeds = (some.seeds + 9) / 10;
    CHECK(explore(some, ask_without_end) > 0);
}

/// The same callers come together once a second, and nothing fails.
inline Task<> steady_load() {
    constexpr std::ptrdiff_t rounds = 60;
    const auto count = [](int least, int range) {
        return one_in(2) ? least + choose(range) : unlimited;
    };
    const auto span = [] { return one_in(2) ? Duration(1s * (2 + choose(30))) : forever; };
    PoolOptions options{.maximum = 2 + choose(8),
                        .max_idle = count(1, 5),
                        .max_opening = count(1, 2),
                        .max_uses = count(10, 40),
                        .idle_timeout = span(),
                        .max_lifetime = one_in(3) ? span() : forever,
                        .check_after = 500ms * choose(4),
                        .keepalive = span()};
    options.min_idle = choose(1 + std::min(options.maximum, options.max_idle));
    const auto rig = tended(options, std::array{"", "O", "OuC", "cr", "OCRX"}[choose(5U)]);
    rig.script->open_time = rig.script->check.time = rig.script->reset.time = 1ms * choose(3);
    const int callers = 1 + choose(2);
    for (int round = 0; round < rounds; ++round) {
        auto leases = co_await hold(rig.pool, callers);
        co_await sleep(10ms);
        for (auto& lease : leases) lease.give_back();
        co_await sleep(980ms);
    }

    const auto times = [&](Duration period) {
        return period == forever ? 0 : rounds * 1s / period.to_chrono();
    };
    const auto kept = std::min(options.maximum, options.min_idle + callers);
    const auto worn_out =
        rounds * callers / options.max_uses + kept * times(options.max_lifetime) * 10 / 9;
    const auto not_kept = rounds * std::max<std::ptrdiff_t>(callers - options.max_idle, 0);
    const auto spares = options.min_idle > 0 ? callers * (1 + times(options.idle_timeout)) : 0;
    if (rig.script->opens > 2 * kept + worn_out + not_kept + spares) {
        throw std::logic_error("broken: steady use opens only what its options retire");
    }
}

TEST_CASE("a Pool under random options and a steady load does not churn") {
    ExploreOptions some = seeds();
    some.seeds = (some.seeds + 9) / 10;  // each takes ten times as long
    some.time_limit = 2min;
    const auto runs = explore(some, steady_load);
    CHECK(runs > 0);
}

// Random runs seldom get here: keepalive has made the older idle resource the fresher one.
TEST_CASE("try_acquire does not pass a caller who waits for a check") {
    simulate([]() -> Task<> {
        const auto rig = tended({.maximum = 2, .check_after = 5ms, .keepalive = 10ms}, "C");
        auto leases = co_await hold(rig.pool, 2);
        leases[0].give_back();
        co_await sleep(4ms);
        leases[1].give_back();
        co_await sleep(7ms);
        rig.script->check.time = 1s;
        Answer answer;
        const auto barge = [&] {
            CHECK(rig.pool.stats().waiting == 1);
            CHECK(rig.pool.idle_count() == 1);
            CHECK_FALSE(rig.pool.try_acquire());
        };
        co_await all(ask(rig.pool.acquire(), answer), after(1ms, barge));
        CHECK(answer.code == success);
    });
}

}  // namespace lend::test::trials::pools
