#pragma once

#include <cstdint>
#include <lend/postgres/error.hpp>
#include <optional>
#include <string>

namespace lend::detail::pq {

/// How deep a transaction lies: 0 for the outermost, or else the number of its savepoint.
using Level = std::uint64_t;

[[nodiscard]] inline std::string savepoint_of(Level level) {
    return "lend_" + std::to_string(level);
}

/// 0 stands for none.
[[nodiscard]] inline Level outermost(Level owed, Level level) noexcept {
    return owed != 0 && owed < level ? owed : level;
}

/// What a session has yet to tell the server about its user's transactions.
struct Debts {
    bool begin = false;
    std::string begin_sql = "BEGIN";
    /// As a standby's of a serializable one. The BEGIN is then owed to the transaction's end.
    std::optional<pg::Error> refusal_of_begin;
    bool rollback = false;
    // Savepoints, of which the outermost stands for those inside it. A RELEASE cannot be repeated
    // or undone, so nobody waits for one alone: a limit that passed then would leave its fate open.
    Level rollback_to = 0;
    Level release = 0;
};

/// Whether one of lend's own commands has failed only for a limit, or a request to cancel.
[[nodiscard]] inline bool was_cut_short(const pg::Error& error) noexcept {
    return error.sqlstate() == "57014";
}

/// A serialization failure or a deadlock, after which the same transaction may well succeed.
[[nodiscard]] inline bool is_conflict(const pg::Error& error) noexcept {
    return error.sqlstate() == "40001" || error.sqlstate() == "40P01";
}

}  // namespace lend::detail::pq
