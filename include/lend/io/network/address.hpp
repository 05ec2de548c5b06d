#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <lend/base/errc.hpp>
#include <lend/base/platform/descriptor.hpp>
#include <lend/base/result.hpp>
#include <lend/base/support/on_exit.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace lend::detail {

/// The errors of `getaddrinfo`, which are negative, and ours about a host or a port.
class AddressCategory final : public std::error_category {
public:
    static constexpr const char* singleton_name = "lend.address";
    static constexpr int bad_host = 1;
    static constexpr int bad_port = 2;

    [[nodiscard]] const char* name() const noexcept override { return singleton_name; }

    [[nodiscard]] std::string message(int value) const override {
        if (value == bad_host) return "the host is not a name or an IP address";
        if (value == bad_port) return "the port is out of range";
        return ::gai_strerror(value);
    }

    [[nodiscard]] std::error_condition default_error_condition(int value) const noexcept override {
        if (value == bad_host || value == bad_port) return std::errc::invalid_argument;
        return {value, *this};
    }
};

[[nodiscard]] inline std::error_code address_error(int value) noexcept {
    return {value, process_wide<AddressCategory>()};
}

/// An IPv4 or IPv6 address with a port.
struct Address {
    [[nodiscard]] int family() const noexcept { return storage.sin6_family; }
    [[nodiscard]] int port() const noexcept { return ntohs(storage.sin6_port); }
    [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage); }

    [[nodiscard]] Address with_port(int number) const noexcept {
        Address other = *this;
        other.storage.sin6_port = htons(static_cast<std::uint16_t>(number));
        return other;
    }

    sockaddr_in6 storage{};  // its family and port lie where an IPv4 address has them too
    socklen_t size = sizeof storage;
};

using Addresses = std::vector<Address>;

/// In the system's order of preference, with no port. Unless `flags` has `AI_NUMERICHOST`, it may
/// block for as long as the system's resolver does.
[[nodiscard]] inline Result<Addresses> addresses_of(const std::string& host, int flags = 0) {
    addrinfo hints{};
    hints.ai_flags = flags;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* list = nullptr;
    const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &list);
    if (status != 0) return fail(status == EAI_SYSTEM ? last_os_error() : address_error(status));
    const OnExit freeing([list] { ::freeaddrinfo(list); });
    Addresses addresses;
    for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
        Address& address = addresses.emplace_back();
        address.size = std::min(address.size, entry->ai_addrlen);
        std::memcpy(&address.storage, entry->ai_addr, address.size);
    }
    return addresses;
}

/// The host, if it and the port are fit to be looked up. An IPv6 address may stand in brackets.
[[nodiscard]] inline Result<std::string> checked_host(std::string_view host, int port,
                                                      int lowest_port) {
    if (port < lowest_port || port > 65535) return fail(address_error(AddressCategory::bad_port));
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    bool valid = !host.empty() && host.size() <= 254;
    for (const char letter : host) {
        valid = valid && static_cast<unsigned char>(letter) > ' ' && letter != '/';
    }
    // No name has a colon, so "host:port" is refused without a lookup.
    if (valid && host.find(':') != std::string_view::npos) {
        valid = addresses_of(std::string(host), AI_NUMERICHOST).has_value();
    }
    if (!valid) return fail(address_error(AddressCategory::bad_host));
    return std::string(host);
}

[[nodiscard]] inline Result<Descriptor> open_socket(int family) noexcept {
    Descriptor fd(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd) return fail(last_os_error());
    // A request and its reply gain nothing from Nagle's delay. Accepted sockets inherit this.
    const int on = 1;
    if (family != AF_UNIX) ::setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

}  // namespace lend::detail
