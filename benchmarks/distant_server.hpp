// A network that takes 1 ms.
#pragma once

#include <lend/lend.hpp>

#include <array>
#include <chrono>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

namespace bench {

/// A relay on a thread of its own, which holds each of a server's answers back for 1 ms.
class DistantServer {
public:
    explicit DistantServer(int servers_port)
        : thread_([this, servers_port](const std::stop_token& token) {
              const auto accept = [&](lend::Scope& links) -> lend::Task<> {
                  for (;;) {
                      auto client = co_await listener_.accept();
                      links.spawn(link(std::move(client).value(), servers_port));
                  }
              };
              static_cast<void>(lend::run(lend::scope(accept).cancel_on(token)));
          }) {}

    [[nodiscard]] int port() const { return listener_.port(); }

private:
    /// Bytes on their way, and when they arrive.
    using Wire = lend::Channel<std::pair<std::chrono::steady_clock::time_point, std::string>>;

    static lend::Task<> link(lend::Socket client, int port) {
        lend::Socket server = (co_await lend::connect("127.0.0.1", port)).value();
        Wire there(lend::unlimited);
        Wire back(lend::unlimited);
        co_await lend::race(take_in(client, there, {}), deliver(there, server),
                            take_in(server, back, std::chrono::milliseconds(1)),
                            deliver(back, client));
    }

    static lend::Task<> take_in(lend::Socket& from, Wire& wire, std::chrono::nanoseconds delay) {
        for (std::array<char, 65536> bytes{};;) {
            const std::size_t count = (co_await from.read_some(bytes)).value_or(0);
            if (count == 0 || !wire.try_send({lend::now() + delay, {bytes.data(), count}}))
                co_return;
        }
    }

    static lend::Task<> deliver(Wire& wire, lend::Socket& to) {
        for (;;) {
            const auto packet = co_await wire.receive();
            co_await lend::sleep(packet.value().first - lend::now());
            static_cast<void>(co_await to.write_all(packet->second));
        }
    }

    lend::Listener listener_ = lend::listen("127.0.0.1", 0).value();
    std::jthread thread_;
};

}  // namespace bench
