#pragma once

#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <lend/base/platform/switch_point.hpp>
#include <lend/simulator/chooser.hpp>
#include <thread>

// Real threads, of which only the one with the baton runs. It may pass the baton at each switch
// point, and must when it would sleep. Include it in one source: it replaces `syscall`.

namespace lend::test {

inline void require(bool holds, const char* rule) noexcept {
    if (holds) return;
    std::fprintf(stderr, "broken: %s\n", rule);
    std::abort();
}

class Baton {
public:
    using Part = std::function<void()>;

    /// The calling thread becomes the first runner.
    void start() {
        for (Runner& runner : runners_) ::sem_init(&runner.turn, 0, 0);
        self_ = runners_.data();
        self_->state = State::ready;
        for (std::size_t i = 1; i < runners_.size(); ++i) {
            std::thread([this, i] { serve(runners_[i]); }).detach();
        }
    }

    /// Runs the parts side by side. Only in here does the schedule vary.
    void race(std::initializer_list<Part> parts) {
        for (const Part* part = parts.begin() + 1; part != parts.end(); ++part) launch(*part);
        preemptions_left_ = 2;
        steps_ = 0;
        racing_ = true;
        pass();
        (*parts.begin())();
        if (unfinished_ > 0) sleep_on(&unfinished_);
        racing_ = false;
    }

    /// Starts a thread. If it `races`, the next race lasts until it has ended.
    void launch(Part part, bool races = true) {
        for (Runner& runner : runners_) {
            if (runner.state != State::free) continue;
            runner.part = std::move(part);
            runner.races = races;
            unfinished_ += races ? 1 : 0;
            runner.state = State::ready;
            return;
        }
        require(false, "a scenario has at most four threads");
    }

    /// Goes on once every other thread sleeps or has ended.
    void await_quiet() noexcept {
        self_->state = State::yielding;
        pass();
    }

    void offer() noexcept {
        if (!racing_) return;
        require(++steps_ < 100'000, "no thread spins for ever");
        if (preemptions_left_ > 0) pass(true);
    }

    /// Time limits never pass: whoever would need one to wake up has missed a wake.
    void sleep_on(const void* word) noexcept {
        self_->state = State::asleep;
        self_->word = word;
        pass();
    }

    void wake(const void* word, long count) noexcept {
        for (Runner& runner : runners_) {
            if (runner.state == State::asleep && runner.word == word && count-- > 0) {
                runner.state = State::ready;
            }
        }
    }

    detail::Chooser chooser = detail::Chooser::exhaustive();

private:
    enum class State { free, ready, asleep, yielding };

    struct Runner {
        sem_t turn{};
        State state = State::free;
        const void* word = nullptr;
        Part part;
        bool races = false;
    };

    [[noreturn]] void serve(Runner& runner) {
        self_ = &runner;
        await_turn();
        for (;;) {
            runner.part();
            runner.part = nullptr;
            if (runner.races && --unfinished_ == 0) wake(&unfinished_, 1);
            runner.state = State::free;
            pass();
        }
    }

    /// Chooses who runs next. To stop a thread that could go on is a preemption.
    void pass(bool preempts = false) noexcept {
        Runner* candidates[4]{self_};
        std::size_t count = self_->state == State::ready ? 1 : 0;
        for (const State wanted : {State::ready, State::yielding}) {
            for (Runner& runner : runners_) {
                const bool counted = &runner == self_ && wanted == State::ready;
                if (runner.state == wanted && !counted) candidates[count++] = &runner;
            }
            if (count > 0) break;
        }
        require(count > 0, "no deadlock");
        Runner& next = *candidates[racing_ ? chooser.choose(count) : 0];
        next.state = State::ready;
        if (&next == self_) return;
        if (preempts) --preemptions_left_;
        ::sem_post(&next.turn);
        await_turn();
    }

    static void await_turn() noexcept {
        while (::sem_wait(&self_->turn) != 0) {
        }
    }

    static inline thread_local Runner* self_ = nullptr;
    std::array<Runner, 4> runners_;
    bool racing_ = false;
    int unfinished_ = 0;
    int preemptions_left_ = 0;
    int steps_ = 0;
};

inline Baton baton;

}  // namespace lend::test

void lend::detail::switch_point() noexcept { test::baton.offer(); }

// lend's futex waits come through here, and so does the one in libstdc++'s ~stop_callback.
extern "C" long syscall(long number, ...) noexcept {
    // <linux/futex.h> clashes with some builds of liburing.
    constexpr int wait = 0;
    constexpr int wake = 1;
    constexpr int wait_until = 9;
    std::va_list list;
    va_start(list, number);
    const auto word = va_arg(list, const std::uint32_t*);
    const int command = va_arg(list, int) & 127;
    const auto value = va_arg(list, std::uint32_t);
    va_end(list);
    lend::test::require(
        number == SYS_futex && (command == wait || command == wait_until || command == wake),
        "a scenario makes no system call but a futex wait or wake");
    if (command == wake) {
        lend::test::baton.wake(word, value);
    } else if (*word == value) {
        lend::test::baton.sleep_on(word);
    }
    return 0;
}

// Nobody else can run, and libstdc++ goes on to a futex wait.
extern "C" int sched_yield() noexcept { return 0; }
