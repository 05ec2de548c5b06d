#include <lend/pool.hpp>
#include <lend/tls.hpp>

#include <array>
#include <atomic>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "support/certificates.hpp"
#include "support/processes.hpp"
#include "support/redis.hpp"
#include "support/tls_server.hpp"

namespace lend::test::tls_rules {

constexpr const char* here = "DNS:localhost,IP:127.0.0.1";

/// With `clients`, it asks for a certificate that this authority has signed.
Task<Redis> redis_with(const std::string& certificate, const std::string& clients = "") {
    std::vector<std::string> options{"--tls-cert-file", certificate, "--tls-key-file", certificate};
    options.push_back(clients.empty() ? "--tls-auth-clients" : "--tls-ca-cert-file");
    options.push_back(clients.empty() ? "no" : clients);
    return Redis::start(true, std::move(options));
}

Task<Result<std::string>> echo(TlsSocket& socket, std::string word) {
    const auto sent = co_await socket.write_all("ECHO " + word + "\r\n");
    if (!sent) co_return fail(sent.error());
    auto size = co_await socket.read_line();
    if (!size) co_return size;
    co_return co_await socket.read_line();
}

void echo_all(SSL* connection) {
    if (SSL_accept(connection) != 1) return;
    std::array<char, 4096> bytes{};
    for (int count = 0; (count = SSL_read(connection, bytes.data(), bytes.size())) > 0;)
        SSL_write(connection, bytes.data(), count);
    SSL_shutdown(connection);
}

TEST_CASE("callers that are cancelled at random never read another's reply over TLS") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    run_for_real([&]() -> Task<> {
        const Redis redis = co_await redis_with(authority.issue(here));
        const auto pool = Pool<TlsSocket>::of(
            8, [&] { return connect_tls("127.0.0.1", redis.port(), context); },
            &TlsSocket::is_clean);
        int right = 0;
        int wrong = 0;
        int cut_short = 0;
        std::minstd_rand random(1);
        const auto caller = [&](int number) -> Task<> {
            for (int round = 0; right < 2000 || cut_short < 50; ++round) {
                auto lease = (co_await pool.acquire()).value();
                const std::string word = std::to_string(number) + '-' + std::to_string(round);
                const Duration limit =
                    random() % 8 == 0 ? random() % 100 * 1us : Duration(patience);
                const auto reply = co_await echo(lease.resource(), word).within(limit);
                ++(!reply ? cut_short : *reply == word ? right : wrong);
                if (reply) lease.give_back();
            }
        };
        co_await scope([&](Scope& callers) -> Task<> {
            for (int number = 0; number < 64; ++number) callers.spawn(caller(number));
            co_return;
        });
        CHECK(wrong == 0);
    });
}

TEST_CASE("session tickets do not make idle TLS connections unclean") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    run_for_real([&]() -> Task<> {
        const Redis redis = co_await redis_with(authority.issue(here));
        int looks = 0;
        const auto pool = Pool<TlsSocket>::of(
            {.maximum = 4, .min_idle = 4, .keepalive = 5ms},
            [&] { return connect_tls("localhost", redis.port(), context); },
            [&](TlsSocket& socket) { return ++looks, socket.is_clean(); });
        while (looks < 100) co_await sleep(5ms);
        CHECK(pool.stats().opened == 4);
        CHECK(pool.stats().dropped == 0);

        // Those looks have taken the tickets in.
        auto next = (co_await connect_tls("localhost", redis.port(), context)).value();
        CHECK(SSL_session_reused(next.native_handle()) == 1);
        const auto reply = co_await echo(next, "again");
        CHECK(reply.value() == "again");
    });
}

TEST_CASE("a global pool still has TLS when it closes at exit") {
    Authority authority;
    const Redis redis = run(redis_with(authority.issue(here)));
    CHECK(ending_of({LEND_TEST_TLS_EXITING, authority.file(), std::to_string(redis.port())}) ==
          "connected, exited with code 0");
}

TEST_CASE("a certificate that will not do is refused by name") {
    Authority authority;
    Authority stranger;
    const TlsContext context({.ca_file = authority.file()});
    const auto refusal = [](const std::string& certificate, const char* host,
                            const TlsContext& with) {
        const TlsServer server(certificate, echo_all);
        const auto socket = run(connect_tls(host, server.port(), with).within(patience));
        return socket ? "accepted" : socket.error().message();
    };
    const std::string failed = "certificate verify failed: ";
    const std::string elsewhere = authority.issue("DNS:db.example");
    CHECK(refusal(authority.issue(here), "LocalHost", context) == "accepted");
    CHECK(refusal(elsewhere, "localhost", context) == failed + "hostname mismatch");
    CHECK(refusal(elsewhere, "127.0.0.1", context) == failed + "IP address mismatch");
    CHECK(refusal(authority.issue(here, -1h), "localhost", context) ==
          failed + "certificate has expired");
    // A common name counts only in a certificate that has no other.
    CHECK(refusal(authority.issue(nullptr, 1h, "localhost"), "localhost", context) == "accepted");
    for (const char* other : {"URI:spiffe://shop/other", "IP:127.0.0.1", "email:a@shop.example"}) {
        CHECK(refusal(authority.issue(other, 1h, "localhost"), "localhost", context) ==
              failed + "hostname mismatch");
    }
    const std::string unknown = failed + "unable to get local issuer certificate";
    CHECK(refusal(stranger.issue(here), "localhost", context) == unknown);
    CHECK(refusal(authority.issue(here), "localhost", TlsContext({})) == unknown);
    CHECK(refusal(elsewhere, "localhost", TlsContext({.verify = false})) == "accepted");
}

TEST_CASE("a server that asks for a certificate gets it") {
    Authority authority;
    const TlsContext known(
        {.ca_file = authority.file(), .certificate_file = authority.issue("DNS:me")});
    const TlsContext unknown({.ca_file = authority.file()});
    run_for_real([&]() -> Task<> {
        const Redis redis = co_await redis_with(authority.issue(here), authority.file());
        auto socket = (co_await connect_tls("127.0.0.1", redis.port(), known)).value();
        const auto reply = co_await echo(socket, "hi");
        CHECK(reply.value() == "hi");

        // In TLS 1.3 the client's handshake is over before the server has judged it.
        socket = (co_await connect_tls("127.0.0.1", redis.port(), unknown)).value();
        const auto refused = co_await socket.read_line();
        CHECK(refused.error().message() == "tlsv13 alert certificate required");
    });
}

TEST_CASE("a TLS file that will not do is named with the reason") {
    Authority authority;
    const std::string mine = authority.issue(here);
    const auto complaint = [](const TlsOptions& options) -> std::string {
        try {
            const TlsContext context(options);
            return "none";
        } catch (const std::exception& error) {
            return error.what();
        }
    };
    CHECK(complaint({.ca_file = "no\nsuch"}) ==
          "lend: TlsOptions::ca_file \"no\\nsuch\": No such file or directory");
    CHECK(complaint({.certificate_file = mine, .key_file = authority.issue(here)})
              .ends_with("key values mismatch"));
    CHECK(complaint({.certificate_file = authority.file()})
              .starts_with("lend: TlsOptions::key_file"));
    CHECK(complaint({.key_file = mine}) == "lend: TlsOptions::key_file needs a certificate_file");
}

TEST_CASE("a name is sent as SNI and an address is not") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    const TlsServer server(authority.issue(here), [](SSL* connection) {
        SSL_accept(connection);
        const char* const name = SSL_get_servername(connection, TLSEXT_NAMETYPE_host_name);
        const std::string line = std::string(name != nullptr ? name : "none") + '\n';
        SSL_write(connection, line.data(), static_cast<int>(line.size()));
    });
    const auto name_for = [&](const char* host) {
        auto socket = run(connect_tls(host, server.port(), context)).value();
        return run(socket.read_line().within(patience)).value();
    };
    CHECK(name_for("localhost") == "localhost");
    CHECK(name_for("127.0.0.1") == "none");
}

TEST_CASE("a TLS stream is read and written at once and a cancelled read loses nothing") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    const TlsServer server(authority.issue(here), echo_all);
    SchedulerGroup writer(1);
    run_for_real([&]() -> Task<> {
        auto socket = (co_await connect_tls("127.0.0.1", server.port(), context)).value();
        std::string text(8 << 20, 0);
        for (std::size_t i = 0; i < text.size(); ++i) text[i] = static_cast<char>(i % 251);
        const auto read = [&]() -> Task<std::string> {
            for (;;) {
                auto all = co_await socket.read_exact(text.size()).within(200us);
                if (outcome(all) != Errc::timed_out) co_return std::move(all).value();
            }
        };
        const auto [sent, echoed] = co_await all(on(writer[0], socket.write_all(text)), read());
        CHECK(sent);
        CHECK((echoed == text));
        CHECK(socket.is_clean());

        (co_await socket.write_all("a\nb\n")).value();
        (co_await socket.read_line()).value();
        CHECK_FALSE(socket.is_clean());
        (co_await socket.read_line()).value();
        (co_await socket.write_all("c\n")).value();
        while (socket.is_clean()) co_await sleep(1ms);
        const auto kept = co_await socket.read_line();
        CHECK(kept.value() == "c");

        // Nobody reads the echo, so the server stops reading too.
        const std::string flood(64 << 20, 'x');
        const auto cut = co_await socket.write_all(flood).within(20ms);
        CHECK(outcome(cut) == Errc::timed_out);
        CHECK_FALSE(socket.is_clean());
        socket.close();
        const auto closed = co_await socket.read_line();
        CHECK(outcome(closed) == Errc::closed);
    });
}

TEST_CASE("the end of a TLS stream is told from a hang-up and neither raises SIGPIPE") {
    const bool says_goodbye = GENERATE(false, true);
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    const TlsServer server(authority.issue(here), [&](SSL* connection) {
        SSL_accept(connection);
        if (says_goodbye) SSL_shutdown(connection);
    });
    run_for_real([&]() -> Task<> {
        auto socket = (co_await connect_tls("127.0.0.1", server.port(), context)).value();
        while (socket.is_clean()) co_await sleep(1ms);
        const auto line = co_await socket.read_line();
        CHECK(line.error().message() ==
              (says_goodbye ? "end of stream" : "unexpected eof while reading"));
        for (Result<void> sent; sent;) sent = co_await socket.write_all("anyone?");
    });
}

TEST_CASE("what was written arrives with its goodbye though the socket is closed at once") {
    const bool has_reader = GENERATE(false, true);
    const bool are_tickets_late = GENERATE(false, true);
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    std::atomic<bool> has_sent_tickets = false;
    std::atomic<bool> is_closed = false;
    std::atomic<std::size_t> received = 0;
    std::atomic<int> ending = -1;
    const TlsServer server(authority.issue(here), [&](SSL* connection) {
        if (are_tickets_late) SSL_set_num_tickets(connection, 0);
        SSL_accept(connection);
        has_sent_tickets = true;
        is_closed.wait(false);
        if (are_tickets_late) SSL_new_session_ticket(connection), SSL_do_handshake(connection);
        std::array<char, 16384> bytes{};
        int count = 0;
        while ((count = SSL_read(connection, bytes.data(), bytes.size())) > 0)
            received += static_cast<std::size_t>(count);
        ending = SSL_get_error(connection, count);
    });
    const std::string text(500'000, 'x');  // more than the server's kernel takes unread
    run_for_real([&]() -> Task<> {
        auto socket = (co_await connect_tls("127.0.0.1", server.port(), context)).value();
        while (!has_sent_tickets) co_await sleep(1ms);
        const auto read = [&]() -> Task<> {
            if (has_reader) static_cast<void>(co_await socket.read_line());
        };
        const auto write = [&]() -> Task<> {
            (co_await socket.write_all(text)).value();
            socket.close();
        };
        co_await all(read(), write());
    });
    is_closed = true;
    is_closed.notify_one();
    REQUIRE(eventually([&] { return ending != -1; }));
    CHECK(received == text.size());
    CHECK(ending == SSL_ERROR_ZERO_RETURN);
}

TEST_CASE("a reply that comes after the close costs nothing that was written") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    std::atomic<bool> is_closed = false;
    std::atomic<std::size_t> received = 0;
    const TlsServer server(authority.issue(here), [&](SSL* connection) {
        SSL_set_max_proto_version(connection, TLS1_2_VERSION);
        SSL_accept(connection);
        is_closed.wait(false);
        SSL_write(connection, "busy\n", 5);
        std::array<char, 16384> bytes{};
        std::size_t total = 0;
        for (int count = 0; (count = SSL_read(connection, bytes.data(), bytes.size())) > 0;)
            total += static_cast<std::size_t>(count);
        received = total + 1;
    });
    auto socket = run(connect_tls("127.0.0.1", server.port(), context)).value();
    run(socket.write_all(std::string(500'000, 'x'))).value();
    socket.close();
    is_closed = true;
    is_closed.notify_one();
    REQUIRE(eventually([&] { return received > 0; }));
    CHECK(received - 1 == 500'000);
}

TEST_CASE("a server that fails every resumption fails no connection") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    // With no session id context, this is what OpenSSL does.
    const TlsServer server(authority.issue(here), [](SSL* connection) {
        SSL_set_max_proto_version(connection, TLS1_2_VERSION);
        SSL_set_verify(connection, SSL_VERIFY_PEER, nullptr);
        echo_all(connection);
    });
    for (int i = 0; i < 4; ++i)
        CHECK(outcome(run(connect_tls("127.0.0.1", server.port(), context).within(patience))) ==
              success);
}

/// Gives "resumed", "new" or the error. The exchange takes the next session in.
std::string greet(const TlsServer& server, const TlsContext& context) {
    auto socket = run(connect_tls("127.0.0.1", server.port(), context).within(patience));
    if (!socket) return socket.error().message();
    run(socket->write_all("hello\n")).value();
    const auto line = run(socket->read_line().within(patience));
    if (!line) return line.error().message();
    return SSL_session_reused(socket->native_handle()) == 1 ? "resumed" : "new";
}

TEST_CASE("a session is forgotten after a fatal alert") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    int served = 0;
    const TlsServer server(authority.issue(here), [&](SSL* connection) {
        if (++served != 3) return echo_all(connection);
        SSL_accept(connection);
        static_cast<void>(::write(SSL_get_fd(connection), "\x17\x03\x03\x00\x01x", 6));
        echo_all(connection);
    });
    CHECK(greet(server, context) == "new");
    CHECK(greet(server, context) == "resumed");
    CHECK(greet(server, context) != "resumed");
    CHECK(greet(server, context) == "new");
}

TEST_CASE("no session outlives a certificate of its chain") {
    const bool is_the_servers = GENERATE(false, true);
    Authority authority(is_the_servers ? 1h : 3s);
    const TlsContext context({.ca_file = authority.file()});
    const TlsServer server(authority.issue(here, is_the_servers ? 3s : 1h), echo_all);
    std::string last;
    CHECK(eventually([&] {
        std::this_thread::sleep_for(100ms);
        last = greet(server, context);
        return last != "new" && last != "resumed";
    }));
    CHECK(last == "certificate verify failed: certificate has expired");
}

TEST_CASE("a read sends the refusal to renegotiate") {
    Authority authority;
    const TlsContext context({.ca_file = authority.file()});
    const TlsServer server(authority.issue(here), [](SSL* connection) {
        SSL_set_max_proto_version(connection, TLS1_2_VERSION);
        std::array<char, 64> bytes{};
        SSL_accept(connection);
        SSL_read(connection, bytes.data(), bytes.size());
        SSL_renegotiate(connection);
        SSL_do_handshake(connection);
        SSL_peek(connection, bytes.data(), 1);
    });
    CHECK(greet(server, context).ends_with("alert handshake failure"));
}

TEST_CASE("the system's minimum version of TLS is never lowered") {
    const Authority folder;
    const std::string policy = folder.file() + ".cnf";
    for (const auto& [system, lends] :
         {std::pair("TLSv1.3", TLS1_3_VERSION), {"TLSv1", TLS1_2_VERSION}}) {
        std::ofstream(policy) << "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n"
                              << "[c]\nMinProtocol = " << system << '\n';
        CHECK(ending_of({"env", "OPENSSL_CONF=" + policy, LEND_TEST_TLS_EXITING}) ==
              std::to_string(lends) + ", exited with code 0");
    }
}

TEST_CASE("a handshake with a server that is silent or speaks no TLS leaves no descriptor") {
    const TlsContext context({.verify = false});
    run_for_real([&]() -> Task<> {
        auto listener = listen("127.0.0.1", 0).value();
        const auto before = open_descriptors();
        const auto silent = co_await connect_tls("127.0.0.1", listener.port(), context).within(5ms);
        CHECK(outcome(silent) == Errc::timed_out);
        static_cast<void>(co_await listener.accept());

        const auto welcome = [&]() -> Task<Socket> {
            auto client = (co_await listener.accept()).value();
            (co_await client.write_all("220 mail ready\r\n")).value();
            co_return client;
        };
        auto [plain, client] =
            co_await all(connect_tls("127.0.0.1", listener.port(), context), welcome());
        CHECK(plain.error().message() == "wrong version number");
        client.close();
        CHECK(open_descriptors() == before);
    });
}

}  // namespace lend::test::tls_rules
