#pragma once

#include <lend/pool.hpp>

#include <cmath>
#include <deque>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "support/either_pool.hpp"

namespace lend::test {

/// Servers behind a balancer, and requests that come at their own pace. A resource is its server's
/// number.
struct Farm {
    struct Server {
        std::function<Duration()> use = [] { return 10ms; };
        std::function<bool()> fails = [] { return false; };
        Duration open_time = 1ms;
        bool refuses = false;
        int requests = 0;
    };

    Pool<int> add(PoolOptions options = {}, MemberOptions standing = {}) {
        const int number = static_cast<int>(servers.size());
        servers.emplace_back();
        options.name = std::to_string(number);
        pools.push_back(Pool<int>::of(std::move(options), [this, number] { return open(number); }));
        balancer.add(pools.back(), std::move(standing));
        return pools.back();
    }

    void add_many(int count, const PoolOptions& options = {}) {
        while (count-- > 0) add(options);
    }

    Server& operator[](int number) { return servers.at(static_cast<std::size_t>(number)); }

    Task<Result<int>> open(int number) {
        co_await sleep((*this)[number].open_time);
        if ((*this)[number].refuses) co_return fail(std::errc::connection_refused);
        co_return number;
    }

    Task<Result<void>> work(int number) {
        Server& server = (*this)[number];
        ++server.requests;
        const bool fails = server.fails();
        co_await sleep(server.use());
        if (fails) co_return fail(std::errc::connection_reset);
        co_return Result<void>();
    }

    Task<> request() {
        const auto done =
            co_await balancer.with([this](int number) { return work(number); }).within(limit);
        failures += done ? 0 : 1;
    }

    /// Starts the counts over, and sends so many requests, one after each `gap`.
    Task<> send(int count, Duration gap) {
        failures = 0;
        for (Server& server : servers) server.requests = 0;
        co_await scope([&](Scope& callers) -> Task<> {
            for (int i = 0; i < count; ++i) {
                callers.spawn(request());
                co_await sleep(gap);
            }
        });
    }

    /// Of the requests that reached any server, in percent.
    [[nodiscard]] double share(int number) {
        int all = 0;
        for (const Server& server : servers) all += server.requests;
        return 100.0 * (*this)[number].requests / all;
    }

    /// How far that is from what is `due`, in percent of that.
    [[nodiscard]] double error_of_share(int number, double due) {
        return 100 * std::abs(share(number) / due - 1);
    }

    [[nodiscard]] std::ptrdiff_t sum(std::ptrdiff_t Stats::* field) const {
        std::ptrdiff_t total = 0;
        for (const Stats& stats : balancer.stats()) total += stats.*field;
        return total;
    }

    Task<std::vector<Lease<int>>> take(int count, AcquireOptions asked = {}) const {
        std::vector<Lease<int>> leases;
        while (std::ssize(leases) < count)
            leases.push_back((co_await balancer.acquire(asked).within(1s)).value());
        co_return leases;
    }

    /// Between 0 and 1.
    [[nodiscard]] double chance() {
        return static_cast<double>(random() % 1'000'000 + 1) / 1'000'001;
    }

    void vary_leases() {
        for (Server& server : servers) server.use = [this] { return -std::log(chance()) * 10ms; };
    }

    std::deque<Server> servers;
    std::vector<Pool<int>> pools;
    Balancer<int> balancer;
    Duration limit = 1s;
    int failures = 0;
    std::mt19937 random;
};

/// Runs `test` on a farm with no servers yet, on virtual time.
inline void on_a_farm(const std::function<Task<>(Farm&)>& test, std::uint32_t seed = 0) {
    Simulator simulator({.seed = seed, .time_limit = forever});
    Farm farm;
    farm.random.seed(seed);
    simulator.run(test(farm));
}

}  // namespace lend::test
