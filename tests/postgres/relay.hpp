#pragma once

#include <array>
#include <string>
#include <string_view>

#include "postgres/server.hpp"

namespace lend::test::postgres_rules {

/// The network between a test and its server, on the test's own scheduler.
class Relay {
    Listener listener_ = listen("127.0.0.1", 0).value();

public:
    explicit Relay(const Server& server)
        : conninfo(server.conninfo + " port=" + std::to_string(listener_.port())),
          port_(std::stoi(server.value_of("port"))) {}

    Task<> serve() {
        co_await scope([this](Scope& links) -> Task<> {
            for (;;) {
                Socket client = (co_await listener_.accept()).value();
                links.spawn(link(std::move(client), ++links_));
            }
        });
    }

    /// No byte passes, on any link that there is or will be.
    void freeze() { frozen_up_to_ = unlimited; }
    void serve_newcomers() { frozen_up_to_ = links_; }
    void thaw() { frozen_up_to_ = 0; }

    const std::string conninfo;
    /// No answer passes until a client has sent these words.
    std::string hold_answers_until;
    /// The link on which these words are next sent breaks as their answer comes.
    std::string lose_answer_to;

private:
    Task<> link(Socket client, std::ptrdiff_t number) {
        Socket server = (co_await connect("127.0.0.1", port_)).value();
        bool is_doomed = false;
        const auto is_frozen = [&] { return number <= frozen_up_to_; };
        const auto forward = [&](Socket& from, Socket& to) -> Task<> {
            for (std::array<char, 16384> bytes{};;) {
                const std::size_t count = (co_await from.read_some(bytes)).value_or(0);
                const std::string_view text(bytes.data(), count);
                while (is_frozen() || (&from == &server && !hold_answers_until.empty()))
                    co_await sleep(1ms);
                if (count == 0 || (&from == &server && is_doomed)) co_return;
                if (&from == &client) {
                    take(text, hold_answers_until);
                    is_doomed = take(text, lose_answer_to) || is_doomed;
                }
                static_cast<void>(co_await to.write_all(text));
            }
        };
        co_await race(forward(client, server), forward(server, client));
    }

    static bool take(std::string_view text, std::string& words) {
        if (words.empty() || text.find(words) == text.npos) return false;
        words.clear();
        return true;
    }

    const int port_;
    std::ptrdiff_t links_ = 0;
    std::ptrdiff_t frozen_up_to_ = 0;
};

template <class Body>
void with_relay(const Server& server, Body body) {
    Relay relay(server);
    run_for_real([&]() -> Task<> { co_await race(body(relay), relay.serve()); });
}

}  // namespace lend::test::postgres_rules
