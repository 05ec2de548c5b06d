#pragma once

#include <csignal>
#include <cstring>
#include <utility>

namespace lend::detail {

/// "KILL" for SIGKILL, and null for a number with no name.
[[nodiscard]] inline const char* signal_name(int number) noexcept {
#ifdef __GLIBC__
    return ::sigabbrev_np(number);
#else
    // musl has no such call. These are the signals that commonly end a child.
    constexpr std::pair<int, const char*> names[]{
        {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},
        {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"},
        {SIGSEGV, "SEGV"}, {SIGPIPE, "PIPE"}, {SIGTERM, "TERM"}};
    for (const auto& [signal, name] : names) {
        if (signal == number) return name;
    }
    return nullptr;
#endif
}

}  // namespace lend::detail
