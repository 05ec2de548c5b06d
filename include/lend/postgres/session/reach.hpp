#pragma once

#include <lend/base/support/words.hpp>
#include <lend/postgres/session/first_words.hpp>
#include <string_view>

namespace lend::detail::pq {

/// How far a statement reaches, as far as its text shows. Each asks for more care than the last.
enum class Reach : unsigned char {
    rows,         // it reads or writes them
    sequences,    // it reads the last values that its session has drawn
    transaction,  // it sets or locks something until its transaction ends
    session,      // it may leave something behind, which a reset would undo
    connection,   // it is meant to, so no pipeline takes it
    protocol,     // it begins or ends a transaction, or a COPY, so no batch takes it either
};

/// For the text that follows the name of `set_config`: whether its last argument is `true`.
[[nodiscard]] inline bool sets_locally(std::string_view call) noexcept {
    std::size_t depth = 0;
    std::size_t last = 0;
    bool is_quoted = false;
    for (std::size_t i = 0; i < call.size(); ++i) {
        is_quoted = is_quoted != (call[i] == '\'');
        if (is_quoted) continue;
        if (call[i] == '(') ++depth;
        if (call[i] == ',' && depth == 1) last = i + 1;
        if (call[i] == ')' && depth-- <= 1)
            return same_but_for_case(trimmed(call.substr(last, i - last)), "true");
    }
    return false;
}

[[nodiscard]] inline bool mentions(std::string_view sql,
                                   std::initializer_list<std::string_view> names) noexcept {
    return std::ranges::any_of(names, [sql](std::string_view name) {
        std::string_view rest = sql;
        return skip_past(rest, name);
    });
}

/// Whether a query names one of the server's own ways to change a session.
[[nodiscard]] inline bool mentions_session(std::string_view sql) noexcept {
    for (std::string_view rest = sql; skip_past(rest, "set_config");) {
        if (!sets_locally(rest)) return true;
    }
    for (std::string_view rest = sql; skip_past(rest, "into");) {
        if (begins_with(rest, {"temp", "temporary", "local", "global"})) return true;
    }
    return mentions(sql, {"advisory_lock", "pg_temp", "pg_settings", "setseed"});
}

[[nodiscard]] inline Reach reach_of(const std::string_view sql) noexcept {
    std::string_view rest = sql;
    const std::string_view first = take_word(rest);
    // A query in brackets has no first word.
    if (is_one_of(first, {"select", "insert", "update", "delete", "merge", "with", "values",
                          "table", "show", "notify", ""}))
        return mentions_session(sql)                   ? Reach::session
               : mentions(sql, {"lastval", "currval"}) ? Reach::sequences
                                                       : Reach::rows;
    if (commits(sql) || is_one_of(first, {"begin", "start", "rollback", "abort", "copy"}))
        return Reach::protocol;
    if (same_but_for_case(first, "lock") ||
        (same_but_for_case(first, "set") &&
         begins_with(rest, {"local", "transaction", "constraints"})))
        return Reach::transaction;
    return is_one_of(first, {"set", "reset", "discard", "listen", "unlisten", "prepare",
                             "deallocate", "declare", "savepoint", "release", "load"})
               ? Reach::connection
               : Reach::session;
}

}  // namespace lend::detail::pq
