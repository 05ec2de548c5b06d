// What a server may send, and what people may type for its URL.

#include <array>
#include <random>
#include <stdexcept>

#include "redis/client.hpp"

namespace lend::test::redis_client_rules {

/// Answers each read with the next of `answers`, and stays connected.
Task<> play_server(Listener& listener, Words answers) {
    Socket client = (co_await listener.accept()).value();
    std::array<char, 4096> bytes{};
    for (const std::string& answer : answers) {
        static_cast<void>(co_await client.read_some(bytes));
        static_cast<void>(co_await client.write_all(answer));
    }
    co_await sleep(forever);
}

/// What a first and a second command give, if the first is answered with these bytes.
std::pair<std::string, std::string> outcome_of(const std::string& answer) {
    Listener listener = listen("127.0.0.1", 0).value();
    std::pair<std::string, std::string> said;
    const auto client = [&]() -> Task<> {
        auto db = co_await redis::connect("127.0.0.1:" + std::to_string(listener.port()));
        said.first = co_await say(db.value(), "GET", "k");
        said.second = co_await say(db.value(), "GET", "k");
    };
    const Words answers{"+PONG\r\n", answer, "+second\r\n"};
    run_for_real([&]() -> Task<> { co_await race(client(), play_server(listener, answers)); });
    return said;
}

TEST_CASE(
    "a reply that is malformed or past a limit is an error at once, and ends its connection") {
    std::string deep;
    for (int i = 0; i < 100; ++i) deep += "*1\r\n";
    for (const auto& [answer, words] : std::vector<std::pair<std::string, std::string>>{
             {"HTTP/1.1 400 Bad Request\r\n", "malformed"},
             {":12x\r\n", "malformed"},
             {"$-7\r\n", "malformed"},
             {"$2\r\nabcd\r\n", "longer than it says"},
             {"*2\r\n,1.5\r\n:1\r\n", "malformed"},
             {"%1\r\n+a\r\n+b\r\n", "malformed"},
             {"$99999999999999999999\r\n", "malformed"},
             {"$536870913\r\n", "512 MiB"},
             {"*2\r\n:1\r\n$9999999999\r\nx", "512 MiB"},
             {"*2000000000\r\n", "values"},
             {deep, "7 nested"},
             {'+' + std::string(2 << 20, 'x'), "1 MiB"}}) {
        const auto [first, second] = outcome_of(answer);
        CAPTURE(answer.substr(0, 40), first, second);
        CHECK((mentions(first, words) && second.starts_with("!the connection is lost")));
    }
}

TEST_CASE("a reply that nobody has asked for is given to nobody") {
    const auto [first, second] = outcome_of("+own\r\n+extra\r\n");
    CHECK((first == "own" && mentions(second, "nobody asked")));
}

TEST_CASE("replies read the same however their bytes are cut") {
    const std::string bytes =
        "*3\r\n$4\r\na\r\nb\r\n*1\r\n:-5\r\n$-1\r\n-ERR no\r\n*-1\r\n$0\r\n\r\n";
    for (unsigned seed = 1; seed <= 200; ++seed) {
        std::minstd_rand random(seed);
        detail::resp::Reader reader;
        std::vector<redis::Result<redis::Reply>> replies;
        for (std::size_t at = 0, size = 0; at < bytes.size(); at += size) {
            size = 1 + random() % 9;
            reader.feed(std::string_view(bytes).substr(at, size));
            while (auto reply = reader.next()) replies.push_back(std::move(*reply));
        }
        REQUIRE((replies.size() == 4 && !reader.fault() && !reader.holds_bytes()));
        const auto elements = replies[0]->elements();
        CHECK((elements[0].get<std::string>().value() == "a\r\nb" && elements[2].is_nil()));
        CHECK(elements[1].get<std::vector<int>>().value() == std::vector{-5});
        CHECK((shown(replies[1]) == "!ERR no" && shown(replies[2]) == "nil" &&
               shown(replies[3]).empty()));
    }
}

TEST_CASE("a Redis URL is read as people type it") {
    const auto parts = [](const char* text) {
        const detail::resp::Url url(text);
        return url.user + '|' + url.password + '|' + url.host + url.path + '|' +
               std::to_string(url.port) + '|' + std::to_string(url.database) +
               (url.is_tls ? "|tls" : "");
    };
    for (const char* text :
         {"redis://u:p@db:7/2", " REDIS://u:p@db:7/2/\r\n", "\"redis://u:p@db:7/2\"", "u:p@db:7/2",
          "valkey://%75:%70@db:7?db=2", "redis://db:7/2?username=u&password=p"})
        CHECK(parts(text) == "u|p|db|7|2");
    CHECK(parts("redis://") == "||localhost|6379|0");
    CHECK((parts("7") == "||localhost|7|0" && parts("db : 7") == "||db|7|0"));
    CHECK(parts("db") == "||db|6379|0");
    CHECK(parts("rediss://p@[::1]/") == "|p|::1|6379|0|tls");
    CHECK(parts("redis://:a@b/c?d#e:100%@[::1]:7") == "|a@b/c?d#e:100%|::1|7|0");
    CHECK(parts("redis://db:7?user=me@corp&password=p@ss") == "me@corp|p@ss|db|7|0");
    CHECK(parts("unix:///run/redis@main/r.sock?password=p@ss") ==
          "|p@ss|/run/redis@main/r.sock|6379|0");
    CHECK(parts("unix://:p@/run/redis.sock?db=3") == "|p|/run/redis.sock|6379|3");
}

TEST_CASE("a malformed Redis URL is refused by the part that is wrong, and is never quoted") {
    for (const auto& [url, part] :
         std::vector<std::pair<std::string, std::string>>{{" ", "empty"},
                                                          {"http://:secret@db", "must begin"},
                                                          {"redis:/:secret@db", "two slashes"},
                                                          {"redis://user:secret", "port"},
                                                          {"redis://:secret@db:65536", "port"},
                                                          {"redis://db/secret", "database"},
                                                          {"redis://db/-1", "database"},
                                                          {"redis://:secret@d b", "host"},
                                                          {"redis://::1", "brackets"},
                                                          {"redis://[::1", "host"},
                                                          {"redis://db?secret", "parameter"},
                                                          {"unix://", "path"},
                                                          {std::string(1 << 20, 'x'), "64 KiB"}}) {
        std::string message;
        try {
            static_cast<void>(redis::pool(url));
        } catch (const std::invalid_argument& refusal) {
            message = refusal.what();
        }
        CAPTURE(url.substr(0, 40), message);
        CHECK((mentions(message, part) && !mentions(message, "secret")));
    }
}

}  // namespace lend::test::redis_client_rules
