#pragma once

#include <concepts>
#include <functional>
#include <lend/pool/pool.hpp>
#include <lend/postgres/connection.hpp>
#include <lend/task/loop/pick.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace lend {
namespace detail::pq {

/// It learns the baseline here, so that the first borrower need not.
inline Task<pg::Result<pg::Connection>> open_for_pool(std::string conninfo, pg::Options options) {
    pg::Result<pg::Connection> connection = co_await Access::open(std::move(conninfo), options);
    if (!connection) co_return connection;
    Session& session = Access::session_of(*connection)->unshared();
    session.enter_pool();
    co_await session.settle(false);
    if (session.wire().is_lost()) co_return fail(session.wire().loss());
    co_return connection;
}

/// `text` is what a user's callable gave: a string or a `Result` of one, perhaps as an awaitable.
template <class Text>
Task<pg::Result<pg::Connection>> open_with(Text text, pg::Options options) {
    if constexpr (Awaitable<Text>) {
        auto awaited = co_await std::move(text);
        co_return co_await open_with(std::move(awaited), options);
    } else if constexpr (is_result<Text>) {
        if (!text)
            co_return fail(Errors::with_state("08001", "no conninfo: " + text_of(text.error())));
        co_return co_await open_for_pool(std::string(*text), options);
    } else {
        co_return co_await open_for_pool(std::string(text), options);
    }
}

struct ResetHook {
    struct AtOnce {
        bool operator()(pg::Connection& connection, bool is_home_shared) const noexcept {
            // A guest ends too soon for an errand, and no thread is to be started for one.
            Loop* loop = current_loop();
            if (loop == nullptr || loop->is_guest)
                loop = is_home_shared ? background_loop() : nullptr;
            return SharedSession::reset_at_once(Access::session_of(connection), is_whole, loop);
        }

        bool is_whole;
    };

    Task<bool> operator()(pg::Connection& connection) const {
        return SharedSession::reset(Access::session_of(connection), at_once.is_whole);
    }

    AtOnce at_once;
};

template <class... Key, class Source>
[[nodiscard]] Hooks<pg::Connection, pg::Error, Key...> hooks_for(Source source,
                                                                 pg::Options options) {
    Access::validate(options);
    require_callable(source, "pg::hooks");
    return {.open =
                [source = std::move(source), options](const Key&... key) mutable {
                    return open_with(std::invoke(source, key...), options);
                },
            .reusable = &pg::Connection::is_clean,
            .check =
                [](pg::Connection& connection) {
                    return SharedSession::ping(Access::session_of(connection));
                },
            .reset = ResetHook{{options.reset == pg::Reset::session}},
            .close =
                [](pg::Connection& connection) {
                    return SharedSession::await_stopper(Access::session_of(connection));
                }};
}

template <class R, class Key>
std::remove_cvref_t<Key> key_taken_by(const std::function<R(Key)>&);

}  // namespace detail::pq

namespace pg {

using Pool = lend::Pool<Connection, Error>;

/// The hooks of `pg::pool`, to change or to give to a `KeyedPool`. For that, `conninfo` is a
/// callable that takes the key; if it is generic, write `hooks<Key>`.
template <class... Key, class Conninfo>
[[nodiscard]] auto hooks(Conninfo conninfo, Options options = {}) {
    if constexpr (std::convertible_to<Conninfo, std::string_view>) {
        if (detail::is_unset(conninfo)) throw std::invalid_argument("lend: the conninfo is null");
        return detail::pq::hooks_for<Key...>(
            [text = std::string(conninfo)](const Key&...) { return text; }, options);
    } else if constexpr (sizeof...(Key) > 0 || std::invocable<Conninfo&>) {
        return detail::pq::hooks_for<Key...>(std::move(conninfo), options);
    } else {
        using Taken = decltype(detail::pq::key_taken_by(std::function(conninfo)));
        return detail::pq::hooks_for<Taken>(std::move(conninfo), options);
    }
}

/// A pool that needs no further hook. `conninfo` is libpq's, or a callable that gives one for each
/// open. Since a connection knows whether it is fit for more, `reset_unsettled` is always set.
template <class Conninfo>
[[nodiscard]] Pool pool(Conninfo conninfo, PoolOptions pool_options = {}, Options options = {}) {
    pool_options.reset_unsettled = true;
    return Pool::of(std::move(pool_options), hooks(std::move(conninfo), options));
}

}  // namespace pg
}  // namespace lend
