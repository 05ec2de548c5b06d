#include <stdexcept>

#include "postgres/relay.hpp"
#include "postgres/server.hpp"

namespace lend::test::postgres_rules::listeners {

/// The next item as "channel:payload", "gap", or its SQLSTATE behind a "!".
Task<std::string> next_of(const pg::Listener& events) {
    const pg::Result<pg::Notification> got = co_await events.next();
    if (!got) co_return '!' + got.error().sqlstate();
    co_return got->is_gap ? "gap" : got->channel + ':' + got->payload;
}

std::string wait_for(const pg::Listener& events) {
    return run(next_of(events).within(patience)).value();
}

TEST_CASE("a listener gets every notification in order, on channels of any name") {
    const Server server;
    const std::string odd = "A \"b\"; DROP TABLE t; --";
    const pg::Listener events(server.conninfo, {"orders", odd});
    run(events.ready()).value();
    run(server.ask("SELECT pg_notify($1, 'x'), pg_notify('other', 'y'), pg_notify('orders', '')",
                   odd));
    CHECK((wait_for(events) == odd + ":x" && wait_for(events) == "orders:"));

    // More than it holds, to a caller whose limit keeps passing.
    run(server.ask("SELECT count(pg_notify('orders', n::text)) FROM generate_series(1, 3000) n"));
    for (int n = 1; n <= 3000;) {
        const auto got = run(events.next().within(1us * (n % 50)));
        if (got) REQUIRE(got->payload == std::to_string(n++));
    }
    for (const std::string& name : {std::string(), std::string(64, 'x'), std::string("a\0b", 3)})
        CHECK_THROWS_AS(pg::Listener(server.conninfo, {name}), std::invalid_argument);
    CHECK_THROWS_AS(pg::Listener(server.conninfo, {}), std::invalid_argument);
}

TEST_CASE("a listener whose server restarts says that there was a gap, and goes on") {
    Server server;
    const pg::Listener events(server.conninfo, {"a"}, {.max_backoff = 100ms});
    run(events.ready()).value();
    run(server.ask("NOTIFY a, 'before'"));
    CHECK(wait_for(events) == "a:before");
    run(server.order("QUIT"));
    CHECK(eventually([&] { return !events.is_listening(); }));
    run(server.order("start"));
    CHECK((wait_for(events) == "gap" && eventually([&] { return events.is_listening(); })));
    run(server.ask("NOTIFY a, 'after'"));
    CHECK(wait_for(events) == "a:after");
}

TEST_CASE("a listener notices a server that has fallen silent") {
    const Server server;
    with_relay(server, [&](Relay& relay) -> Task<> {
        const pg::Listener events(relay.conninfo, {"a"}, {.keepalive = 20ms, .timeout = 1s});
        while (!events.is_listening()) co_await sleep(1ms);
        relay.serve_newcomers();
        std::string said = co_await next_of(events);
        while (said.starts_with('!')) said = co_await next_of(events);
        CHECK(said == "gap");
    });
}

TEST_CASE("a listener that is refused says why, and keeps trying") {
    const Server server;
    const pg::Listener events(server.conninfo + " dbname=later", {"a"}, {.max_backoff = 50ms});
    CHECK((run(events.ready()).error().sqlstate() == "3D000" && wait_for(events) == "!3D000" &&
           wait_for(events) == "!3D000"));
    run(server.ask("CREATE DATABASE later"));
    std::string said;
    while ((said = wait_for(events)).starts_with('!')) {
    }
    CHECK((said == "gap" && run(events.ready()).has_value()));
}

TEST_CASE("a listener that is destroyed hangs up, and answers whoever waits") {
    const Server server;
    std::optional<pg::Listener> events(std::in_place, server.conninfo + " application_name=ear",
                                       std::vector<std::string>{"a"});
    run(events->ready()).value();
    const auto [got, nothing] = run(all(events->next(), after(1ms, [&events] { events.reset(); })));
    CHECK(got.error().code() == Errc::closed);
    run_for_real([&] {
        return server.until(
            "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'ear'");
    });
}

TEST_CASE("a listener that has recovered no longer gives its old error") {
    const Server server;
    const pg::Listener events(server.conninfo + " dbname=later", {"a"}, {.max_backoff = 50ms});
    CHECK(!run(events.ready()));
    run(server.ask("CREATE DATABASE later"));
    CHECK((eventually([&] { return events.is_listening(); }) && wait_for(events) == "gap"));
}

}  // namespace lend::test::postgres_rules::listeners
