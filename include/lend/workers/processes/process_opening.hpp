#pragma once

#include <concepts>
#include <lend/io/process.hpp>
#include <lend/scheduler/threads/helper_threads.hpp>
#include <lend/task/all.hpp>
#include <lend/task/on.hpp>
#include <lend/task/shield.hpp>
#include <memory>
#include <system_error>
#include <utility>

// Starts a pooled worker, and greets it.

namespace lend::detail {

/// A `Task<bool>(Process&)` or a `Task<Result<void>>(Process&)`, or none.
class Handshake {
public:
    Handshake() = default;

    template <std::invocable<Process&> F>
    Handshake(F f) {
        if (is_unset(f)) return;
        greet = [f = std::move(f)](Process& process) mutable { return verdict_of(f(process)); };
    }

    Function<Task<Result<void>>(Process&)> greet;

private:
    static Task<Result<void>> verdict_of(Task<Result<void>> task) { return task; }

    static Task<Result<void>> verdict_of(Task<bool> task) {
        const bool accepted = co_await task;
        if (accepted) co_return {};
        co_return fail(
            process_error(std::errc::protocol_error, "the handshake rejected the worker"));
    }
};

/// Starting a child blocks for as long as its program takes to load.
struct SpawnThreads : HelperThreads {
    static constexpr const char* singleton_name = "lend-spawn";
    SpawnThreads() noexcept : HelperThreads(singleton_name) {}
};

/// One open. However it ends, a worker that it does not deliver is reaped before its slot is free.
class ProcessOpening {
public:
    static Task<Result<Process>> open(Command command, Handshake handshake) {
        ProcessOpening self;
        Task<> attempt = self.attempt(std::move(command), std::move(handshake), Over(&self.over_));
        co_await all(shield(self.clean_up()), std::move(attempt));
        if (!self.verdict_) co_return fail(self.verdict_.error());
        co_return std::move(self.process_);
    }

private:
    struct Raise {
        void operator()(Signal* signal) const noexcept { signal->raise(); }
    };

    /// As a parameter, it is raised even for a task that is cancelled before it begins.
    using Over = std::unique_ptr<Signal, Raise>;

    Task<> attempt(Command command, Handshake handshake, [[maybe_unused]] Over over) {
        const auto start = [&] { process_ = spawn(command); };
        try {
            // Even a cancelled open waits for this, so that no child starts after its slot is free.
            co_await process_wide<SpawnThreads>().run(start);
        } catch (const std::system_error& no_thread) {
            process_ = fail(no_thread.code());
        }
        if (!process_ || !handshake.greet) {
            verdict_ = {};
            co_return;
        }
        verdict_ = co_await handshake.greet(*process_);
    }

    Task<> clean_up() {
        static_cast<void>(co_await over_.raised());
        if (process_ && !verdict_) co_await process_->stop();
    }

    Result<Process> process_ = fail(Errc::cancelled);
    Result<void> verdict_ = fail(Errc::cancelled);
    Signal over_;
};

template <class Hooks, class Open>
[[nodiscard]] Hooks process_hooks_with(Open open) {
    const auto close = [](Process& process) { return process.stop(); };
    return {.open = std::move(open), .close = close};
}

}  // namespace lend::detail
