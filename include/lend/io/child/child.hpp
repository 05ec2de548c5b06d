#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <lend/base/platform/descriptor.hpp>
#include <lend/base/support/function.hpp>
#include <lend/base/support/text.hpp>
#include <lend/io/child/launch.hpp>
#include <lend/io/command.hpp>
#include <lend/io/readiness.hpp>
#include <lend/task/all.hpp>
#include <lend/task/loop/pick.hpp>
#include <lend/task/queue/signal.hpp>
#include <lend/task/sleep.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail {

/// A child from its start to its reaping. A task on the background scheduler watches it, ends it
/// when asked, and reaps it, so that nothing depends on a caller or blocks one.
class Child {
public:
    Child(const Command& command, Descriptor errors)
        : program_(command.argv[0]), grace_(command.grace), errors_(std::move(errors)) {
        if (errors_) tail_.reserve(tail_size + chunk_size);
    }

    /// Takes charge of the child that `start` starts. Whatever throws, no child is left.
    template <class Start>
    static void adopt(const std::shared_ptr<Child>& child, int input, int output, Start start) {
        Loop* const loop = background_loop();
        auto reaper = std::make_unique<Reaper>(child);
        child->pid_ = start();
        child->lifeline_.tie_to(child->pid_);
        child->open_pidfd();
        child->input_ = input;
        child->output_ = output;
        if (loop != nullptr && reaper->launch(*loop)) return static_cast<void>(reaper.release());
        child->reap();
        throw std::system_error(std::make_error_code(std::errc::operation_canceled),
                                "the program is exiting");
    }

    [[nodiscard]] pid_t pid() const noexcept { return pid_; }

    /// Releases the pipe but not its number, which a write under way may still use.
    void close_input() noexcept {
        {
            const Guard guard(lock_);
            if (input_ >= 0) ::dup3(output_, std::exchange(input_, -1), O_CLOEXEC);
        }
        input_closed.raise();
    }

    /// The owner of the pipes is about to close them.
    void forget_pipes() noexcept {
        const Guard guard(lock_);
        input_ = -1;
    }

    void ask_to_end() noexcept {
        close_input();
        unwanted_.raise();
    }

    /// Calls `f` once the child is reaped; not at all, and answers false, if it is already.
    bool on_exit(Function<void()> f) noexcept {
        const Guard guard(lock_);
        if (!over_) std::swap(on_exit_, f);
        return !over_;
    }

    // These two are for after `reaped`.

    [[nodiscard]] ExitStatus status() const noexcept { return status_; }

    [[nodiscard]] std::string exit_description() const {
        const std::string_view tail(tail_.data(), tail_.find_last_not_of(" \r\n") + 1);
        return '"' + escaped(program_) + "\" " + status_.message() +
               (unwatched_ ? ", as the host could not allocate memory to watch it" : "") +
               (tail.empty() ? "" : ": ") + std::string(tail);
    }

    Signal input_closed;  // its input is closed, or it is reaped
    Signal reaped;

private:
    /// The task that watches the child, and reaps it however that ends.
    class Reaper final : public Branch<Task<>, Root> {
    public:
        explicit Reaper(std::shared_ptr<Child> child)
            : Branch(child->watch()), child_(std::move(child)) {}

    private:
        /// At exit, the child gets its grace like any other.
        bool leave(Ending) noexcept override {
            child_->ask_to_end();
            return true;
        }

        void departed(bool finished) noexcept override {
            const std::unique_ptr<Reaper> self(this);
            child_->unwatched_ = finished && operation().error();
            reset();
            child_->reap();
        }

        std::shared_ptr<Child> child_;
    };

    /// Ends when the child has. If memory runs out it ends sooner, and `reap` kills the child.
    Task<> watch() { co_await race(until_exit(), end_when_unwanted(), keep_tail()); }

    /// With no pidfd, as under valgrind or with no descriptor left, it looks now and then.
    Task<> until_exit() const {
        for (siginfo_t info{}; wait(info, WNOHANG | WNOWAIT) && info.si_pid == 0;) {
            const auto ready = co_await readable(pidfd_.get());
            if (!ready) co_await sleep(poll_interval);
        }
    }

    Task<> end_when_unwanted() {
        co_await until_raised(unwanted_);
        for (const int signal : signals) {
            co_await sleep(grace_);
            send(signal);
        }
        co_await sleep(forever);
    }

    Task<> keep_tail() {
        while (errors_) {
            const auto ready = co_await readable(errors_.get());
            if (!ready) co_await sleep(poll_interval);
            read_errors();
        }
        co_await sleep(forever);
    }

    /// False once there is nothing more to read for now.
    bool read_errors() noexcept {
        std::array<char, chunk_size> chunk{};
        const ssize_t count = ::read(errors_.get(), chunk.data(), chunk.size());
        if (count == 0) errors_.close();
        if (count <= 0) return false;
        tail_.append(chunk.data(), static_cast<std::size_t>(count));
        if (tail_.size() > tail_size) tail_.erase(0, tail_.size() - tail_size);
        return true;
    }

    /// A host may reap the child itself, and then its number may go to any other process. A pidfd
    /// never means another. glibc 2.36's wrappers for these do not link from C++.
    void open_pidfd() noexcept {
        pidfd_ = Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
        is_gone_ = !pidfd_ && errno == ESRCH;
    }

    /// False if the child is no longer ours to wait for.
    bool wait(siginfo_t& info, int flags) const noexcept {
        constexpr auto by_pidfd = 3;  // P_PIDFD, which glibc names only from 2.36
        while (!is_gone_) {
            const long status =
                pidfd_
                    ? ::syscall(SYS_waitid, by_pidfd, pidfd_.get(), &info, WEXITED | flags, nullptr)
                    : ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | flags);
            if (status == 0 || errno != EINTR) return status == 0;
        }
        return false;
    }

    /// To the group, and to the child itself if it has moved to another.
    void send(int signal) const noexcept {
        siginfo_t info{};
        if (wait(info, WNOHANG | WNOWAIT)) {
            if (::getpgid(pid_) != pid_) ::kill(pid_, signal);
            ::kill(-pid_, signal);
        } else if (pidfd_) {
            constexpr unsigned to_group = 4;  // PIDFD_SIGNAL_PROCESS_GROUP, from Linux 6.9
            ::syscall(SYS_pidfd_send_signal, pidfd_.get(), signal, nullptr, to_group);
        }
    }

    void reap() noexcept {
        // First, while the leader still holds the group's number: a grandchild would keep the
        // pipes.
        send(SIGKILL);
        siginfo_t info{};
        if (wait(info, 0))
            (info.si_code == CLD_EXITED ? status_.code : status_.signal) = info.si_status;
        for (int reads = 0; errors_ && reads < 64 && read_errors(); ++reads) {
        }
        errors_.close();
        pidfd_.close();
        lifeline_.cut();
        Function<void()> on_exit;
        {
            const Guard guard(lock_);
            over_ = true;
            std::swap(on_exit_, on_exit);
        }
        input_closed.raise();
        reaped.raise();
        if (on_exit) on_exit();
    }

    static constexpr std::array<int, 2> signals{SIGTERM, SIGKILL};
    static constexpr std::chrono::milliseconds poll_interval{20};
    static constexpr std::size_t tail_size = 2048;
    static constexpr std::size_t chunk_size = 4096;

    const std::string program_;
    const Duration grace_;
    pid_t pid_ = 0;
    Signal unwanted_;

    // The reaper's alone, until `reaped`.
    Lifeline lifeline_;
    Descriptor pidfd_;
    bool is_gone_ = false;  // the host reaped it before it had a pidfd
    Descriptor errors_;
    std::string tail_;
    ExitStatus status_;
    bool unwatched_ = false;

    Lock lock_;  // guards all below
    int input_ = -1;
    int output_ = -1;
    Function<void()> on_exit_;
    bool over_ = false;
};

}  // namespace lend::detail
