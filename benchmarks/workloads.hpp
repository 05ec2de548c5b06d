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
    bool batches = false;     // callers share round trips, and so no round watches their acquires
    bool is_distant = false;  // each answer takes 1 ms to come
    bool counted = false;     // instructions are counted as well as time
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
    .iterations = 64,
    .is_distant = true};

constexpr Workload crowd(std::string_view name, std::string_view description, int callers,
                         std::int64_t iterations, bool is_distant = false) {
    return {.name = name,
            .description = description,
            .callers = callers,
            .iterations = iterations,
            .batches = true,
            .is_distant = is_distant};
}
// clang-format off
inline constexpr Workload get_set_1 = crowd("get-set-1", "one caller sets a key in Redis, and gets it", 1, 8'000);
inline constexpr Workload get_set_64 = crowd("get-set-64", "Redis GET and SET, 64 callers", 64, 256'000);
inline constexpr Workload get_set_512 = crowd("get-set-512", "Redis GET and SET, 512 callers", 512, 256'000);
inline constexpr Workload threads_8 = crowd("threads-8", "Redis GET and SET, 8 plain threads", 8, 16'000);
inline constexpr Workload threads_64 = crowd("threads-64", "Redis GET and SET, 64 plain threads", 64, 32'000);
inline constexpr Workload row_1 = crowd("row-1", "one caller reads a PostgreSQL row by its key", 1, 4'000);
inline constexpr Workload row_64 = crowd("row-64", "a PostgreSQL row by its key, 64 callers", 64, 64'000);
inline constexpr Workload row_512 = crowd("row-512", "a PostgreSQL row by its key, 512 callers", 512, 102'400);
inline constexpr Workload three_64 = crowd("three-64", "a transaction of three such reads, 64 callers", 64, 19'200);
inline constexpr Workload three_512 = crowd("three-512", "a transaction of three such reads, 512 callers", 512, 51'200);
inline constexpr Workload far_64 = crowd("far-64", "that transaction 1 ms away, 64 callers", 64, 6'400, true);
inline constexpr Workload far_512 = crowd("far-512", "that transaction 1 ms away, 512 callers", 512, 10'240, true);
inline constexpr Workload slow_64 = crowd("slow-64", "statements that take 5 ms, 64 callers", 64, 10'240);
// clang-format on

/// Each is run from a task, a plain thread, an Asio coroutine and a `HostExecutor`.
constexpr Workload at_each_door(std::string_view name, std::string_view description, int callers,
                                std::int64_t iterations, bool counted = false) {
    return {.name = name,
            .description = description,
            .callers = callers,
            .iterations = iterations,
            .counted = counted};
}
// clang-format off
inline constexpr Workload with_1 = at_each_door("with-1", "with, whose work is a task that never waits", 1, 200'000);
inline constexpr Workload with_64 = at_each_door("with-64", "the same, 64 callers", 64, 192'000);
inline constexpr Workload query_1 = at_each_door("query-1", "a Statement through with, under Reset::transaction", 1, 2'000, true);
inline constexpr Workload query_64 = at_each_door("query-64", "the same, 64 callers", 64, 6'400);
inline constexpr Workload reset_1 = at_each_door("reset-1", "that query as text, under the default reset", 1, 2'000);
inline constexpr Workload reset_64 = at_each_door("reset-64", "the same, 64 callers", 64, 6'400);
inline constexpr Workload echo_1 = at_each_door("echo-1", "ECHO through a redis::Pipeline", 1, 4'000);
inline constexpr Workload echo_64 = at_each_door("echo-64", "the same, 64 callers", 64, 64'000);
inline constexpr Workload cat_1 = at_each_door("cat-1", "a line to a pooled cat and back, through with", 1, 4'000);
inline constexpr Workload cat_64 = at_each_door("cat-64", "the same, 64 callers", 64, 12'800);
// clang-format on

inline constexpr Workload lines{
    .name = "lines", .description = "lines of 40 bytes from a socket", .iterations = 1'000'000};
inline constexpr Workload long_lines{
    .name = "long-lines", .description = "lines of 4,000 bytes", .iterations = 50'000};
inline constexpr Workload channel{
    .name = "channel",
    .description = "one coroutine sends to another, through room for 16",
    .iterations = 1'000'000};

constexpr Workload bulk(std::string_view name, std::string_view description) {
    return {.name = name, .description = description, .iterations = 2'000'000, .long_rounds = true};
}
inline constexpr Workload rows_out =
    bulk("rows-out", "two million rows of three columns leave PostgreSQL");
inline constexpr Workload rows_in = bulk("rows-in", "the same rows go in");
inline constexpr Workload rows_as{
    .name = "rows-as", .description = "such rows are read from memory", .iterations = 200'000};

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

// clang-format off
inline constexpr std::array workloads{
    &get_set_1, &get_set_64, &get_set_512, &threads_8, &threads_64, &row_1, &row_64, &row_512,
    &three_64, &three_512, &far_64, &far_512, &slow_64, &rows_out, &rows_in, &rows_as,
    &warm, &hand_off, &two_threads, &contended, &timeout, &blocking, &blocking_brief,
    &with_1, &with_64, &query_1, &query_64, &reset_1, &reset_64, &echo_1, &echo_64, &cat_1, &cat_64,
    &lines, &long_lines, &channel, &redis, &asio_warm, &asio_hand_off, &postgres, &postgres_1ms,
    &waiters_10, &waiters_1k, &waiters_1m, &thread_pool, &task_pool, &helper};
// clang-format on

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
    {{&get_set_1}, Measure::speed, 0.9, {&get_set_1, "lend-pool"}},
    {{&get_set_64}, Measure::speed, 8, {&get_set_64, "lend-pool"}},
    {{&get_set_64}, Measure::speed, 1.3, {&get_set_64, "boost-redis"}},
    {{&get_set_64}, Measure::speed, 1.3, {&get_set_64, "hiredis"}},
    {{&get_set_64, "lend-merged"}, Measure::speed, 14, {&get_set_64, "lend-pool"}},
    {{&get_set_64, "lend-merged"}, Measure::speed, 2, {&get_set_64, "boost-redis"}},
    {{&get_set_512}, Measure::speed, 8, {&get_set_512, "lend-pool"}},
    {{&get_set_512}, Measure::speed, 1.3, {&get_set_512, "boost-redis"}},
    {{&get_set_512}, Measure::speed, 1.3, {&get_set_512, "hiredis"}},
    {{&get_set_512, "lend-merged"}, Measure::speed, 14, {&get_set_512, "lend-pool"}},
    {{&get_set_512, "lend-merged"}, Measure::speed, 2, {&get_set_512, "boost-redis"}},
    {{&threads_8}, Measure::speed, 0.9, {&threads_8, "lend-pool"}},
    {{&threads_64}, Measure::speed, 0.9, {&threads_64, "lend-pool"}},
    {{&row_1}, Measure::speed, 0.9, {&row_1, "lend-pool"}},
    {{&row_64}, Measure::speed, 3, {&row_64, "lend-pool"}},
    {{&row_64, "lend-no-reset"}, Measure::speed, 1, {&row_64, "tokio-postgres"}},
    {{&row_64, "lend-merged"}, Measure::speed, 15, {&row_64, "lend-pool"}},
    {{&row_64, "lend-merged"}, Measure::speed, 4, {&row_64, "tokio-postgres"}},
    {{&row_512}, Measure::speed, 3, {&row_512, "lend-pool"}},
    {{&row_512, "lend-no-reset"}, Measure::speed, 1, {&row_512, "tokio-postgres"}},
    {{&row_512, "lend-merged"}, Measure::speed, 15, {&row_512, "lend-pool"}},
    {{&row_512, "lend-merged"}, Measure::speed, 4, {&row_512, "tokio-postgres"}},
    {{&three_64}, Measure::speed, 3.5, {&three_64, "lend-pool"}},
    {{&three_64}, Measure::speed, 1.3, {&three_64, "pgbench"}},
    {{&three_512}, Measure::speed, 3.5, {&three_512, "lend-pool"}},
    {{&three_512}, Measure::speed, 1.3, {&three_512, "pgbench"}},
    {{&far_64}, Measure::speed, 12, {&far_64, "lend-pool"}},
    {{&far_64}, Measure::speed, 1.3, {&far_64, "pgbench"}},
    {{&far_512}, Measure::speed, 12, {&far_512, "lend-pool"}},
    {{&far_512}, Measure::speed, 1.3, {&far_512, "pgbench"}},
    {{&slow_64}, Measure::speed, 0.9, {&slow_64, "lend-pool"}},
    {{&rows_out}, Measure::speed, 0.9, {&rows_out, "psql"}},
    {{&rows_out, "lend-stream"}, Measure::speed, 0.9, {&rows_out, "psql"}},
    {{&rows_in}, Measure::speed, 0.9, {&rows_in, "psql"}},
    {{&rows_as}, Measure::time, 1.3, {&rows_as, "libpq"}},
    {{&query_1}, Measure::instructions, 2, {&query_1, "libpq"}},
    {{&query_1, "lend-thread"}, Measure::time, 1.15, {&query_1}},
    {{&query_64, "lend-asio"}, Measure::time, 1.25, {&query_64}},
    {{&lines}, Measure::time, 2, {&lines, "getline"}},
    {{&long_lines}, Measure::time, 2, {&long_lines, "getline"}},
    {{&channel}, Measure::time, 1, {&channel, "asio"}},
    {{&channel, "lend-try"}, Measure::time, 1, {&channel, "asio"}},
    {{&warm, "lend-recipe"}, Measure::time, 1.3, {&warm, "mutex"}},
    {{&warm, "lend-tenants"}, Measure::time, 2.5, {&warm, "lend-recipe"}},
    {{&warm, "lend-balancer"}, Measure::time, 3, {&warm, "lend-recipe"}},
    {{&warm, "lend-fleet"}, Measure::time, 3, {&warm, "lend-recipe"}},
    {{&hand_off, "lend-recipe"}, Measure::speed, 4, {&hand_off, "asio"}},
    {{&two_threads}, Measure::speed, 4, {&two_threads, "asio"}},
    {{&redis, "lend-recipe"}, Measure::speed, 0.98, {&redis, "liburing"}},
    {{&postgres}, Measure::speed, 0.5, {&postgres, "lend-no-reset"}},
    {{&postgres, "lend-statement"}, Measure::speed, 0.65, {&postgres, "lend-no-reset"}},
    {{&postgres, "lend-no-reset"}, Measure::speed, 0.9, {&postgres, "pgbench"}},
    {{&postgres_1ms}, Measure::time, 1.1, {&postgres_1ms, "libpq"}},
    {{&postgres_1ms, "lend-three"}, Measure::time, 4.4, {&postgres_1ms, "libpq"}},
    {{&asio_warm, "lend-recipe"}, Measure::time, 1, {&asio_warm, "asio"}},
    {{&asio_hand_off, "lend-recipe"}, Measure::time, 1, {&asio_hand_off, "asio"}},
    {{&waiters_1k}, Measure::instructions, 2, {&waiters_10}},
    {{&waiters_1m}, Measure::instructions, 2, {&waiters_10}},
    {{&helper}, Measure::time, 1.3, {&helper, "pipe"}},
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
