#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/program/process_wide.hpp>
#include <utility>

namespace lend::detail {

/// A task and all that it awaits, on whichever loops, for an owner whose destructor must see it
/// end.
class Tree {
public:
    /// A part of the tree that `on` has sent to another loop, which lives until the visit has
    /// ended.
    class Visit : public Link<Visit> {
    public:
        /// `tree` may be null.
        void begin(Tree* tree, Loop& loop) noexcept {
            if (tree == nullptr) return;
            tree_ = tree;
            loop_ = &loop;
            const Guard guard(tree->lock_);
            tree->visits_.push_back(*this);
        }

        void end() noexcept {
            if (tree_ == nullptr) return;
            const Guard guard(tree_->lock_);
            std::exchange(tree_, nullptr)->visits_.remove(*this);
        }

    private:
        friend Tree;
        Tree* tree_ = nullptr;
        Loop* loop_ = nullptr;
    };

    explicit Tree(const void* its_owner) noexcept : owner(its_owner) {}

    /// Offers `take` each visited loop until it takes one. The next call offers that one last.
    template <std::predicate<Loop&> Take>
    void find_visit(Take take) noexcept {
        const Guard guard(lock_);
        for (Visit& visit : visits_) {
            if (take(*visit.loop_)) return visits_.move_to_back(visit);
        }
    }

    const void* const owner;
    std::atomic<std::ptrdiff_t> shields{0};
    std::atomic<std::ptrdiff_t> foreign_waits{0};  // on awaitables of other libraries

private:
    Lock lock_;  // guards the visits
    List<Visit, Visit> visits_;
};

/// Notes that a task of `tree`, or a job that one awaits, is on this thread's stack.
class [[nodiscard]] RunningTree : Pinned {
public:
    explicit RunningTree(const Tree* tree) noexcept
        : tree_(tree), outer_(std::exchange(thread_state().tree, this)) {}
    ~RunningTree() { thread_state().tree = outer_; }

    [[nodiscard]] static bool includes(const Tree& tree) noexcept {
        const RunningTree* running = thread_state().tree;
        while (running != nullptr && running->tree_ != &tree) running = running->outer_;
        return running != nullptr;
    }

private:
    const Tree* tree_;
    const RunningTree* outer_;
};

}  // namespace lend::detail
