#include <lend/tls.hpp>

#include <cstdint>
#include <limits>

#include "redis/client.hpp"
#include "support/certificates.hpp"

namespace lend::test::redis_client_rules {

TEST_CASE("any bytes go to Redis as one word, and come back as they went") {
    const Redis server = run(Redis::start());
    redis::Connection db = run(redis::connect(server.url())).value();
    const auto get = [&db](const auto& key) { return run(db.command("GET", key)).value(); };
    for (const std::string& text : Words{"", "a b", "%s", "x\r\nFLUSHALL\r\n",
                                         std::string("\0\xff", 2), std::string(3 << 20, 'x')}) {
        CHECK(run(say(db, "SET", text, text)) == "OK");
        CHECK(get(text).get<std::string>().value() == text);
    }
    const std::vector bytes{std::byte{0}, std::byte{255}};
    run(db.command("MSET", "bytes", bytes, "least", std::numeric_limits<std::int64_t>::min(),
                   "tenth", 0.1))
        .value();
    CHECK(get("bytes").get<std::vector<std::byte>>().value() == bytes);
    CHECK(get("least").get<std::int64_t>().value() == std::numeric_limits<std::int64_t>::min());
    CHECK(get("tenth").get<double>().value() == 0.1);
    CHECK(run(say(db, "GET", static_cast<const char*>(nullptr))) ==
          "!a word of the command is a null pointer");
    CHECK(run(say(db, Words())) == "!the command has no words");
    CHECK(db.is_clean());
}

TEST_CASE("a reply is read as the type that is asked for, or says why not") {
    const Redis server = run(Redis::start());
    redis::Connection db = run(redis::connect(server.url())).value();
    const auto reply = [&db](const auto&... words) { return run(db.command(words...)).value(); };
    CHECK(reply("INCRBY", "n", 300).get<int>().value() == 300);
    CHECK(reply("EXISTS", "n").get<bool>().value());
    CHECK(mentions(reply("GET", "n").get<std::int8_t>().error().message(), "fits"));
    CHECK(mentions(reply("GET", "none").get<std::string>().error().message(), "std::optional"));
    CHECK(reply("GET", "none").is_nil());

    const Words keys{"n", "none"};
    const redis::Reply both = reply("MGET", keys);
    CHECK(both.get<std::vector<std::optional<int>>>().value() ==
          std::vector<std::optional<int>>{300, std::nullopt});
    CHECK(mentions(both.get<std::vector<int>>().error().message(), "element 1: the reply is nil"));
    CHECK(mentions(both.get<std::string>().error().message(), "std::vector"));
    CHECK(reply("SCAN", 0).elements()[1].get<Words>().value() == Words{"n"});
    CHECK(reply("LRANGE", "none", 0, -1).get<Words>().value().empty());

    CHECK(run(say(db, "LPOP", "n")).starts_with("!WRONGTYPE Operation against"));
    reply("MULTI"), reply("LPOP", "n"), reply("GET", "n");
    CHECK((run(say(db, "EXEC")).starts_with("!WRONGTYPE") && db.is_clean()));
    const redis::Reply mixed = reply("EVAL", "return {redis.error_reply('OWN words'), 1}", 0);
    CHECK(mixed.elements()[0].get<int>().error().message() == "OWN words");
}

TEST_CASE("several commands go together, and all run though one fails") {
    const Redis server = run(Redis::start());
    redis::Connection db = run(redis::connect(server.url())).value();
    const auto replies =
        run(db.commands(redis::bind("MULTI"), redis::bind("INCR", "n"), redis::bind("EXEC")))
            .value();
    CHECK((replies.size() == 3 && replies[2].get<std::vector<int>>().value() == std::vector{1}));
    const std::vector failing{redis::bind("LPOP", "n"), redis::bind("NONSENSE"),
                              redis::bind("INCR", "n")};
    CHECK(run(db.commands(failing)).error().message().starts_with("WRONGTYPE"));
    CHECK(mentions(
        run(db.commands(redis::bind("INCR", "n"), redis::bind("SUBSCRIBE", "a"))).error().message(),
        "SUBSCRIBE"));
    CHECK((run(say(db, "GET", "n")) == "2" && db.is_clean()));
    CHECK((run(db.commands(redis::bind("PING"), redis::bind("MULTI"))).has_value() &&
           !db.is_clean()));
}

TEST_CASE("a Redis pool logs in and selects its database, and no message holds the password") {
    const Redis server = run(Redis::start(
        false, {"--requirepass", "p@ss/w:rd", "--user", "shop", "on", ">sesame", "~*", "+@all"}));
    CHECK(borrow_now(redis::pool(server.url("shop:sesame@") + "/2"),
                     {{"SET", "k", "2"}, {"ACL", "WHOAMI"}}) == "shop");
    CHECK(borrow_now(redis::pool(server.url(":p%40ss%2Fw%3Ard@") + "/2"), {{"GET", "k"}}) == "2");
    CHECK(borrow_now(redis::pool(server.url(":p@ss/w:rd@")), {{"GET", "k"}}) == "nil");
    CHECK(mentions(borrow_now(redis::pool(server.url()), {{"GET", "k"}}), "NOAUTH"));
    CHECK(mentions(borrow_now(redis::pool(server.url("shop:sesame@") + "/99"), {}),
                   "SELECT has failed: ERR DB index"));

    const Redis no_auth = run(Redis::start(false, {"--rename-command", "AUTH", ""}));
    for (const auto& [url, words] : {std::pair(server.url(":hunter2@"), "WRONGPASS"),
                                     std::pair(no_auth.url(":hunter2@"), "unknown command")}) {
        const std::string message = borrow_now(redis::pool(url), {});
        CAPTURE(message);
        CHECK((mentions(message, words) && !mentions(message, "hunter")));
    }
    for (const Words& words : {Words{"AUTH", "hunter2"}, Words{"AUTH hunter2"},
                               Words{"KONFIG", "SET", "requirepass", "hunter2"}})
        CHECK(!mentions(borrow_now(redis::pool(no_auth.url()), {words}), "hunter"));
}

TEST_CASE("a Redis borrower inherits nothing") {
    const Redis server =
        run(Redis::start(false, {"--user", "other", "on", "nopass", "~*", "+@all"}));
    const redis::Pool pool = redis::pool(server.url() + "/1", {.maximum = 1});
    borrow_now(pool, {{"SET", "k", "own"}});
    for (const std::vector<Words>& commands :
         std::vector<std::vector<Words>>{{{"select", "2"}},
                                         {{"MULTI"}, {"DEL", "k"}},
                                         {{"WATCH", "k"}},
                                         {{"SUBSCRIBE", "a", "b"}},
                                         {{"MONITOR"}},
                                         {{"AUTH", "other", "x"}},
                                         {{"RESET"}},
                                         {{"CLIENT", "SETNAME", "x"}},
                                         {{"CLIENT", "REPLY", "OFF"}},
                                         {{"HELLO", "3"}},
                                         {{"MULTI"}, {"SELECT", "2"}, {"EXEC"}},
                                         {{"WATCH", "k"}, {"EXEC"}},
                                         {{"QUIT"}}}) {
        CAPTURE(commands);
        borrow_now(pool, commands);
        CHECK(borrow_now(pool, {{"GET", "k"}}) == "own");
        CHECK(borrow_now(pool, {{"SET", "k", "own"}, {"MULTI"}, {"PING"}, {"EXEC"}}) == "array");
        CHECK(borrow_now(pool, {{"ACL", "WHOAMI"}}) == "default");
        CHECK(borrow_now(pool, {{"CLIENT", "GETNAME"}}) == "nil");
    }
}

TEST_CASE("a server's error, or a transaction that has ended, costs no connection") {
    const Redis server = run(Redis::start());
    const redis::Pool pool = redis::pool(server.url());
    CHECK(borrow_now(pool, {{"NONSENSE", "x"}}).starts_with("!ERR unknown command"));
    borrow_now(pool, {{"WATCH", "k"}, {"MULTI"}, {"SET", "k", "v"}, {"EXEC"}});
    borrow_now(pool, {{"WATCH", "k"}, {"UNWATCH"}, {"BLPOP", "list", "0.001"}});
    CHECK((pool.stats().opened == 1 && pool.stats().dropped == 0));
}

TEST_CASE("what an open hook has set is each Redis borrower's start") {
    const Redis server = run(Redis::start());
    const auto open = [&]() -> Task<redis::Result<redis::Connection>> {
        auto db = co_await redis::connect(server.url());
        co_await say(db.value(), "CLIENT", "SETNAME", "own");
        co_return db;
    };
    const auto pool = redis::Pool::of(1, open);
    for (int i = 0; i < 2; ++i) CHECK(borrow_now(pool, {{"CLIENT", "GETNAME"}}) == "own");
    CHECK(pool.stats().opened == 1);
}

TEST_CASE("a command that is cut short has an unknown outcome, and its reply reaches nobody") {
    const Redis server = run(Redis::start());
    redis::Connection db = run(redis::connect(server.url())).value();
    const auto [late, rival] =
        run(all(db.command("BLPOP", "list", 0).within(20ms), db.command("PING")));
    CHECK((late.error().is_outcome_unknown() && late.error().code() == Errc::timed_out));
    CHECK(mentions(rival.error().message(), "busy"));
    CHECK((run(db.command("PING")).error().is_connection_lost() && !db.is_clean()));

    const redis::Pool pool = redis::pool(server.url(), {.maximum = 1});
    borrow_now(pool, {{"PING"}});
    const auto block = [](redis::Connection& own) { return own.command("BLPOP", "list", 0); };
    CHECK(pool.with(block).within(200ms).wait().error().is_outcome_unknown());
    CHECK(borrow_now(pool, {{"ECHO", "own"}}) == "own");
}

TEST_CASE("a Redis pool gets past a server that has restarted, or is silent") {
    Redis server = run(Redis::start());
    const redis::Pool pool = redis::pool(server.url(), {.hook_timeout = 50ms, .check_after = 0s});
    borrow_now(pool, {{"PING"}});
    run(server.kill());
    CHECK(mentions(borrow_now(pool, {{"PING"}}), "could not connect to Redis: " + refused_text()));
    const Redis again = run(Redis::start(false, {}, server.port()));
    CHECK(borrow_now(pool, {{"PING"}}) == "PONG");
    again.freeze();
    run_for_real([&]() -> Task<> {
        const auto thaw = [&]() -> Task<> {
            while (pool.stats().dropped < 2) co_await sleep(1ms);
            again.thaw();
        };
        const auto [lease, nothing] = co_await all(pool.acquire(), thaw());
        CHECK(!lease.value().reused());
    });
}

TEST_CASE("rediss:// speaks TLS, and trusts only whom it is told to") {
    Authority authority;
    const std::string certificate = authority.issue("IP:127.0.0.1");
    const Redis server = run(Redis::start(true, {"--tls-cert-file", certificate, "--tls-key-file",
                                                 certificate, "--tls-auth-clients", "no"}));
    const std::string url = "rediss" + server.url().substr(5);
    const TlsContext tls({.ca_file = authority.file()});
    const redis::Pipeline pipeline(redis::pool(url, {}, tls));
    const std::string large(1 << 20, 'x');
    const auto [a, b] = run(all(say(pipeline, "ECHO", large), say(pipeline, "ECHO", "b")));
    CHECK((a == large && b == "b"));
    CHECK(mentions(borrow_now(redis::pool(url), {}), "certificate verify failed"));
    CHECK_THROWS_AS(redis::pool(server.url(), {}, tls), std::invalid_argument);
}

}  // namespace lend::test::redis_client_rules
