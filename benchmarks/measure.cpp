// Runs the contestants in turn, round after round, so that their best rounds can be compared: a
// shared machine changes speed within seconds, and noise only ever adds time.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>

#include "harness.hpp"

namespace bench {
namespace {

constexpr double longest_round_ns = 80e6;
constexpr std::chrono::milliseconds full_watch{200};

std::string name_of(const Entry& entry) {
    return entry.contestant + " in " + std::string(entry.workload->name);
}

void show_progress(const std::string& text) {
    std::cerr << text << (::isatty(STDERR_FILENO) != 0 ? "\033[K\r" : "\n");
}

void check_work(const Entry& entry, const Trial& trial, std::int64_t expected) {
    std::int64_t done = 0;
    for (const Counter& counter : trial.counters) done += counter.uses;
    if (done == expected && done > 0) return;
    throw std::runtime_error(name_of(entry) + " did " + std::to_string(done) + " of " +
                             std::to_string(expected) + " iterations");
}

std::int64_t even_among_callers(const Workload& workload, std::int64_t iterations) {
    return (iterations + workload.callers - 1) / workload.callers * workload.callers;
}

/// Warms the contestant up, and cuts its rounds short if it would hold up the whole run.
std::int64_t choose_iterations(const Entry& entry, const Options& options) {
    const Workload& workload = *entry.workload;
    std::int64_t iterations = options.iterations > 0 ? options.iterations : workload.iterations;
    if (workload.long_rounds) return iterations;
    const std::int64_t sample = std::max<std::int64_t>(iterations / 16, 1);
    const double each =
        std::min(time_round(entry, sample, options), time_round(entry, sample, options));
    if (options.iterations == 0) {
        iterations =
            std::clamp(static_cast<std::int64_t>(longest_round_ns / each), sample, iterations);
    }
    return even_among_callers(workload, iterations);
}

double percentile(const Record& all, double fraction) {
    auto rank = static_cast<std::int64_t>(std::ceil(static_cast<double>(all.acquires) * fraction));
    std::size_t bucket = 0;
    while ((rank -= all.waits.at(bucket)) > 0) ++bucket;
    return static_cast<double>(Record::top_of(bucket));
}

Watch watch_round(const Entry& entry, const Options& options) {
    const Workload& workload = *entry.workload;
    Clock::duration span = full_watch;
    if (options.iterations > 0 && options.iterations < workload.iterations) {
        span = span * options.iterations / workload.iterations;
    }
    Trial trial{.workload = workload,
                .watch_for = span,
                .records = std::vector<Record>(static_cast<std::size_t>(workload.callers)),
                .redis_port = options.redis_port,
                .postgres = options.postgres};
    entry.watched(trial);

    Record all;
    std::int64_t fewest = trial.records.front().acquires;
    std::int64_t most = 0;
    for (const Record& record : trial.records) {
        all.acquires += record.acquires;
        for (std::size_t i = 0; i < Record::buckets; ++i) all.waits[i] += record.waits[i];
        fewest = std::min(fewest, record.acquires);
        most = std::max(most, record.acquires);
    }
    check_work(entry, trial, all.acquires);
    return {static_cast<double>(fewest) / static_cast<double>(most), percentile(all, 0.5),
            percentile(all, 0.99), percentile(all, 0.999), percentile(all, 1)};
}

}  // namespace

double time_round(const Entry& entry, std::int64_t iterations, const Options& options) {
    const Workload& workload = *entry.workload;
    iterations = even_among_callers(workload, iterations);
    Trial trial{.workload = workload,
                .iterations_per_caller = iterations / workload.callers,
                .redis_port = options.redis_port,
                .postgres = options.postgres};
    entry.timed(trial);
    check_work(entry, trial, iterations);
    return std::chrono::duration<double, std::nano>(trial.elapsed).count() /
           static_cast<double>(iterations);
}

Results measure(const std::vector<Entry>& chosen, const Options& options) {
    // glibc's locks are cheaper until a process has had a second thread; no round should gain.
    std::thread([] {}).join();

    Results results{.rounds = options.rounds};
    std::vector<Row>& rows = results.rows;
    show_progress("warming up");
    for (const Entry& entry : chosen) {
        try {
            if (options.iterations > 0 && options.iterations < entry.workload->waiters) {
                throw Unavailable("it has more waiters than --iterations");
            }
            rows.push_back({entry, choose_iterations(entry, options)});
        } catch (const Unavailable& why) {
            results.left_out.push_back(name_of(entry) + ": " + why.what());
        }
    }

    for (int round = 0; round < options.rounds; ++round) {
        show_progress("round " + std::to_string(round + 1) + " of " +
                      std::to_string(options.rounds));
        // Every other round goes backwards, so that no contestant always inherits another's caches.
        for (std::size_t i = 0; i < rows.size(); ++i) {
            Row& row = rows[round % 2 == 0 ? i : rows.size() - 1 - i];
            if (row.entry.workload->long_rounds && round % 5 != 0) continue;
            row.nanoseconds.push_back(time_round(row.entry, row.iterations, options));
        }
    }

    show_progress("watching for fairness and latency");
    for (Row& row : rows) {
        std::ranges::sort(row.nanoseconds);
        if (row.entry.watched) row.watch = watch_round(row.entry, options);
    }
    for (Row& row : rows) {
        if (!row.entry.workload->counted) continue;
        show_progress("counting the instructions of " + name_of(row.entry));
        row.instructions = count_instructions(row.entry, row.iterations, options.postgres);
    }
    show_progress("");
    return results;
}

}  // namespace bench
