#pragma once

#include <chrono>
#include <cstddef>
#include <lend/io/child/pipes.hpp>
#include <lend/io/child/process_error.hpp>
#include <lend/io/stream/frames.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

// One request to a child, and its reply.

namespace lend::detail {

enum class Framing : unsigned char { line, length };

/// Why a request cannot be sent, if it cannot. A refusal leaves the child as it was.
[[nodiscard]] inline std::error_code refusal_of(const Pipes* pipes, std::string_view request,
                                                Framing framing) {
    if (pipes == nullptr) return Errc::closed;
    if (request.size() > pipes->limit) return Errc::too_large;
    if (framing == Framing::line && request.find('\n') != std::string_view::npos) {
        return process_error(std::errc::invalid_argument, "the request holds a newline");
    }
    if (pipes->writing.spoiled || pipes->reading.spoiled) {
        // The next reply in the pipe would be the earlier request's.
        return process_error(std::errc::state_not_recoverable,
                             "an earlier exchange failed or was abandoned");
    }
    return {};
}

/// A pipe breaks a moment before the exit behind it is seen, and the exit says more.
inline Task<std::error_code> explain_break(Child& child, std::error_code error) {
    if (error != Errc::end_of_stream && error != std::errc::broken_pipe) co_return error;
    const auto exited = co_await child.reaped.raised().within(std::chrono::seconds(1));
    co_return exited ? process_error(std::errc::broken_pipe, child.exit_description()) : error;
}

/// Reads while it writes, so that a child that answers as it reads never blocks on a full pipe.
inline Task<Result<std::string>> exchange(Pipes& pipes, std::string_view unsent, Framing framing) {
    std::optional<Result<std::string>> reply;
    for (;;) {
        const Result<std::size_t> sent = unsent.empty() ? std::size_t{0} : pipes.try_send(unsent);
        if (!sent) co_return fail(sent.error());
        unsent.remove_prefix(*sent);

        if (!reply) {
            reply = framing == Framing::line
                        ? pipes.input.take_line(pipes.limit)
                        : take_frame(pipes.input, pipes.limit, pipes.region.bytes());
        } else if (pipes.input.size() > pipes.limit) {
            co_return fail(Errc::too_large);
        }
        if (reply && (unsent.empty() || !*reply)) co_return std::move(*reply);

        std::optional<Result<std::size_t>> received;
        if (unsent.empty()) {
            received = co_await pipes.receive(pipes.input.room());
        } else {
            const auto ready =
                co_await race(pipes.receive(pipes.input.room()), pipes.room_to_send());
            received = std::get<0>(ready);
            const auto& room = std::get<1>(ready);
            if (!received && !*room) co_return fail(room->error());
        }
        if (!received) continue;
        if (!*received) co_return fail(received->error());
        if (**received == 0) co_return fail(Errc::end_of_stream);
        pipes.input.arrived(**received);
    }
}

inline Task<Result<std::string>> call_child(std::shared_ptr<Pipes> pipes, std::string request,
                                            Framing framing, std::error_code refusal) {
    if (!refusal) refusal = refusal_of(pipes.get(), request, framing);
    if (refusal) co_return fail(refusal);
    SideGuard reading(pipes.get(), &Transport::reading);
    if (reading.refusal()) co_return fail(reading.refusal());
    // Held to the end: a call that does not get its reply leaves the child unclean for good.
    SideGuard writing(pipes.get(), &Transport::writing);
    if (writing.refusal()) {
        reading.succeed();  // nothing was sent or read
        co_return fail(writing.refusal());
    }

    if (framing == Framing::line) {
        request += '\n';
    } else {
        request = make_frame(std::move(request), pipes->region.bytes());
    }
    auto reply = co_await exchange(*pipes, request, framing);
    if (!reply) {
        const std::error_code cause = co_await explain_break(*pipes->child, reply.error());
        co_return fail(cause);
    }
    reading.succeed();
    writing.succeed();
    co_return reply;
}

}  // namespace lend::detail
