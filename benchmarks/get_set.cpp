// Redis three ways: a lease for each command, a pipeline, and commands merged into MSET and MGET.

#include <lend/redis.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "crowd.hpp"
#include "get_set.hpp"

namespace bench::with_get_set {
namespace {

namespace redis = lend::redis;
using lend::Task;

redis::Pool pool_for(const Trial& trial) {
    if (trial.redis_port == 0) throw Unavailable("no --redis-port was given");
    return redis::pool("127.0.0.1:" + std::to_string(trial.redis_port), {.maximum = pool_size});
}

/// `send(words...)` gives the reply.
template <class Send>
void measure(Trial& timed, Send send) {
    time_crowd(timed, [&send](Trial& trial, int index) -> Task<> {
        GetSet own(index);
        for (Timed pace(trial); pace.next();) {
            auto sending = own.next() ? send("SET", own.key, own.value) : send("GET", own.key);
            const redis::Result<redis::Reply> reply = co_await sending;
            if (own.is_right(reply.value().get<std::string_view>().value()))
                ++trial.counters[0].uses;
        }
    });
}

void run_pool(Trial& trial) {
    const redis::Pool pool = pool_for(trial);
    measure(trial, [&pool](const auto&... words) -> Task<redis::Result<redis::Reply>> {
        co_return co_await pool.with([&](redis::Connection& db) { return db.command(words...); });
    });
}

void run_pipeline(Trial& trial) {
    const redis::Pipeline pipeline(pool_for(trial));
    measure(trial, [&pipeline](const auto&... words) { return pipeline.command(words...); });
}

/// `send(words...)` blocks for the reply.
template <class Send>
void measure_threads(Trial& trial, Send send) {
    std::atomic<std::int64_t> right = 0;
    trial.time_threads(trial.workload.callers, [&](std::size_t index) {
        GetSet own(static_cast<int>(index));
        for (Timed pace(trial); pace.next();) {
            const redis::Result<redis::Reply> reply =
                own.next() ? send("SET", own.key, own.value) : send("GET", own.key);
            right += own.is_right(reply.value().get<std::string_view>().value()) ? 1 : 0;
        }
    });
    trial.counters[0].uses = right;
}

void run_pool_from_threads(Trial& trial) {
    const redis::Pool pool = pool_for(trial);
    measure_threads(trial, [&pool](const auto&... words) {
        return pool.with([&](redis::Connection& db) { return db.command(words...); }).wait();
    });
}

void run_pipeline_from_threads(Trial& trial) {
    const redis::Pipeline pipeline(pool_for(trial));
    measure_threads(
        trial, [&pipeline](const auto&... words) { return pipeline.command(words...).wait(); });
}

/// With no value, it is a GET. No caller here leaves, so it may point into its caller's strings.
struct Request {
    std::string_view key;
    std::optional<std::string_view> value;
};

using Requests = lend::Batch<Request, std::string, redis::Error>;

Task<redis::Result<void>> merge(redis::Connection& db, Requests& batch) {
    std::vector<std::string_view> pairs;
    std::vector<std::string_view> keys;
    pairs.reserve(2 * batch.size());
    keys.reserve(batch.size());
    for (std::size_t i = 0; i < batch.size(); ++i) {
        (batch[i].value ? pairs : keys).push_back(batch[i].key);
        if (batch[i].value) pairs.push_back(*batch[i].value);
    }
    std::vector<redis::Bound> commands;
    if (!pairs.empty()) commands.push_back(redis::bind("MSET", pairs));
    if (!keys.empty()) commands.push_back(redis::bind("MGET", keys));
    const auto replies = co_await db.commands(std::move(commands));
    if (!replies) co_return lend::fail(replies.error());
    for (std::size_t i = 0, next = 0; i < batch.size(); ++i) {
        const redis::Reply& reply =
            batch[i].value ? replies->front() : replies->back().elements()[next++];
        batch.answer(i, reply.get<std::string>());
    }
    co_return {};
}

void run_merged(Trial& timed) {
    const lend::Batcher<Request, std::string, redis::Error> batcher(pool_for(timed), merge);
    time_crowd(timed, [&batcher](Trial& trial, int index) -> Task<> {
        GetSet own(index);
        for (Timed pace(trial); pace.next();) {
            Request request{own.key, std::nullopt};
            if (own.next()) request.value = own.value;
            const redis::Result<std::string> reply = co_await batcher.call(request);
            if (own.is_right(reply.value())) ++trial.counters[0].uses;
        }
    });
}

// clang-format off
const Enter entered[] = {
    {"lend", {&get_set_1, &get_set_64, &get_set_512}, run_pipeline},
    {"lend-pool", {&get_set_1, &get_set_64, &get_set_512}, run_pool},
    {"lend", {&threads_8, &threads_64}, run_pipeline_from_threads},
    {"lend-pool", {&threads_8, &threads_64}, run_pool_from_threads},
    {"lend-merged", {&get_set_64, &get_set_512}, run_merged}};
// clang-format on

}  // namespace
}  // namespace bench::with_get_set
