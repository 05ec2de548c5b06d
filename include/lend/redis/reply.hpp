#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lend/base/support/value_traits.hpp>
#include <lend/redis/error.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lend {
namespace detail::resp {

class Reader;

template <class T>
inline constexpr bool is_readable =
    std::same_as<T, bool> || Number<T> || ByteVector<T> || std::same_as<T, std::string> ||
    std::same_as<T, std::string_view>;
template <class T>
inline constexpr bool is_readable<std::optional<T>> = is_readable<T>;
template <class T>
inline constexpr bool is_readable<std::vector<T>> = ByteVector<std::vector<T>> || is_readable<T>;

template <class T>
concept Readable = is_readable<T>;

}  // namespace detail::resp

namespace redis {

/// What a command gave: nil, an integer, a string, or an array of those. It is independent of its
/// connection, and any thread may read it.
class Reply {
public:
    [[nodiscard]] bool is_nil() const noexcept { return kind_ == Kind::nil; }

    /// Of an array, such as SCAN's, whose elements differ in type. Empty for anything else.
    [[nodiscard]] std::span<const Reply> elements() const noexcept { return elements_; }

    /// `T` is a string, a number, `bool`, `std::vector<std::byte>`, an optional of one for what may
    /// be nil, or a vector of any of those. A `std::string_view` points into this reply.
    template <detail::resp::Readable T>
    [[nodiscard]] Result<T> get() const {
        if (kind_ == Kind::error) return fail(detail::resp::Errors::reported(text_));
        if constexpr (detail::is_optional<T>) {
            using Value = typename T::value_type;
            if (is_nil()) return T();
            return get<Value>().transform([](Value value) { return T(std::move(value)); });
        } else {
            if (is_nil()) return fail(Error("the reply is nil; read it as a std::optional"));
            if constexpr (!detail::ByteVector<T> && requires { T().emplace_back(); }) {
                return get_each<typename T::value_type>();
            } else {
                if (kind_ == Kind::array)
                    return fail(Error("the reply is an array; read it as a std::vector"));
                return parse<T>();
            }
        }
    }

private:
    friend detail::resp::Reader;

    enum class Kind : unsigned char { nil, text, array, error };

    template <class T>
    [[nodiscard]] Result<std::vector<T>> get_each() const {
        if (kind_ != Kind::array) return fail(Error("the reply is no array"));
        std::vector<T> values;
        values.reserve(elements_.size());
        for (const Reply& element : elements_) {
            Result<T> value = element.get<T>();
            if (!value) {
                return fail(Error("element " + std::to_string(values.size()) + ": " +
                                  value.error().message()));
            }
            values.push_back(std::move(*value));
        }
        return values;
    }

    /// Redis keeps a number as a string, and gives it as either.
    template <class T>
    [[nodiscard]] Result<T> parse() const {
        if constexpr (std::same_as<T, bool>) {
            if (text_ == "1" || text_ == "0") return text_ == "1";
            return fail(Error("the reply is neither 0 nor 1"));
        } else if constexpr (detail::Number<T>) {
            if (const std::optional<T> number = detail::number_in<T>(text_)) return *number;
            return fail(Error("the reply is no number that fits the type that it is read as"));
        } else if constexpr (detail::ByteVector<T>) {
            const auto* const first = reinterpret_cast<const typename T::value_type*>(text_.data());
            return T(first, first + text_.size());
        } else {
            return T(text_);
        }
    }

    std::string text_;  // an integer's digits too
    std::vector<Reply> elements_;
    Kind kind_ = Kind::nil;
};

}  // namespace redis
}  // namespace lend
