#pragma once

#include <cstddef>
#include <lend/base/config.hpp>

namespace lend::detail {

/// Lets an object stand in one `List` at a time; `Tag` tells several links of one object apart.
template <class Tag = void>
class Link {
public:
    Link() = default;
    Link(const Link&) = delete;  // not `Pinned`, since one object may have several
    Link& operator=(const Link&) = delete;

private:
    template <class, class>
    friend class List;

    // Meaningful only inside a list.
    Link* previous_;
    Link* next_;
};

/// An intrusive doubly linked list. It owns nothing and never allocates.
template <class T, class Tag = void>
class List {
    using Node = Link<Tag>;

public:
    class Iterator {
    public:
        explicit Iterator(Node* node) noexcept : node_(node) {}
        T& operator*() const noexcept { return static_cast<T&>(*node_); }
        Iterator& operator++() noexcept {
            node_ = node_->next_;
            return *this;
        }
        friend bool operator==(Iterator, Iterator) noexcept = default;

    private:
        Node* node_;
    };

    List() noexcept { head_.previous_ = head_.next_ = &head_; }

    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
    [[nodiscard]] const std::ptrdiff_t& size() const noexcept { return size_; }

    [[nodiscard]] T& front() const noexcept { return static_cast<T&>(*head_.next_); }
    [[nodiscard]] T& back() const noexcept { return static_cast<T&>(*head_.previous_); }

    /// Null after the last.
    [[nodiscard]] T* next(Node& item) const noexcept {
        return item.next_ == &head_ ? nullptr : static_cast<T*>(item.next_);
    }

    [[nodiscard]] Iterator begin() const noexcept { return Iterator(head_.next_); }
    [[nodiscard]] Iterator end() const noexcept { return Iterator(head_.next_->previous_); }

    void push_back(Node& item) noexcept { insert_before(head_, item); }

    void insert_before(Node& place, Node& item) noexcept {
        Node* const before = place.previous_;
        // In this order GCC cannot merge the item's two stores into a slower vector store.
        item.previous_ = before;
        before->next_ = &item;
        place.previous_ = &item;
        item.next_ = &place;
        ++size_;
    }

    /// Keeps the list sorted by `key`, after its equals. Cheap near either end.
    template <class Key>
    void insert_sorted(T& item, Key key) noexcept {
        Node* low = head_.next_;
        Node* high = head_.previous_;
        while (high != &head_ && key(item) < key(static_cast<T&>(*high))) {
            if (key(item) < key(static_cast<T&>(*low))) return insert_before(*low, item);
            low = low->next_;
            high = high->previous_;
        }
        insert_before(*high->next_, item);
    }

    void remove(Node& item) noexcept {
        Node* const before = item.previous_;
        Node* const behind = item.next_;
        before->next_ = behind;
        behind->previous_ = before;
        --size_;
    }

    void move_to_back(Node& item) noexcept {
        remove(item);
        push_back(item);
    }

    T& pop_front() noexcept {
        T& item = front();
        remove(item);
        return item;
    }

    T& pop_back() noexcept {
        T& item = back();
        remove(item);
        return item;
    }

private:
    Node head_;
    std::ptrdiff_t size_ = 0;
};

/// An intrusive first-in first-out queue, for items that seldom leave from the middle.
template <class T, T* T::* Next>
class Queue : Pinned {
public:
    [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }

    void push(T& item) noexcept {
        item.*Next = nullptr;
        *end_ = &item;
        end_ = &(item.*Next);
    }

    [[nodiscard]] T* pop() noexcept {
        T* const item = first_;
        if (item != nullptr && (first_ = item->*Next) == nullptr) end_ = &first_;
        return item;
    }

    [[nodiscard]] T* first() const noexcept { return first_; }

    /// Takes out the first item that is `wanted`, if there is one.
    template <class Predicate>
    [[nodiscard]] T* extract(Predicate wanted) noexcept {
        for (T** place = &first_; *place != nullptr; place = &((*place)->*Next)) {
            T* const item = *place;
            if (!wanted(*item)) continue;
            if ((*place = item->*Next) == nullptr) end_ = place;
            return item;
        }
        return nullptr;
    }

    /// Empties the queue and gives its first item, which still leads to the others.
    [[nodiscard]] T* take_all() noexcept {
        T* const item = first_;
        first_ = nullptr;
        end_ = &first_;
        return item;
    }

    void append(Queue& other) noexcept {
        if (other.empty()) return;
        T** const end = other.end_;
        *end_ = other.take_all();
        end_ = end;
    }

private:
    T* first_ = nullptr;
    T** end_ = &first_;
};

}  // namespace lend::detail
