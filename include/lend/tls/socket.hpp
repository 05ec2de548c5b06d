#pragma once

#include <lend/io/connect.hpp>
#include <lend/io/stream/dial.hpp>
#include <lend/tls/stream/transport.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace lend {

/// A TLS connection to a server, with the calls and the rules of `Socket`. A server that hangs up
/// without ending TLS first gives an error, not the end of the stream.
class TlsSocket : public detail::Stream {
public:
    TlsSocket(TlsSocket&&) noexcept = default;

    TlsSocket& operator=(TlsSocket&& other) noexcept {
        TlsSocket old(std::move(other));
        transport_.swap(old.transport_);
        return *this;
    }

    ~TlsSocket() { close(); }

    /// Null once closed. Use it only while no operation is under way, and not to read or write.
    [[nodiscard]] SSL* native_handle() const noexcept { return transport_ ? tls().ssl() : nullptr; }

    /// As `Socket::set_options`.
    Result<void> set_options(const SocketOptions& options) {
        if (!transport_) return fail(Errc::closed);
        return tls().socket().set_options(options);
    }

    /// As `Socket::close`. If what was written, or the server's session tickets, may still be on
    /// their way, the descriptor is released later, in the background.
    void close() noexcept {
        if (transport_ && tls().end_lone_read()) transport_.reset();
        if (transport_) close_over(tls().socket().native_handle());
    }

private:
    friend Task<Result<TlsSocket>> connect_tls(std::string_view, int, const TlsContext&);

    explicit TlsSocket(std::shared_ptr<detail::TlsTransport> transport) noexcept
        : Stream(std::move(transport)) {}

    static Task<Result<TlsSocket>> open(Result<std::string> host, int port, TlsContext context) {
        // Some servers fail any handshake that offers a session, and nothing has been sent yet.
        for (bool resumes = true;; resumes = false) {
            auto socket = co_await detail::connect_tcp(host, port, {});
            if (!socket) co_return fail(socket.error());
            auto transport = std::make_shared<detail::TlsTransport>(std::move(*socket), context,
                                                                    *host, port, resumes);
            const auto done = co_await transport->shake_hands();
            if (done) co_return TlsSocket(std::move(transport));
            if (!transport->has_offered_session()) co_return fail(done.error());
        }
    }

    [[nodiscard]] detail::TlsTransport& tls() const noexcept {
        return static_cast<detail::TlsTransport&>(*transport_);
    }
};

/// Connects as `connect` does, and shakes hands. The server's certificate must be trusted and name
/// `host`. An earlier session with that host and port is resumed. The arguments are copied.
inline Task<Result<TlsSocket>> connect_tls(std::string_view host, int port,
                                           const TlsContext& context) {
    return TlsSocket::open(detail::checked_host(host, port, 1), port, context);
}

namespace detail {

/// Before the module's static objects, since one may be a pool whose URL asks for TLS.
[[gnu::constructor(200)]] static void offer_default_tls() noexcept {
    process_wide<DefaultTls>().make_dial = [] { return dial_with(TlsContext()); };
}

}  // namespace detail
}  // namespace lend
