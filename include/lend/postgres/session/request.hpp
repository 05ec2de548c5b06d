#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lend/postgres/session/parameters.hpp>
#include <lend/postgres/session/reach.hpp>
#include <lend/postgres/session/statement_cache.hpp>
#include <optional>
#include <span>
#include <string>

namespace lend::detail::pq {

/// One statement of a user's, with its values.
struct Command {
    std::string sql;
    Parameters values{};
    Asked asked = Asked::by_nobody;
    Reach reach = Reach::session;  // worked out only for a batch or a pipeline
    bool has_dialect = true;       // worked out only for a `pg::Statement`
};

/// A request is the commands of one query or batch. They succeed or fail together.
using Request = std::span<const Command>;

[[nodiscard]] inline Reach reach_of(Request request) noexcept {
    Reach reach = Reach::rows;
    for (const Command& command : request) reach = std::max(reach, command.reach);
    return reach;
}

/// Why a request cannot be sent, if it cannot. `furthest` is what its commands may reach.
[[nodiscard]] inline std::optional<pg::Error> refusal_of(Request request, Reach furthest) {
    for (const Command& command : request) {
        if (command.values.error() != nullptr) return *command.values.error();
        if (command.sql.find('\0') != std::string::npos)
            return Errors::with_state("22021", "the SQL holds a NUL");
        if (command.sql.size() > Parameters::largest)
            return Errors::with_state("54000", "the SQL is past the limit of 1,023 MiB");
        if (command.reach <= furthest) continue;
        std::string_view sql = command.sql;
        const std::string word(take_word(sql));
        return Errors::with_state("0A000",
                                  furthest == Reach::connection
                                      ? "a batch is one transaction, and cannot hold " + word
                                      : "a pipeline shares its connection, and refuses " + word +
                                            "; run it on a lease of your own");
    }
    return std::nullopt;
}

/// A request on its way, and what has come of it.
struct Trip {
    Request request;
    std::size_t number = 0;  // its sender's
    bool is_pipelined = false;
    // Null unless it may have stored something: a word for it while unanswered, and then "work".
    const char* effect = nullptr;

    // How it was last sent.
    bool is_first = false;  // of its transaction, or in none
    bool opens_transaction = false;
    bool is_commit = false;
    bool has_block = false;          // lend has put it between BEGIN and COMMIT
    std::uint64_t was_prepared = 0;  // a bit for each command; the last stands for all the rest

    // Why it has been sent again.
    int skips = 0;
    std::optional<pg::Error> outdated{};

    [[nodiscard]] bool stands_alone() const noexcept { return is_first && !opens_transaction; }

    /// Whether a stranger's request may follow it with no reset between them.
    [[nodiscard]] bool leaves_nothing() const noexcept {
        return is_pipelined && reach_of(request) < Reach::session;
    }

    [[nodiscard]] static std::uint64_t bit_of(std::size_t command) noexcept {
        return std::uint64_t{1} << std::min<std::size_t>(command, 63);
    }
};

}  // namespace lend::detail::pq
