#pragma once

#include <cstdio>
#include <cstdlib>
#include <lend/version.hpp>

#ifndef __cpp_exceptions
#error "lend needs exceptions: build without -fno-exceptions"
#endif

// Define it as 1 where one file of the program includes <lend/src.hpp>.
#ifndef LEND_COMPILED
#define LEND_COMPILED 0
#endif

// Begins the definition of a function that the other headers only declare. <lend/src.hpp> empties
// it, and so compiles those functions, and all that only they reach, once for a whole program.
#define LEND_DETAIL_DEFINE inline

// Marks what shared libraries must agree on, even if they are built with hidden visibility.
#ifdef _WIN32
#define LEND_DETAIL_SHARED
#else
#define LEND_DETAIL_SHARED [[gnu::visibility("default")]]
#endif

// For what a user's coroutine calls at each `co_await`. Unoptimised, Clang would keep the locals of
// all that is inlined there in the coroutine's frame, which more than doubles it.
#if defined(__clang__) && !defined(__OPTIMIZE__)
#define LEND_DETAIL_INLINE_IN_COROUTINE
#else
#define LEND_DETAIL_INLINE_IN_COROUTINE [[gnu::always_inline]]
#endif

// Makes each use of a declaration an error with this message. Unlike a `static_assert`, the error's
// own line names the template arguments. Clang knows only this spelling.
#define LEND_DETAIL_UNAVAILABLE(why) __attribute__((unavailable("lend: " why)))

namespace lend::detail {

/// The base of what others point to, and of a guard: it is neither copied nor moved.
struct Pinned {
    Pinned() = default;
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;
};

/// For misuse that can be neither thrown nor survived.
[[noreturn, gnu::cold]] inline void die(const char* why) noexcept {
    std::fprintf(stderr, "lend: %s\n", why);
    std::abort();
}

}  // namespace lend::detail
