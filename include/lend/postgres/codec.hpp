#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <lend/base/support/value_traits.hpp>
#include <lend/postgres/error.hpp>
#include <lend/postgres/values/oids.hpp>
#include <new>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>

namespace lend {
namespace pg {

/// How a type of yours goes to the server and comes back, as the text of a SQL literal. Specialise
/// it with either or both of these:
///
///     static std::string encode(const T&);
///     static pg::Result<T> decode(std::string_view);
template <class T>
struct Codec {};

}  // namespace pg

// lend's own codecs also have `type_of(const T*)`, with which a value or a NULL goes, and
// `reads(Oid)` and `kind`, for the columns that they take.
namespace detail::pq {

template <class T>
concept Encodable = requires(const T& value) {
    { pg::Codec<T>::encode(value) } -> std::convertible_to<std::string>;
};

template <class T>
concept Decodable = requires(std::string_view text) {
    { pg::Codec<T>::decode(text) } -> std::convertible_to<pg::Result<T>>;
};

template <class T>
concept Null = std::same_as<T, std::nullopt_t> || std::same_as<T, std::nullptr_t>;

template <class T>
concept Text = std::convertible_to<const T&, std::string_view> && !Null<T>;

template <class T>
struct Unwrapped {
    using type = T;
};

template <class T>
struct Unwrapped<std::optional<T>> {
    using type = T;
};

/// The type of a value that may be NULL.
template <class T>
using Present = typename Unwrapped<T>::type;

/// Null for NULL.
template <class T>
[[nodiscard]] const Present<T>* present(const T& value) noexcept {
    if constexpr (is_optional<T>) {
        return value ? present(*value) : nullptr;
    } else if constexpr (std::is_pointer_v<T>) {
        return value != nullptr ? &value : nullptr;
    } else {
        return &value;
    }
}

/// A user's type goes as a quoted literal would, of whatever type the statement needs.
template <class T>
[[nodiscard]] Oid type_of([[maybe_unused]] const T* value) noexcept {
    if constexpr (requires { pg::Codec<T>::type_of(value); }) return pg::Codec<T>::type_of(value);
    return types::inferred;
}

template <class T>
[[nodiscard]] bool reads([[maybe_unused]] Oid type) noexcept {
    if constexpr (requires { pg::Codec<T>::reads(type); }) return pg::Codec<T>::reads(type);
    return true;
}

/// `text` is nothing for NULL.
template <class T>
[[nodiscard, gnu::always_inline]] inline pg::Result<T> decode(
    std::optional<std::string_view> text) {
    if constexpr (is_optional<T>) {
        if (!text) return T();
        return decode<Present<T>>(text).transform(
            [](Present<T> value) { return T(std::move(value)); });
    } else {
        if (!text) return fail(pg::Error("it is NULL; read it as a std::optional"));
        return pg::Codec<T>::decode(*text);
    }
}

[[nodiscard, gnu::cold]] inline Failed<pg::Error> misfit() {
    return fail(pg::Error("its value does not fit the type that it is read as"));
}

}  // namespace detail::pq

template <>
struct pg::Codec<bool> {
    [[nodiscard]] static std::string encode(bool value) { return value ? "true" : "false"; }

    [[nodiscard]] static pg::Result<bool> decode(std::string_view text) {
        if (text == "t" || text == "true") return true;
        if (text == "f" || text == "false") return false;
        return detail::pq::misfit();
    }

    static constexpr const char* kind = "a bool";
    [[nodiscard]] static Oid type_of(const bool*) noexcept { return detail::pq::types::boolean; }
    [[nodiscard]] static bool reads(Oid type) noexcept {
        return type == detail::pq::types::boolean;
    }
};

template <detail::Number T>
struct pg::Codec<T> {
    [[nodiscard]] static std::string encode(T value) {
        if constexpr (std::is_floating_point_v<T>) {
            if (std::isnan(value)) return "NaN";
            if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
        }
        std::array<char, 64> text;  // NOLINT(*-member-init): filled by the next line
        return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
    }

    [[nodiscard]] static pg::Result<T> decode(std::string_view text) {
        T value{};
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
        // A `numeric` may be whole and still have a point.
        const std::string_view rest(end, text.data() + text.size());
        const bool is_all =
            rest.empty() || (rest[0] == '.' && rest.find_first_not_of('0', 1) == rest.npos);
        if (error == std::errc() && is_all) return value;
        return detail::pq::misfit();
    }

    static constexpr const char* kind = std::is_integral_v<T> ? "an integer" : "a number";

    /// Left to infer a type, the server would compare 10 and 9 as text.
    ///
    /// An unsigned type has no counterpart, so it goes as its digits would if they stood in the
    /// SQL. So does a double: as `float8` it would cut any `numeric` that it met to 15 digits.
    [[nodiscard]] static Oid type_of([[maybe_unused]] const T* value) noexcept {
        using namespace detail::pq::types;
        if constexpr (std::same_as<T, float>) {
            return float4;
        } else if constexpr (std::is_floating_point_v<T>) {
            // A `numeric` has no negative zero.
            return value && *value == 0 && std::signbit(*value) ? inferred : numeric;
        } else if constexpr (std::is_signed_v<T>) {
            return sizeof(T) <= 2 ? int2 : sizeof(T) == 4 ? int4 : sizeof(T) == 8 ? int8 : numeric;
        } else {
            const auto bits = value != nullptr ? std::bit_width(*value) : 0;
            return bits < 32 ? int4 : bits < 64 ? int8 : numeric;
        }
    }

    [[nodiscard]] static bool reads(Oid type) noexcept {
        using namespace detail::pq::types;
        return is_exact(type) ||
               (std::is_floating_point_v<T> && (type == float4 || type == float8));
    }
};

template <detail::pq::Text T>
struct pg::Codec<T> {
    [[nodiscard]] static std::string encode(const T& value) { return std::string(view_of(value)); }

    [[nodiscard]] static pg::Result<T> decode(std::string_view text)
        requires std::same_as<T, std::string> || std::same_as<T, std::string_view>
    {
        return T(text);
    }

    static constexpr const char* kind = "text";
    [[nodiscard]] static bool reads(Oid type) noexcept { return type != detail::pq::types::bytea; }
    /// It spares a copy.
    [[nodiscard]] static std::string_view view_of(const T& value) { return value; }
};

template <detail::ByteRange T>
struct pg::Codec<T> {
    [[nodiscard]] static std::string encode(const T& value) {
        std::string text = "\\x";
        for (const char byte : view_of(value))
            detail::append_hex(text, static_cast<unsigned char>(byte));
        return text;
    }

    [[nodiscard]] static pg::Result<T> decode(std::string_view text)
        requires detail::ByteVector<T>
    {
        std::size_t size = 0;
        const detail::pq::Owned<void> bytes(PQunescapeBytea(
            reinterpret_cast<const unsigned char*>(std::string(text).c_str()), &size));
        if (!bytes) throw std::bad_alloc();
        const auto* const first = static_cast<const typename T::value_type*>(bytes.get());
        return T(first, first + size);
    }

    static constexpr const char* kind = "bytes";
    [[nodiscard]] static Oid type_of(const T*) noexcept { return detail::pq::types::bytea; }
    [[nodiscard]] static bool reads(Oid type) noexcept { return type == detail::pq::types::bytea; }
    /// Outside an array they go as they are.
    [[nodiscard]] static std::string_view view_of(const T& value) noexcept {
        return detail::text_in_bytes(value);
    }
};

}  // namespace lend
