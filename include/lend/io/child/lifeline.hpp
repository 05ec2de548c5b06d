#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <lend/io/child/launch.hpp>

namespace lend::detail {

/// Has the kernel send SIGTERM to a process group when this process ends, however it does. It is a
/// pipe of which the host holds both ends: whichever closes first makes the other signal its owner.
class Lifeline {
public:
    void tie_to(pid_t group) const noexcept {
        for (const int end : {pipe_.ours.get(), pipe_.theirs.get()}) {
            ::fcntl(end, F_SETOWN, -group);
            ::fcntl(end, F_SETSIG, SIGTERM);
            ::fcntl(end, F_SETFL, O_ASYNC);
        }
    }

    /// For a group that is gone. The kernel never takes another for it.
    void cut() noexcept { pipe_ = {}; }

private:
    Pipe pipe_{false};
};

}  // namespace lend::detail
