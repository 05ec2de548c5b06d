// The command line.

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

#include "harness.hpp"

namespace bench {
namespace {

void print_help(const char* program) {
    std::cout
        << "Usage: benchmarks/run [options]\n"
           "  --workload NAME    only this workload; may be repeated\n"
           "  --contestant NAME  only this contestant; may be repeated\n"
           "  --rounds N         rounds of each (default "
        << Options{}.rounds
        << ")\n"
           "  --iterations N     iterations per round, rounded up to be even among callers\n"
           "  --all-peers        those that are programs of their own too; installs Rust, Go and "
           "Java,\n"
           "                     and needs micromamba for Boost.Redis\n"
           "  --json FILE        writes the results there too, for benchmarks/chart\n"
           "  --instructions     only counts instructions, with GCC 12, and fails above a budget\n"
           "  --once             one round of each and no report, for a profiler\n"
           "\nWorkloads, on a pool of "
        << pool_size << ", and their contestants:\n";
    for (const Workload* workload : workloads) {
        std::cout << "  " << std::left << std::setw(16) << workload->name << workload->description
                  << ':';
        for (const Entry& entry : entries()) {
            if (entry.workload == workload) std::cout << ' ' << entry.contestant;
        }
        std::cout << '\n';
    }
    std::cout << "\nA missed target is printed, and is no failure. CXX picks the compiler.\n"
                 "The program to profile is "
              << program
              << "\nThe script gives it --redis-port N, for 127.0.0.1, --postgres CONNINFO,\n "
                 "--peer NAME=PROGRAM and --version-of NAME=VERSION.\n";
}

int parse_count(const std::string& option, const std::string& text,
                int most = std::numeric_limits<int>::max()) {
    int count = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > most) {
        throw std::runtime_error(option + " takes a whole number from 1 to " +
                                 std::to_string(most) + ", not '" + text + "'");
    }
    return count;
}

Options parse_options(int argc, char** argv) {
    Options options;
    for (int i = 1; i < argc; ++i) {
        const std::string argument = argv[i];
        const auto equals = argument.find('=');
        const std::string option = argument.substr(0, equals);
        const auto value = [&]() -> std::string {
            if (equals != std::string::npos) return argument.substr(equals + 1);
            if (++i == argc) throw std::runtime_error(option + " needs a value");
            return argv[i];
        };
        if (option == "--workload") {
            options.workloads.push_back(value());
        } else if (option == "--contestant") {
            options.contestants.push_back(value());
        } else if (option == "--rounds") {
            options.rounds = parse_count(option, value());
        } else if (option == "--iterations") {
            options.iterations = parse_count(option, value());
        } else if (option == "--redis-port") {
            options.redis_port = parse_count(option, value(), 65535);
        } else if (option == "--postgres") {
            options.postgres = value();
        } else if (option == "--json") {
            options.json = value();
        } else if (option == "--peer" || option == "--version-of") {
            const std::string peer = value();
            const auto split = peer.find('=');
            if (split == std::string::npos) throw std::runtime_error(option + " takes NAME=VALUE");
            if (option == "--peer") enter_peer(peer.substr(0, split), peer.substr(split + 1));
            if (option != "--peer") versions()[peer.substr(0, split)] = peer.substr(split + 1);
        } else if (argument == "--instructions") {
            options.instructions = true;
        } else if (argument == "--once") {
            options.once = true;
        } else if (argument == "--help" || argument == "-h") {
            options.help = true;
        } else {
            throw std::runtime_error("no option '" + argument + "': see --help");
        }
    }
    return options;
}

/// In the order of the table: by workload, with lend first.
std::vector<Entry> choose_entries(const Options& options) {
    const auto wanted = [](const std::vector<std::string>& names, std::string_view name) {
        return names.empty() || std::ranges::find(names, name) != names.end();
    };
    std::ranges::sort(entries(), {}, [](const Entry& entry) {
        return std::pair(!entry.contestant.starts_with(subject), entry.contestant);
    });
    std::vector<Entry> chosen;
    for (const Workload* workload : workloads) {
        for (const Entry& entry : entries()) {
            if (entry.workload == workload && wanted(options.workloads, workload->name) &&
                wanted(options.contestants, entry.contestant)) {
                chosen.push_back(entry);
            }
        }
    }
    const auto require = [&](const std::vector<std::string>& names, auto name_in) {
        for (const std::string& name : names) {
            if (std::ranges::find(chosen, name, name_in) != chosen.end()) continue;
            throw std::runtime_error("nothing to run for '" + name + "': see --help");
        }
    };
    require(options.contestants, &Entry::contestant);
    require(options.workloads, [](const Entry& entry) { return entry.workload->name; });
    return chosen;
}

void run_once(const Options& options) {
    for (const Entry& entry : choose_entries(options)) {
        time_round(entry, options.iterations > 0 ? options.iterations : entry.workload->iterations,
                   options);
    }
}

void run_and_report(const Options& options) {
    const auto chosen = choose_entries(options);
    const auto check = [&](const std::ofstream& file) {
        if (!file) throw std::runtime_error("could not write '" + options.json + "'");
    };
    // Tried first, so that a wrong path wastes no run; and a run that fails spoils no old results.
    if (!options.json.empty()) check(std::ofstream(options.json, std::ios::app));
    const Results results = measure(chosen, options);
    print_report(std::cout, results);
    if (options.iterations > 0) {
        std::cout << "\nThe targets assume the default --iterations: short rounds time set-up.\n";
    }
    if (options.json.empty()) return;
    std::ofstream file(options.json);
    print_json(file, results);
    file.close();
    check(file);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
    const auto options = bench::parse_options(argc, argv);
    if (options.help) {
        bench::print_help(argv[0]);
    } else if (options.instructions) {
        return bench::check_budgets() ? 0 : 1;
    } else if (options.once) {
        bench::run_once(options);
    } else {
        bench::run_and_report(options);
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << "bench: " << error.what() << '\n';
    return 1;
}
