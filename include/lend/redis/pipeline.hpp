#pragma once

#include <lend/pool/batcher.hpp>
#include <lend/redis/connection.hpp>
#include <utility>

namespace lend::redis {

/// Sends the commands of many callers back to back, on few connections. It refuses what would
/// change or hold a connection for the others, such as MULTI, WATCH, SELECT, SUBSCRIBE and blocking
/// commands. A copyable, thread-safe handle.
class Pipeline : Batcher<detail::resp::Command, Reply, Error> {
public:
    /// `pool` is a `redis::Pool`, or a `Balancer` of them.
    template <detail::batching::LendsA<Connection> Source>
    explicit Pipeline(Source pool, BatchOptions options = {})
        : Batcher(std::move(pool), &work, options, fewest_leases) {}

    /// As `Connection::command`. It takes the modifiers, and a plain thread may `wait()`.
    template <detail::resp::GivenArgument... Arguments>
    Call<> command(Arguments&&... arguments) const {
        Result<detail::resp::Command> command =
            detail::resp::Command::of<Arguments...>(arguments...);
        if (command && effect_of(*command) != detail::resp::Effect::none) {
            command = fail(Error("a pipeline shares its connection, and refuses " +
                                 name_of(*command) + "; run it on a lease of your own"));
        }
        return call_as(std::move(command));
    }

    using Batcher::stats;

private:
    /// A batch costs Redis little, and most of its time goes to waking the two sides. With more of
    /// them in flight, neither falls asleep.
    static constexpr std::ptrdiff_t fewest_leases = 4;

    static Task<Result<void>> work(Connection& connection, detail::resp::PipelinedBatch& batch) {
        return detail::resp::Session::run_pipelined(session_of(connection), batch);
    }
};

}  // namespace lend::redis
