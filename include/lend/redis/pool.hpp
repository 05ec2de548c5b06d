#pragma once

#include <lend/pool/pool.hpp>
#include <lend/redis/connection.hpp>
#include <string_view>
#include <utility>

namespace lend {
namespace redis {

using Pool = lend::Pool<Connection, Error>;

}  // namespace redis

namespace detail::resp {

inline Task<bool> ping(redis::Connection& connection) {
    const Answer pong = co_await connection.command("PING");
    co_return shows_life(pong);
}

/// A connection knows whether it is fit for more, however its lease has ended. So all that the
/// `reset` does is let `is_clean` decide.
struct NoReset {
    using Brief = void;
    bool operator()(redis::Connection&) const noexcept { return true; }
};

[[nodiscard]] inline redis::Pool pool_of(Server server, PoolOptions options) {
    options.reset_unsettled = true;
    return redis::Pool::of(std::move(options),
                           {.open = [server = std::move(server)] { return Server::open(server); },
                            .check = ping,
                            .reset = NoReset()});
}

}  // namespace detail::resp

namespace redis {

/// A pool that needs no hook. `url` is "redis://user:password@host:port/database", of which any
/// part may be left out. "rediss://" needs <lend/tls.hpp>. Throws `std::invalid_argument` naming
/// the part that is wrong.
[[nodiscard]] inline Pool pool(std::string_view url, PoolOptions options = {}) {
    return detail::resp::pool_of({url, nullptr}, std::move(options));
}

/// The same for "rediss://", with a `TlsContext` that says whom to trust.
template <detail::resp::TlsSettings Context>
[[nodiscard]] Pool pool(std::string_view url, PoolOptions options, const Context& tls) {
    return detail::resp::pool_of({url, detail::dial_with(tls)}, std::move(options));
}

}  // namespace redis
}  // namespace lend
