// redis::Pipeline.

#include <filesystem>

#include "redis/client.hpp"
#include "support/load.hpp"

namespace lend::test::redis_client_rules {

TEST_CASE("each caller of a Redis pipeline gets its own reply or error") {
    const Redis server = run(Redis::start());
    const redis::Pool pool = redis::pool(server.url(), {.maximum = 2});
    const redis::Pipeline pipeline(pool);
    std::vector<Task<std::string>> calls;
    calls.reserve(1000);
    for (int i = 0; i < 1000; ++i)
        calls.push_back(i % 7 == 0 ? say(pipeline, "OBJECT", i) : say(pipeline, "ECHO", i));
    const Words replies = run(all(std::move(calls)));
    for (std::size_t i = 0; i < replies.size(); ++i) {
        const std::string own = std::to_string(i);
        REQUIRE((i % 7 == 0 ? replies[i].starts_with("!ERR") && mentions(replies[i], own)
                            : replies[i] == own));
    }
    CHECK((pipeline.stats().batches < 10 && pool.stats().dropped == 0));
    CHECK(shown(pipeline.command("PING").wait()) == "PONG");
}

TEST_CASE("a Redis pipeline refuses what would change or hold its connection") {
    const Redis server = run(Redis::start());
    const redis::Pipeline pipeline(redis::pool(server.url()));
    for (const Words& words :
         std::vector<Words>{{"multi"},
                            {"EXEC"},
                            {"Watch", "k"},
                            {"SELECT", "1"},
                            {"SUBSCRIBE", "a"},
                            {"PUNSUBSCRIBE"},
                            {"MONITOR"},
                            {"BLPOP", "l", "0"},
                            {"BZMPOP", "0", "1", "z", "MIN"},
                            {"XREAD", "COUNT", "1", "block", "0", "STREAMS", "s", "$"},
                            {"WAIT", "1", "0"},
                            {"AUTH", "secret"},
                            {"HELLO"},
                            {"CLIENT", "REPLY", "SKIP"},
                            {"CLIENT", "TRACKING", "ON"},
                            {"RESET"},
                            {"QUIT"},
                            {"SYNC"}})
        CHECK(shown(pipeline.command(words).wait()) ==
              "!a pipeline shares its connection, and refuses " + words[0] +
                  "; run it on a lease of your own");
    CHECK(pipeline.stats().requests == 0);
    CHECK(shown(pipeline.command("XREAD", "STREAMS", "block", "0").wait()) == "nil");
    CHECK(shown(pipeline.command("XREADGROUP", "GROUP", "block", "c", "STREAMS", "s", ">").wait())
              .starts_with("!NOGROUP"));
    CHECK(pipeline.command("CLIENT", "ID").wait().has_value());
}

TEST_CASE("a Redis batch larger than the socket's buffers does not deadlock") {
    // Unlike Redis, this server reads no more until its answer has been taken.
    Listener listener = listen("127.0.0.1", 0).value();
    const auto serve = [&listener]() -> Task<> {
        Socket client = (co_await listener.accept()).value();
        for (;;) {
            const int count = std::stoi((co_await client.read_line()).value().substr(1));
            std::string last;
            for (int i = 0; i < 2 * count; ++i) last = (co_await client.read_line()).value();
            const std::string answer = '$' + std::to_string(last.size()) + "\r\n" + last + "\r\n";
            (co_await client.write_all(answer)).value();
        }
    };
    const redis::Pipeline pipeline(
        redis::pool("127.0.0.1:" + std::to_string(listener.port()), {.maximum = 1}));
    const auto text = [](std::size_t i) {
        return std::string(i % 2 == 0 ? 1 << 20 : 3000, static_cast<char>('a' + i % 26));
    };
    std::vector<Task<std::string>> calls;
    calls.reserve(64);
    for (std::size_t i = 0; i < 64; ++i) calls.push_back(say(pipeline, "ECHO", text(i)));
    const auto [replies, nothing] =
        run(race(all(std::move(calls)), serve()).within(patience)).value();
    for (std::size_t i = 0; i < 64; ++i) CHECK((replies.value().at(i) == text(i)));
    CHECK(pipeline.stats().batches == 1);
}

TEST_CASE(
    "no write is lost, doubled or misreported while Redis is frozen and killed under a pipeline") {
    using Told = WritingCrowd::Told;
    std::string folder = std::filesystem::temp_directory_path() / "lend-XXXXXX";
    REQUIRE(::mkdtemp(folder.data()) != nullptr);
    const detail::OnExit tidy([&folder] { std::filesystem::remove_all(folder); });
    // It writes each command to its log before it answers.
    const Words options{"--appendonly", "yes", "--appendfsync", "no", "--dir", folder};
    std::optional<Redis> server = run(Redis::start(false, options));
    const redis::Pool pool = redis::pool(server->url(), {.maximum = 4});
    const redis::Pipeline pipeline(pool);
    WritingCrowd crowd([&](int number, Duration limit) -> Task<Told> {
        const auto reply =
            co_await pipeline
                .command("EVAL", "redis.call('RPUSH', 'log', ARGV[1]) return ARGV[1]", 0, number)
                .within(limit);
        if (!reply) co_return reply.error().is_outcome_unknown() ? Told::unknown : Told::not_stored;
        co_return reply->get<int>().value_or(-1) == number ? Told::done : Told::wrong;
    });
    const auto bad_night = [&]() -> Task<> {
        for (int i = 0; i < 2; ++i) {
            co_await crowd.until_more_are_done(1000);
            server->freeze();
            co_await sleep(250ms);
            server->thaw();
            co_await crowd.until_more_are_done(1000);
            co_await server->kill();
            auto starting = Redis::start(false, options, server->port());
            server.emplace(co_await std::move(starting));
        }
        co_await crowd.until_more_are_done(1000);
    };
    run_for_real([&]() -> Task<> { co_await race(crowd.keep_writing(), bad_night()); });
    crowd.check(
        pipeline.command("LRANGE", "log", 0, -1).wait().value().get<std::vector<int>>().value());
}

}  // namespace lend::test::redis_client_rules
