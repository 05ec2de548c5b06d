#pragma once

#include <concepts>
#include <lend/pool/batcher.hpp>
#include <lend/postgres/connection.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace lend {
namespace detail::pq {

using PipelineBatcher = Batcher<std::vector<Command>, Results, pg::Error>;

}  // namespace detail::pq

namespace pg {

/// Sends the queries of many callers back to back, on few connections. Each query or batch is a
/// transaction of its own. It refuses what would change or hold a connection for the others, such
/// as BEGIN, SET, LISTEN and COPY. A copyable, thread-safe handle.
class Pipeline : detail::pq::PipelineBatcher {
public:
    /// `pool` is a `pg::Pool`, or a `Balancer` of them.
    template <detail::batching::LendsA<Connection> Source>
    explicit Pipeline(Source pool, BatchOptions options = {})
        : Batcher(std::move(pool), &work, options) {}

    /// As `Connection::query`. It takes the modifiers, and a plain thread may `wait()`.
    template <detail::pq::Sql Sql, class... Values>
    auto query(const Sql& sql, Values&&... values) const {
        return send<detail::pq::AsRows>(
            detail::pq::Commands::in(pg::bind(sql, std::forward<Values>(values)...)));
    }

    /// As `Connection::batch`.
    template <std::same_as<Bound>... Bounds>
    auto batch(Bound first, Bounds... rest) const {
        return send<detail::pq::AsTuple<1 + sizeof...(Bounds)>>(
            detail::pq::Commands::in(std::move(first), std::move(rest)...));
    }

    auto batch(std::vector<Bound> statements) const {
        return send<detail::pq::AsVector>(detail::pq::Commands::in(std::move(statements)));
    }

    using Batcher::stats;

private:
    using Commands = std::vector<detail::pq::Command>;

    static Task<Result<void>> work(Connection& db,
                                   Batch<Commands, detail::pq::Results, Error>& batch) {
        return detail::pq::SharedSession::run_pipelined(detail::pq::Access::session_of(db), batch);
    }

    template <class Show>
    Call<Show> send(Commands commands) const {
        using detail::pq::Reach;
        if (commands.size() == 1 && commands[0].reach == Reach::transaction)
            return call_as<Show>(fail(
                detail::pq::Errors::with_state("0A000",
                                               "a pipeline refuses a lone SET or LOCK, which would "
                                               "end with its statement; put it in a batch")));
        if (auto refusal = refusal_of(commands, Reach::session))
            return call_as<Show>(fail(std::move(*refusal)));
        return call_as<Show>(std::move(commands));
    }
};

}  // namespace pg
}  // namespace lend
