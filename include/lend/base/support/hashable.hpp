#pragma once

#include <concepts>
#include <cstddef>
#include <functional>

namespace lend::detail {

/// What can be the key of a hash table.
template <class Key>
concept Hashable = std::copy_constructible<Key> && requires(const Key& key) {
    { std::hash<Key>()(key) } -> std::convertible_to<std::size_t>;
    { key == key } -> std::convertible_to<bool>;
};

}  // namespace lend::detail
