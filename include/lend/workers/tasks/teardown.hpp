#pragma once

#include <chrono>
#include <lend/task/chain/tree.hpp>
#include <lend/task/foreign/bridge.hpp>
#include <lend/task/loop/out_of_turn.hpp>
#include <lend/task/task.hpp>
#include <optional>

namespace lend::detail {

/// Blocks a destructor until its owner's cancelled tasks have ended, wherever they are.
///
/// A task may be held by a thread's job, by another executor or by a shield, and it can only end on
/// a loop that runs. So this thread runs its own loop meanwhile, and borrows those that nobody else
/// will run, for the owner's tasks alone. After a second it runs the other tasks too, since one of
/// them may be what a task waits for.
class Teardown {
public:
    /// Make it before cancelling, so that what the cancellation wakes is found without a search.
    explicit Teardown(const void* owner) noexcept : owner_(owner) {
        if (Loop* const loop = this_threads_loop()) {
            here_.emplace(*loop, owner);
            late_on_loops_clock_ = loop->clock() + patience;
        }
    }

    /// False if it left the task to end later, because waiting might never end.
    [[nodiscard]] bool await(Bridge<Task<>>& task, Tree& tree) noexcept {
        if (RunningTree::includes(tree)) return false;  // the task itself is destroying its owner
        while (!task.is_over()) {
            const bool late = is_late();
            // Borrowed for one round at a time, so that their owners can have them back.
            std::optional<OutOfTurn> own;
            std::optional<OutOfTurn> visited;
            bool may_be_stuck = late && is_exiting_from_task();
            bool is_here = false;
            task.with_loop([&](Loop& loop) {
                is_here = &loop == this_threads_loop();
                may_be_stuck = may_be_stuck || is_beyond_help(loop, tree, late);
                try_borrow(loop, own);
            });
            tree.find_visit([&](Loop& loop) { return try_borrow(loop, visited); });

            const auto turns = {&here_, &own, &visited};
            for (std::optional<OutOfTurn>* const turn : turns) {
                if (*turn && late) (*turn)->run_all();
                if (*turn) (*turn)->run([&task] { return task.is_over(); });
            }
            if (task.is_over()) break;
            if (may_be_stuck) return false;
            if (!is_here && !own && !visited && task.await_end(std::chrono::milliseconds(1))) break;
            for (std::optional<OutOfTurn>* const turn : turns) {
                if (*turn) (*turn)->wait(horizon(tree, late));
            }
        }
        return true;
    }

private:
    static constexpr std::chrono::seconds patience{1};

    [[nodiscard]] bool is_late() const noexcept {
        return precise_now() >= late_ || (here_ && here_->loop().clock() >= late_on_loops_clock_);
    }

    /// How far a virtual clock may move. Only a shielded task can need it to.
    [[nodiscard]] TimePoint horizon(const Tree& tree, bool late) const noexcept {
        if (late) return never;
        return tree.shields > 0 ? late_on_loops_clock_ : TimePoint();
    }

    /// Whether no other thread is going to run `loop`: it is this thread's, or has been deserted.
    [[nodiscard]] static bool falls_to_this_thread(const Loop& loop) noexcept {
        const Driver driver = loop.driver();
        if (driver != Driver::unknown) return driver == Driver::this_thread;
        return between(loop.unattended_since(), precise_now()) >= Duration(patience);
    }

    bool try_borrow(Loop& loop, std::optional<OutOfTurn>& turn) const noexcept {
        if (&loop == this_threads_loop() || !falls_to_this_thread(loop)) return false;
        if (!turn.emplace(loop, owner_).has_loop()) turn.reset();
        return turn.has_value();
    }

    /// Another library's awaitable may need this very thread, and in its own event loop surely
    /// does. A simulator runs only on its own thread, which may never come back to it.
    [[nodiscard]] static bool is_beyond_help(const Loop& loop, const Tree& tree,
                                             bool late) noexcept {
        if (loop.is_simulated && this_threads_loop() != &loop) return late;
        return tree.foreign_waits > 0 && (late || loop.is_hosted) && falls_to_this_thread(loop);
    }

    const void* const owner_;
    const TimePoint late_ = precise_now() + patience;
    TimePoint late_on_loops_clock_ = never;
    std::optional<OutOfTurn> here_;
};

}  // namespace lend::detail
