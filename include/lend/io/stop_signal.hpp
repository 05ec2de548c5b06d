#pragma once

#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <lend/base/platform/lock.hpp>
#include <lend/base/program/process_wide.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/scheduler/threads/job_queue.hpp>
#include <lend/task/queue/signal.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <thread>

namespace lend {
namespace detail {

/// Handles SIGINT and SIGTERM for as long as any task awaits them.
///
/// A handler may wake no task, so it wakes a thread that does. That thread also leaves the two
/// signals unblocked, for a program that blocks them everywhere else.
class StopSignals {
public:
    static constexpr const char* singleton_name = "stop signals";

    static Task<int> await() {
        auto& self = process_wide<StopSignals>();
        const std::shared_ptr<Round> round = self.join();
        bool is_taken = false;
        const OnExit leaving([&] { self.leave(*round, is_taken); });
        co_await until_raised(round->over);
        is_taken = true;
        co_return round->number;
    }

    /// Nobody in a forked child awaits them.
    void after_fork() noexcept {
        if (round_) restore_handlers();
        std::construct_at(this);
    }

private:
    static constexpr std::array<int, 2> numbers{SIGINT, SIGTERM};

    /// Those who wait for the same signal. It ends when the first of them has it, or the last
    /// leaves.
    struct Round {
        Signal over;
        int number = 0;
        std::ptrdiff_t waiters = 0;
    };

    static void handle(int number) noexcept {
        const int error = errno;
        auto& self = process_wide<StopSignals>();
        int none = 0;
        self.caught_.compare_exchange_strong(none, number);
        ::sem_post(&self.news_);
        errno = error;
    }

    [[nodiscard]] std::shared_ptr<Round> join() {
        const Guard guard(lock_);
        if (!round_) {
            auto round = std::make_shared<Round>();
            ::sem_init(&news_, 0, 0);
            thread_ = start_thread("lend-signal", [this, round] { relay(*round); });
            round_ = std::move(round);
            struct sigaction action{};
            action.sa_handler = handle;
            action.sa_flags = SA_RESTART;
            for (std::size_t i = 0; i < numbers.size(); ++i)
                ::sigaction(numbers[i], &action, &before_[i]);
            ::sem_post(&news_);
        }
        ++round_->waiters;
        return round_;
    }

    void relay(Round& round) noexcept {
        await_news();  // of the handlers, so that a signal that is pending finds them
        sigset_t signals{};
        ::sigemptyset(&signals);
        for (const int number : numbers) ::sigaddset(&signals, number);
        ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
        await_news();
        ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        round.number = caught_;
        if (round.number != 0) round.over.raise();
    }

    void await_news() noexcept {
        while (::sem_wait(&news_) != 0) {
        }
    }

    void leave(Round& round, bool is_taken) noexcept {
        const Guard guard(lock_);
        if (&round != round_.get() || (--round.waiters > 0 && !is_taken)) return;
        ::sem_post(&news_);
        thread_.join();
        restore_handlers();
        round_ = nullptr;
        // A signal that came as its last waiter was cancelled still belongs to the program.
        const int caught = caught_.exchange(0);
        if (!is_taken && caught != 0) ::kill(::getpid(), caught);
    }

    void restore_handlers() noexcept {
        for (std::size_t i = 0; i < numbers.size(); ++i)
            ::sigaction(numbers[i], &before_[i], nullptr);
    }

    sem_t news_{};
    std::atomic<int> caught_{0};

    Lock lock_;  // guards all below
    std::shared_ptr<Round> round_;
    std::thread thread_;
    std::array<struct sigaction, numbers.size()> before_{};
};

}  // namespace detail

/// Waits for SIGINT or SIGTERM, on any executor, and gives its number. All who wait get it.
/// lend handles the two only while someone waits; before and after, they do what they did.
inline Task<int> stop_signal() { return detail::StopSignals::await(); }

}  // namespace lend
