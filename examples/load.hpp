// Runs many callers at once and reports how they fared. The examples share it.
#pragma once

#include <lend/lend.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

namespace load {

constexpr int callers = 1000;
constexpr int requests_per_caller = 100;

/// Makes the request with the given number. The error says what went wrong, for people.
using Outcome = lend::Result<void, std::string>;
using Request = std::function<lend::Task<Outcome>(int)>;

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// Needs no lock: every caller runs on the same thread.
struct Tally {
    std::vector<Milliseconds> latencies;
    int failures = 0;
    std::string first_error;
};

/// Stops at its first failure, so that a server that went away ends the run.
inline lend::Task<> caller(int index, const Request& request, Tally& tally) {
    for (int i = 0; i < requests_per_caller; ++i) {
        const auto start = Clock::now();
        auto outcome = co_await request(index * requests_per_caller + i);
        tally.latencies.emplace_back(Clock::now() - start);
        if (!outcome) {
            if (tally.failures++ == 0) tally.first_error = outcome.error();
            co_return;
        }
    }
}

inline void print(Tally& tally, Milliseconds elapsed, const lend::Stats& stats) {
    auto& latencies = tally.latencies;
    std::sort(latencies.begin(), latencies.end());
    const auto percentile = [&](std::size_t p) {
        return latencies[(latencies.size() - 1) * p / 100].count();
    };
    const auto count = [](auto n) { return static_cast<long long>(n); };

    std::printf("%d coroutines over %lld connections: %zu requests, %d failed\n", callers,
                count(stats.maximum), latencies.size(), tally.failures);
    std::printf("rate     %.0f requests a second\n",
                static_cast<double>(latencies.size()) * 1000 / elapsed.count());
    std::printf("latency  p50 %.2f ms, p90 %.2f ms, p99 %.2f ms, max %.2f ms (queueing included)\n",
                percentile(50), percentile(90), percentile(99), percentile(100));
    std::printf(
        "pool     %lld acquired, %lld opened, %lld dropped, %lld timeouts, %lld shed, %lld idle\n",
        count(stats.acquired), count(stats.opened), count(stats.dropped), count(stats.timeouts),
        count(stats.rejected), count(stats.idle));
}

/// Gives the program's exit status.
template <class Resource, class Failure>
lend::Task<int> run(lend::Pool<Resource, Failure> pool, Request request) {
    Tally tally;
    const auto start = Clock::now();
    co_await lend::scope([&](lend::Scope& scope) -> lend::Task<> {
        for (int i = 0; i < callers; ++i) scope.spawn(caller(i, request, tally));
        co_return;
    });
    print(tally, Clock::now() - start, pool.stats());

    if (tally.failures == 0) co_return 0;
    std::fprintf(stderr, "first failure: %s\n", tally.first_error.c_str());
    co_return 1;
}

}  // namespace load
