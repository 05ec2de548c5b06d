#pragma once

#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <lend/postgres/session/parameters.hpp>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend {
namespace detail::pq {

class SharedSession;

template <class T>
concept ByteVector =
    std::same_as<T, std::vector<std::byte>> || std::same_as<T, std::vector<unsigned char>>;

template <class T>
concept Cell = std::same_as<T, bool> || Number<T> || ByteVector<T> ||
               std::same_as<T, std::string> || std::same_as<T, std::string_view>;

template <class T>
concept Readable = Cell<T> || (is_optional<T> && Cell<typename T::value_type>);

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
        return parse<std::size_t>(PQcmdTuples(native_handle())).value_or(0);
    }

    /// Both count from 0. `T` is `bool`, a number, `std::vector<std::byte>`, a string, or for a
    /// value that may be NULL, an optional of one. A `std::string_view` points into these rows.
    template <detail::pq::Readable T>
    [[nodiscard]] Result<T> get(std::integral auto row, std::integral auto column) const {
        if (!is_below(column, columns()))
            return fail(missing("column " + std::to_string(column), columns()));
        if (!is_below(row, size())) {
            return fail(about(static_cast<int>(column),
                              missing("row " + std::to_string(row), size()).message()));
        }
        return read<T>(static_cast<int>(row), static_cast<int>(column));
    }

    /// The first column of that name, or failing that, of that name in another case.
    template <detail::pq::Readable T>
    [[nodiscard]] Result<T> get(std::integral auto row, std::string_view column) const {
        for (const bool is_exact : {true, false}) {
            for (int i = 0; i < PQnfields(native_handle()); ++i) {
                const std::string_view name = PQfname(native_handle(), i);
                if (is_exact ? name == column : detail::pq::same_but_for_case(name, column))
                    return get<T>(row, i);
            }
        }
        return fail(Error("there is no column \"" + detail::escaped(column) + '"'));
    }

    [[nodiscard]] PGresult* native_handle() const noexcept { return result_.get(); }

private:
    friend detail::pq::SharedSession;

    explicit Rows(detail::pq::Owned<PGresult> result) noexcept : result_(std::move(result)) {}

    template <class T>
    [[nodiscard]] Result<T> read(int row, int column) const {
        const bool is_null = PQgetisnull(native_handle(), row, column) != 0;
        if constexpr (detail::pq::is_optional<T>) {
            using Value = typename T::value_type;
            if (is_null) return T();
            return read<Value>(row, column).transform([](Value value) {
                return T(std::move(value));
            });
        } else {
            if (is_null) return fail(about(column, "it is NULL; read it as a std::optional"));
            const Oid type = PQftype(native_handle(), column);
            if (!fits<T>(type))
                return fail(about(column, "its type, OID " + std::to_string(type) +
                                              ", cannot be read as " + kind_of<T>()));
            std::optional<T> value =
                parse<T>({PQgetvalue(native_handle(), row, column),
                          static_cast<std::size_t>(PQgetlength(native_handle(), row, column))});
            if (!value)
                return fail(about(column, "its value does not fit the type that it is read as"));
            return std::move(*value);
        }
    }

    template <class T>
    [[nodiscard]] static bool fits(Oid type) noexcept {
        using namespace detail::pq::types;
        const bool is_exact =
            type == int2 || type == int4 || type == int8 || type == oid || type == numeric;
        if (std::same_as<T, bool>) return type == boolean;
        if (std::is_integral_v<T>) return is_exact;
        if (std::is_floating_point_v<T>) return is_exact || type == float4 || type == float8;
        return detail::pq::ByteVector<T> == (type == bytea);
    }

    template <class T>
    [[nodiscard]] static const char* kind_of() noexcept {
        if (std::same_as<T, bool>) return "a bool";
        if (std::is_arithmetic_v<T>) return std::is_integral_v<T> ? "an integer" : "a number";
        return detail::pq::ByteVector<T> ? "bytes" : "text";
    }

    /// `text` is followed by a NUL.
    template <class T>
    [[nodiscard]] static std::optional<T> parse(std::string_view text) {
        if constexpr (std::same_as<T, bool>) {
            return text == "t";
        } else if constexpr (detail::pq::Number<T>) {
            T value{};
            const auto [end, error] =
                std::from_chars(text.data(), text.data() + text.size(), value);
            // A `numeric` may be whole and still have a point.
            const std::string_view rest(end, text.data() + text.size());
            const bool is_all =
                rest.empty() || (rest[0] == '.' && rest.find_first_not_of('0', 1) == rest.npos);
            return error == std::errc() && is_all ? std::optional(value) : std::nullopt;
        } else if constexpr (detail::pq::ByteVector<T>) {
            std::size_t size = 0;
            const detail::pq::Owned<void> bytes(
                PQunescapeBytea(reinterpret_cast<const unsigned char*>(text.data()), &size));
            if (!bytes) throw std::bad_alloc();
            const auto* const first = static_cast<const typename T::value_type*>(bytes.get());
            return T(first, first + size);
        } else {
            return T(text);
        }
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
};

}  // namespace pg
}  // namespace lend
