#pragma once

#include <lend/io/stream/operation.hpp>

namespace lend {

/// Waits until reading `fd` would not block, which an error or a hang-up also brings about.
/// Keep the descriptor open until the wait has ended.
inline detail::Io<void> readable(int fd) noexcept {
    return {detail::IoRequest::Kind::readable, fd};
}

/// The same for writing.
inline detail::Io<void> writable(int fd) noexcept {
    return {detail::IoRequest::Kind::writable, fd};
}

}  // namespace lend
