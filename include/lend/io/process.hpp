#pragma once

#include <sys/types.h>

#include <lend/io/child/pipes.hpp>
#include <lend/io/child/process_error.hpp>
#include <lend/io/command.hpp>
#include <lend/io/stream/call.hpp>
#include <lend/io/stream/stream.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lend {

class Process;

/// Starts a child, and blocks for as long as that takes: about a millisecond. An error's text names
/// the program or the field at fault.
[[nodiscard]] inline Result<Process> spawn(const Command& command);

/// A child, and the stream of its standard input and output. It outlives the thread that spawned
/// it.
class Process : public detail::Stream {
public:
    Process(Process&&) noexcept = default;

    Process& operator=(Process&& other) noexcept {
        Process old(std::move(other));
        transport_.swap(old.transport_);
        return *this;
    }

    /// Does what `stop` does, in the background.
    ~Process() {
        if (transport_) pipes()->child->ask_to_end();
    }

    /// -1 once moved from.
    [[nodiscard]] pid_t pid() const noexcept { return transport_ ? pipes()->child->pid() : -1; }

    /// One line out, one line back. A request with a newline is refused. If the child dies, the
    /// error says how. After a call that failed or was abandoned, the process takes no other.
    Task<Result<std::string>> call(std::string_view line) {
        return begin_call(line, detail::Framing::line);
    }

    /// The same for any bytes, each way behind a 32-bit big-endian size.
    Task<Result<std::string>> call_framed(std::string_view bytes) {
        return begin_call(bytes, detail::Framing::length);
    }

    /// The child reads the end of its input; its output can still be read.
    void close_input() noexcept {
        if (transport_) pipes()->child->close_input();
    }

    /// Closes the child's input, sends its group SIGTERM after the grace and SIGKILL after another,
    /// and ends when it is reaped. Cancelling the wait does not stop that.
    Task<ExitStatus> stop() { return stop(transport_ ? pipes()->child : nullptr); }

private:
    friend Result<Process> spawn(const Command& command);

    /// Lets a pool hear of the exit at once. False if it has happened.
    friend bool on_loss(Process& process, detail::Function<void()> f) noexcept {
        return process.transport_ && process.pipes()->child->on_exit(std::move(f));
    }

    explicit Process(std::shared_ptr<detail::Pipes> pipes) noexcept : Stream(std::move(pipes)) {}

    [[nodiscard]] detail::Pipes* pipes() const noexcept {
        return static_cast<detail::Pipes*>(transport_.get());
    }

    Task<Result<std::string>> begin_call(std::string_view request, detail::Framing framing) {
        // What is too large is refused without being copied.
        const bool fits = !transport_ || request.size() <= pipes()->limit;
        return detail::call_child({transport_, pipes()}, std::string(fits ? request : ""), framing,
                                  fits ? std::error_code() : Errc::too_large);
    }

    static Task<ExitStatus> stop(std::shared_ptr<detail::Child> child) {
        if (!child) co_return {};
        child->ask_to_end();
        co_await detail::until_raised(child->reaped);
        co_return child->status();
    }
};

inline Result<Process> spawn(const Command& command) {
    try {
        detail::validate(command);
        return Process(std::make_shared<detail::Pipes>(command));
    } catch (const std::invalid_argument& error) {
        return fail(detail::process_error(std::errc::invalid_argument, error.what()));
    } catch (const std::system_error& error) {
        return fail(detail::process_error(
            static_cast<std::errc>(error.code().value()),
            "cannot start \"" + detail::escaped(command.argv[0]) + "\": " + error.what()));
    }
}

}  // namespace lend
