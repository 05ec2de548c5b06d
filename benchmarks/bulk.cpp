// Many rows: out of a table and into one, beside psql's \copy, and from a result into tuples.

#include <lend/postgres.hpp>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <tuple>
#include <vector>

#include "bench.hpp"
#include "child.hpp"

namespace bench::with_bulk {
namespace {

namespace pg = lend::pg;
using Row = std::tuple<int, std::string, double>;

/// A table of so many rows, the same as a file, and an empty table like it.
struct Stock {
    explicit Stock(const Trial& trial)
        : db(connect(trial)), table("bulk_" + std::to_string(trial.iterations_per_caller)) {
        const std::string rows =
            "SELECT id, 'user ' || id name, id / 4::float8 score FROM generate_series(1, " +
            std::to_string(trial.iterations_per_caller) + ") id";
        lend::run(db.execute("CREATE TABLE IF NOT EXISTS " + table + " AS " + rows +
                             "; CREATE TEMP TABLE arrivals (LIKE " + table + ')'))
            .value();
    }
    Stock(const Stock&) = delete;
    Stock& operator=(const Stock&) = delete;
    ~Stock() { std::filesystem::remove(file); }

    static pg::Connection connect(const Trial& trial) {
        if (trial.postgres.empty()) throw Unavailable("no --postgres was given");
        return lend::run(pg::connect(trial.postgres)).value();
    }

    std::size_t write_file() {
        std::ofstream out(file);
        return lend::run(db.copy_out("COPY " + table + " TO STDOUT",
                                     [&out](std::string_view part) { out << part; }))
            .value();
    }

    pg::Connection db;
    const std::string table;
    const std::string file =
        std::filesystem::temp_directory_path() / ("lend-bulk-" + std::to_string(::getpid()));
};

std::int64_t count_right(const std::vector<Row>& rows) {
    return std::ranges::count_if(rows, [](const Row& row) {
        return std::get<0>(row) == 4 * std::get<2>(row) && !std::get<1>(row).empty();
    });
}

/// The count and the time are psql's own.
void run_psql(Trial& trial, const std::string& before, const std::string& copy) {
    Child psql({"psql", "--no-psqlrc", trial.postgres, "-c", before, "-c", "\\timing on", "-c",
                "\\copy " + copy});
    trial.counters[0].uses = static_cast<std::int64_t>(psql.number_after("COPY "));
    trial.elapsed = std::chrono::duration_cast<Clock::duration>(
        std::chrono::duration<double, std::milli>(psql.number_after("Time: ")));
}

void export_with_psql(Trial& trial) {
    const Stock stock(trial);
    run_psql(trial, "", stock.table + " TO '" + stock.file + '\'');
}

void import_with_psql(Trial& trial) {
    Stock stock(trial);
    stock.write_file();
    run_psql(trial, "CREATE TEMP TABLE arrivals (LIKE " + stock.table + ')',
             "arrivals FROM '" + stock.file + '\'');
}

void export_with_lend(Trial& trial) {
    Stock stock(trial);
    trial.time([&] { trial.counters[0].uses = static_cast<std::int64_t>(stock.write_file()); });
}

void stream_with_lend(Trial& trial) {
    Stock stock(trial);
    const auto take = [&trial](const pg::Rows& rows) {
        trial.counters[0].uses += count_right(rows.as<int, std::string, double>().value());
    };
    trial.time([&] { lend::run(stock.db.stream("TABLE " + stock.table, take)).value(); });
}

void import_with_lend(Trial& trial) {
    Stock stock(trial);
    stock.write_file();
    std::ifstream in(stock.file);
    const auto read = [&in] {
        std::string part(65536, '\0');
        part.resize(static_cast<std::size_t>(in.read(part.data(), std::ssize(part)).gcount()));
        return part;
    };
    trial.time([&] {
        trial.counters[0].uses = static_cast<std::int64_t>(
            lend::run(stock.db.copy_in("COPY arrivals FROM STDIN", read)).value());
    });
}

std::vector<Row> read_with_lend(const pg::Rows& rows) {
    return rows.as<int, std::string, double>().value();
}

/// It looks for no NULL and no error.
std::vector<Row> read_with_libpq(const pg::Rows& rows) {
    const PGresult* const result = rows.native_handle();
    std::vector<Row> all;
    all.reserve(rows.size());
    for (int row = 0, count = PQntuples(result); row < count; ++row) {
        const auto number = [&](int column, auto value) {
            const char* const text = PQgetvalue(result, row, column);
            std::from_chars(text, text + PQgetlength(result, row, column), value);
            return value;
        };
        all.emplace_back(number(0, 0),
                         std::string(PQgetvalue(result, row, 1),
                                     static_cast<std::size_t>(PQgetlength(result, row, 1))),
                         number(2, 0.0));
    }
    return all;
}

template <auto read>
void measure_reading(Trial& trial) {
    Stock stock(trial);
    const pg::Rows rows = lend::run(stock.db.query("TABLE " + stock.table)).value();
    std::vector<Row> all;
    trial.time([&] { all = read(rows); });
    trial.counters[0].uses = count_right(all);
}

const Enter entered[] = {{"lend", rows_out, export_with_lend},
                         {"lend-stream", rows_out, stream_with_lend},
                         {"psql", rows_out, export_with_psql},
                         {"lend", rows_in, import_with_lend},
                         {"psql", rows_in, import_with_psql},
                         {"lend", rows_as, measure_reading<read_with_lend>},
                         {"libpq", rows_as, measure_reading<read_with_libpq>}};

}  // namespace
}  // namespace bench::with_bulk
