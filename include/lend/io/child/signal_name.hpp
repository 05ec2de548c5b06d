#pragma once

#include <csignal>
#include <cstring>

namespace lend::detail {

/// "KILL" for SIGKILL, and null for a number with no name.
[[nodiscard]] inline const char* signal_name(int number) noexcept {
#ifdef __GLIBC__
    return ::sigabbrev_np(number);
#else
    // musl has no such call. These are the signals that commonly end a child.
    switch (number) {
        case SIGHUP:
            return "HUP";
        case SIGINT:
            return "INT";
        case SIGQUIT:
            return "QUIT";
        case SIGILL:
            return "ILL";
        case SIGABRT:
            return "ABRT";
        case SIGBUS:
            return "BUS";
        case SIGFPE:
            return "FPE";
        case SIGKILL:
            return "KILL";
        case SIGSEGV:
            return "SEGV";
        case SIGPIPE:
            return "PIPE";
        case SIGTERM:
            return "TERM";
        default:
            return nullptr;
    }
#endif
}

}  // namespace lend::detail
