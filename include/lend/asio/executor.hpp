#pragma once

#include <lend/asio/context/loop.hpp>

namespace lend::inline LEND_DETAIL_ASIO {

/// Runs lend's tasks, timers and I/O on a strand of an Asio executor: a home for pools. It starts
/// no thread. Its pending timers and tasks count as work.
///
/// It ends when it is destroyed, or when its context is. The pools that named it as their home then
/// stop, since their hooks would go on using the context from another thread.
class AsioExecutor final : public detail::AsioLoop {
public:
    explicit AsioExecutor(const detail::net::any_io_executor& executor)
        : AsioLoop(executor, false) {}

    /// Here, since a turn on another thread must end before this stops being an `AsioExecutor`.
    ~AsioExecutor() override { leave_context(); }
};

}  // namespace lend::inline LEND_DETAIL_ASIO
