#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <lend/postgres/session/first_words.hpp>
#include <lend/postgres/session/request.hpp>
#include <lend/postgres/session/statement_cache.hpp>
#include <lend/postgres/session/wire.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail::pq {

/// Whether the server has refused a prepared statement before it began to run it. Its text was
/// accepted once, so the schema may have changed since, or someone has deallocated it.
[[nodiscard]] inline bool never_began(const pg::Error& error) {
    const auto field = [&error](int which) { return field_of(error.native_handle(), which); };
    const std::string_view context = field(PG_DIAG_CONTEXT);
    const std::string_view function = field(PG_DIAG_SOURCE_FUNCTION);
    // An error from inside a function has a context. So has a value that its parameter's type will
    // not take; in another language than English, that is only a misfit.
    if (!context.empty()) return context.find("unnamed portal parameter $") != context.npos;
    // Only analysis gives a position. The functions are those that find a changed result, no such
    // statement, and a parameter whose type is gone.
    return !field(PG_DIAG_STATEMENT_POSITION).empty() || function == "RevalidateCachedQuery" ||
           function == "FetchPreparedStatement" || function == "getTypeInputInfo";
}

/// Whether a value or a name did not fit, for which the types that were inferred may be to blame.
[[nodiscard]] inline bool is_misfit(const pg::Error& error) noexcept {
    return error.sqlstate().starts_with("22") || error.sqlstate().starts_with("42") ||
           error.sqlstate() == "XX000";
}

/// Decides whether a statement goes as text, by name, or behind its own prepare, and keeps the
/// cache true to the server.
class Preparer {
public:
    /// How one command is to go, until the next is chosen. With no name, it goes as text.
    struct Way {
        const std::string* name = nullptr;
        bool is_new = false;
    };

    Preparer(Wire& wire, std::size_t statement_cache) noexcept
        : cache(statement_cache), wire_(wire) {}

    /// The session's settings are now those to which each reset returns.
    void note_baseline() { first_dialect_ = dialect(); }

    /// Before some commands that go out together.
    void begin_round(bool follows_reset) {
        cache.follow_migrations();
        follows_reset ? void(dialect_ = first_dialect_) : dialect_.clear();
    }

    /// It may make another statement unwanted.
    [[nodiscard]] Way choose(const Command& command) {
        if (!cache.takes(command.asked)) return {};
        if (const std::string* const name = cache.find(key_of(command))) return {name};
        // A stranger's prepare may yet fail, and this command must not fail with it.
        const bool is_under_way =
            std::ranges::find(preparing_, key_, &Prepare::key) != preparing_.end();
        if (is_under_way || preparing_.size() == most_at_once || !cache.make_room(command.asked))
            return {};
        new_name_ = name_for(key_);
        return {&new_name_, true};
    }

    /// True if it goes by a name that had been prepared before.
    bool queue(Way way, const Command& command) {
        const auto& [sql, values, asked, reach, has_dialect] = command;
        if (way.name == nullptr || cache.unwanted.contains(*way.name))
            return wire_.queue(Part::statement, sql.c_str(), values), false;
        if (way.is_new) {
            preparing_.push_back({*way.name, key_, asked});
            wire_.queue_prepare(Part::prepare, way.name->c_str(), sql.c_str(), values);
        }
        wire_.queue_prepared(Part::statement, way.name->c_str(), values);
        return !way.is_new;
    }

    /// For a command of the latest round.
    void forget(const Command& command) { cache.forget(key_of(command)); }

    /// Only outside a transaction, which one that fails would abort. `apart` keeps such a failure
    /// from all else too.
    void queue_deallocations(bool apart) {
        if (cache.unwanted.empty()) return;
        for (const std::string& name : std::exchange(cache.unwanted, {})) {
            wire_.queue(Part::other, ("DEALLOCATE " + name).c_str());
            if (apart) wire_.sync();
        }
    }

    void digest(Answers& answers) {
        for (const Fate fate : answers.prepares) {
            Prepare& prepare = preparing_.front();
            if (fate == Fate::done)
                cache.add(prepare.asked, std::move(prepare.key), std::move(prepare.name));
            if (fate == Fate::failed && answers.error->sqlstate() == "42P05") {
                // Its DEALLOCATE was cancelled. The statement was skipped, and may go again.
                cache.unwanted.insert(prepare.name);
                answers[Part::prepare] = Fate::skipped;
            }
            preparing_.pop_front();
        }
        for (std::size_t i = 0; i < answers.rows.size(); ++i) {
            if (!may_redefine(answers.rows[i].get())) continue;
            // The server does not notice that a new table now hides the one that a statement names.
            const std::string_view tag = PQcmdStatus(answers.rows[i].get());
            tag == "DISCARD ALL" || tag == "DEALLOCATE ALL" ? cache.clear() : cache.forget_all();
        }
    }

    StatementCache cache;

private:
    struct Prepare {
        std::string name;
        std::string key;
        Asked asked;
    };

    static constexpr std::size_t most_at_once = 32;

    [[nodiscard]] const std::string& key_of(const Command& command) {
        key_.clear();
        if (command.has_dialect) key_ = dialect_.empty() ? dialect_ = dialect() : dialect_;
        command.values.add_signature(key_);
        return key_ += command.sql;
    }

    /// The settings by which the server reads a statement's literals, once and for all.
    [[nodiscard]] std::string dialect() const {
        std::string text;
        for (const char* name : {"TimeZone", "DateStyle", "IntervalStyle", "client_encoding",
                                 "standard_conforming_strings"})
            text.append(wire_.setting(name)) += '\0';
        return text;
    }

    Wire& wire_;
    std::deque<Prepare> preparing_;
    std::string first_dialect_;
    std::string dialect_;  // of this round, once it is needed
    std::string key_;      // of the command that was last chosen for
    std::string new_name_;
};

}  // namespace lend::detail::pq
