#pragma once

#include <chrono>
#include <lend/base/support/backoff.hpp>
#include <string>

namespace lend::pg {

struct Notification {
    std::string channel{};
    std::string payload{};
    /// The listener has had to reconnect, and has missed what was sent meanwhile. This one has no
    /// channel and no payload.
    bool is_gap = false;
};

struct ListenerOptions {
    Duration keepalive = std::chrono::seconds(2);  // how often it asks whether the server is there
    Duration timeout = std::chrono::seconds(5);    // for that answer, and to connect
    Duration backoff = detail::Backoff().first;  // the pause before it reconnects; it doubles up to
    Duration max_backoff = detail::Backoff().longest;
};

}  // namespace lend::pg
