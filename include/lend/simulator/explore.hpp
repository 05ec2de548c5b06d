#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <lend/base/support/validate.hpp>
#include <lend/simulator/chooser.hpp>
#include <lend/simulator/simulator.hpp>
#include <stdexcept>
#include <string>

namespace lend {

struct ExploreOptions {
    std::ptrdiff_t seeds = 0;  // how many random schedules; 0 runs every schedule
    std::uint64_t first_seed = 1;
    std::ptrdiff_t max_schedules = 10'000'000;  // an exhaustive run that needs more throws
    std::string replay{};  // runs only the schedule that a failure named; so does LEND_REPLAY
    Duration time_limit = std::chrono::hours(24);  // virtual, for each run
    bool trace = false;  // names each schedule before it runs, to catch one that crashes
};

namespace detail {

struct Explorer {
    template <class Body>
    static void run_once(const ExploreOptions& options, Chooser& chooser, Body& body) {
        if (options.trace) announce("next", chooser);
        try {
            Simulator simulator({.seed = chooser.seed(), .time_limit = options.time_limit},
                                &chooser);
            if constexpr (std::invocable<Body&, Simulator&>) {
                body(simulator);
            } else {
                simulator.run(body());
            }
        } catch (...) {
            announce("failed", chooser);
            throw;
        }
        if (chooser.strayed()) {
            throw std::logic_error(
                "lend: the schedule " + chooser.name() +
                " does not fit this body; it changed, or depends on more than its choices");
        }
    }

    static void announce(const char* what, const Chooser& chooser) {
        std::fprintf(stderr, "lend: explore %s: LEND_REPLAY=%s\n", what, chooser.name().c_str());
    }
};

template <class Body>
concept Explorable = MakesAwaitable<Body> || requires(Body& body, Simulator& simulator) {
    { body(simulator) } -> std::same_as<void>;
};

}  // namespace detail

/// Runs `body` under every schedule, or under many random ones, each on a fresh `Simulator`, and
/// gives their number. `body` is a `Task<>()` or a `void(Simulator&)`, and fails by throwing or by
/// deadlock. Then the line that replays it goes to stderr, and the exception to the caller.
template <detail::Explorable Body>
std::ptrdiff_t explore(const ExploreOptions& options, Body body) {
    using detail::Chooser;
    const detail::Validator field("ExploreOptions");
    field.at_least("seeds", options.seeds, 0);
    field.at_least("max_schedules", options.max_schedules, 1);
    field.positive("time_limit", options.time_limit);

    const char* const replay =
        options.replay.empty() ? std::getenv("LEND_REPLAY") : options.replay.c_str();
    if (replay != nullptr && *replay != '\0') {
        Chooser chooser = Chooser::replaying(replay);
        detail::Explorer::run_once(options, chooser, body);
        return 1;
    }
    for (std::ptrdiff_t i = 0; i < options.seeds; ++i) {
        Chooser chooser = Chooser::seeded(options.first_seed + static_cast<std::uint64_t>(i));
        detail::Explorer::run_once(options, chooser, body);
    }
    if (options.seeds > 0) return options.seeds;

    Chooser chooser = Chooser::exhaustive();
    for (std::ptrdiff_t count = 1; count <= options.max_schedules; ++count) {
        detail::Explorer::run_once(options, chooser, body);
        if (!chooser.advance()) return count;
    }
    throw std::length_error(
        "lend: there are more schedules than ExploreOptions::max_schedules; set seeds");
}

template <detail::Explorable Body>
std::ptrdiff_t explore(Body body) {
    return explore(ExploreOptions(), std::move(body));
}

}  // namespace lend
