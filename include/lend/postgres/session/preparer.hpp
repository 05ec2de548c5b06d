#pragma once

#include <cstddef>
#include <lend/postgres/session/first_words.hpp>
#include <lend/postgres/session/statement_cache.hpp>
#include <lend/postgres/session/wire.hpp>
#include <optional>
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
    /// How one statement is to go. With no name, it goes as text.
    struct Way {
        std::string name{};
        std::string key{};  // only if it has yet to be prepared
        Asked asked = Asked::by_nobody;

        [[nodiscard]] bool was_prepared() const noexcept { return !name.empty() && key.empty(); }
    };

    Preparer(Wire& wire, std::size_t statement_cache) noexcept
        : cache(statement_cache), wire_(wire) {}

    /// The session's settings are now those to which each reset returns.
    void note_baseline() { first_dialect_ = dialect(); }

    /// It may make another statement unwanted.
    [[nodiscard]] Way choose(const std::string& sql, const Parameters& values, Asked asked,
                             bool follows_reset) {
        cache.follow_migrations();
        if (!cache.takes(asked)) return {};
        std::string key = (follows_reset ? first_dialect_ : dialect()) + values.signature() + sql;
        if (const std::string* const name = cache.find(key)) return {.name = *name};
        if (!cache.make_room(asked)) return {};
        return {name_for(key), std::move(key), asked};
    }

    void queue(const Way& way, const std::string& sql, const Parameters& values) {
        if (way.name.empty() || cache.unwanted.contains(way.name))
            return wire_.queue(Part::statement, sql.c_str(), values);
        if (!way.was_prepared()) {
            preparing_ = way;
            wire_.queue_prepare(Part::prepare, way.name.c_str(), sql.c_str(), values);
        }
        wire_.queue_prepared(Part::statement, way.name.c_str(), values);
    }

    /// Only outside a transaction, which one that fails would abort. `apart` keeps such a failure
    /// from all else too.
    void queue_deallocations(bool apart) {
        for (const std::string& name : std::exchange(cache.unwanted, {})) {
            wire_.queue(Part::other, ("DEALLOCATE " + name).c_str());
            if (apart) wire_.sync();
        }
    }

    void digest(Answers& answers) {
        std::optional<Way> way = std::exchange(preparing_, {});
        if (way && answers[Part::prepare] == Fate::done)
            cache.add(way->asked, std::move(way->key), way->name);
        if (way && answers[Part::prepare] == Fate::failed && answers.error->sqlstate() == "42P05") {
            // Its DEALLOCATE was cancelled. The statement was skipped, and may go again.
            cache.unwanted.insert(way->name);
            answers[Part::prepare] = Fate::skipped;
        }
        if (!may_redefine(answers.rows.get())) return;
        // The server does not notice that a new table now hides the one that a statement names.
        const std::string_view tag = PQcmdStatus(answers.rows.get());
        tag == "DISCARD ALL" || tag == "DEALLOCATE ALL" ? cache.clear() : cache.forget_all();
    }

    StatementCache cache;

private:
    /// The settings by which the server reads a statement's literals, once and for all.
    [[nodiscard]] std::string dialect() const {
        std::string text;
        for (const char* name : {"TimeZone", "DateStyle", "IntervalStyle", "client_encoding",
                                 "standard_conforming_strings"}) {
            const char* const value = PQparameterStatus(wire_.get(), name);
            text.append(value != nullptr ? value : "") += '\0';
        }
        return text;
    }

    Wire& wire_;
    std::optional<Way> preparing_;
    std::string first_dialect_;
};

}  // namespace lend::detail::pq
