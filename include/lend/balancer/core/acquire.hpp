#pragma once

#include <lend/balancer/core/search.hpp>
#include <lend/task/all.hpp>
#include <lend/task/sleep.hpp>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

namespace lend::detail {

/// Follows a `BalancedSearch`, as a task or on a plain thread.
template <class Resource, class Failure>
class [[nodiscard("await it, or call wait()")]] BalancedAcquire
    : public Modifiers<BalancedAcquire<Resource, Failure>> {
    using Search = BalancedSearch<Resource, Failure>;

public:
    using Value = typename Search::Value;

    // The search is a base so that it outlives the task.
    class Operation : Search, public TaskOperation<Value> {
    public:
        explicit Operation(BalancedAcquire&& acquire)
            : Search(acquire.members_, acquire.avoided_),
              TaskOperation<Value>(follow(*this, acquire.options_, acquire.place_)) {}

        [[nodiscard]] std::optional<PoolError<Failure>> explain_timeout() const {
            return this->timeout();
        }
    };

    BalancedAcquire(std::shared_ptr<BalancedMembers<Resource, Failure>> members,
                    AcquireOptions options, Place place, const State* avoided = nullptr) noexcept
        : members_(std::move(members)), options_(options), place_(place), avoided_(avoided) {}
    BalancedAcquire(const BalancedAcquire&) = default;  // and no move, so that it is never empty

    Value wait_until(TimePoint due, const std::stop_token& token) {
        Search search(members_, avoided_);
        while (search.pick(left(precise_now(), due))) {
            std::optional<Value> answer;
            try {
                const auto goes_on = [&] { return !search.look_for_stall(); };
                answer = search.pool()
                             .acquire(options_, place_)
                             .within(search.limit())
                             .wait_until(due, token, search.patience(), goes_on);
            } catch (...) {
                search.threw();
                continue;
            }
            if (!*answer && answer->error().kind() == Errc::cancelled && !token.stop_requested())
                answer.reset();
            if (concludes(search, answer)) return std::move(*answer);
        }
        return fail(search.failure());
    }

private:
    static Task<Value> follow(Search& search, AcquireOptions options, Place place) {
        for (;;) {
            const Duration time = co_await time_left();
            if (!search.pick(time)) co_return fail(search.failure());
            auto acquire = search.pool().acquire(options, place).within(search.limit());
            std::optional<Value> answer;
            try {
                if (search.patience() == forever) {
                    answer = co_await acquire;
                } else {
                    // It keeps its place in the pool's queue while it looks at the pool.
                    auto ends = co_await race(acquire, until_stalled(search));
                    answer = std::move(std::get<0>(ends));
                }
            } catch (...) {
                search.threw();
                continue;
            }
            if (concludes(search, answer)) co_return std::move(*answer);
        }
    }

    /// Tells the search what came of a try, which is nothing if that stalled. True if `answer` is
    /// then the caller's.
    [[nodiscard]] static bool concludes(Search& search, std::optional<Value>& answer) {
        if (!answer) return search.stalled(), false;
        if (*answer) return search.succeeded(), true;
        const auto error = search.refused(answer->error());
        if (error) answer = Value(fail(*error));
        return error.has_value();
    }

    static Task<> until_stalled(Search& search) {
        do {
            co_await sleep(search.patience());
        } while (!search.look_for_stall());
    }

    std::shared_ptr<BalancedMembers<Resource, Failure>> members_;
    AcquireOptions options_;
    Place place_;
    const State* avoided_;
};

}  // namespace lend::detail
