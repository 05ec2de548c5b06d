#pragma once

#include <lend/base/duration.hpp>
#include <lend/scheduler/options.hpp>
#include <memory>

namespace lend::detail {

/// A scheduler's back end: what its loop sleeps in. But for `wake`, it is for the loop's thread.
class Poller : Pinned {
public:
    virtual ~Poller() = default;

    /// Completes the I/O that is ready, waiting up to `limit` for that or for `wake`.
    virtual void poll(Duration limit) noexcept = 0;

    /// Ends the wait of this `poll` or the next.
    virtual void wake() noexcept = 0;

    /// Whether any I/O is under way.
    [[nodiscard]] virtual bool busy() const noexcept = 0;

    /// Takes every request back from the kernel while the loop is not running, so that it may go on
    /// from another thread. `resume` hands them in again; it throws if the kernel refuses.
    virtual void pause() noexcept {}
    virtual void resume() {}
};

struct OpenedBackend {
    std::unique_ptr<Poller> poller;
    Backend kind;
    std::string fallback_reason;
};

}  // namespace lend::detail
