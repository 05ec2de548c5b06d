#pragma once

#include <array>
#include <chrono>
#include <exception>
#include <lend/base/support/backoff.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/postgres/session/shared_session.hpp>
#include <lend/postgres/transaction_options.hpp>
#include <lend/task/time_left.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace lend::detail::pq {

/// What follows BEGIN or SET TRANSACTION. Throws `std::invalid_argument` naming a bad option.
[[nodiscard]] inline std::string modes_of(pg::TransactionOptions options) {
    const Validator field("pg::TransactionOptions");
    field.at_least("attempts", options.attempts, 1);
    field.require("isolation", options.isolation <= pg::Isolation::serializable,
                  "must be one of pg::Isolation");
    constexpr std::array levels{"", " ISOLATION LEVEL READ COMMITTED",
                                " ISOLATION LEVEL REPEATABLE READ",
                                " ISOLATION LEVEL SERIALIZABLE"};
    return std::string(levels.at(static_cast<std::size_t>(options.isolation))) +
           (options.read_only ? " READ ONLY" : "");
}

/// What a transaction is, if it comes inside another.
enum class Inside : unsigned char { savepoint, part };

/// `Body` takes no argument and gives an awaitable.
template <class Body>
class [[nodiscard("await it")]] Transaction : public Modifiers<Transaction<Body>> {
    using Done = ValueOf<std::invoke_result_t<Body&>>;

public:
    using Value = typename WithErrors<Done, pg::Error, pg::Error>::type;

    class Operation : public TaskOperation<Value> {
    public:
        using Cause = pg::Error;

        explicit Operation(Transaction&& given) : TaskOperation<Value>(run(std::move(given))) {}
    };

    Transaction(SharedSession::Self session, pg::TransactionOptions options, Inside inside,
                Body body)
        : session_(std::move(session)),
          modes_(modes_of(options)),
          attempts_(options.attempts),
          inside_(inside),
          body_(std::move(body)) {}

private:
    /// How one run of the body has ended.
    struct Attempt {
        std::optional<Value> value{};
        std::exception_ptr exception{};
        bool has_failed = false;
        bool may_succeed_later = false;
    };

    static Task<Value> run(Transaction self) {
        // Rivals that pause for equal times would meet again.
        constexpr Backoff backoff{std::chrono::milliseconds(10), std::chrono::milliseconds(500)};
        for (Duration longest;;) {
            Attempt attempt;
            co_await self.make(attempt);
            if (attempt.may_succeed_later && --self.attempts_ > 0) {
                const Duration pause = shortened(longest = backoff.next(longest), 1, entropy());
                const Duration left = co_await time_left();
                if (pause < left) {
                    co_await sleep(pause);
                    continue;
                }
            }
            if (attempt.exception) std::rethrow_exception(attempt.exception);
            co_return std::move(*attempt.value);
        }
    }

    Task<> make(Attempt& attempt) {
        std::string begin = "BEGIN" + modes_;
        const pg::Result<Level> level =
            co_await SharedSession::begin_transaction(session_, std::move(begin));
        if (!level) co_return void(attempt.value.emplace(fail(level.error())));
        if (*level != 0 && inside_ == Inside::part) co_return co_await run_body(attempt);
        // It is still open here only if it has been unwound, or could not be ended.
        bool has_ended_well = false;
        const OnExit leave([&] {
            if (!has_ended_well) SharedSession::give_up_transaction(session_, *level);
        });

        if (*level != 0) {
            const pg::Result<void> saved = co_await make_savepoint(*level);
            if (!saved) co_return void(attempt.value.emplace(fail(saved.error())));
        }
        co_await run_body(attempt);
        const pg::Result<void> ended =
            co_await SharedSession::end_transaction(session_, *level, !attempt.has_failed);
        has_ended_well = ended.has_value();
        const std::string_view state = ended ? std::string_view() : ended.error().sqlstate();
        // The body's own error would say that nothing was stored.
        const bool was_ended_by_body = state == "25P01";
        if (!ended && (!attempt.has_failed || was_ended_by_body))
            attempt.value.emplace(fail(ended.error()));
        // The body may have hidden the server's error in one of its own, or in an exception.
        const bool is_rolled_back = ended ? attempt.has_failed : state == "25P02";
        const bool has_met_conflict =
            is_rolled_back ? session_->has_met_conflict() : !ended && is_conflict(ended.error());
        attempt.may_succeed_later = *level == 0 && has_met_conflict;
    }

    Task<pg::Result<void>> make_savepoint(Level level) {
        std::vector<Command> commands;
        commands.push_back({"SAVEPOINT " + savepoint_of(level)});
        if (!modes_.empty()) commands.push_back({"SET TRANSACTION" + modes_});
        return SharedSession::run<AsNothing>(session_, std::move(commands));
    }

    Task<> run_body(Attempt& attempt) {
        try {
            if constexpr (std::is_void_v<Done>) {
                co_await body_();
                attempt.value.emplace();
            } else {
                auto done = co_await body_();
                if constexpr (is_result<Done>) attempt.has_failed = !done;
                attempt.value.emplace(std::move(done));
            }
        } catch (...) {
            attempt.exception = std::current_exception();
            attempt.has_failed = true;
        }
    }

    SharedSession::Self session_;
    std::string modes_;
    int attempts_;
    Inside inside_;
    Body body_;
};

}  // namespace lend::detail::pq
