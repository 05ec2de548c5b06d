#pragma once

#include <cstddef>
#include <lend/task/queue/wait_queue.hpp>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail {

/// The most threads that one pool or group may have.
inline constexpr std::ptrdiff_t most_threads = 4096;

/// `prefix-number`, with the prefix trimmed to fit the kernel's 15 bytes.
[[nodiscard]] inline std::string thread_name(std::string_view prefix, std::ptrdiff_t number) {
    const std::string suffix = '-' + std::to_string(number);
    prefix = prefix.substr(0, prefix.find('\0'));
    std::size_t size = suffix.size() < 15 ? 15 - suffix.size() : 0;
    // Never cut inside a UTF-8 character.
    while (size > 0 && size < prefix.size() && (prefix[size] & 0xC0) == 0x80) --size;
    return std::string(prefix.substr(0, size)) + suffix;
}

class ThreadJob : public Link<ThreadJob> {
public:
    virtual void execute(const std::stop_token& shutdown) = 0;
    /// The queue's last use of the job, after `execute` or in its place.
    virtual void retire() noexcept = 0;

protected:
    ~ThreadJob() = default;

private:
    friend class JobQueue;
    bool is_queued_ = false;
};

/// Jobs, and the threads that are idle for want of one: the base of a `ThreadPool` and of a set of
/// helper threads. Its calls need the lock.
class JobQueue {
protected:
    /// False if no thread is idle to be woken for it.
    bool push(ThreadJob& job, Wakes& wakes) noexcept {
        job.is_queued_ = true;
        jobs_.push_back(job);
        if (idle_.empty()) return false;
        wakes.grant(idle_.pop_back());
        return true;
    }

    /// True if it was still queued.
    bool remove(ThreadJob& job) noexcept {
        if (job.is_queued_) jobs_.remove(job);
        return std::exchange(job.is_queued_, false);
    }

    [[nodiscard]] ThreadJob& take() noexcept {
        ThreadJob& job = jobs_.front();
        remove(job);
        return job;
    }

    mutable Lock lock_;
    List<ThreadJob, ThreadJob> jobs_;
    WaitQueue<Sleeper> idle_;
};

}  // namespace lend::detail
