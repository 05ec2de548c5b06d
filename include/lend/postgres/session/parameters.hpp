#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <lend/postgres/error.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lend::detail::pq {

/// PostgreSQL's numbers for its types, which never change.
namespace types {
inline constexpr Oid inferred = 0, boolean = 16, bytea = 17, int8 = 20, int2 = 21, int4 = 23,
                     oid = 26, float4 = 700, float8 = 701, numeric = 1700;
}

template <class>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

/// A `char` could mean a letter or a number, so it is neither.
template <class T>
concept Number = std::is_arithmetic_v<T> && !std::same_as<T, bool> && !std::same_as<T, char>;

template <class T>
concept ByteRange = std::ranges::contiguous_range<T> &&
                    (std::same_as<std::ranges::range_value_t<T>, std::byte> ||
                     std::same_as<std::ranges::range_value_t<T>, unsigned char>);

template <class T>
concept Null = std::same_as<T, std::nullopt_t> || std::same_as<T, std::nullptr_t>;

template <class T>
concept Scalar = Null<T> || std::same_as<T, bool> || Number<T> || ByteRange<T> ||
                 std::convertible_to<const T&, std::string_view>;

template <class T>
concept Parameter = Scalar<T> || (is_optional<T> && Scalar<typename T::value_type>);

/// The type with which a value goes. Left to infer one, the server would compare 10 and 9 as text.
///
/// An unsigned type has no counterpart, so it goes as its digits would if they stood in the SQL. So
/// does a double: as `float8` it would cut any `numeric` that it met to 15 digits.
template <Scalar T>
[[nodiscard]] Oid type_of([[maybe_unused]] const T* value) noexcept {
    if constexpr (std::same_as<T, bool>) {
        return types::boolean;
    } else if constexpr (std::same_as<T, float>) {
        return types::float4;
    } else if constexpr (std::is_floating_point_v<T>) {
        // A `numeric` has no negative zero.
        return value && *value == 0 && std::signbit(*value) ? types::inferred : types::numeric;
    } else if constexpr (Number<T> && std::is_signed_v<T>) {
        return sizeof(T) <= 2   ? types::int2
               : sizeof(T) == 4 ? types::int4
               : sizeof(T) == 8 ? types::int8
                                : types::numeric;
    } else if constexpr (Number<T>) {
        const auto bits = value != nullptr ? std::bit_width(*value) : 0;
        return bits < 32 ? types::int4 : bits < 64 ? types::int8 : types::numeric;
    } else {
        return ByteRange<T> ? types::bytea : types::inferred;
    }
}

/// A copy of a query's values, as libpq takes them: bytes as they are, and all else as text.
class Parameters {
public:
    /// The protocol's limit on a whole message is 1 GiB.
    static constexpr std::size_t largest = (std::size_t{1} << 30) - (std::size_t{1} << 20);

    Parameters() = default;

    template <Parameter... Values>
    explicit Parameters(const Values&... values) {
        (add(values), ...);
    }

    /// Why they cannot be sent, if they cannot.
    [[nodiscard]] const std::optional<pg::Error>& error() const noexcept { return error_; }

    [[nodiscard]] int count() const noexcept { return static_cast<int>(types_.size()); }
    [[nodiscard]] const Oid* types() const noexcept { return types_.data(); }
    [[nodiscard]] const int* lengths() const noexcept { return lengths_.data(); }
    [[nodiscard]] const int* formats() const noexcept { return formats_.data(); }

    /// They point into this.
    [[nodiscard]] std::vector<const char*> values() const {
        std::vector<const char*> pointers;
        pointers.reserve(lengths_.size());
        for (const char* next = bytes_.data(); const int length : lengths_) {
            pointers.push_back(length < 0 ? nullptr : next);
            next += length + 1;
        }
        return pointers;
    }

    /// Tells apart those that cannot share a prepared statement.
    [[nodiscard]] std::string signature() const {
        std::string text;
        for (const Oid type : types_) text += std::to_string(type) + ',';
        return text += ':';
    }

    /// Calls `use` with each that is a string.
    template <std::invocable<std::string_view> Use>
    void for_each_text(Use use) const {
        const std::vector<const char*> all = values();
        for (std::size_t i = 0; i < all.size(); ++i) {
            if (all[i] != nullptr && types_[i] == types::inferred)
                use(std::string_view(all[i], static_cast<std::size_t>(lengths_[i])));
        }
    }

    template <Scalar T>
    void add(const std::optional<T>& value) {
        value ? add(*value) : append(std::nullopt, type_of<T>(nullptr));
    }

    template <Scalar T>
    void add([[maybe_unused]] const T& value) {
        const Oid type = type_of<T>(&value);
        if constexpr (Null<T>) {
            append(std::nullopt, type);
        } else if constexpr (std::same_as<T, bool>) {
            append(value ? "true" : "false", type);
        } else if constexpr (Number<T>) {
            add_number(value, type);
        } else if constexpr (ByteRange<T>) {
            append(std::string_view(reinterpret_cast<const char*>(std::ranges::data(value)),
                                    std::ranges::size(value)),
                   type);
        } else if constexpr (std::is_pointer_v<T>) {
            value != nullptr ? append(std::string_view(value), type) : append(std::nullopt, type);
        } else {
            append(std::string_view(value), type);
        }
    }

private:
    template <Number T>
    void add_number(T value, Oid type) {
        if constexpr (std::is_floating_point_v<T>) {
            if (std::isnan(value)) return append("NaN", type);
            if (std::isinf(value)) return append(value < 0 ? "-Infinity" : "Infinity", type);
        }
        std::array<char, 64> text{};
        append(std::string_view(text.data(), std::to_chars(text.begin(), text.end(), value).ptr),
               type);
    }

    void append(std::optional<std::string_view> value, Oid type) {
        const bool is_binary = type == types::bytea;
        types_.push_back(type);
        formats_.push_back(is_binary ? 1 : 0);
        if (value && bytes_.size() + value->size() > largest)
            return refuse("54000", "is past the limit of 1,023 MiB for all values");
        if (value && !is_binary && value->find('\0') != std::string_view::npos)
            return refuse("22021", "holds a NUL, which text cannot; pass it as bytes");
        lengths_.push_back(value ? static_cast<int>(value->size()) : -1);
        if (value) bytes_.append(*value) += '\0';
    }

    void refuse(const char* sqlstate, const char* why) {
        if (!error_)
            error_ = Errors::with_state(sqlstate, '$' + std::to_string(count()) + ' ' + why);
    }

    std::string bytes_;  // each value that is not NULL, and then a NUL
    std::vector<Oid> types_;
    std::vector<int> lengths_;  // -1 for NULL
    std::vector<int> formats_;
    std::optional<pg::Error> error_;
};

}  // namespace lend::detail::pq
