#pragma once

#include <cstddef>
#include <exception>
#include <lend/base/containers/list.hpp>
#include <lend/task/chain/chain.hpp>
#include <utility>

namespace lend::detail {

class TaskGroup;

/// A child's place in its `TaskGroup`.
class ChildLink : public Link<TaskGroup> {
public:
    explicit ChildLink(Chain& chain) noexcept : chain_(chain) {}
    [[nodiscard]] Chain& chain() const noexcept { return chain_; }

private:
    Chain& chain_;
};

/// Child chains, and their parent's wait for them. It ends only when all of them have, so their
/// frames never outlive the parent's. Cancelling the parent cancels them.
class TaskGroup : public Wait, Pinned {
public:
    void add_child(ChildLink& child) noexcept { children_.push_back(child); }

    /// The last child to call this wakes the parent.
    void remove_child(ChildLink& child) noexcept {
        children_.remove(child);
        parent_->note_effect(child.chain().effect());
        if (children_.empty() && !starting_) parent_->wake();
    }

    void cancel_children() noexcept {
        for (const ChildLink& child : children_) child.chain().cancel();
    }

    /// Keeps the first exception for the parent, and cancels the other children.
    void fail(std::exception_ptr error) noexcept {
        if (failed()) return;
        error_ = std::move(error);
        cancel_children();
    }

    void cancel(Cancellation& cancellation) noexcept override {
        for (const ChildLink& child : children_) cancellation.add(child.chain());
    }

    [[nodiscard]] bool failed() const noexcept { return error_ != nullptr; }

protected:
    ~TaskGroup() = default;

    /// Starts the adopted children in order, each until its first wait.
    Step start_children(Chain& parent) noexcept {
        return start_children(parent, parent.deadline());
    }

    /// The same, for children whose deadline is not their parent's.
    Step start_children(Chain& parent, TimePoint deadline) noexcept {
        parent_ = &parent;
        parent.suspend(*this);
        // A child that runs can end only itself, and new children join at the back.
        ChildLink* child = children_.empty() ? nullptr : &children_.front();
        for (std::ptrdiff_t left = children_.size(); left > 0; --left) {
            Chain& chain = std::exchange(child, children_.next(*child))->chain();
            chain.set_context(parent.tree(), deadline);
            chain.start_under(parent);
        }
        starting_ = false;
        if (!children_.empty()) return Step::wait;
        parent.stay_awake();
        return woken(parent);
    }

    /// Whether the last child has ended, so that the parent may go on at any moment.
    [[nodiscard]] bool is_over() const noexcept { return children_.empty(); }

    [[nodiscard]] Chain& parent() const noexcept { return *parent_; }
    [[nodiscard]] const List<ChildLink, TaskGroup>& children() const noexcept { return children_; }

    void rethrow() const {
        if (error_) std::rethrow_exception(error_);
    }

private:
    List<ChildLink, TaskGroup> children_;
    Chain* parent_ = nullptr;
    std::exception_ptr error_;
    bool starting_ = true;
};

}  // namespace lend::detail
