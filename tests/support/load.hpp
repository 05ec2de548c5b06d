#pragma once

#include <lend/task.hpp>

#include <cstddef>
#include <functional>
#include <random>
#include <set>
#include <vector>

#include "support/catch.hpp"
#include "support/tasks.hpp"

namespace lend::test {

/// Callers who each store one number after another, while their server has a bad night.
class WritingCrowd {
public:
    enum class Told : unsigned char { done, unknown, not_stored, wrong };

    /// `write(number, limit)` says what its caller was told.
    explicit WritingCrowd(std::function<Task<Told>(int, Duration)> write)
        : write_(std::move(write)) {}

    /// It ends only by cancellation, which is one more way for a caller to leave.
    Task<> keep_writing() {
        co_await scope([this](Scope& callers) -> Task<> {
            for (int i = 0; i < 48; ++i) callers.spawn(caller());
            co_return;
        });
    }

    Task<> until_more_are_done(int count) {
        for (const int before = done_; done_ < before + count;) co_await sleep(1ms);
    }

    /// `stored` is all that the server has in the end.
    void check(const std::vector<int>& stored) const {
        const std::set<int> once(stored.begin(), stored.end());
        CHECK(once.size() == stored.size());
        int wrong = 0, lost = 0, understated = 0, unknown = 0;
        for (std::size_t number = 0; number < told_.size(); ++number) {
            const bool is_stored = once.contains(static_cast<int>(number));
            wrong += told_[number] == Told::wrong;
            lost += told_[number] == Told::done && !is_stored;
            understated += told_[number] == Told::not_stored && is_stored;
            unknown += told_[number] == Told::unknown;
        }
        CAPTURE(seed_, wrong, lost, understated, unknown);
        CHECK((wrong == 0 && lost == 0 && understated == 0 && unknown > 0));
    }

private:
    Task<> caller() {
        for (;;) {
            const std::size_t number = told_.size();
            told_.push_back(Told::unknown);
            const Duration limit =
                random_() % 4 == 0 ? Duration(1us * (random_() % 3000)) : Duration(200ms);
            const Told told = co_await write_(static_cast<int>(number), limit);
            told_[number] = told;
            done_ += told == Told::done;
            if (told == Told::not_stored) co_await sleep(1ms);
        }
    }

    std::function<Task<Told>(int, Duration)> write_;
    const unsigned seed_ = std::random_device()();
    std::minstd_rand random_{seed_};
    std::vector<Told> told_;
    int done_ = 0;
};

}  // namespace lend::test
