#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "support/simulate.hpp"
#include "support/sockets.hpp"

namespace lend::test::connect_rules {

bool has_ipv6_loopback() {
    Socket probe = Socket::adopt(::socket(AF_INET6, SOCK_STREAM, 0));
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    address.sin6_addr = in6addr_loopback;
    return ::bind(probe.native_handle(), reinterpret_cast<sockaddr*>(&address), sizeof address) ==
           0;
}

/// A listening Unix socket in a directory of its own.
class UnixServer {
public:
    UnixServer() {
        REQUIRE(::mkdtemp(directory_.data()) != nullptr);
        sockaddr_un address{};
        address.sun_family = AF_UNIX;
        path().copy(address.sun_path, sizeof address.sun_path - 1);
        const int descriptor = socket_.native_handle();
        REQUIRE(::bind(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
        REQUIRE(::listen(descriptor, 8) == 0);
    }
    ~UnixServer() {
        std::error_code ignored;
        std::filesystem::remove_all(directory_, ignored);
    }

    [[nodiscard]] std::string path() const { return directory_ + "/socket"; }
    Socket accept() { return Socket::adopt(::accept(socket_.native_handle(), nullptr, nullptr)); }

private:
    std::string directory_ = std::filesystem::temp_directory_path() / "lend-XXXXXX";
    Socket socket_ = Socket::adopt(::socket(AF_UNIX, SOCK_STREAM, 0));
};

void connect_and_greet(const std::string& address, const std::string& host) {
    run_for_real([&]() -> Task<> {
        auto listener = listen(address, 0).value();
        auto [server, client] = co_await all(listener.accept(), connect(host, listener.port()));
        (co_await client.value().write_all("hello\n")).value();
        const auto line = co_await server.value().read_line();
        CHECK(line.value() == "hello");
    });
}

TEST_CASE("connect reaches a listener by IPv4 address or name") {
    connect_and_greet("127.0.0.1", GENERATE(as<std::string>(), "127.0.0.1", "localhost"));
}

TEST_CASE("connect reaches a listener by IPv6 address") {
    if (has_ipv6_loopback()) return connect_and_greet("::1", "::1");
    WARN("No IPv6 to test");
}

TEST_CASE("both ends of a connection have no Nagle delay and close on exec") {
    auto listener = listen("127.0.0.1", 0).value();
    auto [server, client] = run(all(listener.accept(), connect("127.0.0.1", listener.port())));

    for (const int descriptor : {server.value().native_handle(), client.value().native_handle()}) {
        int no_delay = 0;
        socklen_t size = sizeof no_delay;
        ::getsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
        CHECK(no_delay != 0);
        CHECK(::fcntl(descriptor, F_GETFD) == FD_CLOEXEC);
    }
}

TEST_CASE("connect copies its host") {
    auto listener = listen("127.0.0.1", 0).value();
    std::string host = "127.0.0.1";
    auto connecting = connect(host, listener.port());
    std::fill(host.begin(), host.end(), '\0');

    const auto socket = run(std::move(connecting));
    CHECK(outcome(socket) == success);
}

TEST_CASE("a refused connection is an error and leaks no descriptor") {
    const ReservedPort dead;
    run(sleep(1ms));
    const auto before = open_descriptors();

    CHECK(outcome(run(connect("127.0.0.1", dead.port()))) == std::errc::connection_refused);
    CHECK(open_descriptors() == before);
}

TEST_CASE("a port out of range or a malformed host is refused, not cut down to a valid one") {
    auto listener = listen("127.0.0.1", 0).value();
    const int port = listener.port();
    const std::string with_null("127.0.0.1\0x", 11);

    CHECK_FALSE(run(connect("127.0.0.1", port + 65536)));
    CHECK_FALSE(run(connect("127.0.0.1", port - 65536)));
    CHECK_FALSE(run(connect(with_null, port)));
    CHECK_FALSE(run(connect("", port)));
    CHECK_FALSE(listen("127.0.0.1", 65536));
    CHECK_FALSE(listen("127.0.0.1", -65536));
    CHECK_FALSE(listen(with_null, 0));
}

TEST_CASE("listening on a port in use is an error") {
    auto listener = listen("127.0.0.1", 0).value();
    CHECK(listener.port() > 0);
    CHECK(outcome(listen("127.0.0.1", listener.port())) == std::errc::address_in_use);
}

TEST_CASE("connect_unix reaches a socket by its path") {
    UnixServer server;
    auto client = run(connect_unix(server.path())).value();
    auto accepted = server.accept();
    send_now(accepted, "hello\n");
    CHECK(run(client.read_line()).value() == "hello");
}

TEST_CASE("connect_unix refuses a missing, empty, overlong or malformed path") {
    const UnixServer server;
    CHECK(outcome(run(connect_unix(server.path() + "x"))) == std::errc::no_such_file_or_directory);
    CHECK_FALSE(run(connect_unix("")));
    CHECK_FALSE(run(connect_unix(server.path() + std::string(200, 'x'))));
    CHECK_FALSE(run(connect_unix(server.path() + '\0' + 'x')));
}

TEST_CASE("a name lookup may be cancelled at any moment") {
    run_for_real([]() -> Task<> {
        auto listener = listen("127.0.0.1", 0).value();
        for (int round = 0; round < 40; ++round) {
            const auto socket = co_await connect("localhost", listener.port()).within(5us * round);
            CHECK((socket || socket.error() == Errc::timed_out));
        }
        const auto socket = co_await connect("localhost", listener.port());
        CHECK(outcome(socket) == success);
    });
}

TEST_CASE("I/O works on a simulator") {
    auto listener = listen("127.0.0.1", 0).value();
    Simulator simulator;
    Socket ours = simulator.run(connect("127.0.0.1", listener.port())).value();
    Socket theirs = simulator.run(listener.accept()).value();
    const auto ends = simulator.run(all(ours.read_line(), theirs.write_all("hello\n")));
    CHECK(std::get<0>(ends).value() == "hello");
}

}  // namespace lend::test::connect_rules
