#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/tended.hpp"

namespace lend::test::batcher_rules {

using Numbers = Batch<int, int>;
using Lists = std::vector<std::vector<int>>;

/// Doubles each number, as a server that runs one connection's requests in turn.
struct Server {
    Task<Result<void>> serve(Numbers& batch) {
        std::vector<int>& seen = batches.emplace_back();
        for (std::size_t i = 0; i < batch.size(); ++i) seen.push_back(batch[i]);
        most_at_once = std::max(most_at_once, ++at_once);
        const detail::OnExit leaving([this] { --at_once; });
        co_await sleep(round_trip);
        for (std::size_t i = 0; i < batch.size(); ++i) {
            co_await sleep(batch[i] == hangs ? forever : each);
            if (batch[i] == fails) co_return fail(std::errc::broken_pipe);
            if (batch[i] == throws) throw std::runtime_error("thrown");
            if (batch[i] != forgotten) batch.answer(i, 2 * batch[i]);
        }
        co_return {};
    }

    template <class Source>
    Batcher<int, int> batcher(Source pool, BatchOptions options = {}) {
        return {pool, [this](Counted&, Numbers& batch) { return serve(batch); }, options};
    }

    static constexpr int hangs = -1, fails = -2, throws = -3, forgotten = -4;

    Duration round_trip = 100us;
    Duration each = 0s;
    Lists batches{};
    int at_once = 0;
    int most_at_once = 0;
};

/// Calls with each number at the same moment.
Task<std::vector<Result<int>>> call_all(Batcher<int, int> batcher, std::vector<int> numbers) {
    std::vector<decltype(batcher.call(0))> calls;
    calls.reserve(numbers.size());
    for (const int number : numbers) calls.push_back(batcher.call(number));
    co_return co_await all(std::move(calls));
}

template <std::integral... Each>
auto call_all(const Batcher<int, int>& batcher, Each... numbers) {
    return call_all(batcher, std::vector<int>{numbers...});
}

/// How long some callers take to make so many calls each, one after another.
Task<std::chrono::nanoseconds> time_of(Batcher<int, int> batcher, int callers, int calls) {
    const auto caller = [&](int own) -> Task<> {
        for (int i = 0; i < calls; ++i) {
            const Result<int> reply = co_await batcher.call(own);
            REQUIRE(reply.value() == 2 * own);
        }
    };
    const Stopwatch clock;
    co_await scope([&](Scope& crowd) -> Task<> {
        for (int i = 0; i < callers; ++i) crowd.spawn(caller(i));
        co_return;
    });
    co_return clock.elapsed();
}

TEST_CASE("a lone call goes at once, and those who come meanwhile go together") {
    simulate([]() -> Task<> {
        Server server;
        const auto batcher = server.batcher(counting_pool(1).pool);
        const auto later = [&]() -> Task<> {
            co_await sleep(10us);
            const auto replies = co_await call_all(batcher, 2, 3, 4);
            CHECK((*replies[0] == 4 && *replies[1] == 6 && *replies[2] == 8));
        };
        const Stopwatch clock;
        const auto first = [&]() -> Task<> {
            const Result<int> reply = co_await batcher.call(1);
            CHECK((*reply == 2 && clock.elapsed() == 100us));
        };
        co_await all(first(), later());
        CHECK(server.batches == Lists{{1}, {2, 3, 4}});
    });
}

TEST_CASE("batches keep to max_size and max_leases, oldest call first") {
    simulate([]() -> Task<> {
        Server server{.each = 10ms};
        const auto batcher =
            server.batcher(counting_pool(8).pool, {.max_size = 2, .max_leases = 2});
        co_await call_all(batcher, 1, 2, 3, 4, 5, 6, 7, 8);
        CHECK(server.batches == Lists{{1, 2}, {3, 4}, {5, 6}, {7, 8}});
        CHECK(server.most_at_once == 2);
    });
}

TEST_CASE("quick batches overlap on two leases") {
    simulate([]() -> Task<> {
        Server server{.round_trip = 20us, .each = 1us};
        const auto [pool, record] = counting_pool(8);
        co_await time_of(server.batcher(pool), 64, 100);
        CHECK((record->opens == 2 && server.most_at_once == 2));
        CHECK(server.batches.size() < 64 * 100 / 24);
    });
}

TEST_CASE("a batcher is never much slower than its pool") {
    const auto each = GENERATE(Duration(0s), Duration(200us), Duration(5ms), Duration(1s));
    const auto round_trip = GENERATE(Duration(50us), Duration(2ms));
    const int callers = GENERATE(1, 8, 100);
    simulate([&]() -> Task<> {
        Server server{.round_trip = round_trip, .each = each};
        const auto took = co_await time_of(server.batcher(counting_pool(8).pool), callers, 40);
        const auto in_pool =
            (round_trip.to_chrono() + each.to_chrono()) * callers * 40 / std::min(callers, 8);
        // Where the pool would serve a call every 15 us, the processor is the limit, and fewer
        // leases spare it.
        CHECK(took <= std::max(in_pool * 11 / 10, 15ns * 1000 * callers * 40) + 2ms);
    });
}

TEST_CASE("a batcher spreads when its requests turn slow, and gathers again when they are quick") {
    simulate([]() -> Task<> {
        Server server{.round_trip = 20us};
        const auto batcher = server.batcher(counting_pool(8).pool);
        co_await time_of(batcher, 64, 10);
        server.each = 5ms;
        const auto took = co_await time_of(batcher, 64, 50);
        CHECK(took < 64 * 50 * 5ms / 8 * 11 / 10);
        server.each = 0s;
        co_await time_of(batcher, 64, 10);
        server.most_at_once = 0;
        co_await time_of(batcher, 64, 10);
        CHECK(server.most_at_once == 2);
    });
}

TEST_CASE("slow batches spread though all their callers are answered at one moment") {
    simulate([]() -> Task<> {
        Duration each = 0s;
        const Batcher<int, int> batcher(
            counting_pool(8).pool, [&](Counted&, Numbers& batch) -> Task<> {
                co_await sleep(20us + each.to_chrono() * std::ssize(batch));
                for (std::size_t i = 0; i < batch.size(); ++i) batch.answer(i, 2 * batch[i]);
            });
        co_await time_of(batcher, 64, 10);
        each = 5ms;
        const auto took = co_await time_of(batcher, 64, 50);
        CHECK(took < 64 * 50 * 5ms / 8 * 11 / 10);
    });
}

TEST_CASE("one batch leaves before the callers of another have had their turn") {
    simulate([]() -> Task<> {
        std::string trace;
        const Batcher<int, int> batcher(counting_pool(2).pool,
                                        [&](Counted&, Numbers& batch) -> Task<> {
                                            trace += 'B';
                                            co_await sleep(20us);
                                            for (std::size_t i = 0; i < batch.size(); ++i)
                                                batch.answer(i, 0);
                                        });
        const auto caller = [&]() -> Task<> {
            for (int i = 0; i < 2; ++i) {
                trace += 'c';
                (co_await batcher.call(0)).value();
            }
        };
        co_await all(caller(), caller(), caller(), caller());
        CHECK(trace == "ccccBBccBccB");
    });
}

TEST_CASE("batches that hang hold no later call back") {
    simulate([]() -> Task<> {
        Server server;
        const auto batcher = server.batcher(counting_pool(8).pool);
        co_await time_of(batcher, 64, 10);
        const auto others = [&]() -> Task<> {
            co_await sleep(10us);
            const auto took = co_await time_of(batcher, 64, 100);
            CHECK(took < 100 * 500us);
        };
        co_await race(call_all(batcher, Server::hangs, Server::hangs), others());
    });
}

TEST_CASE("a caller resumes as soon as it is answered") {
    simulate([]() -> Task<> {
        Server server;
        const auto batcher = server.batcher(counting_pool(1).pool);
        const auto [quick, slow] = co_await race(batcher.call(1), batcher.call(Server::hangs));
        CHECK((**quick == 2 && !slow && server.batches.size() == 1));
    });
}

TEST_CASE(
    "work that fails or throws tells those whom it has not answered, and costs its resource") {
    simulate([]() -> Task<> {
        Server server;
        const auto [pool, record] = counting_pool(1);
        const auto batcher = server.batcher(pool);
        const auto replies = co_await call_all(batcher, 1, Server::fails, 3);
        CHECK(*replies[0] == 2);
        CHECK((replies[1].error() == std::errc::broken_pipe &&
               replies[2].error() == std::errc::broken_pipe));

        const auto [first, second] =
            co_await all(thrown_by(batcher.call(Server::throws)), thrown_by(batcher.call(1)));
        CHECK((first == "thrown" && second == "thrown"));
        CHECK((pool.stats().unsettled == 2 && batcher.stats().failed_batches == 2));
    });
}

TEST_CASE("a call that the work forgets gets an error that says so") {
    simulate([]() -> Task<> {
        Server server;
        const auto [pool, record] = counting_pool(1);
        const auto replies = co_await call_all(server.batcher(pool), Server::forgotten, 2);
        CHECK(replies[0].error() == Errc::unanswered);
        CHECK(mentions(replies[0].error().message(), "unanswered"));
        CHECK((*replies[1] == 4 && pool.idle_count() == 1));
    });
}

TEST_CASE("the first answer to a call stands, and an index past the batch throws") {
    simulate([]() -> Task<> {
        const Batcher<bool, std::unique_ptr<int>, std::string> batcher(
            counting_pool(1).pool, [](Counted&, auto& batch) {
                if (batch[0]) batch.answer(0, std::make_unique<int>(1));
                batch.answer(0, fail(std::string("none")));
                CHECK_THROWS_AS(batch[1], std::out_of_range);
                CHECK_THROWS_AS(batch.answer(1, nullptr), std::out_of_range);
            });
        const auto found = co_await batcher.call(true);
        const auto missing = co_await batcher.call(false);
        const auto late = co_await batcher.call(true).within(0s);
        CHECK((**found == 1 && missing.error() == "none" && late.error() == "timed out"));
    });
}

TEST_CASE("a caller who leaves before its batch is never sent, and after that spoils nothing") {
    simulate([]() -> Task<> {
        Server server{.round_trip = 10ms};
        const auto [pool, record] = counting_pool(1);
        const auto batcher = server.batcher(pool);
        const auto later = [&]() -> Task<Result<int>> {
            co_await sleep(1ms);
            co_return co_await batcher.call(3).within(1ms);
        };
        const auto [left, stayed, unsent] =
            co_await all(batcher.call(1).within(5ms), batcher.call(2), later());
        co_await sleep(1s);
        CHECK(
            (left.error() == Errc::timed_out && *stayed == 4 && unsent.error() == Errc::timed_out));
        CHECK(server.batches == Lists{{1, 2}});
        CHECK((record->opens == 1 && pool.idle_count() == 1 && batcher.stats().timeouts == 2));
    });
}

TEST_CASE(
    "work is cancelled once its unanswered callers have left, which counts against the server") {
    simulate([]() -> Task<> {
        Server server;
        const auto [pool, script] = tended({.maximum = 1, .fail_fast_after = 1});
        const auto batcher = server.batcher(pool);
        const auto [answered, left] =
            co_await all(batcher.call(1), batcher.call(Server::hangs).within(1s));
        co_await settle();
        CHECK((*answered == 2 && left.error() == Errc::timed_out && server.at_once == 0));
        const Result<int> next = co_await batcher.call(1);
        CHECK(next.error() == Errc::unavailable);
    });
}

TEST_CASE("a request whose caller has left gets a second more, once the others are answered") {
    simulate([]() -> Task<> {
        Server server{.round_trip = 10ms, .each = 900ms};
        const auto [pool, record] = counting_pool(1);
        const auto batcher = server.batcher(pool);
        for (const int last : {2, Server::hangs}) {
            const auto [stayed, left] =
                co_await all(batcher.call(1), batcher.call(last).within(5ms));
            CHECK((*stayed == 2 && left.error() == Errc::timed_out));
            co_await sleep(1001ms);
            CHECK((server.at_once == 0 && pool.idle_count() == (last == 2 ? 1 : 0)));
        }
    });
}

TEST_CASE("work that has answered every request may take its time, though a caller has left") {
    simulate([]() -> Task<> {
        const auto [pool, record] = counting_pool(1);
        const Batcher<int, int> batcher(pool, [](Counted&, Numbers& batch) -> Task<> {
            co_await sleep(10ms);
            for (std::size_t i = 0; i < batch.size(); ++i) batch.answer(i, 0);
            co_await sleep(1min);
        });
        static_cast<void>(co_await all(batcher.call(1), batcher.call(2).within(5ms)));
        co_await sleep(2min);
        CHECK(pool.idle_count() == 1);
    });
}

TEST_CASE("calls past max_waiters are refused at once") {
    const std::ptrdiff_t most = GENERATE(0, 2);
    simulate([&]() -> Task<> {
        Server server;
        const auto batcher = server.batcher(counting_pool(1).pool, {.max_waiters = most});
        const auto later = [&]() -> Task<std::vector<Result<int>>> {
            co_await sleep(10us);
            co_return co_await call_all(batcher, 2, 3, 4);
        };
        const auto [first, rest] = co_await all(batcher.call(1), later());
        CHECK((*first == 2 && rest[2].error() == Errc::overloaded));
        CHECK(batcher.stats().rejected == 3 - most);
    });
}

TEST_CASE("callers hear why the pool gives no lease") {
    simulate([]() -> Task<> {
        const auto [pool, script] = tended({.maximum = 1, .acquire_timeout = 1s});
        const Batcher<int, int, PoolError<>> batcher(
            pool, [](Counted&, auto& batch) { batch.answer(0, 0); });
        script->failures = 1;
        const auto [a, b] = co_await all(batcher.call(1), batcher.call(2));
        CHECK((mentions(a.error().message(), refused_text()) &&
               b.error().kind() == Errc::open_failed));

        const auto held = co_await pool.acquire();
        const Stopwatch clock;
        const auto late = co_await batcher.call(1);
        CHECK((late.error().kind() == Errc::timed_out && clock.elapsed() == 1s));

        pool.stop();
        const auto closed = co_await batcher.call(1);
        CHECK(closed.error().kind() == Errc::closed);
    });
}

TEST_CASE("a lease too many for the server fails nobody") {
    simulate([]() -> Task<> {
        Server server{.each = 5ms};
        const auto [pool, script] = tended({.maximum = 8});
        co_await warm(pool, 2);
        script->failures = 1'000'000;
        co_await time_of(server.batcher(pool), 16, 20);
        CHECK((server.most_at_once == 2 && script->attempts > 2));
    });
}

TEST_CASE("a lease that is refused beside a batch that hangs is asked for again") {
    const int failures = GENERATE(1, 1'000'000);
    simulate([&]() -> Task<> {
        Server server;
        const auto [pool, script] = tended({.maximum = 8});
        const auto batcher = server.batcher(pool);
        const auto later = [&, its = script]() -> Task<> {
            co_await sleep(1s);
            its->failures = failures;
            const Result<int> reply = co_await batcher.call(1).within(1s);
            CHECK(outcome(reply) ==
                  (failures == 1 ? success : make_error_code(std::errc::connection_refused)));
        };
        co_await race(batcher.call(Server::hangs), later());
    });
}

TEST_CASE("a batcher over a balancer spreads over all its members") {
    simulate([]() -> Task<> {
        Server server{.each = 5ms};
        const Balancer<Counted> balancer;
        const auto batcher = server.batcher(balancer);
        for (const char* name : {"a", "b"}) balancer.add(tended({.name = name, .maximum = 3}).pool);
        co_await time_of(batcher, 24, 20);
        CHECK(server.most_at_once == 6);
    });
}

TEST_CASE("a call keeps its batcher and its pool running") {
    simulate([]() -> Task<> {
        Server server;
        auto call = server.batcher(counting_pool(1).pool).call(21);
        const Result<int> reply = co_await call;
        CHECK(*reply == 42);
        const std::string again = co_await thrown_by(std::move(call));
        CHECK(mentions(again, "awaited before"));
    });
}

TEST_CASE("a batcher's options are checked") {
    Server server;
    const auto pool = counting_pool(1).pool;
    CHECK_THROWS_WITH(server.batcher(pool, {.max_size = 0}),
                      "lend: BatchOptions::max_size must be at least 1, not 0");
    CHECK_THROWS_AS(server.batcher(pool, {.max_leases = 0}), std::invalid_argument);
    CHECK_THROWS_AS(server.batcher(pool, {.max_waiters = -1}), std::invalid_argument);
}

TEST_CASE("a batcher counts its batches by size") {
    simulate([]() -> Task<> {
        Server server;
        const auto batcher = server.batcher(tended({.name = "db", .maximum = 1}).pool);
        co_await call_all(batcher, 1);
        co_await call_all(batcher, 1, 2, 3);
        co_await settle();
        const BatchStats stats = batcher.stats();
        CHECK((stats.name == "db" && stats.batches == 2 && stats.requests == 4 &&
               stats.running == 0));
        CHECK(stats.sizes == decltype(stats.sizes){1, 0, 1});
    });
}

}  // namespace lend::test::batcher_rules
