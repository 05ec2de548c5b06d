#pragma once

#include <algorithm>
#include <cstddef>
#include <lend/postgres/session/wire.hpp>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend::detail::pq {

/// What a session was like when its `open` had ended, and the commands that make it so again.
///
/// A reset commits by itself, so a statement that follows in its group cannot roll it back.
class Baseline {
public:
    /// The server cannot list the settings that it does not know, such as `app.tenant`. So their
    /// names are looked for in what `open` has sent.
    void note_sent(std::string_view sql, const Parameters& values) {
        const auto keep = [this](std::string_view text) {
            if (sent_.size() + text.size() < std::size_t{64} << 10) sent_.append(text) += ' ';
        };
        keep(sql);
        values.for_each([&](Oid type, const char* text, int length) {
            if (type == types::inferred && text != nullptr && length <= 128) keep(text);
        });
    }

    /// Asks the server. If `open` has done nothing but connect, there is less to ask, and a server
    /// that will not say is taken to have nothing to restore. False if it cannot be known.
    Task<bool> take(Wire& wire, bool has_done_more, bool is_exposed, bool is_proxied) {
        restores_.clear();
        Parameters values;
        if (has_done_more || !is_proxied) values.add(PQuser(wire.get()));
        if (has_done_more) values.add(sent_);
        const std::string& sql = has_done_more ? all_settings
                                 : is_proxied  ? proxys_settings
                                               : listed_settings;
        const Reply settings = co_await wire.ask(sql.c_str(), values);
        if (settings) keep_settings(settings->get());
        if (!settings || !has_done_more) co_return !has_done_more;

        const Reply objects = co_await wire.ask(inventory, Parameters(is_exposed, true));
        if (!objects) co_return false;
        objects_ = objects_in(objects->get());
        for (const auto& [object, detail] : objects_) {
            if (object.first != "table") continue;
            const Reply rows = co_await ask_for_digest(wire, object.second);
            if (!rows) co_return false;
            digests_[object.second] = PQgetvalue(rows->get(), 0, 0);
        }
        sent_ = std::string();
        co_return true;
    }

    [[nodiscard]] bool has_settings() const noexcept { return !restores_.empty(); }

    /// Whether `open` has left prepared statements, temporary objects or advisory locks.
    [[nodiscard]] bool has_objects() const noexcept { return !objects_.empty(); }
    [[nodiscard]] bool has_only_statements() const noexcept {
        return !has("temporary") && !has("table") && !has("lock");
    }

    /// The cheapest reset, which takes all objects with it.
    void queue_wipe(Wire& wire) {
        gentle_resets_ = 0;
        wire.queue(has_settings() ? Part::other : Part::reset, "DISCARD ALL");
        if (!has_settings()) return;
        wire.queue(Part::other, begin);
        for (const Command& each : restores_)
            wire.queue(Part::other, each.sql.c_str(), each.values);
        wire.queue(Part::reset, "COMMIT");
    }

    /// The reset that keeps prepared statements. It fails if a borrower has added one.
    void queue_gentle(Wire& wire) {
        if (gentle_.empty()) gentle_ = gentle_commands(true);
        // It costs more than a small query, so a connection that keeps needing it prepares it.
        const bool prepares = ++gentle_resets_ == resets_before_preparing;
        for (std::size_t i = 0; i < gentle_.size(); ++i) {
            const auto& [sql, values] = gentle_[i];
            const Part part = i + 1 == gentle_.size() ? Part::reset : Part::other;
            if (gentle_resets_ < resets_before_preparing || !may_prepare_) {
                wire.queue(part, sql.c_str(), values);
                continue;
            }
            const std::string name = "lend_reset_" + std::to_string(i);
            if (prepares) wire.queue_prepare(Part::other, name.c_str(), sql.c_str(), values);
            wire.queue_prepared(part, name.c_str(), values);
        }
    }

    /// The server may have lost the gentle reset's own statements, and only a wipe makes sure.
    void distrust_own_statements() noexcept {
        if (has_objects()) may_prepare_ = false;
    }

    /// The reset that keeps the objects of `open`, and then looks at them. False if it has failed,
    /// or a borrower has changed what cannot be put back.
    Task<bool> reset_with_care(Wire& wire) {
        for (const Command& each : gentle_commands(false))
            wire.queue(Part::other, each.sql.c_str(), each.values);
        const Reply listed =
            co_await wire.ask(inventory, Parameters(wire.is_exposed.load(), has("lock")));
        if (!listed) co_return false;
        Objects found = objects_in(listed->get());
        for (const auto& [object, detail] : Objects(found)) {
            if (object.first != "statement" || objects_.contains(object)) continue;
            const Reply dropped = co_await wire.ask(("DEALLOCATE " + object.second).c_str());
            if (dropped) found.erase(object);
        }
        if (found != objects_) co_return false;

        for (const auto& [table, digest] : digests_) {
            Reply rows = co_await ask_for_digest(wire, table);
            if (rows && PQgetvalue(rows->get(), 0, 0) == digest) continue;
            if (!rows || !digest.empty()) co_return false;
            rows = co_await wire.ask(("TRUNCATE " + table).c_str());
            if (!rows) co_return false;
        }
        co_return true;
    }

private:
    struct Command {
        std::string sql;
        Parameters values{};
    };

    /// By kind and name, with whatever tells two of one name apart.
    using Objects = std::map<std::pair<std::string, std::string>, std::string>;

    static constexpr std::size_t resets_before_preparing = 256;

    /// A borrower's own defaults could make a plain BEGIN wait for a safe snapshot.
    static constexpr const char* begin = "BEGIN ISOLATION LEVEL READ COMMITTED";

    // In the order in which to restore them: the encoding of the rest first, and last the role,
    // which may not be allowed to set them. $1 is the user who has logged in.
    static inline const std::string listed_settings = R"(
        SELECT name, setting, (name <> 'client_encoding')::int FROM pg_settings
            WHERE source = 'session' AND left(name, 12) <> 'transaction_'
        UNION ALL SELECT 'session_authorization', session_user::text, 2 WHERE session_user <> $1
        UNION ALL SELECT 'role', current_setting('role'), 3 WHERE current_setting('role') <> 'none'
        ORDER BY 3)";

    // Those that a proxy sets for each client. Any other may be what another client has left
    // behind.
    static inline const std::string proxys_settings = R"(
        SELECT name, setting FROM pg_settings WHERE source = 'session' AND name IN ('client_encoding',
            'application_name', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
        ORDER BY name <> 'client_encoding')";

    // A function that `open` calls may set a name that `open` never spells. $2 is what it has sent.
    static inline const std::string all_settings = R"(
        SELECT name, current_setting(name, true), 1 FROM (
            SELECT DISTINCT lower((regexp_matches(replace(source, '"', ''),
                                   '[[:alpha:]_][[:alnum:]_$]*(?:[.][[:alnum:]_$]+)+', 'g'))[1])
            FROM (SELECT $2::text
                  UNION ALL SELECT pg_get_expr(polqual, polrelid) FROM pg_policy
                  UNION ALL SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                      WHERE adbin::text ~ ':funcid (2077|3294) '  -- current_setting
                  UNION ALL SELECT prosrc FROM pg_proc WHERE oid >= 16384 AND
                      prosrc ~* 'set_config|current_setting|[[:<:]]set[[:space:]][^=]*[.]'
            ) texts(source)
        ) names(name)
        WHERE current_setting(name, true) IS NOT NULL
            AND name NOT IN (SELECT lower(name) FROM pg_settings)
        UNION ALL)" + listed_settings;

    // $1: whether libpq may have been used to prepare. $2: whether to list locks, which is slow.
    static constexpr const char* inventory = R"(
        SELECT 'statement', quote_ident(name), statement FROM pg_prepared_statements
            WHERE from_sql OR ($1 AND left(name, 5) <> 'lend_')
        UNION ALL SELECT CASE relkind WHEN 'r' THEN 'table' ELSE 'temporary' END,
                         coalesce('pg_temp.' || quote_ident(relname), objid::text), objid::text
            FROM pg_depend LEFT JOIN pg_class ON classid = 'pg_class'::regclass AND oid = objid
            WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()
        UNION ALL SELECT 'lock', concat_ws(' ', classid, objid, objsubid, mode), '' FROM pg_locks
            WHERE $2 AND locktype = 'advisory' AND pid = pg_backend_pid())";

    /// The cast fails, with words that say why in the server's log. The last bracket is left open.
    static constexpr const char* unlock_and_check =
        "SELECT pg_advisory_unlock_all(), (SELECT ('lend resets again, for ' || name)::int "
        "FROM pg_prepared_statement() WHERE (from_sql OR name NOT LIKE 'lend%')";

    /// It is empty if the table is, and changes with any row.
    static Task<Reply> ask_for_digest(Wire& wire, const std::string& table) {
        return wire.ask(("SELECT count(*) || ' ' || sum(xmin::text::int8) FROM " + table).c_str());
    }

    [[nodiscard]] static Objects objects_in(const PGresult* rows) {
        Objects objects;
        for (int row = 0; row < PQntuples(rows); ++row)
            objects[{PQgetvalue(rows, row, 0), PQgetvalue(rows, row, 1)}] =
                PQgetvalue(rows, row, 2);
        return objects;
    }

    [[nodiscard]] bool has(std::string_view kind) const noexcept {
        return std::ranges::any_of(objects_,
                                   [kind](const auto& each) { return each.first.first == kind; });
    }

    void keep_settings(const PGresult* rows) {
        for (int row = 0; row < PQntuples(rows); ++row) {
            // A command's values are all decoded before it runs.
            const bool follows_encoding =
                row == 1 && std::string_view(PQgetvalue(rows, 0, 0)) == "client_encoding";
            if (row == 0 || follows_encoding) restores_.push_back({"SELECT "});
            auto& [sql, values] = restores_.back();
            const int first = values.count() + 1;
            sql += first > 1 ? ", " : "";
            sql += "set_config($" + std::to_string(first) + ", $" + std::to_string(first + 1) +
                   ", false)";
            for (const int column : {0, 1}) values.add(PQgetvalue(rows, row, column));
        }
    }

    /// What DISCARD ALL does, less what would take objects that are to stay.
    [[nodiscard]] std::vector<Command> gentle_commands(bool checks) const {
        std::vector<Command> commands{
            {begin},       {"RESET ALL"},  {"RESET SESSION AUTHORIZATION"},
            {"CLOSE ALL"}, {"UNLISTEN *"}, {"DISCARD SEQUENCES"}};
        if (!has("temporary") && !has("table")) commands.push_back({"DISCARD TEMP"});
        if (checks) {
            Command& check = commands.emplace_back(Command{unlock_and_check});
            for (const auto& [object, detail] : objects_) {
                check.values.add(object.second);
                check.sql += " AND quote_ident(name) <> $" + std::to_string(check.values.count());
            }
            check.sql += " LIMIT 1)";
        } else if (!has("lock")) {
            commands.push_back({"SELECT pg_advisory_unlock_all()"});
        }
        commands.insert(commands.end(), restores_.begin(), restores_.end());
        commands.push_back({"COMMIT"});
        return commands;
    }

    std::string sent_;
    std::vector<Command> restores_;
    Objects objects_;
    std::map<std::string, std::string> digests_;  // by temporary table
    std::vector<Command> gentle_;
    std::size_t gentle_resets_ = 0;  // since the last wipe
    bool may_prepare_ = true;
};

}  // namespace lend::detail::pq
