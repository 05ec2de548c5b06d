#pragma once

#include <lend/task/chain/branch.hpp>
#include <lend/task/loop/pick.hpp>
#include <lend/task/shield.hpp>
#include <memory>
#include <utility>

namespace lend::detail {

/// Tidying up that nobody awaits. Its result and its exception are dropped.
template <Description D>
class Errand final : public Branch<D, Root>, public RecycledObject {
public:
    using Branch<D, Root>::Branch;

    /// It is cancelled when `loop` stops running. False if the loop is stopping already.
    static bool start(Loop& loop, D description) {
        return start([&loop](Root& root) { return root.launch(loop, true); },
                     std::move(description));
    }

    /// The same, on a loop that `launch` picks.
    template <std::predicate<Root&> Launch>
    static bool start(Launch launch, D description) {
        auto errand = std::make_unique<Errand>(std::move(description));
        if (!launch(*errand)) return false;
        static_cast<void>(errand.release());  // it deletes itself
        return true;
    }

private:
    bool leave(Ending) noexcept override {
        this->cancel();
        return true;
    }

    void departed(bool) noexcept override { delete this; }
};

/// Runs `task` on the background scheduler, for a destructor that cannot wait. Exit waits for it.
/// If there is no such thread to be had, it is destroyed unrun.
inline void finish_in_background(Task<> task, Duration limit) {
    Loop* const loop = background_loop_even_at_exit();
    if (loop != nullptr) Errand<Shield<Timed<Task<>>>>::start(*loop, shield(task.within(limit)));
}

}  // namespace lend::detail
