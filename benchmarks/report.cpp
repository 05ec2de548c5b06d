// The table, the verdicts on the targets, and the same as JSON.

#include <fstream>
#include <iomanip>
#include <optional>
#include <ostream>
#include <sstream>
#include <string>
#include <thread>

#include "harness.hpp"

namespace bench {
namespace {

using Figure = std::optional<double>;

std::string compiler() {
#ifdef __clang__
    return "Clang " + std::to_string(__clang_major__);
#else
    return "GCC " + std::to_string(__GNUC__);
#endif
}

std::string processor() {
    std::ifstream info("/proc/cpuinfo");
    for (std::string line; std::getline(info, line);) {
        const auto colon = line.find(": ");
        if (line.starts_with("model name") && colon != std::string::npos) {
            return line.substr(colon + 2);
        }
    }
    return "an unknown processor";
}

const Row* find_row(const Results& results, const Side& side) {
    for (const Row& row : results.rows) {
        if (row.entry.workload == side.workload && row.entry.contestant == side.contestant) {
            return &row;
        }
    }
    return nullptr;
}

/// By the best rounds and by the medians.
struct Ratio {
    Figure best{};
    Figure median{};
};

Ratio time_ratio(const Row& over, const Row& under) {
    return {over.best() / under.best(), over.median() / under.median()};
}

Ratio lends_speed(const Results& results, const Row& row) {
    const Row* ours = find_row(results, {row.entry.workload});
    if (ours == nullptr || row.entry.contestant.starts_with(subject)) return {};
    return time_ratio(row, *ours);
}

/// One side wins only if even its median round beats the other's best by a tenth.
std::string mark(const Results& results, const Row& row) {
    if (!lends_speed(results, row).best) return "";
    const Row& ours = *find_row(results, {row.entry.workload});
    if (ours.median() * 1.1 < row.best()) return " win";
    return row.median() * 1.1 < ours.best() ? " LOSS" : " level";
}

Figure fairness_of(const Row& row) {
    return row.watch && row.entry.workload->callers > 1 ? Figure(row.watch->fairness) : Figure();
}

Figure wait_of(const Row& row, double Watch::* which) {
    return row.watch ? Figure(*row.watch.*which) : Figure();
}

Ratio reached(const Results& results, const Target& target) {
    const Row* ours = find_row(results, target.ours);
    const Row* rival = find_row(results, target.rival);
    if (ours == nullptr) return {};
    if (rival == nullptr) return {};
    if (target.measure == Measure::longest_wait)
        return {ours->watch->longest / rival->watch->longest};
    if (target.measure == Measure::speed) return time_ratio(*rival, *ours);
    if (target.measure == Measure::time) return time_ratio(*ours, *rival);
    return {ours->instructions.value() / rival->instructions.value()};
}

bool is_floor(const Target& target) { return target.measure == Measure::speed; }

/// With several threads or a server the medians decide: in a best round, the two sides may have
/// shared one core, and so never overlapped or had to wake each other.
std::string verdict(const Target& target, const Ratio& ratio) {
    const Workload& workload = *target.ours.workload;
    const Figure value =
        (workload.threads > 1 || workload.batches) && ratio.median ? ratio.median : ratio.best;
    if (!value) return "not run";
    return (is_floor(target) ? *value >= target.bound : *value <= target.bound) ? "met" : "MISSED";
}

std::string describe(const Target& target) {
    std::ostringstream text;
    if (target.ours.contestant != subject) text << target.ours.contestant << ": ";
    const bool same_workload = target.rival.workload == target.ours.workload;
    text << (is_floor(target) ? "at least " : "at most ") << target.bound << "x the "
         << std::array{"speed", "time", "instructions", "longest wait"}.at(
                static_cast<std::size_t>(target.measure))
         << " of " << (same_workload ? target.rival.contestant : target.rival.workload->name);
    return text.str();
}

std::string decimal(Figure value, int places, const char* unit = "") {
    if (!value) return "";
    std::ostringstream text;
    text << std::fixed << std::setprecision(places) << *value << unit;
    return text.str();
}

std::string span_of(Figure ns) {
    if (!ns || *ns < 1e3) return decimal(ns, 0, " ns");
    return *ns < 1e6 ? decimal(*ns / 1e3, 1, " us") : decimal(*ns / 1e6, 1, " ms");
}

/// Pads each cell to its width; a negative width aligns left.
void print_line(std::ostream& out, const std::vector<int>& widths,
                const std::vector<std::string>& cells) {
    std::ostringstream line;
    for (std::size_t i = 0; i < cells.size(); ++i) {
        line << (widths[i] < 0 ? std::left : std::right) << std::setw(std::abs(widths[i]))
             << cells[i];
    }
    const std::string text = line.str();
    out << text.substr(0, text.find_last_not_of(' ') + 1) << '\n';
}

void print_rows(std::ostream& out, const Results& results) {
    const std::vector widths{-15, -15, 10, 10, 8, 14, -7, 8, 10, 10, 10};
    print_line(out, widths,
               {"workload", "contestant", "best", "median", "spread", "lend's speed", "",
                "fairness", "wait p99", "p99.9", "longest"});
    for (const Row& row : results.rows) {
        const Figure speed = lends_speed(results, row).best;
        print_line(
            out, widths,
            {std::string(row.entry.workload->name), row.entry.contestant, decimal(row.best(), 1),
             decimal(row.median(), 1), decimal(row.spread(), 2, "x"), decimal(speed, 2, "x"),
             mark(results, row), decimal(fairness_of(row), 2), span_of(wait_of(row, &Watch::p99)),
             span_of(wait_of(row, &Watch::p999)), span_of(wait_of(row, &Watch::longest))});
    }
    out << "\nspread: worst round over best. lend's speed: the peer's best over lend's.\n"
           "A win or a loss: one side's median beats the other's best by a tenth.\n"
           "fairness: the fewest acquires of any caller over the most. It and the waits come from\n"
           "a round of their own; a wait includes a clock read, and is rounded up by up to 1/8.\n";
    for (const Row& row : results.rows) {
        if (!row.instructions) continue;
        out << row.entry.workload->name << ", " << row.entry.contestant << ": "
            << decimal(row.instructions, 0) << " instructions\n";
    }
    for (const auto& [peer, version] : versions()) out << peer << " is " << version << '\n';
    for (const std::string& who : results.left_out) out << "left out: " << who << '\n';
}

void print_targets(std::ostream& out, const Results& results) {
    const std::vector widths{-15, -62, 8, 11, 9};
    print_line(out, widths, {"workload", "target", "reached", "by median", ""});
    for (const Target& target : targets) {
        const Ratio ratio = reached(results, target);
        print_line(out, widths,
                   {std::string(target.ours.workload->name), describe(target),
                    decimal(ratio.best, 2), decimal(ratio.median, 2), verdict(target, ratio)});
    }
}

/// One JSON object, on one line.
class Object {
public:
    Object& add(std::string_view key, std::string_view text) { return raw(key, quote(text)); }
    Object& add(std::string_view key, Figure value, int places = 3) {
        return raw(key, value ? decimal(value, places) : "null");
    }

    [[nodiscard]] std::string str() const { return '{' + members_ + '}'; }

    static std::string quote(std::string_view text) {
        std::string quoted = "\"";
        for (const char c : text) {
            if (c == '"' || c == '\\') quoted += '\\';
            quoted += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
        }
        return quoted + '"';
    }

private:
    Object& raw(std::string_view key, const std::string& value) {
        members_ += (members_.empty() ? "" : ", ") + quote(key) + ": " + value;
        return *this;
    }

    std::string members_;
};

template <class Items, class Spell>
void print_array(std::ostream& out, const char* key, const Items& items, Spell spell) {
    out << ",\n  " << Object::quote(key) << ": [";
    const char* separator = "\n    ";
    for (const auto& item : items) out << std::exchange(separator, ",\n    ") << spell(item);
    out << "\n  ]";
}

}  // namespace

void print_report(std::ostream& out, const Results& results) {
    out << compiler() << ", " << std::thread::hardware_concurrency() << " cores of " << processor()
        << ", " << results.rounds << " rounds; nanoseconds per iteration\n\n";
    print_rows(out, results);
    out << '\n';
    print_targets(out, results);
}

void print_json(std::ostream& out, const Results& results) {
    out << "{\n  \"run\": "
        << Object()
               .add("compiler", compiler())
               .add("processor", processor())
               .add("cores", std::thread::hardware_concurrency(), 0)
               .add("rounds", results.rounds, 0)
               .str();
    print_array(out, "workloads", workloads, [](const Workload* workload) {
        return Object().add("name", workload->name).add("description", workload->description).str();
    });
    print_array(out, "results", results.rows, [&](const Row& row) {
        const Ratio speed = lends_speed(results, row);
        return Object()
            .add("workload", row.entry.workload->name)
            .add("contestant", row.entry.contestant)
            .add("version", versions()[row.entry.contestant])
            .add("rounds", static_cast<double>(row.nanoseconds.size()), 0)
            .add("iterations", static_cast<double>(row.iterations), 0)
            .add("best_ns", row.best())
            .add("median_ns", row.median())
            .add("spread", row.spread())
            .add("lend_speed", speed.best)
            .add("lend_speed_by_median", speed.median)
            .add("fairness", fairness_of(row))
            .add("wait_p50_ns", wait_of(row, &Watch::p50), 0)
            .add("wait_p99_ns", wait_of(row, &Watch::p99), 0)
            .add("wait_p999_ns", wait_of(row, &Watch::p999), 0)
            .add("wait_longest_ns", wait_of(row, &Watch::longest), 0)
            .add("instructions", row.instructions)
            .str();
    });
    print_array(out, "targets", targets, [&](const Target& target) {
        const Ratio ratio = reached(results, target);
        return Object()
            .add("workload", target.ours.workload->name)
            .add("target", describe(target))
            .add("bound", target.bound)
            .add("reached", ratio.best)
            .add("reached_by_median", ratio.median)
            .add("verdict", verdict(target, ratio))
            .str();
    });
    print_array(out, "left_out", results.left_out, Object::quote);
    out << "\n}\n";
}

}  // namespace bench
