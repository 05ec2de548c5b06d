#pragma once

#include <cstddef>
#include <exception>
#include <lend/base/platform/lock.hpp>
#include <lend/base/support/text.hpp>
#include <lend/task/sleep.hpp>
#include <lend/task/task.hpp>
#include <lend/workers/elastic/member_counts.hpp>
#include <stop_token>
#include <string>
#include <utility>

namespace lend {

/// A member of an `ElasticPool`. It lives as long as the pool, and any thread may use it.
class Member {
public:
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;

    [[nodiscard]] std::ptrdiff_t index() const noexcept { return index_; }

    /// False from the moment it is asked to stop.
    [[nodiscard]] bool running() const noexcept {
        const detail::Guard guard(counts_.lock);
        return is_running();
    }

    [[nodiscard]] bool busy() const noexcept {
        const detail::Guard guard(counts_.lock);
        return state_ == State::busy;
    }

    /// A member starts idle. Only a real change of a running member wakes the supervisor.
    void mark_busy() noexcept { mark(State::idle, State::busy); }
    void mark_idle() noexcept { mark(State::busy, State::idle); }

    /// Stopped when this run of the member is asked to end. It answers by returning.
    [[nodiscard]] std::stop_token stop_token() const noexcept {
        const detail::Guard guard(counts_.lock);
        return stop_.get_token();
    }

    Task<> until_stop() const { return until(stop_token()); }

private:
    friend detail::Supervisor;

    enum class State : unsigned char { stopped, idle, busy, stopping };

    Member(detail::MemberCounts& counts, std::ptrdiff_t index) noexcept
        : counts_(counts), index_(index) {}

    static Task<> until(std::stop_token token) {
        static_cast<void>(co_await sleep(forever).cancel_on(token));
    }

    void mark(State from, State to) noexcept {
        const detail::Guard guard(counts_.lock);
        if (state_ != from) return;
        become(to);
        counts_.changed.raise();
    }

    /// Under the lock.
    void become(State next) noexcept {
        const auto count = [this](std::ptrdiff_t change) {
            if (is_running()) counts_.running += change;
            if (state_ == State::busy) counts_.busy += change;
        };
        count(-1);
        state_ = next;
        count(+1);
        if (counts_.busy > counts_.peak_busy) counts_.peak_busy = counts_.busy;
        counts_.idle.set(index_, next == State::idle);
        if (!is_running()) count_for_floor(false);
    }

    [[nodiscard]] bool is_running() const noexcept {
        return state_ == State::idle || state_ == State::busy;
    }

    void note_begun() noexcept {
        const detail::Guard guard(counts_.lock);
        count_for_floor(is_running());
    }

    /// Under the lock.
    void count_for_floor(bool counts) noexcept {
        if (index_ >= counts_.floor || std::exchange(counts_for_floor_, counts) == counts) return;
        counts_.floor_begun += counts ? 1 : -1;
        counts_.update_floor();
    }

    detail::MemberCounts& counts_;
    const std::ptrdiff_t index_;
    std::stop_source stop_{std::nostopstate};
    State state_ = State::stopped;
    bool counts_for_floor_ = false;
};

/// Why `ElasticPool::run` ended early.
struct MemberFault {
    std::ptrdiff_t index = 0;
    std::exception_ptr exception{};  // what the member threw; null if it did not stop in time

    [[nodiscard]] std::string message() const {
        const std::string member = "member " + std::to_string(index);
        return member +
               (exception ? " failed: " + detail::text_of(exception) : " did not stop in time");
    }
};

}  // namespace lend
