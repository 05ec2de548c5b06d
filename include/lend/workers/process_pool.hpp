#pragma once

#include <chrono>
#include <cstddef>
#include <lend/io/process.hpp>
#include <lend/pool/keyed_pool.hpp>
#include <lend/pool/pool.hpp>
#include <lend/workers/processes/process_opening.hpp>
#include <string>
#include <type_traits>
#include <utility>

namespace lend {

struct ProcessPoolOptions {
    std::ptrdiff_t max_workers = 4;
    std::ptrdiff_t max_idle = unlimited;  // never more than the workers; 0 keeps none
    Duration acquire_timeout = std::chrono::seconds(30);
    Duration idle_timeout = std::chrono::seconds(60);
    std::ptrdiff_t max_uses = unlimited;
    /// Greets each new worker: `Task<bool>(Process&)` or `Task<Result<void>>(Process&)`.
    detail::Handshake handshake{};
    Observer observer{};
    std::string name{};
};

/// The hooks of `process_pool`, for a `Pool<Process>` under options of your own.
/// Throws `std::invalid_argument` naming a field of `command` that cannot work.
[[nodiscard]] inline Pool<Process>::Hooks process_hooks(Command command,
                                                        detail::Handshake handshake = {}) {
    detail::validate(command);
    return detail::process_hooks_with<Pool<Process>::Hooks>(
        [command = std::move(command), handshake = std::move(handshake)] {
            return detail::ProcessOpening::open(command, handshake);
        });
}

/// The same for a `KeyedPool<Key, Process>`, where `command_for(key)` gives each key's `Command`.
template <class Key, class F>
    requires std::is_invocable_r_v<Command, F&, const Key&>
[[nodiscard]] typename KeyedPool<Key, Process>::Hooks process_hooks(
    F command_for, detail::Handshake handshake = {}) {
    return detail::process_hooks_with<typename KeyedPool<Key, Process>::Hooks>(
        [command_for = std::move(command_for),
         handshake = std::move(handshake)](const Key& key) mutable {
            return detail::ProcessOpening::open(command_for(key), handshake);
        });
}

/// Keeps helper processes alive. A worker is reused only if it is clean, and its slot is free only
/// once it is reaped.
[[nodiscard]] inline Pool<Process> process_pool(Command command, ProcessPoolOptions options = {}) {
    const std::chrono::duration<double> grace = command.grace.to_chrono();
    auto hooks = process_hooks(std::move(command), std::move(options.handshake));
    return Pool<Process>::of({.name = std::move(options.name),
                              .maximum = options.max_workers,
                              .max_idle = options.max_idle,
                              .max_uses = options.max_uses,
                              .acquire_timeout = options.acquire_timeout,
                              .hook_timeout = 2 * grace + std::chrono::seconds(5),
                              .idle_timeout = options.idle_timeout,
                              .observer = std::move(options.observer)},
                             std::move(hooks));
}

}  // namespace lend
