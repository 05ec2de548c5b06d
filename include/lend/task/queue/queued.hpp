#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <lend/task/chain/deadline.hpp>
#include <lend/task/foreign/bridge.hpp>
#include <lend/task/modifiers.hpp>
#include <lend/task/queue/waiter.hpp>
#include <optional>
#include <stop_token>
#include <utility>

// Turns a request for a place in some queue into an awaitable with its limits built in, so that
// they allocate nothing and a grant can beat them.

namespace lend::detail {

/// A movable description of one wait in a queue. Its `Value` is a `Result` that can hold an `Errc`,
/// and its `Attempt` is the pinned object that does the waiting.
template <class R>
concept QueueRequest = requires(typename R::Attempt& attempt, Chain* chain, Errc why) {
    // True if it is served or refused at once. Otherwise `waiter` gives its place in the queue.
    { attempt.enter(chain) } noexcept -> std::same_as<bool>;
    { attempt.waiter() } noexcept -> std::convertible_to<Waiter&>;
    // Instead of entering.
    attempt.refuse(why);
    { attempt.finish() } -> std::same_as<typename R::Value>;
    // Any thread, once done: passes on what was granted. So does the destructor.
    attempt.forfeit();
};

struct NoDeadline {};

template <class Request, class Limit, std::size_t Tokens>
class QueuedOperation;

/// A wait in a queue. Any thread may start one; it resumes on the executor it waited on.
template <class Request, class Limit = NoDeadline, std::size_t Tokens = 0>
class [[nodiscard("await it, or call wait()")]] QueuedWait
    : public AwaitableAnywhere<QueuedWait<Request, Limit, Tokens>> {
    using WithDeadline = QueuedWait<Request, Deadline, Tokens>;
    using WithToken = QueuedWait<Request, Limit, Tokens + 1>;

public:
    using Value = typename Request::Value;
    using Operation = QueuedOperation<Request, Limit, Tokens>;

    explicit QueuedWait(Request request) : request_(std::move(request)) {}

    /// Gives `timed_out` once `span` has passed since it was awaited. Never early.
    WithDeadline within(Duration span) {
        WithDeadline next = with<WithDeadline>();
        next.limit_.within(span);
        return next;
    }

    /// Gives `timed_out` at `time`. Never early.
    template <class D>
    WithDeadline until(std::chrono::time_point<std::chrono::steady_clock, D> time) {
        WithDeadline next = with<WithDeadline>();
        next.limit_.until(time);
        return next;
    }

    /// Gives `cancelled` when stop is requested, from any thread.
    WithToken cancel_on(std::stop_token token) { return with_token(std::move(token)); }

    template <OtherStopToken Token>
    WithToken cancel_on(Token token) {
        return with_token(StopToken(std::move(token)));
    }

    /// Blocks a plain thread. On an executor's thread it throws `std::logic_error`.
    Value wait() {
        if constexpr (MayWantLoop<Request, QueuedWait>) {
            if (request_.wants_loop()) return Request::wait_on_own_loop(for_plain_thread());
        }
        Operation operation(for_plain_thread());
        if (!operation.enter(nullptr)) operation.waiter().block(operation.deadline());
        return operation.finish();
    }

    /// For a plain thread that is under a limit and a token, as a task may be: the wait's default
    /// limit holds too.
    Value wait_until(TimePoint due, const std::stop_token& token) {
        return within(request_.default_limit()).until(due).cancel_on(token).wait();
    }

    [[nodiscard]] std::optional<Value> try_now() noexcept
        requires(Tokens == 0 && HasShortcut<Request>)
    {
        return request_.try_now();
    }

    [[nodiscard]] auto share() const noexcept
        requires Borrowing<Request>
    {
        return request_.share();
    }

private:
    template <class, class, std::size_t>
    friend class QueuedWait;
    friend Operation;

    QueuedWait for_plain_thread() {
        require_plain_thread();
        return consume(*this);
    }

    WithToken with_token(StopToken token) {
        WithToken next = with<WithToken>();
        next.tokens_.back() = std::move(token);
        return next;
    }

    template <class Next>
    Next with() {
        Next next(consume(request_));
        if constexpr (std::is_same_v<Limit, Deadline>) next.limit_ = limit_;
        if constexpr (Tokens > 0) {
            for (std::size_t i = 0; i < Tokens; ++i) next.tokens_[i] = tokens_[i];
        }
        return next;
    }

    Request request_;
    [[no_unique_address]] Limit limit_;
    [[no_unique_address]] std::conditional_t<Tokens == 0, Nothing, std::array<StopToken, Tokens>>
        tokens_;
};

/// The stop tokens of one wait, and their callbacks while it is queued.
template <std::size_t Count>
class StopCallbacks {
public:
    explicit StopCallbacks(std::array<StopToken, Count>&& tokens) noexcept
        : tokens_(std::move(tokens)) {}

    [[nodiscard]] bool stopped() const noexcept {
        for (const StopToken& token : tokens_) {
            if (token.standard().stop_requested()) return true;
        }
        return false;
    }

    void subscribe(Waiter& waiter) noexcept {
        for (std::size_t i = 0; i < Count; ++i)
            callbacks_[i].emplace(tokens_[i].standard(), Stop{waiter});
    }

    /// Waits for a callback that is running on another thread.
    void end() noexcept {
        for (auto& callback : callbacks_) callback.reset();
    }

    void stop_following() noexcept {
        for (StopToken& token : tokens_) token.stop_following();
    }

private:
    struct Stop {
        void operator()() const noexcept { waiter.interrupt(Errc::cancelled); }
        Waiter& waiter;
    };

    std::array<StopToken, Count> tokens_;
    std::array<std::optional<std::stop_callback<Stop>>, Count> callbacks_;
};

template <>
class StopCallbacks<0> {
public:
    explicit StopCallbacks(Nothing) noexcept {}
    static constexpr bool stopped() noexcept { return false; }
    static void subscribe(Waiter&) noexcept {}
    static void end() noexcept {}
    static void stop_following() noexcept {}
};

template <class Request, class Limit, std::size_t Tokens>
class QueuedOperation {
    static_assert(QueueRequest<Request>);
    using Attempt = typename Request::Attempt;

public:
    static constexpr bool revocable = Revocable<Attempt>;

    explicit QueuedOperation(QueuedWait<Request, Limit, Tokens>&& wait)
        : attempt_(std::move(wait.request_)),
          limit_(wait.limit_),
          tokens_(std::move(wait.tokens_)) {
        if constexpr (LooksFirst<Attempt> && std::is_same_v<Limit, Deadline>)
            attempt_.note_limit(limit_);
    }

    [[gnu::always_inline]] ~QueuedOperation() = default;

    [[gnu::always_inline]] Step start(Chain& chain) noexcept {
        if (enter(&chain)) return Step::proceed;
        if constexpr (std::is_same_v<Limit, Deadline>) {
            waiter().arm(chain.loop(), limit_);
        } else if (const Duration limit = default_limit(); limit != forever) {
            waiter().arm(chain.loop(), limit);
        }
        return waiter().suspend(chain);
    }

    [[gnu::always_inline]] typename Request::Value finish() {
        tokens_.end();
        return attempt_.finish();
    }

    [[gnu::always_inline]] bool enter(Chain* chain) noexcept {
        if (tokens_.stopped()) {
            attempt_.refuse(Errc::cancelled);
            return true;
        }
        if (attempt_.enter(chain)) return true;
        tokens_.subscribe(waiter());
        if constexpr (LooksFirst<Attempt>) {
            if (attempt_.needs_slow_path()) [[unlikely]] {
                return look_first();
            }
        }
        return false;
    }

    [[nodiscard]] Waiter& waiter() noexcept { return attempt_.waiter(); }
    [[nodiscard]] Deadline deadline() const noexcept {
        if constexpr (std::is_same_v<Limit, Deadline>) return limit_;
        Deadline deadline;
        deadline.within(default_limit());
        return deadline;
    }

    void forfeit() noexcept { attempt_.forfeit(); }
    void stop_following_tokens() noexcept { tokens_.stop_following(); }

    /// `due` is kept between calls: on another loop, the limit must not start over.
    Step attach(Chain& chain, bool can_detach, TimePoint& due) noexcept {
        Deadline rest = deadline();
        if (rest.limits()) rest.until(due = earlier(due, rest.from(chain.loop().tick())));
        return waiter().attach(chain, rest, can_detach);
    }

    /// See `Waiter::listen`.
    [[nodiscard]] bool listen(Work& listener, TimePoint& due) noexcept {
        return waiter().listen(listener, deadline(), due);
    }

    [[nodiscard]] bool launch_at_home(Root& root)
        requires FindsHome<Attempt>
    {
        return attempt_.launch_at_home(root);
    }

    [[nodiscard]] auto explain_timeout()
        requires ExplainsTimeout<Attempt>
    {
        return attempt_.explain_timeout();
    }

    [[nodiscard]] bool throws() const noexcept
        requires ForetellsThrow<Attempt>
    {
        return attempt_.throws();
    }

private:
    [[gnu::noinline]] bool look_first() noexcept { return waiter().look_first(deadline()); }

    [[nodiscard]] Duration default_limit() const noexcept {
        if constexpr (HasDefaultLimit<Attempt>) return attempt_.default_limit();
        return forever;
    }

    Attempt attempt_;
    [[no_unique_address]] Limit limit_;
    [[no_unique_address]] StopCallbacks<Tokens> tokens_;
};

}  // namespace lend::detail
