// What a name server and the network can do to a connect. This program stands in for the C library
// in three calls, so that they happen on loopback and nothing leaves the process.

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "support/interposed.hpp"
#include "support/sockets.hpp"

namespace lend::test::network_rules {

std::atomic<bool> name_server_hangs = false;
std::atomic<int> hung_lookups = 0;
std::atomic<int> lookups = 0;
std::atomic<bool> picks_the_servers_port = false;
std::atomic<int> accept_error = 0;
std::mutex tried_mutex;
std::vector<int> tried_families;

/// "127.0.0.2+127.0.0.3.test" has those addresses, with '-' for a colon. A name that starts with
/// "hung" is 127.0.0.1, once the name server answers.
int look_up(std::string name, const addrinfo* hints, addrinfo** list) {
    ++lookups;
    const int hangs = name.starts_with("hung") ? 1 : 0;
    hung_lookups += hangs;
    // A thread's first allocation opens a file for a moment. So a lookup counts until it returns,
    // or the next test would take that descriptor for its own.
    const detail::OnExit done([hangs] { hung_lookups -= hangs; });
    if (hangs == 1) {
        eventually([] { return !name_server_hangs; });
        name = "127.0.0.1";
    }
    std::replace(name.begin(), name.end(), '-', ':');
    std::istringstream addresses(name);
    for (std::string address; std::getline(addresses, address, '+'); list = &(*list)->ai_next) {
        addrinfo numeric = *hints;
        numeric.ai_flags |= AI_NUMERICHOST;
        if (const int status = ::getaddrinfo(address.c_str(), nullptr, &numeric, list))
            return status;
    }
    return 0;
}

/// An address that drops what is sent to it, as a host that is down does: its backlog is full.
class Silent {
public:
    Silent(const char* host, int port) {
        const sockaddr_in address{
            AF_INET, htons(static_cast<std::uint16_t>(port)), {::inet_addr(host)}, {}};
        const int fd = listener_.native_handle();
        REQUIRE(::bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
        REQUIRE(::listen(fd, 0) == 0);
        filler_ = run(connect(host, port));
    }

private:
    Socket listener_ = Socket::adopt(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    Result<Socket> filler_ = fail(Errc::closed);
};

TEST_CASE("a silent address does not hide the next and leaves no descriptor") {
    const auto listener = listen("127.0.0.4", 0).value();
    const Silent first("127.0.0.2", listener.port());
    const Silent second("127.0.0.3", listener.port());
    const auto before = open_descriptors();
    const Stopwatch watch;
    const auto socket =
        run(connect("127.0.0.2+127.0.0.3+127.0.0.4.test", listener.port()).within(patience));
    CHECK(outcome(socket) == success);
    CHECK(watch.elapsed() >= 500ms);  // each had its head start
    CHECK(open_descriptors() == before + 1);

    const auto given_up = run(connect("127.0.0.2+127.0.0.3.test", listener.port()).within(300ms));
    CHECK(outcome(given_up) == Errc::timed_out);
    CHECK(open_descriptors() == before + 1);
}

TEST_CASE("the address families take turns and a refusal is the error") {
    ReservedPort port;
    run(yield());
    tried_families.clear();
    const auto socket =
        run(connect("--ffff-127.0.0.1+--ffff-127.0.0.1+127.0.0.1+127.0.0.1.test", port.port()));
    CHECK(outcome(socket) == std::errc::connection_refused);
    if (tried_families.size() == 2) {
        WARN("No IPv6 to test");
        return;
    }
    CHECK(tried_families == std::vector<int>{AF_INET6, AF_INET, AF_INET6, AF_INET});
}

TEST_CASE("a connection that reaches itself is refused and frees the port") {
    const int port = ReservedPort().port();
    picks_the_servers_port = true;
    const auto socket = run(connect("127.0.0.1", port));
    picks_the_servers_port = false;
    CHECK(outcome(socket) == std::errc::connection_refused);
    CHECK(outcome(listen("127.0.0.1", port)) == success);
}

Task<> give_up_on(std::string host, int port) {
    const auto socket = co_await connect(host, port).within(2ms);
    CHECK(outcome(socket) == Errc::timed_out);
}

TEST_CASE("a name that never resolves holds four threads and hides no other") {
    const auto listener = listen("127.0.0.1", 0).value();
    name_server_hangs = true;
    lookups = 0;
    for (int i = 0; i < 100 || hung_lookups < 4; ++i) run(give_up_on("hung.test", listener.port()));
    CHECK(lookups == 4);
    CHECK(outcome(run(connect("127.0.0.1.test", listener.port()))) == success);

    // These came later than every running lookup, so they share a new one.
    std::vector<Task<Result<Socket>>> callers;
    while (callers.size() < 20) callers.push_back(connect("hung.test", listener.port()));
    const auto ends =
        run(all(all(std::move(callers)), after(1ms, [] { name_server_hangs = false; })));
    for (const auto& socket : std::get<0>(ends)) CHECK(outcome(socket) == success);
    CHECK(lookups == 6);
    CHECK(eventually([] { return hung_lookups == 0; }));
}

TEST_CASE("many names that never resolve hold 64 threads and those given up are never asked") {
    ReservedPort port;
    name_server_hangs = true;
    lookups = 0;
    for (int i = 0; i < 100 || hung_lookups < 64; ++i) {
        run(give_up_on("hung" + std::to_string(i) + ".test", port.port()));
    }
    run(give_up_on("hung.test", port.port()));
    name_server_hangs = false;
    CHECK(eventually([] { return hung_lookups == 0; }));
    CHECK(lookups == 64);
}

TEST_CASE("accept goes on after an error that is the new connection's own") {
    auto listener = listen("127.0.0.1", 0).value();
    accept_error = GENERATE(EOPNOTSUPP, ECONNABORTED);
    const auto ends = run(all(listener.accept(), connect("127.0.0.1", listener.port())));
    CHECK(outcome(std::get<0>(ends)) == success);
    CHECK(accept_error == 0);
}

}  // namespace lend::test::network_rules

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* host, const char* port, const addrinfo* hints,
                           addrinfo** list) {
    const std::string_view name = host != nullptr ? host : "";
    if (name.ends_with(".test") && (hints->ai_flags & AI_NUMERICHOST) == 0) {
        return lend::test::network_rules::look_up(std::string(name.substr(0, name.size() - 5)),
                                                  hints, list);
    }
    return lend::test::original<decltype(getaddrinfo)>("getaddrinfo")(host, port, hints, list);
}

extern "C" int connect(int fd, const sockaddr* address, socklen_t size) {
    namespace rules = lend::test::network_rules;
    if (rules::picks_the_servers_port && ::bind(fd, address, size) != 0) return -1;
    {
        const std::lock_guard guard(rules::tried_mutex);
        rules::tried_families.push_back(address->sa_family);
    }
    return lend::test::original<int(int, const sockaddr*, socklen_t)>("connect")(fd, address, size);
}

extern "C" int accept4(int fd, sockaddr* address, socklen_t* size, int flags) {
    errno = lend::test::network_rules::accept_error.exchange(0);
    if (errno != 0) return -1;
    return lend::test::original<decltype(accept4)>("accept4")(fd, address, size, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
