#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <ctime>
#include <lend/io/child/child.hpp>
#include <lend/io/child/launch.hpp>
#include <lend/io/stream/quiet_spell.hpp>
#include <lend/io/stream/stream.hpp>
#include <lend/scheduler/threads/job_queue.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

namespace lend::detail {

/// A child's standard input and output, as a stream's transport.
class Pipes final : public Transport {
public:
    /// Starts the child. Throws `std::system_error`.
    explicit Pipes(const Command& command) : limit(static_cast<std::size_t>(command.max_message)) {
        Pipe in(true);
        Pipe out(false);
        Pipe errors = command.errors == Stderr::keep_tail ? Pipe(false) : Pipe();
        Descriptor memory;
        if (command.shared_memory > 0)
            memory = region.open(static_cast<std::size_t>(command.shared_memory));
        child = std::make_shared<Child>(command, std::move(errors.ours));
        Child::adopt(child, in.ours.get(), out.ours.get(), [&] {
            return launch(command,
                          {in.theirs.get(), out.theirs.get(), errors.theirs.get(), memory.get()});
        });
        in_ = std::move(in.ours);
        out_ = std::move(out.ours);
    }

    ~Pipes() override { child->forget_pipes(); }

    /// The child's exit ends a wait too: a grandchild outside its group may hold the pipe open.
    Task<Result<std::size_t>> receive(std::span<char> room) override {
        for (;;) {
            const auto ready = co_await race(readable(out_.get()), child->reaped.raised());
            const ssize_t count = ::read(out_.get(), room.data(), room.size());
            if (count > 0 && count < std::ssize(room)) quiet_.begin();
            if (count >= 0) co_return static_cast<std::size_t>(count);
            if (errno != EAGAIN && errno != EINTR) co_return fail(last_os_error());
            if (std::get<1>(ready)) co_return std::size_t{0};
            if (!*std::get<0>(ready)) co_return fail(std::get<0>(ready)->error());
        }
    }

    Task<Result<std::size_t>> send(std::string_view bytes) override {
        for (;;) {
            const Result<std::size_t> count = try_send(bytes);
            if (!count || *count > 0) co_return count;
            const Result<void> room = co_await room_to_send();
            if (!room) co_return fail(room.error());
        }
    }

    /// The kernel does not end a wait on a descriptor that is closed meanwhile.
    Task<Result<void>> room_to_send() const {
        const auto ready = co_await race(writable(in_.get()), child->input_closed.raised());
        if (std::get<1>(ready)) co_return fail(std::errc::broken_pipe);
        co_return *std::get<0>(ready);
    }

    /// 0 if the pipe is full. It raises no SIGPIPE.
    [[nodiscard]] Result<std::size_t> try_send(std::string_view bytes) const noexcept {
        quiet_.end();
        ssize_t count = takes_no_signal_flag_ ? write_with_no_signal(bytes) : -EOPNOTSUPP;
        if (count == -EOPNOTSUPP) {
            takes_no_signal_flag_ = false;
            count = write_with_signal_blocked(bytes);
        }
        if (count >= 0 || count == -EAGAIN) return static_cast<std::size_t>(count < 0 ? 0 : count);
        return fail(
            os_error(count == -EBADF ? EPIPE : static_cast<int>(-count)));  // after `close_input`
    }

    [[nodiscard]] bool is_quiet() noexcept override {
        return !child->input_closed.is_raised() && (quiet_.lasts() || nothing_to_read(out_.get()));
    }

    const std::size_t limit;
    Region region;
    std::shared_ptr<Child> child;

private:
    // These give a count, or a negated errno.

    /// Linux 6.18 has the flag. Where the call itself is missing or filtered out, it is not
    /// supported.
    [[nodiscard]] ssize_t write_with_no_signal(std::string_view bytes) const noexcept {
        constexpr long no_signal = 0x100;  // RWF_NOSIGNAL
        const iovec part{const_cast<char*>(bytes.data()), bytes.size()};
        const ssize_t count = ::syscall(SYS_pwritev2, in_.get(), &part, 1L, -1L, -1L, no_signal);
        return count >= 0 ? count : errno == ENOSYS || errno == EPERM ? -EOPNOTSUPP : -errno;
    }

    /// The signal that this raises is consumed.
    [[nodiscard]] ssize_t write_with_signal_blocked(std::string_view bytes) const noexcept {
        sigset_t pipe{};
        ::sigemptyset(&pipe);
        ::sigaddset(&pipe, SIGPIPE);
        const SignalsBlocked blocked(pipe);
        sigset_t pending{};
        const bool hosts_own = blocked.was_blocked(SIGPIPE) && ::sigpending(&pending) == 0 &&
                               ::sigismember(&pending, SIGPIPE) == 1;
        const ssize_t count = ::write(in_.get(), bytes.data(), bytes.size());
        const int error = count < 0 ? errno : 0;
        // A write that its reader's exit cuts short raises it too.
        if (count != std::ssize(bytes) && error != EAGAIN && !hosts_own) {
            const timespec now{};
            ::sigtimedwait(&pipe, nullptr, &now);
        }
        return count >= 0 ? count : -error;
    }

    mutable bool takes_no_signal_flag_ = true;  // the writer's
    mutable QuietSpell quiet_;
    Descriptor in_;
    Descriptor out_;
};

}  // namespace lend::detail
