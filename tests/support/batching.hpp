#pragma once

#include <lend/pool.hpp>

#include <atomic>
#include <chrono>
#include <string>

#include "support/counting.hpp"

namespace lend::test {

/// A batcher that spells numbers, and counts what goes wrong for callers on any threads.
class Speller {
public:
    using Numbers = Batch<int, std::string>;

    explicit Speller(const CountingPool& pool, bool is_plain = false)
        : batcher(is_plain ? Batcher<int, std::string>(pool, spell)
                           : Batcher<int, std::string>(pool, spell_soon)) {}

    /// A third of the calls have a limit that may pass at any stage.
    [[nodiscard]] auto call(int number) const {
        return batcher.call(number).within(number % 3 == 0 ? Duration(1us * (number % 200))
                                                           : forever);
    }

    void judge(int number, const Result<std::string>& reply) {
        const bool is_right = reply ? *reply == std::to_string(number)
                                    : number % 3 == 0 && reply.error() == Errc::timed_out;
        ++(is_right ? right : wrong);
    }

    Task<> keep_calling(int calls) {
        for (int i = 0; i < calls; ++i) {
            const int number = next();
            const Result<std::string> reply = co_await call(number);
            judge(number, reply);
        }
    }

    int next() { return next_++; }

    const Batcher<int, std::string> batcher;
    std::atomic<int> right = 0;
    std::atomic<int> wrong = 0;

private:
    static void spell(Counted& resource, Numbers& batch) {
        ++resource.uses;
        for (std::size_t i = 0; i < batch.size(); ++i) batch.answer(i, std::to_string(batch[i]));
    }

    static Task<> spell_soon(Counted& resource, Numbers& batch) {
        co_await sleep(20us);
        spell(resource, batch);
    }

    std::atomic<int> next_ = 0;
};

}  // namespace lend::test
