#pragma once

#include <lend/simulator.hpp>

/// What befalls a real loop, and never a simulated one by itself.
struct lend::detail::Disturbance {
    /// The clock moves, and the loop's last reading of it stays behind.
    static void pass_time(Simulator& simulator, Duration span) {
        simulator.now_ = after(simulator.now_, span);
    }

    /// Pools leave as if a `run` had returned or their home were `destroyed`. They may move in
    /// again at once, while their old home finishes its jobs.
    static void end_home(Simulator& simulator, bool destroyed) {
        simulator.ask_each_resident(destroyed ? Ending::destroyed : Ending::run_returns);
    }
};
