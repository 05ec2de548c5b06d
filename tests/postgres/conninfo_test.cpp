// Conninfos, their secrets, and the walk through their hosts.

#include <array>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "postgres/server.hpp"

namespace lend::test::postgres_rules {

pg::Error failure(const std::string& conninfo) {
    const auto db = run(pg::connect(conninfo).within(patience));
    return db ? pg::Error("none") : db.error();
}

TEST_CASE("a conninfo is read as people type it and no error holds its password") {
    const Server server;
    const std::string place = "127.0.0.1:" + server.value_of("port") + "/postgres";
    CHECK(failure(" PostgreSQL://lend:" + server.value_of("password") + '@' + place + "\r\n")
              .message() == "none");
    CHECK(failure(server.conninfo + " host=localhost target_session_attrs=prefer-standby")
              .message() == "none");

    const pg::Error wrong = failure(server.conninfo + " password=hunter2");
    CHECK(wrong.sqlstate() == "28P01");
    CHECK(wrong.message().ends_with("FATAL:  password authentication failed for user \"lend\""));
    for (const std::string& conninfo :
         {"postgres://lend:a%hunter2@" + place, "postgres://lend:a@hunter2@" + place,
          "postgres://lend:hunter2/a@" + place, server.conninfo + " password=a hunter2",
          server.conninfo + " password=a hunter2=b", server.conninfo + " sslmode= password=hunter2",
          server.conninfo + " user=lend;Password=hunter2",
          server.conninfo + " connect_timeout=soon", server.conninfo + " connect_timeout=5-",
          server.conninfo + " connect_timeout=+-1", "postgres://lend:hunter2@[" + place,
          server.conninfo + " dbname=postgres://lend:hunter2@" + place,
          server.conninfo + " sslmode= oauth_client_secret=hunter2",
          server.conninfo + " oauth_client_secret=my hunter2",
          server.conninfo + " options= password=hunter2", server.conninfo + " host=db;pwd=hunter2",
          server.conninfo + " password:hunter2=b", server.conninfo + " user=lend hunter2"}) {
        const std::string message = failure(conninfo).message();
        CAPTURE(conninfo, message);
        CHECK(message.starts_with("the conninfo is malformed: "));
        CHECK_FALSE(mentions(message, "hunter2"));
    }
    CHECK(failure(server.conninfo + " options='-c app.db_password=hunter2'").message() == "none");
    const std::string spread =
        "postgres://lend:" + server.value_of("password") + '@' + place + "hunter2@db";
    for (const std::string& conninfo :
         {server.conninfo + " options='-c app.a=b db_password=hunter2'", spread}) {
        const std::string message = failure(conninfo).message();
        CAPTURE(conninfo, message);
        CHECK(mentions(message, "***"));
        CHECK_FALSE(mentions(message, "hunter2"));
    }
    CHECK(mentions(failure("hots=127.0.0.1").message(), "invalid connection option \"hots\""));
    CHECK(mentions(failure(server.conninfo + " user=lend sslmod=require").message(), "\"sslmod\""));
    CHECK_THROWS_WITH(pg::pool(server.conninfo, {}, {.statement_cache = -1}),
                      "lend: pg::Options::statement_cache must be at least 0, not -1");
}

TEST_CASE("a silent or refusing host does not hide the next") {
    const Server server;
    const ReservedPort refusing;
    const auto silent = listen("127.0.0.1", 0).value();
    const std::string dead = std::to_string(refusing.port()) + ',' + std::to_string(silent.port());
    const std::string hosts = " host=127.0.0.1,127.0.0.1,127.0.0.1 port=" + dead + ',';
    const auto db =
        run(pg::connect(server.conninfo + hosts + server.value_of("port")).within(patience));
    CHECK(PQport(db.value().native_handle()) == server.value_of("port"));

    const auto none = run(pg::connect(server.conninfo + hosts + std::to_string(refusing.port()) +
                                      " connect_timeout=+1"));
    CHECK(mentions(none.error().message(), "Connection refused"));
    CHECK(mentions(none.error().message(), "did not answer within connect_timeout"));
}

TEST_CASE("no error holds the password in any language of libpq's") {
    const char* const language = GENERATE("de", "fr", "es");
    ::setenv("LANGUAGE", language, 1);
    std::setlocale(LC_ALL, "C.UTF-8");
    const std::string message = failure("postgres://shop:50%hunter2@127.0.0.1:1/shop").message();
    std::setlocale(LC_ALL, "C");
    ::unsetenv("LANGUAGE");
    CHECK(message.starts_with("the conninfo is malformed: invalid percent-encoded token"));
    CHECK_FALSE(mentions(message, "hunter2"));
}

TEST_CASE("notices that come while connecting are dropped") {
    const Server server;
    std::FILE* const caught = std::tmpfile();
    const int own = ::dup(STDERR_FILENO);
    ::dup2(::fileno(caught), STDERR_FILENO);
    const pg::Error error = failure(server.conninfo + " options=--client-min-messages=debug5");
    const auto printed = ::lseek(STDERR_FILENO, 0, SEEK_END);
    ::dup2(own, STDERR_FILENO);
    ::close(own);
    std::fclose(caught);
    CHECK(error.message() == "none");
    CHECK(printed == 0);
}

/// Answers each client's first words with a fatal error.
Task<> refuse_all(Listener& listener, std::string sqlstate) {
    using namespace std::string_literals;
    const std::string fields = "SFATAL\0C"s + sqlstate + "\0Mnot here\0\0"s;
    const std::string refusal = "E\0\0\0"s + static_cast<char>(4 + fields.size()) + fields;
    for (std::array<char, 999> bytes{};;) {
        Socket client = (co_await listener.accept()).value();
        static_cast<void>(co_await client.read_some(bytes));
        static_cast<void>(co_await client.write_all(refusal));
    }
}

TEST_CASE("the walk through a list of hosts ends where libpq's would") {
    const Server server;
    for (const std::string sqlstate : {"28P01", "3D000", "53300", "57P03"}) {
        auto first_host = listen("127.0.0.1", 0).value();
        const std::string both =
            server.conninfo + " sslmode=disable gssencmode=disable " +
            "host=127.0.0.1,localhost port=" + std::to_string(first_host.port()) + ',' +
            server.value_of("port");
        auto [db, never] = run(race(pg::connect(both), refuse_all(first_host, sqlstate)));
        CAPTURE(sqlstate);
        REQUIRE(db->has_value() == (sqlstate == "57P03"));  // it is starting up
        if (!*db) CHECK(db->error().sqlstate() == sqlstate);
    }
    const ReservedPort refusing;
    const std::string message =
        failure(server.conninfo + " port=" + std::to_string(refusing.port())).message();
    CHECK(mentions(message, "Connection refused"));
    CHECK_FALSE(mentions(message, "/dev/null"));
}

TEST_CASE("a refused login waits only for the hosts before its own") {
    const Server server;
    const auto silent = listen("127.0.0.1", 0).value();
    const std::string hosts =
        " host=127.0.0.1,127.0.0.1,127.0.0.1 password=wrong connect_timeout=1 port=";
    const std::string hole = std::to_string(silent.port());
    const pg::Error error =
        failure(server.conninfo + hosts + hole + ',' + server.value_of("port") + ',' + hole);
    CHECK(error.sqlstate() == "28P01");
    CHECK(error.message().find("connect_timeout") == error.message().rfind("connect_timeout"));
}

}  // namespace lend::test::postgres_rules
