#pragma once

#include <concepts>
#include <lend/postgres/session/request.hpp>
#include <lend/task/chain/fragile.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend {
namespace detail::pq {
struct Commands;
}

namespace pg {

/// SQL that each connection prepares at its first use, and so parses and plans less often. The
/// server then keeps the types that it inferred for strings, and the value of a literal such as
/// 'now'. Any thread may use one, with any number of connections.
class Statement {
public:
    explicit Statement(std::string_view sql)
        : sql_(sql),
          reach_(detail::pq::reach_of(sql)),
          has_dialect_(detail::pq::has_dialect(sql)) {}

private:
    friend detail::pq::Commands;

    std::string sql_;
    detail::pq::Reach reach_;
    bool has_dialect_;
};

/// A statement with copies of its values, for a batch.
class Bound {
    friend detail::pq::Commands;

    explicit Bound(detail::pq::Command command) noexcept : command_(std::move(command)) {}

    detail::pq::Command command_;
};

}  // namespace pg

/// Makes commands of what users write.
struct detail::pq::Commands {
    [[nodiscard]] static Command of(std::string_view sql, Parameters&& values) {
        return {std::string(sql), std::move(values), Asked::by_cache, reach_of(sql)};
    }

    [[nodiscard]] static Command of(const pg::Statement& statement, Parameters&& values) {
        return {statement.sql_, std::move(values), Asked::by_statement, statement.reach_,
                statement.has_dialect_};
    }

    /// For a query that has its connection to itself, and so may reach anywhere.
    [[nodiscard]] static Command alone(std::string_view sql, Parameters&& values) {
        return {std::string(sql), std::move(values), Asked::by_cache};
    }

    [[nodiscard]] static Command alone(const pg::Statement& statement, Parameters&& values) {
        return {statement.sql_, std::move(values), Asked::by_statement, Reach::session,
                statement.has_dialect_};
    }

    [[nodiscard]] static pg::Bound bound(Command command) noexcept {
        return pg::Bound(std::move(command));
    }

    template <std::same_as<pg::Bound>... Bounds>
    [[nodiscard]] static std::vector<Command> in(Bounds... bounds) {
        std::vector<Command> commands;
        commands.reserve(sizeof...(Bounds));
        (commands.push_back(std::move(bounds.command_)), ...);
        return commands;
    }

    [[nodiscard]] static std::vector<Command> in(std::vector<pg::Bound> bounds) {
        std::vector<Command> commands;
        commands.reserve(bounds.size());
        for (pg::Bound& bound : bounds) commands.push_back(std::move(bound.command_));
        return commands;
    }
};

namespace detail::pq {

/// Text, or a `pg::Statement`.
template <class T>
concept Sql = std::convertible_to<const T&, std::string_view> || std::same_as<T, pg::Statement>;

}  // namespace detail::pq

namespace pg {

/// `sql` is text or a `Statement`, and the values are as for a query.
template <detail::pq::Sql Sql, class... Values>
[[nodiscard]] Bound bind(const Sql& sql, Values&&... values) {
    detail::refuse_fragile_arguments<Values...>();
    using detail::pq::Commands;
    return Commands::bound(Commands::of(sql, detail::pq::Parameters(values...)));
}

}  // namespace pg
}  // namespace lend
