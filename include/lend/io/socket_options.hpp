#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <chrono>
#include <cstddef>
#include <lend/base/duration.hpp>
#include <lend/base/result.hpp>
#include <lend/base/support/validate.hpp>
#include <optional>

namespace lend {

/// How a TCP socket notices a peer that has vanished without a word.
struct SocketOptions {
    /// Probes a connection that has been silent this long. Whole seconds, rounded up; at most 9
    /// hours.
    Duration keepalive = std::chrono::seconds(30);
    Duration keepalive_interval = std::chrono::seconds(10);  // between probes; likewise
    std::ptrdiff_t keepalive_probes = 3;  // unanswered ones that end the connection; 1 to 127
    /// Ends a connection whose bytes or probes go unacknowledged this long. At most 24 days.
    Duration user_timeout = forever;
};

struct ListenOptions {
    /// Lets several listeners that all set it share a port. The kernel spreads connections over
    /// them.
    bool reuse_port = false;
    /// Whether an IPv6 listener refuses IPv4. Unset, the system decides.
    std::optional<bool> ipv6_only{};
    SocketOptions accepted{};
};

namespace detail {

/// Throws `std::invalid_argument` naming the first field that cannot work.
inline void validate(const SocketOptions& options) {
    const Duration longest_silence = std::chrono::hours(9);
    const Validator field("SocketOptions");
    field.positive("keepalive", options.keepalive);
    field.require("keepalive", options.keepalive <= longest_silence || options.keepalive == forever,
                  "must be at most 9 hours, or lend::forever");
    field.require(
        "keepalive_interval",
        options.keepalive_interval > Duration() && options.keepalive_interval <= longest_silence,
        "must be above zero and at most 9 hours");
    field.at_least("keepalive_probes", options.keepalive_probes, 1);
    field.at_most("keepalive_probes", options.keepalive_probes, 127);
    field.positive("user_timeout", options.user_timeout);
    field.require(
        "user_timeout",
        options.user_timeout <= Duration(std::chrono::days(24)) || options.user_timeout == forever,
        "must be at most 24 days, or lend::forever");
}

[[nodiscard]] inline bool set_option(int fd, int level, int name, int value) noexcept {
    return ::setsockopt(fd, level, name, &value, sizeof value) == 0;
}

template <class Unit>
[[nodiscard]] int rounded_up(Duration span) noexcept {
    return span == forever ? 0
                           : static_cast<int>(std::chrono::ceil<Unit>(span.to_chrono()).count());
}

/// `options` must be valid.
[[nodiscard]] inline Result<void> set_options(int fd, const SocketOptions& options) noexcept {
    const auto set_tcp = [fd](int name, int value) {
        return set_option(fd, IPPROTO_TCP, name, value);
    };
    const bool probes = options.keepalive != forever;
    bool set =
        set_tcp(TCP_USER_TIMEOUT, rounded_up<std::chrono::milliseconds>(options.user_timeout));
    if (probes) {
        set =
            set && set_tcp(TCP_KEEPIDLE, rounded_up<std::chrono::seconds>(options.keepalive)) &&
            set_tcp(TCP_KEEPINTVL, rounded_up<std::chrono::seconds>(options.keepalive_interval)) &&
            set_tcp(TCP_KEEPCNT, static_cast<int>(options.keepalive_probes));
    }
    if (set && set_option(fd, SOL_SOCKET, SO_KEEPALIVE, probes ? 1 : 0)) return {};
    return fail(last_os_error());
}

}  // namespace detail
}  // namespace lend
