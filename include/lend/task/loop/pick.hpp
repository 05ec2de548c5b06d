#pragma once

#include <cstdint>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/task/loop/loop.hpp>

// Every choice of a loop for work that was given none.

namespace lend::detail {

/// Makes a loop the host of the thread that makes this, for as long as this lives. The list is the
/// process's and not the thread's, since either may end first.
class ThreadHost : public Link<ThreadHost> {
public:
    explicit ThreadHost(Loop& loop) noexcept : loop_(loop) {
        thread_state().has_had_host = true;
        const Guard guard(all().lock);
        all().hosts.push_back(*this);
    }

    ~ThreadHost() {
        const Guard guard(all().lock);
        all().hosts.remove(*this);
    }

    /// The newest that this thread has made, or null.
    [[nodiscard]] static Loop* find() noexcept {
        if (!thread_state().has_had_host) return nullptr;
        const std::uint64_t thread = thread_serial();
        Loop* newest = nullptr;
        const Guard guard(all().lock);
        for (const ThreadHost& host : all().hosts) {
            if (host.thread_ == thread) newest = &host.loop_;
        }
        return newest;
    }

private:
    struct All {
        static constexpr const char* singleton_name = "hosts";

        Lock lock;
        List<ThreadHost, ThreadHost> hosts;
    };

    [[nodiscard]] static All& all() noexcept { return process_wide<All>(); }

    Loop& loop_;
    const std::uint64_t thread_ = thread_serial();
};

/// The loop that this thread is running, or else the one that it hosts. Null if it has neither.
[[nodiscard, gnu::noinline]] inline Loop* local_loop() noexcept {
    return current_loop() != nullptr ? current_loop() : ThreadHost::find();
}

/// The scheduler thread that the library starts on first need. Null once it has parked at exit.
/// Throws if it cannot start.
[[nodiscard]] Loop* background_loop();

/// The same, for work that somebody needs even during exit. Only the exiting thread starts the
/// scheduler again, since others could keep the program from ever ending. They may get null.
[[nodiscard]] Loop* background_loop_even_at_exit();

[[nodiscard]] inline Loop* local_or_background_loop() {
    Loop* const local = local_loop();
    return local != nullptr ? local : background_loop();
}

}  // namespace lend::detail
