#pragma once

#include <array>
#include <charconv>
#include <compare>
#include <cstdint>
#include <functional>
#include <lend/base/support/words.hpp>
#include <lend/postgres/codec.hpp>
#include <ostream>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace lend::pg {

/// A `uuid`. By default it is all zeros.
struct Uuid {
    /// 32 hexadecimal digits in either case, with or without hyphens and braces.
    [[nodiscard]] static Result<Uuid> parse(std::string_view text) {
        text = detail::trimmed(text);
        if (text.starts_with('{') && text.ends_with('}')) text = text.substr(1, text.size() - 2);
        Uuid uuid;
        for (std::uint8_t& byte : uuid.bytes) {
            if (&byte != uuid.bytes.data()) static_cast<void>(detail::take(text, "-"));
            const std::span pair(text.substr(0, 2));
            const char* const end = pair.data() + pair.size();
            if (pair.size() < 2 || std::from_chars(pair.data(), end, byte, 16).ptr != end)
                return fail(Error("it is no UUID"));
            text.remove_prefix(2);
        }
        if (!text.empty()) return fail(Error("it is no UUID"));
        return uuid;
    }

    /// As the server prints it.
    [[nodiscard]] std::string text() const {
        std::string text;
        for (const std::uint8_t byte : bytes) {
            if (text.size() % 5 == 3 && text.size() >= 8 && text.size() <= 23) text += '-';
            detail::append_hex(text, byte);
        }
        return text;
    }

    friend auto operator<=>(const Uuid&, const Uuid&) = default;
    friend std::ostream& operator<<(std::ostream& out, const Uuid& uuid) {
        return out << uuid.text();
    }

    std::array<std::uint8_t, 16> bytes{};
};

/// The text of a `json` or a `jsonb`, for the JSON library of your choice. The server checks it.
class Json {
public:
    explicit Json(std::string text = "null") noexcept : text_(std::move(text)) {}

    [[nodiscard]] const std::string& text() const noexcept { return text_; }

    /// Of their text.
    friend bool operator==(const Json&, const Json&) = default;
    friend std::ostream& operator<<(std::ostream& out, const Json& json) {
        return out << json.text_;
    }

private:
    std::string text_;
};

/// A `numeric`, with every digit. It does no arithmetic: leave that to the server.
class Decimal {
public:
    Decimal() = default;

    /// Throws `std::invalid_argument` where `parse` would give an error.
    explicit Decimal(std::string_view text) {
        Result<Decimal> parsed = parse(text);
        if (!parsed) throw std::invalid_argument("lend: pg::Decimal: " + parsed.error().message());
        *this = std::move(*parsed);
    }

    /// Digits with perhaps a sign and a point, or NaN, Infinity or -Infinity.
    [[nodiscard]] static Result<Decimal> parse(std::string_view text) {
        text = detail::trimmed(text);
        Decimal number;
        if (detail::same_but_for_case(text, "NaN")) return number.text_ = "NaN", number;
        const std::string sign = !detail::take(text, "+") && detail::take(text, "-") ? "-" : "";
        if (detail::same_but_for_case(text, "Infinity"))
            return number.text_ = sign + "Infinity", number;

        std::string_view whole = detail::take_all_of(text, detail::decimal_digits);
        const std::string_view fraction =
            detail::take(text, ".") ? detail::take_all_of(text, detail::decimal_digits) : "";
        if (!text.empty() || (whole.empty() && fraction.empty()))
            return fail(Error("it is no decimal number, such as -12.50"));
        detail::take_all_of(whole, "0");
        const bool is_zero = whole.empty() && fraction.find_first_not_of('0') == fraction.npos;
        (number.text_ = is_zero ? "" : sign).append(whole.empty() ? "0" : whole);
        if (!fraction.empty()) (number.text_ += '.').append(fraction);
        return number;
    }

    /// As the server prints it.
    [[nodiscard]] const std::string& text() const noexcept { return text_; }

    /// Of their values, so 1.5 is 1.50.
    friend bool operator==(const Decimal& a, const Decimal& b) noexcept {
        return a.shortest() == b.shortest();
    }
    friend std::ostream& operator<<(std::ostream& out, const Decimal& number) {
        return out << number.text_;
    }

private:
    [[nodiscard]] std::string_view shortest() const noexcept {
        const std::string_view all = text_;
        if (all.find('.') == all.npos) return all;
        const std::size_t last = all.find_last_not_of('0');
        return all.substr(0, all[last] == '.' ? last : last + 1);
    }

    std::string text_ = "0";
};

template <>
struct Codec<Uuid> {
    [[nodiscard]] static std::string encode(const Uuid& uuid) { return uuid.text(); }
    [[nodiscard]] static Result<Uuid> decode(std::string_view text) { return Uuid::parse(text); }

    [[nodiscard]] static Oid type_of(const Uuid*) noexcept { return detail::pq::types::uuid; }
};

/// It goes with no type, since `json` and `jsonb` are two.
template <>
struct Codec<Json> {
    [[nodiscard]] static std::string encode(const Json& json) { return json.text(); }
    [[nodiscard]] static Result<Json> decode(std::string_view text) {
        return Json(std::string(text));
    }

    static constexpr const char* kind = "JSON";

    [[nodiscard]] static bool reads(Oid type) noexcept {
        using namespace detail::pq::types;
        return type == json || type == jsonb || is_text(type);
    }
};

template <>
struct Codec<Decimal> {
    [[nodiscard]] static std::string encode(const Decimal& number) { return number.text(); }
    [[nodiscard]] static Result<Decimal> decode(std::string_view text) {
        return Decimal::parse(text);
    }

    static constexpr const char* kind = "an exact number";
    [[nodiscard]] static Oid type_of(const Decimal*) noexcept { return detail::pq::types::numeric; }
    [[nodiscard]] static bool reads(Oid type) noexcept { return detail::pq::types::is_exact(type); }
};

}  // namespace lend::pg

template <>
struct std::hash<lend::pg::Uuid> {
    [[nodiscard]] std::size_t operator()(const lend::pg::Uuid& uuid) const noexcept {
        return std::hash<std::string_view>()(lend::detail::text_in_bytes(uuid.bytes));
    }
};
