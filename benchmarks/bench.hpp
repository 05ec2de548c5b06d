// What the contestants share: the resource, a round, and the registry they enter.
#pragma once

#include <valgrind/callgrind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <latch>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "workloads.hpp"

namespace bench {

using Clock = std::chrono::steady_clock;

/// The pools lend pointers to these. A holder reads `uses` when it gets one and writes one more
/// before it gives back, so both a skipped acquire and a resource lent twice leave the sum short.
struct alignas(64) Counter {
    std::int64_t uses = 0;
};

/// One caller's acquires in a watched round, and their waits in buckets at most an eighth wide.
struct alignas(64) Record {
    static constexpr std::size_t buckets = 320;

    static std::size_t bucket_of(std::uint64_t nanoseconds) {
        const auto shift = static_cast<std::size_t>(std::bit_width(nanoseconds >> 4));
        return std::min(shift * 8 + (nanoseconds >> shift), buckets - 1);
    }

    static std::uint64_t top_of(std::size_t bucket) {
        return bucket < 16 ? bucket : ((bucket % 8 + 9) << (bucket / 8 - 1)) - 1;
    }

    std::int64_t acquires = 0;
    std::array<std::int64_t, buckets> waits{};
};

/// One round of one contestant. A timed round makes a set number of acquires and reads no clock
/// among them. A watched round lasts a set time and clocks every acquire; its speed is not used.
struct Trial {
    const Workload& workload;
    std::int64_t iterations_per_caller = 0;  // in a timed round
    Clock::duration watch_for{};             // in a watched one
    std::vector<Record> records{};           // likewise, one for each caller
    int redis_port = 0;                      // on 127.0.0.1
    std::string postgres{};                  // a conninfo

    Clock::time_point started{};
    Clock::duration elapsed{};
    std::atomic<std::size_t> claimed{0};
    std::array<Counter, pool_size> counters{};

    /// Under `callgrind --instr-atstart=no`, only what lies between these two is counted.
    void start() {
        CALLGRIND_START_INSTRUMENTATION;
        started = Clock::now();
    }

    void stop() {
        elapsed = Clock::now() - started;
        CALLGRIND_STOP_INSTRUMENTATION;
    }

    template <class Body>
    void time(Body body) {
        start();
        body();
        stop();
    }

    /// Times `body(0)` to `body(count - 1)`, on a thread each, from when all threads have started.
    template <class Body>
    void time_threads(int count, Body body) {
        std::latch ready(count);
        std::latch go(1);
        std::vector<std::jthread> threads;
        threads.reserve(static_cast<std::size_t>(count));
        for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
            threads.emplace_back([&, i] {
                ready.count_down();
                go.wait();
                body(i);
            });
        }
        ready.wait();
        time([&] {
            go.count_down();
            threads.clear();
        });
    }

    /// A small job, for threads that live no longer than the round.
    void count_on_this_thread() {
        static thread_local Counter* own = nullptr;
        if (own == nullptr) own = &counters.at(claimed++);
        ++own->uses;
    }
};

/// A caller is written once for both kinds of round, with one of these two as its `Pace`:
///     for (Pace pace(trial); pace.next();) { acquire; pace.served(); use; give back; }
class Timed {
public:
    explicit Timed(Trial& trial) : left_(trial.iterations_per_caller) {}

    bool next() { return left_-- > 0; }
    static void served() {}

private:
    std::int64_t left_;
};

class Watched {
public:
    explicit Watched(Trial& trial)
        : record_(trial.records.at(trial.claimed++)), end_(trial.started + trial.watch_for) {}

    bool next() {
        asked_ = Clock::now();
        if (asked_ >= end_ && record_.acquires > 0) return false;
        ++record_.acquires;
        return true;
    }

    void served() {
        const std::chrono::nanoseconds wait = Clock::now() - asked_;
        ++record_.waits[Record::bucket_of(static_cast<std::uint64_t>(wait.count()))];
    }

private:
    Record& record_;
    Clock::time_point end_;
    Clock::time_point asked_;
};

/// A caller of a pool that blocks. `borrow(use)` acquires, calls `use(Counter&)` and gives back.
template <class Pace, bool holds, class Borrow>
void call_from_threads(Trial& trial, Borrow borrow) {
    trial.time_threads(trial.workload.callers, [&](std::size_t) {
        for (Pace pace(trial); pace.next();) {
            borrow([&pace](Counter& counter) {
                pace.served();
                const auto uses = counter.uses;
                if constexpr (holds) std::this_thread::yield();
                counter.uses = uses + 1;
            });
        }
    });
}

/// Thrown by a contestant that cannot run on this machine. It is left out, and the report says so.
struct Unavailable : std::runtime_error {
    using runtime_error::runtime_error;
};

struct Entry {
    std::string contestant;
    const Workload* workload;
    std::function<void(Trial&)> timed;
    std::function<void(Trial&)> watched;  // empty where nobody waits for a pool
};

inline std::vector<Entry>& entries() {
    static std::vector<Entry> all;
    return all;
}

/// By contestant.
inline std::map<std::string, std::string>& versions() {
    static std::map<std::string, std::string> all;
    return all;
}

/// Define one at namespace scope for a peer whose headers tell its version.
struct Version {
    Version(const char* contestant, std::string version) {
        versions()[contestant] = std::move(version);
    }
};

/// Define one at namespace scope for each workload that a contestant can run.
struct Enter {
    Enter(const char* contestant, const Workload& workload, void (*timed)(Trial&),
          void (*watched)(Trial&) = nullptr) {
        entries().push_back({contestant, &workload, timed, watched});
    }

    Enter(const char* contestant, std::initializer_list<const Workload*> several,
          void (*timed)(Trial&)) {
        for (const Workload* workload : several)
            entries().push_back({contestant, workload, timed, nullptr});
    }
};

}  // namespace bench
