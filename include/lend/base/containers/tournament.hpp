#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace lend::detail {

/// Finds the item with the lowest key, while keys change. Each item has a seat, which is a leaf of
/// a tree whose nodes hold the lower of their children. Unlike in a heap, a change follows a path
/// that is known beforehand, and so takes no branch that could be mispredicted.
template <class T>
class Tournament {
public:
    static constexpr std::uint64_t out = std::numeric_limits<std::uint64_t>::max();  // never wins

    /// Nothing else allocates.
    void reserve(std::size_t seats) {
        const std::size_t old = nodes_.size() / 2;
        if (seats <= old) return;
        std::vector<Node> nodes(2 * std::bit_ceil(seats));
        nodes.swap(nodes_);
        for (std::size_t seat = 0; seat < old; ++seat)
            set(seat, nodes[old + seat].item, nodes[old + seat].key);
    }

    void set(std::size_t seat, T* item, std::uint64_t key) noexcept {
        Node* const nodes = nodes_.data();
        std::size_t index = nodes_.size() / 2 + seat;
        for (nodes[index] = {key, item}; index > 1; nodes[index /= 2] = {key, item}) {
            const auto [rivals_key, rival] = nodes[index ^ 1];
            item = rivals_key < key ? rival : item;
            key = rivals_key < key ? rivals_key : key;
        }
    }

    /// Whoever has that seat, even if it is `out`.
    [[nodiscard]] T* at(std::size_t seat) const noexcept {
        return nodes_[nodes_.size() / 2 + seat].item;
    }

    /// Null if all are `out`.
    [[nodiscard]] T* winner() const noexcept {
        return nodes_[1].key != out ? nodes_[1].item : nullptr;
    }

    /// The same, but for the item in `seat`.
    [[nodiscard]] T* winner_without(std::size_t seat) const noexcept {
        Node best;
        for (std::size_t index = nodes_.size() / 2 + seat; index > 1; index /= 2) {
            if (nodes_[index ^ 1].key < best.key) best = nodes_[index ^ 1];
        }
        return best.item;
    }

private:
    struct Node {
        std::uint64_t key = out;
        T* item = nullptr;
    };

    std::vector<Node> nodes_;  // from 1; the second half are the seats
};

}  // namespace lend::detail
