#pragma once

#include <concepts>
#include <cstddef>
#include <lend/base/duration.hpp>
#include <stdexcept>
#include <string>
#include <utility>

namespace lend::detail {

/// Any integer as a count, saturating.
template <std::integral Count>
[[nodiscard]] constexpr std::ptrdiff_t to_count(Count count) noexcept {
    return std::cmp_greater(+count, unlimited) ? unlimited : static_cast<std::ptrdiff_t>(count);
}

/// How far `have` is above `less`, or zero.
[[nodiscard]] constexpr std::ptrdiff_t excess(std::ptrdiff_t have, std::ptrdiff_t less) noexcept {
    return have > less ? have - less : 0;
}

/// Checks the fields of one options struct, and throws `std::invalid_argument` naming the field.
class Validator {
public:
    explicit Validator(const char* type) noexcept : type_(type) {}

    void require(const char* field, bool holds, const char* rule) const {
        if (!holds) refuse(field, rule);
    }

    void at_least(const char* field, std::ptrdiff_t value, std::ptrdiff_t least) const {
        if (value >= least) return;
        refuse(field,
               "must be at least " + std::to_string(least) + ", not " + std::to_string(value));
    }

    void at_most(const char* field, std::ptrdiff_t value, std::ptrdiff_t most) const {
        if (value <= most) return;
        refuse(field, "must be at most " + std::to_string(most) + ", not " + std::to_string(value));
    }

    void positive(const char* field, Duration value) const {
        require(field, value > Duration(), "must be above zero; lend::forever means no limit");
    }

private:
    [[noreturn]] void refuse(const char* field, const std::string& rule) const {
        throw std::invalid_argument(std::string("lend: ") + type_ + "::" + field + ' ' + rule);
    }

    const char* type_;
};

}  // namespace lend::detail
