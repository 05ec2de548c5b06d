#include <cstdlib>
#include <lend/simulator.hpp>
#include <set>
#include <string>
#include <vector>

#include "support/child.hpp"
#include "support/tasks.hpp"

namespace lend::test::exploring {

inline Task<> write_after(Duration delay, std::string& trace, char letter) {
    if (delay > 0s) co_await sleep(delay);
    if (delay == 0s) co_await yield();
    trace += letter;
}

/// The order in which three tasks ran, for each schedule.
inline std::vector<std::string> orders(const ExploreOptions& options, Duration delay = 0s) {
    std::vector<std::string> traces;
    const auto runs = explore(options, [&]() -> Task<> {
        std::string& t = traces.emplace_back();
        co_await all(write_after(delay, t, 'a'), write_after(delay, t, 'b'),
                     write_after(delay, t, 'c'));
    });
    CHECK(runs == std::ssize(traces));
    return traces;
}

inline std::size_t distinct(const std::vector<std::string>& traces) {
    return std::set(traces.begin(), traces.end()).size();
}

/// Fails under one combination of choices in twelve.
inline void rarely_fails(Simulator&) {
    const int first = choose(4);
    if (first == 2 && choose(3) == 1) throw std::range_error("found");
}

TEST_CASE("explore tries each order of ready tasks and of tied timers") {
    const auto traces = orders({}, GENERATE(0ms, 1ms));
    CHECK(distinct(traces) == 6);
    CHECK(traces.front() == "abc");
}

TEST_CASE("explore tries each combination of choices once") {
    std::vector<std::string> seen;
    const auto runs = explore([&](Simulator&) {
        const int first = choose(3);
        seen.push_back(std::to_string(first) + std::to_string(choose(first + 1)));
    });
    CHECK(runs == 6);
    CHECK(seen == std::vector<std::string>{"00", "10", "11", "20", "21", "22"});
}

TEST_CASE("seeds give different schedules and each seed always the same") {
    const auto traces = orders({.seeds = 60});
    CHECK(traces.size() == 60);
    CHECK(distinct(traces) == 6);
    CHECK(orders({.seeds = 50, .first_seed = 11}) ==
          std::vector(traces.begin() + 10, traces.end()));
    CHECK(orders({.replay = "seed.7"}) == std::vector{traces[6]});
}

TEST_CASE("a failure prints the one line that replays it") {
    const ExploreOptions options{.seeds = GENERATE(0, 200)};
    const auto finds = [](const ExploreOptions& how, int& runs) {
        try {
            explore(how, [&](Simulator& simulator) { ++runs, rarely_fails(simulator); });
        } catch (const std::range_error&) {
            return true;
        }
        return false;
    };
    int runs = 0;
    const Exit found = in_child([&] { return finds(options, runs); });
    CHECK(found.code == 0);
    const std::string line = found.errors;
    REQUIRE(line.starts_with("lend: explore failed: LEND_REPLAY="));
    CHECK(line.find('\n') == line.size() - 1);
    CHECK(line.find(options.seeds == 0 ? "=path.2.1\n" : "=seed.") != line.npos);

    const bool by_variable = GENERATE(false, true);
    const Exit replayed = in_child([&] {
        if (by_variable) ::setenv("LEND_REPLAY", line.substr(line.find('=') + 1).c_str(), 1);
        return finds({.replay = by_variable ? "" : line}, runs) && runs == 1;
    });
    CHECK(replayed.code == 0);
    CHECK(replayed.errors == line);
}

TEST_CASE("a deadlock under one schedule is a failure with a name") {
    const Exit exit = in_child([] {
        try {
            explore([]() -> Task<> { co_await sleep(choose(2) == 1 ? forever : Duration(1s)); });
        } catch (const Deadlock&) {
            return true;
        }
        return false;
    });
    CHECK(exit.code == 0);
    CHECK(exit.errors == "lend: explore failed: LEND_REPLAY=path.1\n");
}

TEST_CASE("trace names each schedule before it runs") {
    const Exit exit = in_child([] {
        return explore({.trace = true},
                       [](Simulator&) { choose(2) == 1 ? std::abort() : void(); }) > 0;
    });
    CHECK(exit.signal == SIGABRT);
    CHECK(
        exit.errors.starts_with("lend: explore next: LEND_REPLAY=path\n"
                                "lend: explore next: LEND_REPLAY=path.1\n"));
}

TEST_CASE("a replay line is read as people paste it") {
    const char* line = GENERATE("path.2.1", " path.2.1\r\n", "LEND_REPLAY='path.2.1'",
                                "lend: explore failed: LEND_REPLAY=path.2.1\n");
    CHECK(orders({.replay = line}) == std::vector<std::string>{"cba"});
}

TEST_CASE("explore refuses what names no schedule") {
    const char* line = GENERATE(" ", "7", "seed", "seed.", "seed.x", "seed.-1", "seed.1.2", "paths",
                                "path.", "path..1", "path.99999999999999999999", "LEND_REPLAY=");
    CAPTURE(line);
    CHECK_THROWS_AS(orders({.replay = line}), std::invalid_argument);
}

TEST_CASE("explore refuses options that make no sense") {
    CHECK_THROWS_AS(orders({.seeds = -1}), std::invalid_argument);
    CHECK_THROWS_AS(orders({.max_schedules = 0}), std::invalid_argument);
    CHECK_THROWS_AS(orders({.time_limit = 0s}), std::invalid_argument);
}

TEST_CASE("an exhaustive run never passes without having tried everything") {
    const auto four_ways = [](Simulator&) { (void)choose(4); };
    CHECK(explore({.max_schedules = 4}, four_ways) == 4);
    CHECK_THROWS_AS(explore({.max_schedules = 3}, four_ways), std::length_error);
}

TEST_CASE("a path that does not fit the body is an error") {
    const auto two_ways = [](Simulator&) { (void)choose(2); };
    CHECK_THROWS_AS(explore({.replay = "path.2"}, two_ways), std::logic_error);
    CHECK_THROWS_AS(explore({.replay = "path.1.1"}, two_ways), std::logic_error);
    int ways = 2;
    CHECK_THROWS_AS(explore([&](Simulator&) { (void)choose(ways++); }), std::logic_error);
}

TEST_CASE("choose needs a simulator and something to choose from") {
    CHECK_THROWS_AS(choose(2), std::logic_error);
    const Simulator simulator;
    CHECK(choose(5) == 0);
    CHECK_THROWS_AS(choose(0), std::invalid_argument);
    CHECK_THROWS_AS(choose(-1), std::invalid_argument);
}

TEST_CASE("an invariant that throws between two steps unwinds the run") {
    Simulator simulator;
    std::string trace;
    simulator.check_each_step([&] {
        if (trace == "a") throw std::range_error("broken");
    });
    const auto body = [&]() -> Task<> {
        co_await all(write_after(1s, trace, 'a'), write_after(1s, trace, 'b'), hang(trace, 'x'));
    };
    CHECK_THROWS_AS(simulator.run(body()), std::range_error);
    CHECK(trace == "ax");
    simulator.check_each_step(nullptr);
    trace.clear();
    simulator.run(write_after(0s, trace, 'a'));
    CHECK(trace == "a");
}

}  // namespace lend::test::exploring
