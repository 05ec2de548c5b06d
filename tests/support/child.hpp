#pragma once

#include <lend/base/platform/platform.hpp>

#if !LEND_PORTABLE
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/catch.hpp"

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define LEND_TEST_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer) || __has_feature(address_sanitizer)
#define LEND_TEST_SANITIZED 1
#endif
#endif

namespace lend::test {

struct Exit {
    int code = -1;
    int signal = 0;
    std::string errors{};
};

#if LEND_PORTABLE
/// Ends the program, and so this case, which ctest then shows as skipped.
template <class Body>
Exit in_child(Body) {
    std::puts("No fork to test");
    std::fflush(nullptr);
    std::_Exit(0);
}
#else
/// Runs the body in a forked child, which exits with 0 if the body returns true.
template <class Body>
Exit in_child(Body body) {
    std::array<int, 2> errors{};
    REQUIRE(::pipe(errors.data()) == 0);
    std::fflush(nullptr);
    const pid_t child = ::fork();
    if (child == 0) {
        ::dup2(errors[1], STDERR_FILENO);
        // A death here is for the parent to judge: no report from Catch2, no core file, no hang.
        for (const int fatal : {SIGABRT, SIGSEGV}) std::signal(fatal, SIG_DFL);
        ::prctl(PR_SET_DUMPABLE, 0);
        ::alarm(60);
        ::_exit([&]() noexcept { return body() ? 0 : 1; }());
    }
    ::close(errors[1]);
    REQUIRE(child > 0);

    Exit exit;
    for (char letter = 0; ::read(errors[0], &letter, 1) == 1;) exit.errors += letter;
    ::close(errors[0]);

    int status = 0;
    REQUIRE(::waitpid(child, &status, 0) == child);
    if (WIFEXITED(status)) exit.code = WEXITSTATUS(status);
    if (WIFSIGNALED(status)) exit.signal = WTERMSIG(status);
    return exit;
}
#endif

}  // namespace lend::test
