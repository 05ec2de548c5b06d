#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <lend/io/network/address.hpp>
#include <lend/io/network/lookup.hpp>
#include <lend/io/network/staggered.hpp>
#include <lend/io/readiness.hpp>
#include <lend/io/socket.hpp>
#include <lend/io/socket_options.hpp>
#include <lend/task/sleep.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lend {
namespace detail {

inline Task<Result<Socket>> connect_to(const sockaddr* address, socklen_t size,
                                       SocketOptions options) {
    auto fd = open_socket(address->sa_family);
    if (!fd) co_return fail(fd.error());
    if (address->sa_family != AF_UNIX) {
        if (const auto set = set_options(fd->get(), options); !set) co_return fail(set.error());
    }
    int error = ::connect(fd->get(), address, size) == 0 ? 0 : errno;
    // A Unix listener's backlog is full, and no event will say when it has room.
    while (error == EAGAIN && address->sa_family == AF_UNIX) {
        co_await sleep(std::chrono::milliseconds(1));
        error = ::connect(fd->get(), address, size) == 0 ? 0 : errno;
    }
    if (error == EINPROGRESS) {
        const auto ready = co_await writable(fd->get());
        if (!ready) co_return fail(ready.error());
        socklen_t length = sizeof error;
        ::getsockopt(fd->get(), SOL_SOCKET, SO_ERROR, &error, &length);
    }
    if (error != 0) co_return fail(os_error(error));
    co_return Socket::adopt(fd->release());
}

/// With nobody listening on a local port, the kernel may pick that very port to connect from.
[[nodiscard]] inline bool reaches_itself(int fd) noexcept {
    Address ours;
    Address theirs;
    return ::getsockname(fd, ours.get(), &ours.size) == 0 &&
           ::getpeername(fd, theirs.get(), &theirs.size) == 0 &&
           std::memcmp(&ours.storage, &theirs.storage, sizeof ours.storage) == 0;
}

inline Task<Result<Socket>> connect_to(Address address, SocketOptions options) {
    auto socket = co_await connect_to(address.get(), address.size, options);
    if (!socket || !reaches_itself(socket->native_handle())) co_return socket;
    // A plain close would keep the port from its server for a minute more.
    const linger at_once{1, 0};
    ::setsockopt(socket->native_handle(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    co_return fail(os_error(ECONNREFUSED));
}

/// So a family that is broken as a whole costs one head start, not one for each address.
inline void alternate_families(Addresses& addresses) noexcept {
    for (auto next = addresses.begin() + 1; next != addresses.end(); ++next) {
        const auto differs = [&](const Address& each) {
            return each.family() != next[-1].family();
        };
        const auto other = std::find_if(next, addresses.end(), differs);
        if (other == addresses.end()) return;
        std::rotate(next, other, other + 1);
    }
}

/// A refusal says more than another address family's being out of reach.
[[nodiscard]] inline std::error_code more_telling(const std::error_code& first,
                                                  const std::error_code& second) {
    return first == std::errc::connection_refused ? first : second;
}

inline Task<Result<Socket>> connect_tcp(Result<std::string> host, int port, SocketOptions options) {
    if (!host) co_return fail(host.error());
    auto addresses = co_await Resolver::resolve(*host);
    if (!addresses) co_return fail(addresses.error());
    alternate_families(*addresses);
    const auto attempt = [&](std::size_t i) {
        return connect_to((*addresses)[i].with_port(port), options);
    };
    auto connecting =
        addresses->size() == 1
            ? attempt(0)
            : Staggered<Socket, std::error_code>::run(
                  addresses->size(), std::chrono::milliseconds(250), attempt, more_telling);
    co_return co_await std::move(connecting);
}

inline Task<Result<Socket>> connect_local(std::string path) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (path.empty() || path.find('\0') != std::string::npos) {
        co_return fail(std::errc::invalid_argument);
    }
    if (path.size() >= sizeof address.sun_path) co_return fail(std::errc::filename_too_long);
    path.copy(address.sun_path, path.size());
    co_return co_await connect_to(reinterpret_cast<const sockaddr*>(&address), sizeof address, {});
}

}  // namespace detail

/// Connects over TCP, with Nagle's delay off. `host` is copied: a name, IPv4 or IPv6. A name is
/// looked up off the loop. Its addresses are tried in order, and one that is silent for 250 ms gets
/// the next beside it.
inline Task<Result<Socket>> connect(std::string_view host, int port) {
    return detail::connect_tcp(detail::checked_host(host, port, 1), port, {});
}

/// The same with options. Throws `std::invalid_argument` naming one that cannot work.
inline Task<Result<Socket>> connect_with(std::string_view host, int port,
                                         const SocketOptions& options) {
    detail::validate(options);
    return detail::connect_tcp(detail::checked_host(host, port, 1), port, options);
}

/// Connects to a Unix socket. `path` is copied, and may have up to 107 bytes.
inline Task<Result<Socket>> connect_unix(std::string_view path) {
    return detail::connect_local(std::string(path));
}

}  // namespace lend
