#pragma once

#include <lend/redis.hpp>

#include <optional>
#include <string>
#include <vector>

#include "support/redis.hpp"
#include "support/tended.hpp"

namespace lend::test::redis_client_rules {

using Words = std::vector<std::string>;

/// A reply as text, or an error behind a "!".
inline std::string shown(const redis::Result<redis::Reply>& reply) {
    if (!reply) return '!' + reply.error().message();
    return reply->get<std::optional<std::string>>().value_or("array").value_or("nil");
}

/// Through a connection or a pipeline.
template <class Client, class... Arguments>
Task<std::string> say(Client& client, Arguments... arguments) {
    const redis::Result<redis::Reply> reply = co_await client.command(arguments...);
    co_return shown(reply);
}

/// What the last of these commands gives to a borrower of their own.
inline Task<std::string> borrow(redis::Pool pool, std::vector<Words> commands) {
    const auto work = [&](redis::Connection& connection) -> Task<redis::Result<redis::Reply>> {
        redis::Result<redis::Reply> reply;
        for (const Words& words : commands) reply = co_await connection.command(words);
        co_return reply;
    };
    const redis::Result<redis::Reply> reply = co_await pool.with(work);
    co_return shown(reply);
}

inline std::string borrow_now(const redis::Pool& pool, std::vector<Words> commands) {
    return run(borrow(pool, std::move(commands)).within(patience)).value();
}

}  // namespace lend::test::redis_client_rules
