#include <cstdio>
#include <lend/prometheus.hpp>

#include "support/child.hpp"
#include "support/tended.hpp"

namespace lend::test::prometheus_rules {

/// Exits with 127 if promtool is not on the PATH.
Exit promtool(const std::string& page) {
    return in_child([&] {
        std::FILE* input = std::tmpfile();
        if (input == nullptr) return false;
        std::fwrite(page.data(), 1, page.size(), input);
        if (std::fseek(input, 0, SEEK_SET) != 0) return false;
        ::dup2(::fileno(input), STDIN_FILENO);
        ::execlp("promtool", "promtool", "check", "metrics", nullptr);
        std::perror("promtool, from Debian's prometheus package");
        ::_exit(127);
    });
}

std::string label(const std::string& name) {
    return "{db_client_connection_pool_name=\"" + name + '"';
}

TEST_CASE("each figure of a snapshot reaches its own Prometheus series") {
    Stats stats{"db", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18};
    stats.wait_time = {.buckets = {1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 4}, .count = 7, .sum = 1.5s};
    stats.open_time.count = 11;
    stats.use_time.count = 19;
    stats.discarded = 20;
    stats.lost = 21;
    stats.dropped_by_reason[static_cast<std::size_t>(DropReason::max_uses)] = 22;
    const std::string page = to_prometheus(stats);
    const auto has = [&](const std::string& name, int value, const std::string& labels = "") {
        return mentions(page, name + label("db") + labels + "} " + std::to_string(value) + '\n');
    };
    const std::string db = "\ndb_client_connection_";
    CHECK((has(db + "max", 1) && has(db + "idle_min", 2) && has(db + "idle_max", 3)));
    CHECK(has(db + "count", 4, ",db_client_connection_state=\"idle\""));
    CHECK(has(db + "count", 5, ",db_client_connection_state=\"used\""));
    CHECK((has("lend_opening", 6) && has("lend_servicing", 7) && has(db + "pending_requests", 8)));
    CHECK((has("lend_reused_total", 10) && has("lend_open_failures_total", 12)));
    CHECK((has(db + "timeouts_total", 13) && has("lend_cancelled_total", 14)));
    CHECK((has("lend_rejected_total", 15) && has("lend_dropped_total", 16)));
    CHECK((has("lend_evicted_total", 17) && has("lend_unsettled_total", 18)));
    CHECK((has("lend_discarded_total", 20) && has("lend_lost_total", 21)));
    CHECK(has("lend_dropped_by_reason_total", 22, ",reason=\"max_uses\""));
    CHECK((has(db + "create_time_seconds_count", 11) && has(db + "use_time_seconds_count", 19)));
    CHECK(has(db + "wait_time_seconds_bucket", 3, ",le=\"0.001\""));
    CHECK(has(db + "wait_time_seconds_bucket", 7, ",le=\"+Inf\""));
    CHECK(mentions(page, db + "wait_time_seconds_sum" + label("db") + "} 1.5\n"));
    CHECK(to_prometheus(std::vector<Stats>()).empty());
}

TEST_CASE("any pool name stays one label and the page passes promtool") {
    using namespace std::string_literals;
    const std::string bad = "\xEF\xBF\xBD";
    const std::vector<std::pair<std::string, std::string>> names{
        {"", "unnamed"},
        {"a\"b\\", R"(a\"b\\)"},
        {"x\"} 1\ninjected 2\n#", R"(x\"} 1\ninjected 2\n#)"},
        {"\r\t\0{,=}"s, "\r\t\0{,=}"s},
        {"caf\xC3\xA9 \xF0\x9F\x90\x98", "caf\xC3\xA9 \xF0\x9F\x90\x98"},
        {"\xFF", bad},
        {"\xFE", bad + "#2"},
        {"\xC3\"", bad + "\\\""},
        {"\xED\xA0\x80", bad + bad + bad},
        {"db", "db"},
        {"db", "db#2"},
        {"db#2", "db#2#2"}};
    std::vector<Stats> pools;
    simulate([&]() -> Task<> {
        for (const auto& name : names) {
            auto rig = tended({.name = name.first, .maximum = unlimited}, "O");
            rig.script->open_time = 3ms;
            co_await warm(rig.pool, 2);
            pools.push_back(rig.pool.stats());
        }
    });
    const std::string page = to_prometheus(pools);
    for (const auto& name : names)
        CHECK(mentions(page, "lend_opening" + label(name.second) + "} 0\n"));
    const Exit verdict = promtool(page);
    INFO(verdict.errors);
    CHECK(verdict.code == 0);
    CHECK(promtool(page + "broken{a=\"\n\"} 1\n").code == 1);
}

TEST_CASE("a pool with no name gets one") {
    const std::string page = to_prometheus(std::array{Stats{}, Stats{"unnamed#2"}, Stats{}});
    for (const char* name : {"unnamed", "unnamed#2", "unnamed#3"}) {
        CHECK(page.find(label(name)) != std::string::npos);
    }
    CHECK(page.find(label("")) == std::string::npos);
}

TEST_CASE("batchers' figures follow their pools' on one page, which promtool accepts") {
    const BatchStats stats{"db", 1, 2, 3, 40, 5, 6, 7, 8, {1, 0, 2}};
    const std::string page = to_prometheus(Stats{"db"}) + to_prometheus(std::vector{stats, stats});
    for (const auto& [name, value] :
         std::vector<std::pair<std::string, int>>{{"waiting", 1},
                                                  {"running", 2},
                                                  {"size_count", 3},
                                                  {"size_sum", 40},
                                                  {"failures_total", 5},
                                                  {"timeouts_total", 6},
                                                  {"cancelled_total", 7},
                                                  {"rejected_total", 8}})
        CHECK(mentions(page,
                       "lend_batch_" + name + label("db") + "} " + std::to_string(value) + '\n'));
    CHECK(mentions(page, "lend_batch_size_bucket" + label("db#2") + ",le=\"4\"} 3\n"));
    CHECK(promtool(page).code == 0);
}

}  // namespace lend::test::prometheus_rules
