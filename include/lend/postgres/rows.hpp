#pragma once

#include <concepts>
#include <cstddef>
#include <lend/postgres/types.hpp>
#include <lend/postgres/values/date_style.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace lend {
namespace detail::pq {

struct AsRows;

template <class T>
constexpr bool is_readable() noexcept {
    constexpr bool fits = Decodable<Present<T>>;  // a concept would add its own explanation
    static_assert(fits, "lend: this type has no codec; specialise lend::pg::Codec<T> with decode");
    return fits;
}

}  // namespace detail::pq

namespace pg {

/// What a query gave. It is independent of its connection, and any thread may read it.
class Rows {
public:
    [[nodiscard]] std::size_t size() const noexcept {
        return static_cast<std::size_t>(PQntuples(native_handle()));
    }
    [[nodiscard]] bool empty() const noexcept { return size() == 0; }

    [[nodiscard]] std::size_t columns() const noexcept {
        return static_cast<std::size_t>(PQnfields(native_handle()));
    }

    /// How many rows the statement inserted, updated, deleted or selected.
    [[nodiscard]] std::size_t affected() const noexcept {
        return detail::number_in<std::size_t>(PQcmdTuples(native_handle())).value_or(0);
    }

    /// Both count from 0. `T` has a `Codec`, or for a value that may be NULL, is an optional of
    /// such a type. A `std::string_view` points into these rows.
    template <class T>
    [[nodiscard]] Result<T> get(std::integral auto row, std::integral auto column) const {
        if (!is_below(column, columns()))
            return fail(missing("column " + std::to_string(column), columns()));
        if (!is_below(row, size())) {
            return fail(about(static_cast<int>(column),
                              missing("row " + std::to_string(row), size()).message()));
        }
        if constexpr (detail::pq::is_readable<T>()) {
            const int index = static_cast<int>(column);
            // A NULL is one whatever its type.
            const bool is_null = PQgetisnull(native_handle(), static_cast<int>(row), index) != 0;
            if (!is_null && !can_read<T>(index)) return fail(wrong_type<T>(index));
            Result<T> value = read<T>(static_cast<int>(row), index);
            if (!value) return fail(about(index, value.error().message()));
            return value;
        }
        return detail::pq::misfit();
    }

    /// The first column of that name, or failing that, of that name in another case.
    template <class T>
    [[nodiscard]] Result<T> get(std::integral auto row, std::string_view column) const {
        for (const bool is_exact : {true, false}) {
            for (int i = 0; i < PQnfields(native_handle()); ++i) {
                const std::string_view name = PQfname(native_handle(), i);
                if (is_exact ? name == column : detail::same_but_for_case(name, column))
                    return get<T>(row, i);
            }
        }
        return fail(Error("there is no column \"" + detail::escaped(column) + '"'));
    }

    /// All the rows, with a type for each column.
    template <class... Ts>
    [[nodiscard]] Result<std::vector<std::tuple<Ts...>>> as() const {
        if (columns() != sizeof...(Ts)) {
            return fail(Error("the rows have " + std::to_string(columns()) +
                              (columns() == 1 ? " column" : " columns") + ", and are read as " +
                              std::to_string(sizeof...(Ts))));
        }
        if constexpr ((detail::pq::is_readable<Ts>() && ...))
            return read_all<Ts...>(std::index_sequence_for<Ts...>());
        return detail::pq::misfit();
    }

    [[nodiscard]] PGresult* native_handle() const noexcept { return result_.get(); }

private:
    friend detail::pq::AsRows;

    Rows(detail::pq::Owned<PGresult> result,
         std::shared_ptr<const detail::pq::DateStyle> dates) noexcept
        : result_(std::move(result)), dates_(std::move(dates)) {}

    template <class... Ts, std::size_t... Column>
    [[nodiscard]] Result<std::vector<std::tuple<Ts...>>> read_all(
        std::index_sequence<Column...>) const {
        std::optional<Error> error;
        const auto has_type = [&]<class T>(std::type_identity<T>, int column) {
            if (!can_read<T>(column) && !is_all_null(column)) error = wrong_type<T>(column);
            return !error;
        };
        if (!(has_type(std::type_identity<Ts>(), Column) && ...)) return fail(std::move(*error));

        std::vector<std::tuple<Ts...>> all;
        all.reserve(size());
        for (int row = 0, count = PQntuples(native_handle()); row < count; ++row) {
            const auto is_good = [&](const auto& value, int column) {
                if (!value) [[unlikely]]
                    error = about(column,
                                  "in row " + std::to_string(row) + ", " + value.error().message());
                return value.has_value();
            };
            const auto add = [&](Result<Ts>&&... values) {
                if ((is_good(values, Column) && ...)) all.emplace_back(std::move(*values)...);
            };
            add(read<Ts>(row, Column)...);
            if (error) return fail(std::move(*error));
        }
        return all;
    }

    template <class T>
    [[nodiscard, gnu::always_inline]] Result<T> read(int row, int column) const {
        const std::string_view text(
            PQgetvalue(native_handle(), row, column),
            static_cast<std::size_t>(PQgetlength(native_handle(), row, column)));
        if (text.empty() && PQgetisnull(native_handle(), row, column) != 0)
            return detail::pq::decode<T>(std::nullopt);
        // Text is read as the session prints it.
        if constexpr (!std::same_as<detail::pq::Present<T>, std::string> &&
                      !std::same_as<detail::pq::Present<T>, std::string_view> &&
                      !detail::Number<detail::pq::Present<T>>) {
            if (const Oid type = dates_ ? PQftype(native_handle(), column) : 0;
                dates_ && dates_->concerns(type))
                return dates_->in_iso(text, type).and_then([](const std::string& iso) {
                    return detail::pq::decode<T>(iso);
                });
        }
        return detail::pq::decode<T>(text);
    }

    template <class T>
    [[nodiscard]] bool can_read(int column) const noexcept {
        return detail::pq::reads<detail::pq::Present<T>>(PQftype(native_handle(), column));
    }

    [[nodiscard]] bool is_all_null(int column) const noexcept {
        int row = 0;
        while (row < PQntuples(native_handle()) && PQgetisnull(native_handle(), row, column) != 0)
            ++row;
        return row == PQntuples(native_handle());
    }

    template <class T>
    [[nodiscard]] Error wrong_type(int column) const {
        const char* kind = "that type";
        if constexpr (requires { Codec<detail::pq::Present<T>>::kind; })
            kind = Codec<detail::pq::Present<T>>::kind;
        return about(column, "its type, " +
                                 detail::pq::types::name_of(PQftype(native_handle(), column)) +
                                 ", cannot be read as " + kind);
    }

    [[nodiscard]] static bool is_below(std::integral auto index, std::size_t count) noexcept {
        return std::cmp_greater_equal(index, 0) && std::cmp_less(index, count);
    }

    [[nodiscard]] static Error missing(const std::string& what, std::size_t count) {
        return Error("there is no " + what + " among " + std::to_string(count));
    }

    [[nodiscard]] Error about(int column, const std::string& what) const {
        return Error("column \"" + detail::escaped(PQfname(native_handle(), column)) +
                     "\": " + what);
    }

    detail::pq::Owned<PGresult> result_;
    std::shared_ptr<const detail::pq::DateStyle> dates_;  // null for ISO
};

}  // namespace pg
}  // namespace lend
