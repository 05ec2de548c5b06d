#pragma once

#include <algorithm>
#include <cstddef>
#include <lend/base/support/words.hpp>
#include <lend/postgres/session/first_words.hpp>
#include <string_view>

// What the text of a script, which holds any number of statements, says of it.

namespace lend::detail::pq {

/// The size of the name, keyword or number with which `sql` begins. `others` may be part of it.
[[nodiscard]] inline std::size_t size_of_name(std::string_view sql,
                                              std::string_view others) noexcept {
    const auto ends_name = [others](char letter) {
        const auto code = static_cast<unsigned char>(letter);
        const bool is_letter = code >= 0x80 || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z');
        return !is_letter && (code < '0' || code > '9') && others.find(letter) == others.npos;
    };
    return static_cast<std::size_t>(std::ranges::find_if(sql, ends_name) - sql.begin());
}

/// The size of the name, the quoted text or the sign with which `sql` begins.
[[nodiscard]] inline std::size_t size_of_token(std::string_view sql) noexcept {
    const auto past = [sql](std::string_view end, std::size_t from) {
        return std::min(sql.find(end, from), sql.size() - end.size()) + end.size();
    };
    // A quote that is doubled reads as the end of one text and the start of another.
    if (sql.starts_with('\'') || sql.starts_with('"')) return past(sql.substr(0, 1), 1);
    if (sql.starts_with("E'") || sql.starts_with("e'")) {
        std::size_t size = 2;
        while (size < sql.size() && (sql[size] != '\'' || sql.substr(size, 2) == "''"))
            size += sql[size] == '\\' || sql[size] == '\'' ? 2U : 1U;
        return std::min(size + 1, sql.size());
    }
    if (sql.starts_with('$')) {
        const std::string_view tag = sql.substr(0, size_of_name(sql.substr(1), "_") + 2);
        return tag.size() > 1 && tag.ends_with('$') ? past(tag, tag.size()) : 1;
    }
    return std::max<std::size_t>(size_of_name(sql, "_$"), 1);
}

[[nodiscard]] inline bool rolls_back_all(std::string_view sql) noexcept {
    if (!is_one_of(take_word(sql), {"rollback", "abort"})) return false;
    if (begins_with(sql, {"work", "transaction"})) static_cast<void>(take_word(sql));
    return !begins_with(sql, {"to"});
}

/// Whether any of its statements commits or rolls back a whole transaction.
[[nodiscard]] inline bool ends_transaction(std::string_view script) noexcept {
    bool starts_statement = true;
    bool is_in_routine = false;  // the body after BEGIN ATOMIC has statements, and then an END
    for (std::string_view token;;) {
        skip_to_word(script, false);
        if (script.empty()) return false;
        const bool follows_begin = same_but_for_case(token, "begin");
        token = script.substr(0, size_of_token(script));
        if (starts_statement && token != ";") {
            if (!is_in_routine && (commits(script) || rolls_back_all(script))) return true;
            if (same_but_for_case(token, "end")) is_in_routine = false;
        }
        const bool opens_routine = follows_begin && same_but_for_case(token, "atomic");
        is_in_routine = is_in_routine || opens_routine;
        starts_statement = opens_routine || token == ";";
        script.remove_prefix(token.size());
    }
}

/// The line, from 1, of the character with this number, which the server counts from 1 too.
[[nodiscard]] inline std::size_t line_of(std::string_view script, std::size_t character) noexcept {
    std::size_t line = 1;
    for (const char byte : script) {
        const bool continues_utf8 = (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
        if (!continues_utf8 && character-- <= 1) break;
        if (byte == '\n') ++line;
    }
    return line;
}

}  // namespace lend::detail::pq
