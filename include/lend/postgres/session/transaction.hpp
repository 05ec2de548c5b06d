#pragma once

#include <exception>
#include <lend/postgres/session/shared_session.hpp>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace lend::detail::pq {

/// `Body` takes no argument and gives an awaitable.
template <class Body>
class [[nodiscard("await it")]] Transaction : public Modifiers<Transaction<Body>> {
    using Done = ValueOf<std::invoke_result_t<Body&>>;

public:
    using Value = typename WithErrors<Done, pg::Error, pg::Error>::type;

    class Operation : public TaskOperation<Value> {
    public:
        using Cause = pg::Error;

        explicit Operation(Transaction&& given)
            : TaskOperation<Value>(run(std::move(given.session_), std::move(given.body_))) {}
    };

    Transaction(SharedSession::Self session, Body body)
        : session_(std::move(session)), body_(std::move(body)) {}

private:
    static Task<Value> run(SharedSession::Self session, Body body) {
        const pg::Result<void> begun = co_await SharedSession::begin_transaction(session);
        if (!begun) co_return fail(begun.error());
        // It is still open here only if it has been unwound, or the connection was busy.
        bool has_ended = false;
        const OnExit leave([&] {
            if (!has_ended) SharedSession::give_up_transaction(session);
        });

        std::optional<Value> value;
        std::exception_ptr exception;
        bool has_failed = false;
        try {
            if constexpr (std::is_void_v<Done>) {
                co_await body();
                value.emplace();
            } else {
                auto done = co_await body();
                if constexpr (is_result<Done>) has_failed = !done;
                value.emplace(std::move(done));
            }
        } catch (...) {
            exception = std::current_exception();
            has_failed = true;
        }
        const pg::Result<void> ended =
            co_await SharedSession::end_transaction(session, has_failed ? "ROLLBACK" : "COMMIT");
        has_ended = ended.has_value();
        if (exception) std::rethrow_exception(exception);
        if (!has_failed && !ended) co_return fail(ended.error());
        co_return std::move(*value);
    }

    SharedSession::Self session_;
    Body body_;
};

}  // namespace lend::detail::pq
