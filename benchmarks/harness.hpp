// What the parts of the harness give each other. No contestant needs it.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "bench.hpp"

namespace bench {

constexpr std::string_view subject = "lend";

struct Options {
    std::vector<std::string> workloads;    // empty for all
    std::vector<std::string> contestants;  // likewise
    std::string json;
    std::string postgres;
    int rounds = 21;
    int iterations = 0;  // 0 leaves it to the workload
    int redis_port = 0;
    bool instructions = false;
    bool once = false;
    bool help = false;
};

/// What a watched round shows. Waits are in nanoseconds.
struct Watch {
    double fairness = 0;  // the fewest acquires of any caller over the most
    double p50 = 0;
    double p99 = 0;
    double p999 = 0;
    double longest = 0;
};

struct Row {
    Entry entry;
    std::int64_t iterations = 0;
    std::vector<double> nanoseconds{};  // per iteration, one for each round; sorted at the end
    std::optional<Watch> watch{};
    std::optional<double> instructions{};  // per iteration

    [[nodiscard]] double best() const { return nanoseconds.front(); }
    [[nodiscard]] double median() const { return nanoseconds[nanoseconds.size() / 2]; }
    [[nodiscard]] double spread() const { return nanoseconds.back() / best(); }
};

struct Results {
    int rounds = 0;
    std::vector<Row> rows{};
    std::vector<std::string> left_out{};  // who, and why
};

// measure.cpp

/// Gives nanoseconds per iteration, and throws unless all of the work was done.
double time_round(const Entry& entry, std::int64_t iterations, const Options& options);
Results measure(const std::vector<Entry>& chosen, const Options& options);

// instructions.cpp

/// Per iteration of one round, which this program runs again under callgrind.
double count_instructions(const Entry& entry, std::int64_t iterations,
                          const std::string& conninfo = {});
/// Prints each budget with its count. False if any is exceeded.
bool check_budgets();

// peers.cpp

/// Starts a contestant that is a program of its own, and enters it for the workloads that it names.
void enter_peer(const std::string& contestant, const std::string& program);

// report.cpp

void print_report(std::ostream& out, const Results& results);
void print_json(std::ostream& out, const Results& results);

}  // namespace bench
