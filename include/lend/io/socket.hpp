#pragma once

#include <fcntl.h>

#include <lend/base/platform/descriptor.hpp>
#include <lend/io/socket_options.hpp>
#include <lend/io/stream/socket_transport.hpp>
#include <lend/io/stream/stream.hpp>
#include <memory>
#include <system_error>
#include <utility>

namespace lend {

/// A connected stream socket. It belongs to no scheduler: opened on one, it works on any other.
class Socket : public detail::Stream {
public:
    /// Takes `fd` over and makes it non-blocking. Throws `std::system_error` if it is not open.
    [[nodiscard]] static Socket adopt(int fd) {
        const int flags = ::fcntl(fd, F_GETFL);
        if (flags < 0) throw std::system_error(detail::last_os_error(), "lend: Socket::adopt");
        detail::Descriptor owned(fd);
        if ((flags & O_NONBLOCK) == 0) ::fcntl(fd, F_SETFL, flags | O_NONBLOCK);
        return Socket(std::make_shared<detail::SocketTransport>(), std::move(owned));
    }

    Socket(Socket&&) noexcept = default;

    Socket& operator=(Socket&& other) noexcept {
        Socket old(std::move(other));
        transport_.swap(old.transport_);
        return *this;
    }

    ~Socket() { close(); }

    /// -1 once closed.
    [[nodiscard]] int native_handle() const noexcept {
        return transport_ ? static_cast<const detail::SocketTransport&>(*transport_).fd() : -1;
    }

    /// For a TCP socket. It replaces all earlier options, and throws `std::invalid_argument` naming
    /// one that cannot work.
    Result<void> set_options(const SocketOptions& options) {
        detail::validate(options);
        if (!transport_) return fail(Errc::closed);
        return detail::set_options(native_handle(), options);
    }

    /// Later operations give `closed`. One under way ends as if the peer had hung up, and the
    /// descriptor is released after it.
    void close() noexcept {
        if (transport_) close_over(native_handle());
    }

private:
    friend class Listener;

    Socket(const std::shared_ptr<detail::SocketTransport>& transport,
           detail::Descriptor&& fd) noexcept
        : Stream(transport) {
        transport->attach(std::move(fd));
    }
};

}  // namespace lend
