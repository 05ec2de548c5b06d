#include <sys/resource.h>

#include "postgres/server.hpp"

namespace lend::test::postgres_rules {

TEST_CASE("two million rows are imported, exported and streamed in under 30 MB") {
    constexpr std::size_t rows = 2'000'000;
    const Server server;
    pg::Connection db = run(pg::connect(server.conninfo)).value();
    run(db.execute("CREATE TEMP TABLE t (n int, s text)")).value();
    std::size_t given = 0;
    const auto give = [&given] {
        return ++given > rows ? "" : std::to_string(given) + "\ta name of some length\n";
    };
    CHECK(run(db.copy_in("COPY t FROM STDIN", give)).value() == rows);
    std::size_t bytes = 0;
    CHECK(run(db.copy_out("COPY t TO STDOUT", [&bytes](std::string_view part) {
              bytes += part.size();
          })).value() == rows);
    std::size_t seen = 0;
    CHECK(run(db.stream("TABLE t", [&seen](const pg::Rows& part) {
              seen += part.as<int, std::string>().value().size();
          })).value() == rows);

    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    CAPTURE(usage.ru_maxrss);
    CHECK((seen == rows && bytes > 50'000'000 && usage.ru_maxrss < 30'000));
}

}  // namespace lend::test::postgres_rules
