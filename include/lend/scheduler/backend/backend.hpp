#pragma once

// Opens one of Linux's back ends.

// Define it as 0 to build without liburing. Every translation unit of a program must agree.
#ifndef LEND_USE_IO_URING
#if __has_include(<liburing.h>)
#define LEND_USE_IO_URING 1
#else
#define LEND_USE_IO_URING 0
#endif
#endif

#if LEND_USE_IO_URING
#include <lend/scheduler/backend/ring.hpp>
#endif

#include <cstddef>
#include <cstdlib>
#include <lend/base/support/text.hpp>
#include <lend/scheduler/backend/epoll.hpp>
#include <lend/scheduler/backend/poller.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace lend::detail {

// Units that disagree give this name to two kinds of variable, which the linker refuses.
// NOLINTBEGIN(misc-definitions-in-headers,readability-identifier-naming)
#if LEND_USE_IO_URING
[[gnu::weak, gnu::used]] LEND_DETAIL_PER_MODULE char all_units_must_agree_on_LEND_USE_IO_URING;
#else
[[gnu::weak, gnu::used]] LEND_DETAIL_PER_MODULE constinit thread_local char
    all_units_must_agree_on_LEND_USE_IO_URING = 0;
#endif
// NOLINTEND(misc-definitions-in-headers,readability-identifier-naming)

/// The set-up level that new rings try first. Tests raise it to reach the older kernels' paths.
LEND_DETAIL_SHARED inline int first_ring_level = 0;

/// Throws `std::invalid_argument` for a value that names no back end.
[[nodiscard]] inline Backend backend_named(std::string_view value) {
    std::string name;
    for (const char letter : value) {
        if (static_cast<unsigned char>(letter) <= ' ') continue;
        name += letter == '-'                    ? '_'
                : letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32)
                                                 : letter;
    }
    if (name.empty() || name == "automatic" || name == "auto") return Backend::automatic;
    if (name == "io_uring" || name == "iouring") return Backend::io_uring;
    if (name == "epoll") return Backend::epoll;
    throw std::invalid_argument("lend: LEND_BACKEND is \"" + escaped(value) +
                                "\"; write io_uring, epoll or automatic");
}

[[nodiscard]] inline std::unique_ptr<Poller> open_ring([[maybe_unused]] std::ptrdiff_t entries) {
#if LEND_USE_IO_URING
    return std::make_unique<Ring>(static_cast<unsigned>(entries), first_ring_level);
#else
    throw std::system_error(std::make_error_code(std::errc::not_supported),
                            "lend: built without io_uring");
#endif
}

[[nodiscard]] inline OpenedBackend open_backend(const SchedulerOptions& options) {
    const char* const variable =
        options.backend == Backend::automatic ? std::getenv("LEND_BACKEND") : nullptr;
    const Backend wanted = variable != nullptr ? backend_named(variable) : options.backend;

    std::string reason;
    try {
        if (wanted != Backend::epoll)
            return {open_ring(options.ring_entries), Backend::io_uring, {}};
    } catch (const std::system_error& refusal) {
        if (wanted == Backend::io_uring) throw;
        reason = refusal.what();
    }
    return {std::make_unique<Epoll>(), Backend::epoll, std::move(reason)};
}

}  // namespace lend::detail
