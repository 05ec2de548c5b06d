#pragma once

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <lend/io/socket.hpp>
#include <lend/scheduler/home/errand.hpp>
#include <lend/task/sleep.hpp>
#include <string>
#include <utility>

// Bytes that are unread when a socket is closed, or that arrive later, make the kernel reset the
// connection and drop what it has yet to send. A TLS 1.3 server sends session tickets unasked, so a
// client that only writes must read those before it closes.

namespace lend::detail {

enum class Tickets : unsigned char { to_come, arriving, over };

enum class Heard : unsigned char { nothing, bytes, end };

/// Drops what has arrived, or the first megabyte of it.
inline Heard discard_input(const Socket& socket) noexcept {
    std::array<char, 16384> bytes;
    Heard heard = Heard::nothing;
    for (int round = 0; round < 64; ++round, heard = Heard::bytes) {
        const ssize_t count =
            ::recv(socket.native_handle(), bytes.data(), bytes.size(), MSG_DONTWAIT);
        if (count <= 0) return count < 0 && errno == EAGAIN ? heard : Heard::end;
    }
    return heard;
}

/// Whether the server's kernel has yet to acknowledge something.
[[nodiscard]] inline bool is_sending(const Socket& socket) noexcept {
    int held = 0;
    return ::ioctl(socket.native_handle(), SIOCOUTQ, &held) == 0 && held > 0;
}

/// What may still keep a socket from being closed.
struct Closing {
    std::string goodbye{};  // the part of TLS's own end for which it had no room
    Tickets tickets = Tickets::over;
    bool has_data_to_send = false;
    // It reads as if the server had hung up, and would reset the connection if it stopped writing.
    bool is_deaf = false;
};

/// Until the server hangs up, or it has all that was written and has paused after its tickets.
inline Task<> linger(Socket socket, Closing closing) {
    if (!closing.goodbye.empty()) static_cast<void>(co_await socket.write_all(closing.goodbye));
    if (!closing.is_deaf) ::shutdown(socket.native_handle(), SHUT_WR);
    for (int pauses = 0;; ++pauses) {
        const Heard heard = discard_input(socket);
        if (heard == Heard::end && !closing.is_deaf) co_return;
        if (closing.tickets == Tickets::to_come && (heard == Heard::bytes || closing.is_deaf))
            closing.tickets = Tickets::arriving, pauses = 0;
        if (closing.tickets == Tickets::arriving && pauses >= 20) closing.tickets = Tickets::over;
        if (closing.tickets == Tickets::over && !(closing.has_data_to_send && is_sending(socket)))
            co_return;
        co_await sleep(std::chrono::milliseconds(10));
    }
}

/// Closes `socket` at once if that loses nothing, and otherwise within 10 s.
inline void close_gently(Socket socket, Closing closing) {
    const Heard heard = discard_input(socket);
    if (heard == Heard::bytes && closing.tickets == Tickets::to_come)
        closing.tickets = Tickets::arriving;
    const bool will_hear_no_more = heard == Heard::end && !closing.is_deaf;
    const bool is_over = closing.tickets == Tickets::over && !closing.has_data_to_send;
    if (closing.goodbye.empty() && (is_over || will_hear_no_more)) return;
    finish_in_background(linger(std::move(socket), std::move(closing)), std::chrono::seconds(10));
}

}  // namespace lend::detail
