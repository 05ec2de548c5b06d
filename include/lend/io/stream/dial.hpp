#pragma once

#include <atomic>
#include <concepts>
#include <lend/base/program/process_wide.hpp>
#include <lend/base/support/function.hpp>
#include <lend/io/stream/stream.hpp>
#include <memory>
#include <string>
#include <utility>

// For a client whose URL decides whether it speaks TLS, and which must not need OpenSSL otherwise.

namespace lend::detail {

using AnyStream = std::shared_ptr<Stream>;

/// Connects to a host and a port.
using Dial = Function<Task<Result<AnyStream>>(const std::string&, int)>;

template <std::derived_from<Stream> S>
Task<Result<AnyStream>> as_any_stream(Task<Result<S>> connecting) {
    Result<S> stream = co_await std::move(connecting);
    if (!stream) co_return fail(stream.error());
    co_return std::make_shared<S>(std::move(*stream));
}

/// `Context` is `TlsContext`.
template <class Context>
[[nodiscard]] Dial dial_with(Context context) {
    return [context](const std::string& host, int port) {
        return as_any_stream(connect_tls(host, port, context));
    };
}

struct DefaultTls {
    static constexpr const char* singleton_name = "default TLS";

    /// Null unless the program includes <lend/tls.hpp>. It trusts the system's authorities.
    std::atomic<Dial (*)()> make_dial{nullptr};
};

}  // namespace lend::detail
