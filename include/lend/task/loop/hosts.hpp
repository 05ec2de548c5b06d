#pragma once

#include <cstdint>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/task/loop/loop.hpp>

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
[[nodiscard, gnu::noinline]] inline Loop* this_threads_loop_or_host() noexcept {
    return current_loop() != nullptr ? current_loop() : ThreadHost::find();
}

}  // namespace lend::detail
