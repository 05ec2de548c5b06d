#include <netinet/tcp.h>

#include <array>
#include <string>

#include "support/sockets.hpp"

namespace lend::test::socket_option_rules {

int option(const Socket& socket, int level, int name) {
    int value = -1;
    socklen_t size = sizeof value;
    ::getsockopt(socket.native_handle(), level, name, &value, &size);
    return value;
}

using Settings = std::array<int, 5>;

Settings settings_of(const Socket& socket) {
    return {option(socket, SOL_SOCKET, SO_KEEPALIVE), option(socket, IPPROTO_TCP, TCP_KEEPIDLE),
            option(socket, IPPROTO_TCP, TCP_KEEPINTVL), option(socket, IPPROTO_TCP, TCP_KEEPCNT),
            option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT)};
}

TEST_CASE("socket options reach the kernel from connect and listen and set_options") {
    const SocketOptions options{.keepalive = 30s,
                                .keepalive_interval = 1500ms,
                                .keepalive_probes = 4,
                                .user_timeout = 2500ms};
    const Settings wanted{1, 30, 2, 4, 2500};
    auto listener = listen_with("127.0.0.1", 0, {.accepted = options}).value();
    CHECK(settings_of(run(connect_with("localhost", listener.port(), options)).value()) == wanted);
    CHECK(settings_of(run(listener.accept()).value()) == wanted);

    Socket plain = run(connect("127.0.0.1", listener.port())).value();
    const auto is_plain = [&] { return settings_of(plain) == Settings{1, 30, 10, 3, 0}; };
    CHECK(is_plain());
    auto plain_listener = listen("127.0.0.1", 0).value();
    const Socket client = run(connect("127.0.0.1", plain_listener.port())).value();
    CHECK(settings_of(run(plain_listener.accept()).value()) == settings_of(client));
    plain.set_options(options).value();
    CHECK(settings_of(plain) == wanted);
    plain.set_options({}).value();
    CHECK(is_plain());
    plain.set_options({.keepalive = forever}).value();
    CHECK(settings_of(plain).front() == 0);
    CHECK(outcome(socket_pair().ours.set_options(options)) == std::errc::operation_not_supported);
    plain.close();
    CHECK(outcome(plain.set_options(options)) == Errc::closed);
}

TEST_CASE("a socket option that cannot work is refused by name") {
    using Catch::Matchers::StartsWith;
    ReservedPort port;
    const auto refuses = [&](const SocketOptions& options, const std::string& field) {
        const auto named = StartsWith("lend: SocketOptions::" + field + " must");
        CHECK_THROWS_WITH(connect_with("127.0.0.1", port.port(), options), named);
        CHECK_THROWS_WITH(listen_with("127.0.0.1", 0, {.accepted = options}), named);
    };
    refuses({.keepalive = 0s}, "keepalive");
    refuses({.keepalive = 10h}, "keepalive");
    refuses({.keepalive_interval = forever}, "keepalive_interval");
    refuses({.keepalive_probes = 0}, "keepalive_probes");
    refuses({.keepalive_probes = 128}, "keepalive_probes");
    refuses({.user_timeout = -1s}, "user_timeout");
    refuses({.user_timeout = 600h}, "user_timeout");
    CHECK(listen_with("127.0.0.1", 0, {.accepted = {9h, 9h, 127, 576h}}).has_value());
}

TEST_CASE("listeners share a port only if all ask to") {
    const auto first = listen_with("127.0.0.1", 0, {.reuse_port = true}).value();
    CHECK(outcome(listen_with("127.0.0.1", first.port(), {.reuse_port = true})) == success);
    CHECK(outcome(listen("127.0.0.1", first.port())) == std::errc::address_in_use);
}

TEST_CASE("an IPv6-only listener takes no IPv4 address") {
    CHECK(outcome(listen_with("127.0.0.1", 0, {.ipv6_only = true})) == success);
    const auto both = listen_with("::ffff:127.0.0.1", 0, {.ipv6_only = false});
    if (outcome(both) == std::errc::address_family_not_supported) {
        WARN("No IPv6 to test");
        return;
    }
    CHECK(outcome(run(connect("127.0.0.1", both.value().port()))) == success);
    CHECK(outcome(listen_with("::ffff:127.0.0.1", 0, {.ipv6_only = true})) ==
          std::errc::invalid_argument);
}

}  // namespace lend::test::socket_option_rules
