#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <lend/base/support/words.hpp>
#include <lend/postgres/libpq/libpq.hpp>
#include <string_view>

// What a statement's first words, or the tag of its answer, say of it.

namespace lend::detail::pq {

[[nodiscard]] constexpr bool is_blank(char letter) noexcept {
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

/// Drops blanks and comments, which nest, from the front of `sql`, and perhaps empty statements.
inline void skip_to_word(std::string_view& sql, bool past_semicolons = true) noexcept {
    for (std::size_t depth = 0; !sql.empty();) {
        if (sql.starts_with("/*") || (depth > 0 && sql.starts_with("*/"))) {
            sql.front() == '/' ? ++depth : --depth;
            sql.remove_prefix(2);
        } else if (depth > 0 || is_blank(sql.front()) || (past_semicolons && sql.front() == ';')) {
            sql.remove_prefix(1);
        } else if (sql.starts_with("--")) {
            sql.remove_prefix(std::min(sql.find_first_of("\r\n"), sql.size()));
        } else {
            return;
        }
    }
}

[[nodiscard]] inline std::string_view take_word(std::string_view& sql) noexcept {
    skip_to_word(sql);
    const auto ends_word = [](char letter) {
        return letter < 'A' && (is_blank(letter) || std::string_view(";/-'$(\"*").find(letter) !=
                                                        std::string_view::npos);
    };
    const std::string_view word(sql.begin(), std::ranges::find_if(sql, ends_word));
    sql.remove_prefix(word.size());
    return word;
}

/// Whether it commits a transaction, or is the first phase of a two-phase commit. The server
/// answers a commit that it has rolled back just as it answers a ROLLBACK.
[[nodiscard]] inline bool commits(std::string_view sql) noexcept {
    const std::string_view first = take_word(sql);
    if (same_but_for_case(first, "prepare"))
        return same_but_for_case(take_word(sql), "transaction");
    return same_but_for_case(first, "commit") || same_but_for_case(first, "end");
}

[[nodiscard]] inline bool begins_with(std::string_view sql,
                                      std::initializer_list<std::string_view> words) noexcept {
    return is_one_of(take_word(sql), words);
}

/// Even a SELECT may, through a function.
[[nodiscard]] inline bool may_store(std::string_view sql) noexcept {
    return !begins_with(sql, {"begin", "start", "set", "show"});
}

/// Whether it may have stored something though it has failed.
[[nodiscard]] inline bool may_commit_inside(std::string_view sql) noexcept {
    return begins_with(sql, {"call", "do"});
}

/// Whether it may hold a literal or a name that the session's settings give a meaning.
[[nodiscard]] inline bool has_dialect(std::string_view sql) noexcept {
    for (std::size_t i = 0; i < sql.size(); ++i) {
        const bool is_parameter = i + 1 < sql.size() && sql[i + 1] >= '0' && sql[i + 1] <= '9';
        if (sql[i] == '\'' || (sql[i] == '$' && !is_parameter) || (sql[i] & 0x80) != 0) return true;
    }
    return false;
}

/// Whether the statement that got this answer, if any, may have made, changed or dropped an object.
/// The tag of CREATE TABLE AS is SELECT.
[[nodiscard]] inline bool may_redefine(PGresult* answer) noexcept {
    if (answer == nullptr) return false;
    const std::string_view tag = PQcmdStatus(answer);
    if (PQresultStatus(answer) == PGRES_TUPLES_OK) return tag == "CALL";
    return tag != "PREPARE TRANSACTION" &&
           begins_with(tag, {"create", "alter", "drop", "select", "do", "call", "prepare",
                             "deallocate", "discard"});
}

}  // namespace lend::detail::pq
