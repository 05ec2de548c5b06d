// A program whose global pool says goodbye over TLS after `main`: exiting AUTHORITY PORT.
// With no arguments it prints its minimum version of TLS, which OpenSSL reads once for a process.

#include <lend/pool.hpp>
#include <lend/tls.hpp>

#include <cstdio>
#include <optional>
#include <string>

namespace {

using TlsPool = lend::Pool<lend::TlsSocket>;

/// Older than the first use of OpenSSL, and so destroyed after any handler that this registers.
std::optional<TlsPool> pool;

/// As a client that ends a session over a second connection.
lend::Task<> say_goodbye(int port, lend::TlsContext context) {
    auto second = co_await lend::connect_tls("127.0.0.1", port, context);
    std::puts(second ? "connected" : second.error().message().c_str());
}

}  // namespace

int main(int count, char** arguments) {
    if (count == 1)
        return std::printf("%ld\n",
                           SSL_CTX_get_min_proto_version(lend::TlsContext().native_handle())) < 0;
    const lend::TlsContext context({.ca_file = arguments[1]});
    const int port = std::stoi(arguments[2]);
    pool = TlsPool::of({}, {.open = [=] { return lend::connect_tls("127.0.0.1", port, context); },
                            .close = [=](lend::TlsSocket&) { return say_goodbye(port, context); }});
    pool->acquire().wait().value().give_back();
}
