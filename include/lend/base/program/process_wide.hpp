#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <lend/base/config.hpp>
#include <lend/base/platform/platform.hpp>
#include <new>

// All that lend keeps for a whole thread or a whole process. There is one copy, whichever
// executable, library or plugin asks: that of the oldest module.

namespace lend {
class Scheduler;
}

namespace lend::detail {

class Loop;
class RunningTree;

struct ThreadState {
    Loop* loop = nullptr;  // that it is running
    const RunningTree* tree = nullptr;
    Scheduler* scheduler = nullptr;  // behind `lend::run`
    std::uint64_t serial = 0;
    int exit_notices = 0;
    bool is_driving = false;
    bool has_ended_scheduler = false;
    bool is_exiting = false;
    bool has_had_host = false;  // it has made a `HostExecutor`
    bool has_parked_background = false;
};

struct Singleton {
    const char* name;
    void* object;
    Singleton* next;
};

struct Anchor {
    ThreadState& (*thread_state)() noexcept;
    std::atomic<Singleton*> singletons{nullptr};
    std::atomic<std::uint64_t> serials{0};
};

LEND_DETAIL_PER_MODULE inline constinit thread_local ThreadState own_thread_state;

LEND_DETAIL_PER_MODULE inline ThreadState& get_own_thread_state() noexcept {
    return own_thread_state;
}

extern "C" {
[[gnu::used]] LEND_DETAIL_PER_MODULE inline constinit Anchor lend_detail_anchor{
    get_own_thread_state};
}

/// An executable is always the oldest module, so it need not search.
[[nodiscard]] LEND_DETAIL_PER_MODULE inline Anchor& anchor() noexcept {
#ifdef LEND_DETAIL_IN_LIBRARY
    static auto* const oldest = static_cast<Anchor*>(oldest_anchor());
    if (oldest != nullptr) return *oldest;
#endif
    return lend_detail_anchor;
}

#ifdef LEND_DETAIL_IN_LIBRARY
[[nodiscard]] LEND_DETAIL_PER_MODULE inline ThreadState& thread_state() noexcept {
    static constinit thread_local ThreadState* found = nullptr;
    if (found == nullptr) [[unlikely]] {
        found = &anchor().thread_state();
    }
    return *found;
}
#else
[[nodiscard, gnu::always_inline]] LEND_DETAIL_PER_MODULE inline ThreadState&
thread_state() noexcept {
    return own_thread_state;
}
#endif

/// Tells threads apart. Unlike a `std::thread::id`, it is never used again.
[[nodiscard, gnu::noinline]] inline std::uint64_t thread_serial() noexcept {
    ThreadState& thread = thread_state();
    if (thread.serial == 0) thread.serial = ++anchor().serials;
    return thread.serial;
}

/// The object that was first registered under `own`'s name, which may now be its own.
[[nodiscard]] inline void* register_singleton(Singleton& own) noexcept {
    std::atomic<Singleton*>& newest = anchor().singletons;
    own.next = newest.load();
    do {
        for (const Singleton* other = own.next; other != nullptr; other = other->next) {
            if (std::strcmp(other->name, own.name) == 0) return other->object;
        }
    } while (!newest.compare_exchange_weak(own.next, &own));
    return own.object;
}

/// The process's one `T`, known by `T::singleton_name`. It is never destroyed: library threads and
/// static destructors may use it during exit. A `T` with `after_fork` has it called in a child.
template <class T>
[[nodiscard]] T& process_wide() noexcept {
    static T& shared = []() noexcept -> T& {
        alignas(T) static unsigned char room[sizeof(T)];
        static Singleton own{T::singleton_name, new (room) T, nullptr};
        void* const first = register_singleton(own);
        if constexpr (requires(T& object) { object.after_fork(); }) {
            const auto in_child = [] { static_cast<T*>(own.object)->after_fork(); };
            if (first == own.object) on_fork(in_child);
        }
        return *static_cast<T*>(first);
    }();
    return shared;
}

}  // namespace lend::detail
