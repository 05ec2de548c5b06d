#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <lend/simulator.hpp>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "support/child.hpp"
#include "support/outcome.hpp"
#include "support/tasks.hpp"

// What the property tests share. They see the library only as its users do.

namespace lend::test::trials {

/// A fixed set of seeds, unless tests/search/explore/run asks for others.
inline ExploreOptions seeds() {
    const auto setting = [](const char* name, long long otherwise) {
        const char* const text = std::getenv(name);
        return text != nullptr ? std::stoll(text) : otherwise;
    };
#ifdef LEND_TEST_SANITIZED
    constexpr int usual = 500;
#else
    constexpr int usual = 2000;
#endif
    return {.seeds = setting("LEND_TEST_SEEDS", usual),
            .first_seed = static_cast<std::uint64_t>(setting("LEND_TEST_FIRST_SEED", 1)),
            .time_limit = 20s};
}

/// Unlike `lend::now`, this leaves the loop's last reading as it is.
inline std::chrono::steady_clock::time_point now() { return detail::this_threads_loop()->clock(); }

inline bool one_in(int count) { return choose(count) == 0; }
inline Duration some_time() { return 1ms * (1 + choose(8)); }
inline Duration some_limit() { return one_in(2) ? forever : Duration(1ms * choose(6)); }

/// Few lengths, so that many things fall due at the same instant.
inline Task<> dawdle() {
    const int length = choose(5) - 1;
    if (length > 0) co_await sleep(1ms * length);
    if (length <= 0) co_await yield();
}

/// Keeps the first broken rule until the step ends, since a pool swallows what its hooks throw.
class Verdict {
public:
    void expect(bool holds, const char* rule) noexcept {
        if (!holds && broken_ == nullptr) broken_ = rule;
    }

    void pronounce() const {
        if (broken_ != nullptr) throw std::logic_error(std::string("broken: ") + broken_);
    }

private:
    const char* broken_ = nullptr;
};

/// Time moves only when nothing is ready, so then every answer has reached its caller.
class Rest {
public:
    [[nodiscard]] bool reached() { return std::exchange(seen_, now()) != now(); }
    /// Time has moved for another reason.
    void skip() { seen_ = now(); }

private:
    std::chrono::steady_clock::time_point seen_ = now();
};

/// Callers in the order of their arrival. Those of one key must be served in that order, unless
/// the later one has a higher priority or another tenant.
class Line {
public:
    struct Entry {
        int ticket;
        int key;
        int wants;  // 0 for a caller who wants a fresh resource, and so may be passed
        int priority = 0;
        std::uint64_t tenant = 0;
    };

    /// From just before a wait until its caller resumes or is unwound.
    class Place {
    public:
        explicit Place(Line& line, int key = 0, int wants = 1, int priority = 0,
                       std::uint64_t tenant = 0)
            : ticket(++line.tickets_), line_(line), entry_{ticket, key, wants, priority, tenant} {
            line.pending.push_back(entry_);
        }
        Place(const Place&) = delete;
        Place& operator=(const Place&) = delete;
        ~Place() { line_.unwound += leave(false) ? 1 : 0; }

        bool leave(bool served) {
            if (served) line_.served_.push_back(entry_);
            return std::erase_if(line_.pending, [&](Entry e) { return e.ticket == ticket; }) > 0;
        }

        const int ticket;

    private:
        Line& line_;
        Entry entry_;
    };

    static constexpr int keys = 4;

    [[nodiscard]] int tickets() const { return tickets_; }
    [[nodiscard]] std::ptrdiff_t size() const { return std::ssize(pending); }

    /// How many have not resumed though a younger one has been served. Each must have its answer.
    [[nodiscard]] std::ptrdiff_t overtaken() const {
        return std::count_if(pending.begin(), pending.end(), [this](Entry each) {
            return each.wants > 0 &&
                   std::any_of(served_.begin(), served_.end(), [each](Entry other) {
                       const bool is_same_lane =
                           other.priority == each.priority && other.tenant == each.tenant;
                       return other.key == each.key && other.ticket > each.ticket &&
                              (is_same_lane || other.priority < each.priority);
                   });
        });
    }

    std::vector<Entry> pending;
    int unwound = 0;

private:
    std::vector<Entry> served_;
    int tickets_ = 0;
};

/// Tokens for waits and for whole tasks, to be stopped at any moment.
class Cancellations {
public:
    std::stop_token token() { return sources_.emplace_back().get_token(); }

    /// A recent one, which most likely still matters.
    void stop_one() {
        if (sources_.empty()) return;
        const std::size_t back = choose(std::min<std::size_t>(sources_.size(), 8));
        sources_[sources_.size() - 1 - back].request_stop();
    }

    /// Lets a token or a deadline unwind the task at whichever wait it has reached.
    Task<> expose(Task<> task) {
        const std::stop_token stop = token();
        const Duration limit = one_in(4) ? some_time() : forever;
        (void)co_await std::move(task).cancel_on(stop).within(limit);
    }

private:
    std::deque<std::stop_source> sources_;
};

/// Runs a trial's `task`, and judges it after each step and at the end.
template <class Trial>
void judge(Simulator& simulator, Trial& trial, Task<> task) {
    simulator.check_each_step([&trial] { trial.check(); });
    simulator.run(std::move(task));
    simulator.check_each_step(nullptr);
    trial.check();
}

}  // namespace lend::test::trials
