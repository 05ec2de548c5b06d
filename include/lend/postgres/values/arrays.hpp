#pragma once

#include <algorithm>
#include <concepts>
#include <lend/base/support/words.hpp>
#include <lend/postgres/codec.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace lend {
namespace detail::pq {

template <class T>
using ElementOf = Present<std::ranges::range_value_t<const T>>;

/// A range that goes as an array of one dimension. A path is a range of paths.
template <class T>
concept Array = std::ranges::forward_range<const T> && !Text<T> && !ByteRange<T> &&
                !std::same_as<ElementOf<T>, T> && !requires { pg::Codec<ElementOf<T>>::is_array; };

/// Appends an element to the text of an array, which has no closing brace yet.
inline void append_element(std::string& array, std::optional<std::string_view> text) {
    if (array.size() > 1) array += ',';
    if (!text) return void(array += "NULL");
    array += '"';
    for (const char letter : *text) {
        if (letter == '"' || letter == '\\') array += '\\';
        array += letter;
    }
    array += '"';
}

/// Calls `use` with each element of an array as the server prints one, or with nothing for a NULL.
template <std::invocable<std::optional<std::string_view>> Use>
[[nodiscard]] pg::Result<void> for_each_element(std::string_view text, Use use) {
    if (text.starts_with('[')) take_until(text, '=');  // its bounds
    if (!take(text, "{") || !text.ends_with('}')) return fail(pg::Error("it is no array"));
    if (text.starts_with('{')) return fail(pg::Error("it is an array of more than one dimension"));
    text.remove_suffix(1);
    std::string unquoted;
    for (std::size_t count = 1; !text.empty(); ++count) {
        std::optional<std::string_view> element;
        if (take(text, "\"")) {
            for (unquoted.clear(); !text.empty() && !take(text, "\""); text.remove_prefix(1)) {
                if (text.size() > 1 && text[0] == '\\') text.remove_prefix(1);
                unquoted += text[0];
            }
            if (!take_until(text, ',').empty()) return fail(pg::Error("it is no array"));
            element = unquoted;
        } else if (const std::string_view bare = take_until(text, ','); bare != "NULL") {
            element = bare;
        }
        if (const pg::Result<void> used = use(element); !used)
            return fail(
                pg::Error("element " + std::to_string(count) + ": " + used.error().message()));
    }
    return {};
}

}  // namespace detail::pq

template <detail::pq::Array T>
struct pg::Codec<T> {
    using Element = detail::pq::ElementOf<T>;
    using Held = std::ranges::range_value_t<const T>;

    [[nodiscard]] static std::string encode(const T& values)
        requires detail::pq::Encodable<Element>
    {
        std::string text = "{";
        for (const Held& value : values) {
            const Element* const element = detail::pq::present(value);
            element != nullptr
                ? detail::pq::append_element(text, pg::Codec<Element>::encode(*element))
                : detail::pq::append_element(text, std::nullopt);
        }
        return text += '}';
    }

    /// A view could not outlast the removal of its quotes.
    [[nodiscard]] static pg::Result<T> decode(std::string_view text)
        requires std::same_as<T, std::vector<Held>> && detail::pq::Decodable<Element> &&
                 (!std::same_as<Element, std::string_view>)
    {
        T values;
        const auto add = [&values](std::optional<std::string_view> element) {
            return detail::pq::decode<Held>(element).transform(
                [&values](Held value) { values.push_back(std::move(value)); });
        };
        return detail::pq::for_each_element(text, add).transform(
            [&values] { return std::move(values); });
    }

    static constexpr bool is_array = true;
    static constexpr const char* kind = "an array of that type";

    /// Only numbers go with a type that depends on their value. Of those, the widest holds all.
    [[nodiscard]] static Oid type_of(const T* values) noexcept {
        using namespace detail::pq::types;
        Oid widest = detail::pq::type_of<Element>(nullptr);
        if constexpr (detail::Number<Element>) {
            const auto rank = [](Oid type) {
                return type == inferred ? 3 : type == numeric ? 2 : type == int8 ? 1 : 0;
            };
            if (values == nullptr) return array_of(widest);
            for (const Held& value : *values)
                widest = std::ranges::max(widest, detail::pq::type_of(detail::pq::present(value)),
                                          {}, rank);
        }
        return array_of(widest);
    }

    /// An array of an enum or a domain has a number that only its server knows.
    [[nodiscard]] static bool reads(Oid type) noexcept {
        using namespace detail::pq::types;
        if (element_of(type) != inferred) return detail::pq::reads<Element>(element_of(type));
        return array_of(type) == inferred || (is_text(type) && detail::pq::reads<Element>(type));
    }
};

}  // namespace lend
