#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lend/scheduler/backend/poller.hpp>
#include <lend/task/chain/branch.hpp>
#include <lend/task/queue/waiter.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <vector>

// What stands in a batcher's `Line`, less its types. The line's lock guards it.
//
// Each virtual function is defined in its class. Otherwise every file that includes lend would
// compile the class's table, and through that a whole batcher and scheduler.

namespace lend::detail::batching {

class Line;
class Runner;

/// Why some calls get no reply.
struct Trouble {
    [[nodiscard]] explicit operator bool() const noexcept { return kind != Errc{}; }

    Errc kind{};  // the pool's; `unanswered` for the work's own error, `open_failed` for any
                  // exception
    std::shared_ptr<const void> error{};  // the batcher's `Error`, which says more than the kind
    std::exception_ptr exception{};
};

/// One caller. It is in the line's queue, then in a batch, until it is done.
class Call : public Waiter {
public:
    void interrupt(Errc why) noexcept final { leave_line(why); }

protected:
    Call(Line& line, Lock& lock) noexcept : Waiter(lock, nullptr), line_(line) {}
    ~Call() = default;

    /// These two may be read once it is done.
    [[nodiscard]] bool was_sent() const noexcept { return runner_ != nullptr; }
    [[nodiscard]] const Trouble& trouble() const noexcept { return trouble_; }

private:
    friend Line;

    /// A reply tells of something that has happened.
    [[nodiscard]] bool stands() const noexcept final { return true; }

    void leave_line(Errc why) noexcept;

    Line& line_;
    Runner* runner_ = nullptr;  // which may be gone, once this is done
    std::size_t index_ = 0;     // in its batch
    std::uint64_t ticket_ = 0;
    Trouble trouble_;
};

/// A task of a line's own, which nobody awaits. It gets a lease and runs one batch on it, or is the
/// watch that notices when batches are slow, or times the grace of a batch that nobody waits for.
class Runner final : public Branch<Task<Trouble>, Root>,
                     public Link<Runner>,
                     public RecycledObject {
public:
    /// `make` gives its task, which has yet to start.
    template <std::invocable<Runner&> Make>
    Runner(std::shared_ptr<Line> line, Make make) : Branch(make(*this)), line_(std::move(line)) {}

private:
    friend Line;

    enum class Stage : unsigned char {
        watching,
        timing_grace,
        coming,     // it waits for a lease
        running,    // it has taken its calls
        dismissed,  // it is cancelled, and will take none
    };

    /// A request of its batch.
    struct Seat {
        Call* call;                 // null once that is done
        bool is_abandoned = false;  // its caller has left, and the work has yet to answer it
    };

    /// A loop that was only picked must be free to stop. Any batch there is its own callers'.
    bool leave(Ending why) noexcept override {
        if (why != Ending::run_returns || !is_at_callers_) return Root::leave(why);
        if (seats_.empty() && partner_ == nullptr) cancel();
        return true;
    }

    /// A batch's time is up once its callers have all left, so `with` blames the server.
    [[nodiscard]] bool may_unwind() noexcept override {
        if (is_deserted_) run_out_of_time();
        return true;
    }

    void departed(bool finished) noexcept override { report_end(finished); }
    void report_end(bool finished) noexcept;

    const std::shared_ptr<Line> line_;
    std::vector<Seat> seats_;
    std::ptrdiff_t unanswered_ = 0;  // callers who still wait
    std::ptrdiff_t abandoned_ = 0;
    Runner* partner_ = nullptr;   // links a batch and the runner that times its grace
    std::uint64_t since_ = 0;     // its stage, counted in the line's events
    std::uint64_t asked_at_ = 0;  // the next ticket, when it asked for its lease
    std::ptrdiff_t expects_ = 0;  // calls, while it is a successor that has yet to run
    TimePoint began_{};
    Stage stage_ = Stage::coming;
    bool is_at_callers_ = false;  // it runs on the one loop of all whom it may take
    bool is_overdue_ = false;
    std::atomic<bool> is_deserted_{false};
};

/// Has its loop hand the kernel the I/O that is queued, which would wait for the end of the turn.
struct Submission final : Work, RecycledObject {
    void run() noexcept override {
        const std::unique_ptr<Submission> self(this);
        Poller* const poller = this_threads_loop()->poller();
        if (poller != nullptr && poller->busy()) poller->poll({});
    }
};

}  // namespace lend::detail::batching
