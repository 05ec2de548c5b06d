// Many callers of a real server, on one of lend's schedulers.
#pragma once

#include <lend/lend.hpp>

#include "bench.hpp"

namespace bench {

/// Times `caller(trial, index)` for each of the workload's callers. An untimed round comes first,
/// so that the connections are open and have been used.
template <class Caller>
void time_crowd(Trial& trial, Caller caller) {
    const auto crowd = [&caller](Trial& counted) {
        return lend::scope([&](lend::Scope& scope) -> lend::Task<> {
            for (int i = 0; i < counted.workload.callers; ++i) scope.spawn(caller(counted, i));
            co_return;
        });
    };
    const auto body = [&]() -> lend::Task<> {
        Trial warming{.workload = trial.workload,
                      .iterations_per_caller = trial.iterations_per_caller / 8 + 1};
        co_await crowd(warming);
        trial.start();
        co_await crowd(trial);
        trial.stop();
    };
    lend::run(body());
}

}  // namespace bench
