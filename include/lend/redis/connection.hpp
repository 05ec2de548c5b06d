#pragma once

#include <array>
#include <concepts>
#include <lend/io/connect.hpp>
#include <lend/pool/work/use.hpp>
#include <lend/redis/protocol/session.hpp>
#include <lend/redis/protocol/url.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend {
namespace detail::resp {
class Server;
}

namespace redis {

class Connection;

/// A command with copies of its words, for `Connection::commands`.
class Bound {
public:
    explicit Bound(Result<detail::resp::Command> command) noexcept : command_(std::move(command)) {}

private:
    friend Connection;

    Result<detail::resp::Command> command_;
};

/// The arguments are as for a command.
template <detail::resp::GivenArgument... Arguments>
[[nodiscard]] Bound bind(Arguments&&... arguments) {
    return Bound(detail::resp::Command::of<Arguments...>(arguments...));
}

/// A connection to Redis that blocks no loop. It belongs to no executor. One task at a time may use
/// it. A command that is cancelled costs the connection.
class Connection {
public:
    Connection(Connection&&) noexcept = default;
    Connection& operator=(Connection&&) noexcept = default;

    /// Each argument is one word, of any bytes: text, a number or a range of `std::byte`. A range
    /// of those is as many words. All are copied. An error of the server's is an error, with its
    /// text.
    template <detail::resp::GivenArgument... Arguments>
    Task<Result<Reply>> command(Arguments&&... arguments) {
        return detail::resp::Session::run<Reply>(
            session_, std::array{detail::resp::Command::of<Arguments...>(arguments...)});
    }

    /// Sends the commands of `bind` in one round trip, and gives the reply to each. The server runs
    /// them all, though one may fail, and then this gives the first error.
    Task<Result<std::vector<Reply>>> commands(std::vector<Bound> all) {
        std::vector<Result<detail::resp::Command>> encoded;
        encoded.reserve(all.size());
        for (Bound& each : all) encoded.push_back(std::move(each.command_));
        return detail::resp::Session::run<std::vector<Reply>>(session_, std::move(encoded));
    }

    template <std::same_as<Bound>... Bounds>
    Task<Result<std::vector<Reply>>> commands(Bound first, Bounds... rest) {
        return detail::resp::Session::run<std::vector<Reply>>(
            session_, std::array{std::move(first.command_), std::move(rest.command_)...});
    }

    /// Whether another borrower could use it: it is not lost, busy, in a MULTI or watching, and is
    /// on the database and the user that it was opened with.
    [[nodiscard]] bool is_clean() const noexcept { return session_ && session_->is_clean(); }

private:
    friend detail::resp::Server;

    /// Null if it was moved from.
    [[nodiscard]] friend const detail::resp::Session::Self& session_of(
        Connection& connection) noexcept {
        return connection.session_;
    }

    explicit Connection(detail::AnyStream stream)
        : session_(std::make_shared<detail::resp::Session>(std::move(stream))) {}

    detail::resp::Session::Self session_;  // its tasks share it
};

}  // namespace redis

template <>
struct detail::Use<redis::Connection> {
    static void opened(redis::Connection& connection) noexcept {
        if (const auto& session = session_of(connection)) session->enter_pool();
    }

    static void begin_work(redis::Connection& connection) noexcept {
        if (const auto& session = session_of(connection)) session->begin_work();
    }

    [[nodiscard]] static const char* end_work(redis::Connection& connection) noexcept {
        const auto& session = session_of(connection);
        return session ? session->end_work() : nullptr;
    }
};

namespace detail::resp {

/// A `TlsContext`, which this header cannot name.
template <class T>
concept TlsSettings = requires(const T& context) { connect_tls(std::string_view(), 0, context); };

/// An ACL may forbid PING, and a server that says so has answered too.
[[nodiscard]] inline bool shows_life(const Answer& pong) noexcept {
    return pong || pong.error().message().starts_with("NOPERM");
}

/// All that it takes to open a connection.
class Server {
public:
    /// Throws `std::invalid_argument`. `tls` is null for the default.
    Server(std::string_view url, Dial tls) : url_(url), tls_(std::move(tls)) {
        if (tls_ && !url_.is_tls)
            throw std::invalid_argument(
                "lend: a TlsContext needs a Redis URL that begins with rediss://");
        if (tls_ || !url_.is_tls) return;
        Dial (*const make_dial)() = process_wide<DefaultTls>().make_dial;
        if (make_dial == nullptr)
            throw std::invalid_argument(
                "lend: for rediss://, include <lend/tls.hpp> and link lend::tls");
        tls_ = make_dial();
    }

    static Task<redis::Result<redis::Connection>> open(Server server) {
        const Url& url = server.url_;
        auto dialling = server.dial();
        Result<AnyStream> stream = co_await std::move(dialling);
        if (!stream) {
            co_return fail(Errors::with_code(
                stream.error(), "could not connect to Redis: " + stream.error().message()));
        }
        redis::Connection connection(std::move(*stream));
        if (!url.password.empty() || !url.user.empty()) {
            auto logging_in = url.user.empty() ? connection.command("AUTH", url.password)
                                               : connection.command("AUTH", url.user, url.password);
            const Answer done = co_await std::move(logging_in);
            if (!done) co_return fail(server.failure_of("AUTH", done.error()));
        }
        if (url.database != 0) {
            const Answer done = co_await connection.command("SELECT", url.database);
            if (!done) co_return fail(server.failure_of("SELECT", done.error()));
        }
        // So a server that wants a password, or is still loading, fails the open and no command.
        const Answer pong = co_await connection.command("PING");
        if (!shows_life(pong)) co_return fail(server.failure_of("PING", pong.error()));
        connection.session_->enter_pool();
        co_return connection;
    }

private:
    [[nodiscard]] Task<Result<AnyStream>> dial() const {
        if (tls_) return tls_(url_.host, url_.port);
        return as_any_stream(url_.path.empty() ? lend::connect(url_.host, url_.port)
                                               : connect_unix(url_.path));
    }

    /// Nothing of the user's is in doubt. A proxy may quote what it was sent.
    [[nodiscard]] redis::Error failure_of(const char* step, const redis::Error& error) const {
        std::string text = error.message();
        if (error.is_outcome_unknown()) text.erase(0, text.find(": ") + 2);
        const std::string secret = one_line(url_.password);
        for (std::size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != text.npos;
             at += 3)
            text.replace(at, secret.size(), "***");
        return Errors::with_code(error.code(), step + (" has failed: " + text));
    }

    Url url_;
    Dial tls_;
};

}  // namespace detail::resp

namespace redis {

/// One connection outside any pool. It throws as `redis::pool` does.
inline Task<Result<Connection>> connect(std::string_view url) {
    return detail::resp::Server::open({url, nullptr});
}

template <detail::resp::TlsSettings Context>
Task<Result<Connection>> connect(std::string_view url, const Context& tls) {
    return detail::resp::Server::open({url, detail::dial_with(tls)});
}

}  // namespace redis
}  // namespace lend
