#pragma once

#include <chrono>
#include <lend/base/platform/parker.hpp>
#include <lend/task/chain/main.hpp>
#include <lend/task/executor.hpp>
#include <lend/task/task.hpp>
#include <utility>

namespace lend::test {

/// A `Scheduler` that sleeps on a parker and not in the kernel. A timer that is due within a second
/// fires as soon as nothing is ready; the others never do.
class Stage final : public Executor {
public:
    Stage() { tick(); }

    ~Stage() override {
        if (close_if_vacant()) return;
        const Entered entered(*this);
        see_off(detail::Ending::destroyed);
    }

    /// The task begins before anything that was posted.
    void run(Task<> task) {
        const Entered entered(*this);
        detail::Main main(std::move(task));
        main.start_now(*this);
        drive_until(main.over);
        see_off(detail::Ending::run_returns);
        main.finish();
    }

    /// As the background scheduler does.
    void serve(const bool& over) {
        const Entered entered(*this);
        drive_until(over);
        see_off(detail::Ending::destroyed);
    }

private:
    [[nodiscard]] detail::TimePoint clock() const noexcept override { return now_; }
    void wake() noexcept override { parker_.wake(); }

    void drive_until(const bool& over) noexcept {
        while (!over) turn();
    }

    void see_off(detail::Ending why) noexcept {
        ask_to_leave(why);
        while (!finish_ending(why == detail::Ending::destroyed)) turn();
    }

    void turn() noexcept {
        if (run_ready() > 0) return;
        tick();
        if (timers().next() < now_ + std::chrono::seconds(1)) {
            now_ += std::chrono::seconds(1);
            expire_timers();
        } else if (prepare_to_sleep()) {
            parker_.sleep();
            stop_sleeping();
        }
    }

    detail::TimePoint now_ = detail::precise_now();
    detail::Parker parker_;
};

}  // namespace lend::test
