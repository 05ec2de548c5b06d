// What is measured, and what lend must reach.
//
// To add a workload: define it here, list it in `workloads`, give it its targets, and `Enter` each
// contestant for it, in that contestant's file or in a new one. Every .cpp file here is built.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string_view>

namespace bench {

constexpr int pool_size = 8;
constexpr int job_threads = 2;
constexpr int job_queue_size = 16;
constexpr std::chrono::seconds wait_limit{1};

struct Workload {
    std::string_view name;
    std::string_view description;
    int callers = 1;
    int threads = 1;              // that coroutines run on; a blocking pool gets one per caller
    bool holds = false;           // each caller keeps its resource across one yield
    bool limited = false;         // each acquire has `wait_limit`
    int waiters = 0;              // a standing queue
    std::int64_t iterations = 0;  // per round, over all callers; fewer for a slow contestant
    bool long_rounds = false;     // never cut short, and so run in every fifth round only
    bool counted = false;         // instructions are counted as well as time
};

inline constexpr Workload warm{
    .name = "warm", .description = "one caller, never waiting", .iterations = 2'000'000};
inline constexpr Workload hand_off{
    .name = "hand-off",
    .description = "64 coroutines on one thread, each holding across one yield",
    .callers = 64,
    .holds = true,
    .iterations = 320'000};
inline constexpr Workload two_threads{.name = "two-threads",
                                      .description = "hand-off, with 32 on each of two threads",
                                      .callers = 64,
                                      .threads = 2,
                                      .holds = true,
                                      .iterations = 192'000};
inline constexpr Workload contended{.name = "contended",
                                    .description = "a caller on each of two threads, never waiting",
                                    .callers = 2,
                                    .threads = 2,
                                    .iterations = 800'000};
inline constexpr Workload timeout{.name = "timeout",
                                  .description = "hand-off, with a 1 s limit that never fires",
                                  .callers = 64,
                                  .holds = true,
                                  .limited = true,
                                  .iterations = 192'000};
inline constexpr Workload blocking{
    .name = "blocking",
    .description = "16 threads that block, each holding across one yield",
    .callers = 16,
    .threads = 16,
    .holds = true,
    .iterations = 64'000};
inline constexpr Workload blocking_brief{
    .name = "blocking-brief",
    .description = "16 threads that block, each giving back at once",
    .callers = 16,
    .threads = 16,
    .iterations = 1'600'000};
inline constexpr Workload redis{.name = "redis",
                                .description = "64 coroutines send PING over 8 connections",
                                .callers = 64,
                                .iterations = 6'400};

inline constexpr Workload postgres{
    .name = "postgres",
    .description = "64 coroutines read a row by its key over 8 connections",
    .callers = 64,
    .iterations = 12'800};
inline constexpr Workload postgres_1ms{
    .name = "postgres-1ms",
    .description = "one caller does so 1 ms away, or three times in a transaction",
    .iterations = 64};
inline constexpr Workload asio_warm{
    .name = "asio-warm",
    .description = "warm, from an Asio coroutine that awaits each acquire",
    .iterations = 192'000,
    .counted = true};
inline constexpr Workload asio_hand_off{.name = "asio-hand-off",
                                        .description = "hand-off, among Asio coroutines",
                                        .callers = 64,
                                        .holds = true,
                                        .iterations = 96'000,
                                        .counted = true};

constexpr Workload standing_queue(std::string_view name, int waiters) {
    return {.name = name,
            .description = "hand-off behind a standing queue, with mixed limits that never fire",
            .waiters = waiters,
            .iterations = 200'000,
            .long_rounds = waiters > 1000,
            .counted = true};
}
inline constexpr Workload waiters_10 = standing_queue("waiters-10", 10);
inline constexpr Workload waiters_1k = standing_queue("waiters-1k", 1000);
inline constexpr Workload waiters_1m = standing_queue("waiters-1m", 1'000'000);

inline constexpr Workload thread_pool{.name = "thread-pool",
                                      .description = "a million small jobs for two threads",
                                      .iterations = 1'000'000,
                                      .long_rounds = true};
inline constexpr Workload task_pool{
    .name = "task-pool",
    .description = "jobs that yield once, for 8 coroutines behind a queue of 16",
    .iterations = 200'000};

inline constexpr Workload helper{.name = "helper",
                                 .description = "a line to a pooled cat and back, both on one core",
                                 .iterations = 4'000};

inline constexpr std::array workloads{
    &warm,           &hand_off,   &two_threads, &contended,     &timeout,   &blocking,
    &blocking_brief, &redis,      &asio_warm,   &asio_hand_off, &postgres,  &postgres_1ms,
    &waiters_10,     &waiters_1k, &waiters_1m,  &thread_pool,   &task_pool, &helper};

enum class Measure {
    speed,         // the rival's best time over ours
    time,          // our best time over the rival's
    instructions,  // ours over the rival's
    longest_wait,  // ours over the rival's
};

/// A contestant in a workload.
struct Side {
    const Workload* workload = nullptr;
    std::string_view contestant = "lend";
};

/// `bound` is a floor for speed, and a ceiling for the rest.
struct Target {
    Side ours;
    Measure measure;
    double bound;
    Side rival{};
};

inline constexpr Target targets[] = {
    {{&warm, "lend-confined"}, Measure::speed, 1, {&warm, "asio"}},
    {{&warm, "lend-within"}, Measure::time, 2.2, {&warm}},
    {{&warm, "lend-tenants"}, Measure::time, 2.5, {&warm, "lend-recipe"}},
    {{&warm, "lend-balancer"}, Measure::time, 3, {&warm, "lend-recipe"}},
    {{&warm, "lend-fleet"}, Measure::time, 3, {&warm, "lend-recipe"}},
    {{&hand_off, "lend-confined"}, Measure::speed, 8, {&hand_off, "asio"}},
    {{&hand_off}, Measure::speed, 6, {&hand_off, "asio"}},
    {{&hand_off, "lend-recipe"}, Measure::time, 1.5, {&hand_off}},
    {{&timeout, "lend-confined"}, Measure::speed, 12, {&timeout, "asio"}},
    {{&timeout}, Measure::speed, 10, {&timeout, "asio"}},
    {{&two_threads}, Measure::speed, 10, {&two_threads, "asio"}},
    {{&contended}, Measure::speed, 3, {&contended, "mutex"}},
    {{&blocking}, Measure::speed, 1, {&blocking, "mutex"}},
    {{&blocking_brief}, Measure::speed, 2, {&blocking_brief, "mutex"}},
    {{&blocking_brief}, Measure::longest_wait, 1, {&blocking_brief, "mutex"}},
    {{&redis, "lend-recipe"}, Measure::speed, 0.98, {&redis, "liburing"}},
    {{&postgres}, Measure::speed, 0.5, {&postgres, "lend-no-reset"}},
    {{&postgres, "lend-statement"}, Measure::speed, 0.65, {&postgres, "lend-no-reset"}},
    {{&postgres, "lend-no-reset"}, Measure::speed, 0.9, {&postgres, "pgbench"}},
    {{&postgres, "lend-asio"}, Measure::time, 1.25, {&postgres}},
    {{&postgres_1ms}, Measure::time, 1.1, {&postgres_1ms, "libpq"}},
    {{&postgres_1ms, "lend-three"}, Measure::time, 4.4, {&postgres_1ms, "libpq"}},
    {{&asio_warm}, Measure::instructions, 1, {&asio_warm, "asio"}},
    {{&asio_hand_off}, Measure::instructions, 1.25, {&asio_hand_off, "asio"}},
    {{&waiters_1k}, Measure::instructions, 2, {&waiters_10}},
    {{&waiters_1m}, Measure::instructions, 2, {&waiters_10}},
    {{&thread_pool}, Measure::speed, 1, {&thread_pool, "asio"}},
    {{&task_pool}, Measure::speed, 2.8, {&task_pool, "asio"}},
    {{&helper}, Measure::speed, 20, {&helper, "spawn"}},
    {{&helper}, Measure::time, 1.35, {&helper, "pipe"}},
};

/// The most instructions that lend may take for an iteration, with GCC 12 at -O2 on x86-64.
struct InstructionBudget {
    std::string_view contestant;
    double warm;
    double hand_off;
};

inline constexpr InstructionBudget budgets[] = {{"lend", 165, 440},
                                                {"lend-reusable", 290, 520},
                                                {"lend-reset", 420, 680},
                                                {"lend-recipe", 420, 680},
                                                {"lend-keyed", 420, 680}};

/// What a warm `with` may take beyond the bare calls that do the same.
inline constexpr double with_allowance = 250;

}  // namespace bench
