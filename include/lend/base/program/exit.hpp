#pragma once

#include <lend/base/program/process_wide.hpp>
#include <new>

// What the end of a program changes. docs/shutdown.md has the promises, and two rules keep them:
//
// - A destructor does not wait for the task or job that called `exit`, and leaves what that uses.
// - The background thread is parked before older static objects are destroyed. Only the exiting
//   thread starts it again, when one of them needs it.

namespace lend::detail {

/// `exit` was called from a task or a job on this thread, which so will never return.
[[nodiscard]] inline bool is_exiting_from_task() noexcept { return thread_state().is_exiting; }

/// This thread has parked the background scheduler, and goes on to destroy the static objects.
[[nodiscard]] inline bool is_exiting_thread() noexcept {
    return thread_state().has_parked_background;
}

/// While one lives, an `exit` on this thread sets `is_exiting` before any static object is
/// destroyed. Their destructors then know not to wait for the task or job that called it.
class [[nodiscard]] ExitNotice : Pinned {
public:
    /// Not for a thread that a library starts: its constructor may be waiting for that thread, and
    /// holds the loader's lock, which the first use of a `thread_local` with a destructor needs.
    explicit ExitNotice(bool is_safe = true) noexcept {
        if (is_safe) {
            static thread_local const Sentinel sentinel;
        }
        ++thread_state().exit_notices;
    }
    ~ExitNotice() { --thread_state().exit_notices; }

private:
    struct Sentinel {
        ~Sentinel() { thread_state().is_exiting = thread_state().exit_notices > 0; }
    };
};

/// Keeps what another thread may use until the process ends where a leak checker still finds it.
inline void leave_for_exit(const void* object) noexcept {
    struct Left {
        const void* object;
        const Left* next;
    };
    static const Left* volatile newest = nullptr;
    newest = new (std::nothrow) Left{object, newest};
}

}  // namespace lend::detail
