#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <lend/base/containers/list.hpp>
#include <lend/base/support/random.hpp>
#include <utility>

namespace lend::detail {

/// Lets an object stand in one `OrderedList` at a time, together with its `Link`.
class Sequenced {
public:
    std::uint64_t sequence;  // set it before inserting; no two in a list are equal

private:
    friend class SequenceIndex;

    Sequenced* lower_;
    Sequenced* higher_;
    std::ptrdiff_t count_ = 0;  // of the subtree under it; zero outside an index
};

/// Finds items by sequence or by position in logarithmic time, with no allocation. It is a treap:
/// a search tree that a hash of each sequence keeps balanced.
class SequenceIndex {
public:
    [[nodiscard]] std::ptrdiff_t size() const noexcept { return count(root_); }
    [[nodiscard]] static bool holds(const Sequenced& item) noexcept { return item.count_ != 0; }

    /// Gives the position that `item` took.
    [[gnu::noinline]] std::ptrdiff_t add(Sequenced& item) noexcept {
        const auto [lower, higher] = split(root_, item.sequence);
        const std::ptrdiff_t position = count(lower);
        item.lower_ = item.higher_ = nullptr;
        root_ = join(join(lower, recount(&item)), higher);
        return position;
    }

    [[gnu::noinline]] void remove(Sequenced& item) noexcept {
        Sequenced** link = &root_;
        while (*link != &item) {
            Sequenced& above = **link;
            --above.count_;
            link = item.sequence < above.sequence ? &above.lower_ : &above.higher_;
        }
        *link = join(item.lower_, item.higher_);
        item.count_ = 0;
    }

    /// It makes no call, so its callers save no registers.
    [[gnu::always_inline]] void remove_first(Sequenced& item) noexcept {
        Sequenced** link = &root_;
        for (; *link != &item; link = &(*link)->lower_) --(*link)->count_;
        *link = item.higher_;
        item.count_ = 0;
    }

    [[nodiscard]] Sequenced& at(std::ptrdiff_t position) const noexcept {
        assert(position >= 0 && position < size());
        for (Sequenced* item = root_;;) {
            const std::ptrdiff_t before = count(item->lower_);
            if (position == before) return *item;
            item = position < before ? item->lower_ : item->higher_;
            if (position > before) position -= before + 1;
        }
    }

private:
    static std::ptrdiff_t count(const Sequenced* tree) noexcept {
        return tree != nullptr ? tree->count_ : 0;
    }

    static Sequenced* recount(Sequenced* tree) noexcept {
        tree->count_ = count(tree->lower_) + 1 + count(tree->higher_);
        return tree;
    }

    /// Everything in `low` comes before everything in `high`.
    [[gnu::noinline]] static Sequenced* join(Sequenced* low, Sequenced* high) noexcept {
        if (low == nullptr || high == nullptr) return low != nullptr ? low : high;
        if (Random(low->sequence).next() > Random(high->sequence).next()) {
            low->higher_ = join(low->higher_, high);
            return recount(low);
        }
        high->lower_ = join(low, high->lower_);
        return recount(high);
    }

    /// The items before `sequence`, and the rest.
    [[gnu::noinline]] static std::pair<Sequenced*, Sequenced*> split(
        Sequenced* tree, std::uint64_t sequence) noexcept {
        if (tree == nullptr) return {};
        const bool is_before = tree->sequence < sequence;
        auto [low, high] = split(is_before ? tree->higher_ : tree->lower_, sequence);
        if (is_before) {
            tree->higher_ = std::exchange(low, tree);
        } else {
            tree->lower_ = std::exchange(high, tree);
        }
        recount(tree);
        return {low, high};
    }

    Sequenced* root_ = nullptr;
};

/// An intrusive list in order of `sequence`. Used at its two ends, it costs what a `List` costs.
/// Reaching into the middle takes logarithmic time, amortised: it indexes the items before that
/// point, and each stays indexed until it leaves.
template <class T, class Tag = void>
class OrderedList {
public:
    [[nodiscard]] bool empty() const noexcept { return list_.empty(); }
    [[nodiscard]] std::ptrdiff_t size() const noexcept { return list_.size(); }
    [[nodiscard]] T& front() const noexcept { return list_.front(); }
    [[nodiscard]] T& back() const noexcept { return list_.back(); }

    /// Null after the last.
    [[nodiscard]] T* next(T& item) const noexcept { return list_.next(item); }

    /// Null past the end.
    [[nodiscard]] T* at(std::ptrdiff_t position) const noexcept {
        if (position >= size()) return nullptr;
        if (position == 0) return &front();
        if (position == size() - 1) return &back();
        while (index_.size() <= position) index_.add(first_unindexed());
        return &static_cast<T&>(index_.at(position));
    }

    /// For an item that is known to come last.
    void push_back(T& item) noexcept { list_.push_back(item); }

    [[gnu::always_inline]] void insert(T& item) noexcept {
        if (empty() || back().sequence < item.sequence) return push_back(item);
        insert_inside(item);
    }

    [[gnu::always_inline]] void remove(T& item) noexcept {
        list_.remove(item);
        if (SequenceIndex::holds(item)) [[unlikely]] {
            index_.remove(item);
        }
    }

    [[gnu::always_inline]] T& pop_front() noexcept {
        T& item = list_.pop_front();
        if (SequenceIndex::holds(item)) [[unlikely]] {
            index_.remove_first(item);
        }
        return item;
    }

private:
    [[nodiscard]] T& first_unindexed() const noexcept {
        if (index_.size() == 0) return front();
        return *next(static_cast<T&>(index_.at(index_.size() - 1)));
    }

    [[gnu::noinline]] void insert_inside(T& item) noexcept {
        while (index_.size() == 0 || index_.at(index_.size() - 1).sequence < item.sequence) {
            index_.add(first_unindexed());
        }
        list_.insert_before(static_cast<T&>(index_.at(index_.add(item) + 1)), item);
    }

    List<T, Tag> list_;
    mutable SequenceIndex index_;  // of the first items of the list, with no gaps
};

}  // namespace lend::detail
