#pragma once

#include <cstddef>
#include <lend/task/loop/loop.hpp>
#include <new>

namespace lend::detail {

/// A base for what tasks make and destroy all the time. Its memory comes from this thread's loop,
/// and goes to the loop of the thread that frees it. The calls are out of line, so that each reads
/// its thread's identity afresh.
struct Recycled {
    [[nodiscard, gnu::noinline]] static void* operator new(std::size_t size) {
        Loop* const loop = current_loop();
        return loop != nullptr ? loop->memory().allocate(size) : Recycler::allocate_anew(size);
    }

    [[gnu::noinline]] static void operator delete(void* memory, std::size_t size) noexcept {
        Loop* const loop = current_loop();
        loop != nullptr ? loop->memory().deallocate(memory, size) : ::operator delete(memory);
    }
};

/// The same for a class that may be aligned beyond the usual. A coroutine's promise must not have
/// these, which a compiler would take for placement forms.
struct RecycledObject : Recycled {
    using Recycled::operator new, Recycled::operator delete;

    [[nodiscard]] static void* operator new(std::size_t size, std::align_val_t alignment) {
        return ::operator new(size, alignment);
    }

    static void operator delete(void* memory, std::align_val_t alignment) noexcept {
        ::operator delete(memory, alignment);
    }
};

}  // namespace lend::detail
