#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <lend/base/platform/descriptor.hpp>
#include <lend/io/network/address.hpp>
#include <lend/io/readiness.hpp>
#include <lend/io/socket.hpp>
#include <lend/io/socket_options.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lend {

class Listener;

/// Listens on a TCP port; 0 picks a free one. A host that is a name is looked up on this thread,
/// so from a task give an IP address, such as "127.0.0.1", "0.0.0.0" or "::".
[[nodiscard]] inline Result<Listener> listen(std::string_view host, int port);

/// The same with options. Throws `std::invalid_argument` naming one that cannot work.
[[nodiscard]] inline Result<Listener> listen_with(std::string_view host, int port,
                                                  const ListenOptions& options);

class Listener {
public:
    Listener(Listener&&) noexcept = default;

    Listener& operator=(Listener&& other) noexcept {
        Listener old(std::move(other));
        fd_.swap(old.fd_);
        port_ = old.port_;
        return *this;
    }

    /// An accept under way gives `closed`.
    ~Listener() {
        if (fd_.use_count() > 1) ::shutdown(fd_->get(), SHUT_RDWR);
    }

    [[nodiscard]] int port() const noexcept { return port_; }

    /// Cancelled, it leaves the connection waiting for the next accept.
    Task<Result<Socket>> accept() { return accept_on(fd_); }

private:
    friend Result<Listener> listen_with(std::string_view host, int port,
                                        const ListenOptions& options);

    Listener(detail::Descriptor&& fd, int port)
        : fd_(std::make_shared<detail::Descriptor>(std::move(fd))), port_(port) {}

    static Result<Listener> bind(detail::Address address, const ListenOptions& options) {
        auto fd = detail::open_socket(address.family());
        if (!fd) return fail(fd.error());
        // Accepted sockets inherit these.
        if (const auto set = detail::set_options(fd->get(), options.accepted); !set)
            return fail(set.error());
        const bool picks_families = options.ipv6_only.has_value() && address.family() == AF_INET6;
        if (!detail::set_option(fd->get(), SOL_SOCKET, SO_REUSEADDR, 1) ||
            (options.reuse_port && !detail::set_option(fd->get(), SOL_SOCKET, SO_REUSEPORT, 1)) ||
            (picks_families && !detail::set_option(fd->get(), IPPROTO_IPV6, IPV6_V6ONLY,
                                                   *options.ipv6_only ? 1 : 0)) ||
            ::bind(fd->get(), address.get(), address.size) != 0 ||
            ::listen(fd->get(), SOMAXCONN) != 0 ||
            ::getsockname(fd->get(), address.get(), &address.size) != 0) {
            return fail(detail::last_os_error());
        }
        return Listener(std::move(*fd), address.port());
    }

    static Task<Result<Socket>> accept_on(std::shared_ptr<detail::Descriptor> listener) {
        if (!listener) co_return fail(Errc::closed);
        // Made first, so that running out of memory leaves the connection waiting.
        const auto transport = std::make_shared<detail::SocketTransport>();
        for (;;) {
            const int fd =
                ::accept4(listener->get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
            if (fd >= 0) co_return Socket(transport, detail::Descriptor(fd));
            const int error = errno;
            if (error == EINVAL) co_return fail(Errc::closed);
            if (!is_passing(error)) co_return fail(detail::os_error(error));
            const auto ready = co_await readable(listener->get());
            if (!ready) co_return fail(ready.error());
        }
    }

    /// Linux reports a new connection's own trouble from accept; the listener is as good as before.
    static bool is_passing(int error) noexcept {
        for (const int passing : {EAGAIN, EINTR, ECONNABORTED, EPROTO, ENETDOWN, ENETUNREACH,
                                  ENONET, EHOSTDOWN, EHOSTUNREACH, ENOPROTOOPT, EOPNOTSUPP}) {
            if (error == passing) return true;
        }
        return false;
    }

    std::shared_ptr<detail::Descriptor> fd_;
    int port_;
};

inline Result<Listener> listen(std::string_view host, int port) {
    return listen_with(host, port, {});
}

inline Result<Listener> listen_with(std::string_view host, int port, const ListenOptions& options) {
    detail::validate(options.accepted);
    const auto addresses =
        detail::checked_host(host, port, 0).and_then([](const std::string& name) {
            return detail::addresses_of(name);
        });
    if (!addresses) return fail(addresses.error());
    for (auto address = addresses->begin();; ++address) {
        auto listener = Listener::bind(address->with_port(port), options);
        // Falling back from a port in use would leave two servers under one name.
        if (listener || listener.error() == std::errc::address_in_use ||
            address + 1 == addresses->end()) {
            return listener;
        }
    }
}

}  // namespace lend
