#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <lend/io/socket.hpp>
#include <lend/scheduler/errand.hpp>
#include <lend/task/sleep.hpp>
#include <string>
#include <string_view>
#include <utility>

// Bytes that are unread when a socket is closed, or that arrive later, make the kernel reset the
// connection and drop what it has yet to send. A TLS 1.3 server sends session tickets unasked, so a
// client that only writes must read those before it closes.

LEND_DETAIL_BEGIN_FRAMES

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

/// Until the server hangs up, or its tickets have come and a pause has followed. A socket that
/// `is_deaf` reads as if the server had hung up, and would reset the connection if it stopped
/// writing.
inline Task<> linger(Socket socket, std::string goodbye, Tickets tickets, bool is_deaf) {
    if (!goodbye.empty()) static_cast<void>(co_await socket.write_all(goodbye));
    if (!is_deaf) ::shutdown(socket.native_handle(), SHUT_WR);
    for (int pauses = 0; tickets != Tickets::over && pauses < 20;) {
        const Heard heard = discard_input(socket);
        if (heard == Heard::end && !is_deaf) co_return;
        if (heard == Heard::bytes || is_deaf) tickets = Tickets::arriving;
        pauses = heard == Heard::bytes || tickets == Tickets::to_come ? 0 : pauses + 1;
        co_await sleep(std::chrono::milliseconds(10));
    }
    discard_input(socket);
}

/// Closes `socket` at once if that loses nothing, and otherwise within 10 s. `goodbye` is the part
/// of TLS's own end for which it had no room.
inline void close_gently(Socket socket, std::string_view goodbye, Tickets tickets,
                         bool is_deaf) noexcept try {
    const Heard heard = discard_input(socket);
    if (heard == Heard::bytes && tickets == Tickets::to_come) tickets = Tickets::arriving;
    if (goodbye.empty() && (tickets == Tickets::over || (heard == Heard::end && !is_deaf))) return;
    finish_in_background(linger(std::move(socket), std::string(goodbye), tickets, is_deaf),
                         std::chrono::seconds(10));
} catch (...) {  // NOLINT(bugprone-empty-catch): it is closed at once
}

}  // namespace lend::detail

LEND_DETAIL_END_FRAMES
