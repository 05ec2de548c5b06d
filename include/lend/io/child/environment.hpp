#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lend::detail {

/// A whole environment as "NAME=value" strings, or by default the host's.
struct Environment {
    Environment() = default;
    Environment(std::vector<std::string> given) : entries(std::move(given)) {}
    Environment(std::initializer_list<std::string> given) : entries(given) {}

    std::optional<std::vector<std::string>> entries;
};

}  // namespace lend::detail
