#pragma once

#include <functional>
#include <lend/pool/acquire.hpp>
#include <lend/pool/use.hpp>
#include <lend/scheduler/run.hpp>
#include <lend/task/time_left.hpp>
#include <optional>
#include <type_traits>

// `with`: acquire, work, give back. It stands on the public calls of whatever lends.

LEND_DETAIL_BEGIN_FRAMES

namespace lend::detail {

/// One caller's way to a lease: a handle, and what to ask of it.
template <class L>
concept Lender = requires(const L& lender, Root& root) {
    typename L::Resource;
    typename L::Error;
    { lender.acquire() } -> Description;
    { lender.acquire_fresh() } -> Description;
    { lender.launch_at_home(root) } -> std::same_as<bool>;
};

[[nodiscard]] inline AcquireOptions made_fresh(NoOptions) noexcept { return {.fresh = true}; }

[[nodiscard]] inline AcquireOptions made_fresh(AcquireOptions options) noexcept {
    options.fresh = true;
    return options;
}

/// Stands for the `is_stale` of a caller who gives none.
struct NeverStale {};

/// What `work` gives, once awaited if it is awaitable.
template <class Work, class Resource>
using OutcomeOf = typename Outcome<std::invoke_result_t<std::decay_t<Work>&, Resource&>>::type;

template <class Work, class Resource>
concept WorkOn = std::invocable<std::decay_t<Work>&, Resource&>;

template <class IsStale, class Work, class Resource>
concept StaleTest =
    std::predicate<std::decay_t<IsStale>&, const typename OutcomeOf<Work, Resource>::error_type&>;

template <class T, class Error>
struct WithResult {
    using type = Result<T, Error>;
};

template <class T, class E, class Error>
    requires std::is_constructible_v<E, Error>
struct WithResult<Result<T, E>, Error> {
    using type = Result<T, E>;
};

template <Lender L, class Work, class IsStale>
class [[nodiscard("await it, or call wait()")]] With : public Modifiers<With<L, Work, IsStale>> {
    using Resource = typename L::Resource;
    using Error = typename L::Error;
    using Done = OutcomeOf<Work, Resource>;
    static constexpr bool is_awaitable = Awaitable<std::invoke_result_t<Work&, Resource&>>;

public:
    using Value = typename WithResult<Done, Error>::type;

    class Operation;

    template <class W, class S>
    With(L lender, W&& work, S&& is_stale)
        : lender_(std::move(lender)),
          work_(std::forward<W>(work)),
          is_stale_(std::forward<S>(is_stale)) {
        refuse_fragile_temporary<W>();
        refuse_fragile_temporary<S>();
        require_callable(work_, "with");
        require_callable(is_stale_, "with");
    }

    /// A plain thread waits for its lease without an executor, so that plain work blocks none.
    Value wait_until(TimePoint due, const std::stop_token& token) {
        const auto has_time = [due] { return due == never || precise_now() < due; };
        const auto wait_for = [&](auto acquire) { return acquire.wait_until(due, token); };
        if (!has_time()) return fail(Error(Errc::timed_out));
        WorkWatch<Resource> watch;
        const auto unserved = [&watch](Value value) {
            amend(value, watch.end());
            return value;
        };
        for (auto lease = wait_for(lender_.acquire());; lease = wait_for(lender_.acquire_fresh())) {
            if (!lease) return unserved(fail(std::move(lease).error()));
            if (!has_time()) return unserved(too_late(*lease));
            std::optional<Stored<Done>> done;
            if constexpr (is_awaitable) {
                const Result<void> ran = lend::run(
                    await_work(lease->resource(), watch, done).until(due).cancel_on(token));
                if (!ran) {
                    const auto limit = static_cast<Errc>(ran.error().value());
                    return fail(cut_short<Error>(limit, watch.end()));
                }
            } else {
                watch.begin(lease->resource(), nullptr);
                done.emplace(call_work(lease->resource()));
            }
            amend(*done, watch.end());
            if (end_lease(*lease, *done)) return value_of(std::move(*done));
        }
    }

private:
    Stored<Done> call_work(Resource& resource) {
        if constexpr (std::is_void_v<Done>) {
            std::invoke(work_, resource);
            return {};
        } else {
            return std::invoke(work_, resource);
        }
    }

    Task<> await_work(Resource& resource, WorkWatch<Resource>& watch,
                      std::optional<Stored<Done>>& done) {
        Chain* const chain = co_await ThisChain();
        watch.begin(resource, chain);
        const OnExit ending([&watch] { watch.end(); });
        if constexpr (std::is_void_v<Done>) {
            co_await std::invoke(work_, resource);
            done.emplace();
        } else {
            done.emplace(co_await std::invoke(work_, resource));
        }
    }

    /// An error comes from the last step, but speaks for all of them.
    template <class R>
    static void amend([[maybe_unused]] R& result, [[maybe_unused]] const char* effect) {
        if constexpr (requires { Doubt<typename R::error_type>::amend(result.error()); }) {
            if (!result && effect != nullptr) Doubt<typename R::error_type>::amend(result.error());
        }
    }

    /// Ends the lease as the work's outcome calls for. False if the work must run once more. A
    /// fresh resource has never been idle, so that cannot happen twice.
    [[nodiscard]] bool end_lease(Lease<Resource>& lease,
                                 [[maybe_unused]] const Stored<Done>& done) {
        if constexpr (is_result<Done>) {
            if (!done) {
                bool is_final = true;
                if constexpr (!std::is_same_v<IsStale, NeverStale>) {
                    is_final = !had_been_idle(lease) || !std::invoke(is_stale_, done.error());
                }
                lease.close();
                return is_final;
            }
        }
        lease.give_back();
        return true;
    }

    /// The wait took all the time there was. The resource goes on unharmed when its lease ends.
    static Value too_late(Lease<Resource>& lease) {
        pass_on_if_untouched(lease);
        return fail(Error(Errc::timed_out));
    }

    static Value value_of(Stored<Done>&& done) {
        if constexpr (std::is_void_v<Done>) {
            return {};
        } else {
            return Value(std::move(done));
        }
    }

    L lender_;
    Work work_;
    [[no_unique_address]] IsStale is_stale_;
};

/// The same steps as `wait_until`, for a task. It is no coroutine, so that it allocates nothing.
template <Lender L, class Work, class IsStale>
class With<L, Work, IsStale>::Operation final : public Routine {
    using Awaited =
        std::conditional_t<is_awaitable, std::invoke_result_t<Work&, Resource&>, Task<>>;

public:
    using Cause = Error;

    explicit Operation(With&& with) : with_(std::move(with)) {}

    [[gnu::always_inline]] Step start(Chain& chain) noexcept { return chain.begin_routine(*this); }

    void resume(Chain& chain) noexcept override {
        try {
            if (advance(chain) == Next::wait) return;
        } catch (...) {
            exception_ = std::current_exception();
            work_.reset();
            watch_.end();
            lease_.reset();
        }
        chain.pop();
    }

    [[gnu::always_inline]] Value finish() {
        if (!value_) std::rethrow_exception(exception_);
        return std::move(*value_);
    }

    /// For a limit that has unwound it: why it was still waiting for a lease, if it was.
    [[nodiscard]] std::optional<Error> explain_timeout() {
        if (stage_ == Stage::acquiring) return first_->explain_timeout();
        if (stage_ == Stage::acquiring_fresh) return fresh_->explain_timeout();
        return std::nullopt;
    }

    /// For a caller who has no executor.
    [[nodiscard]] bool launch_at_home(Root& root) { return with_.lender_.launch_at_home(root); }

private:
    enum class Stage : unsigned char { unstarted, acquiring, acquiring_fresh, working };
    enum class Next : unsigned char { go_on, wait, retry, end };

    template <class D>
    using Running = std::optional<typename D::Operation>;

    [[gnu::always_inline]] Next advance(Chain& chain) {
        Next next = stage_ == Stage::unstarted ? begin(chain) : Next::go_on;
        while (next == Next::go_on) {
            next = stage_ == Stage::working ? finish_work() : begin_work(chain);
            if (next == Next::retry) next = await_fresh(chain) ? Next::go_on : Next::wait;
        }
        return next;
    }

    [[gnu::always_inline]] Next begin(Chain& chain) {
        if (time_left_of(chain) == Duration()) return end(fail(Error(Errc::timed_out)));
        stage_ = Stage::acquiring;
        return chain.await(first_.emplace(with_.lender_.acquire())) ? Next::go_on : Next::wait;
    }

    [[gnu::always_inline]] Next begin_work(Chain& chain) {
        auto lease = stage_ == Stage::acquiring ? first_->finish() : finish_fresh();
        if (!lease) return end(fail(std::move(lease).error()));
        if (time_left_of(chain) == Duration()) return end(too_late(*lease));
        if constexpr (is_awaitable) {
            stage_ = Stage::working;
            Resource& resource = lease_.emplace(std::move(*lease)).resource();
            watch_.begin(resource, &chain);
            const bool is_done =
                chain.await(work_.emplace(describe(std::invoke(with_.work_, resource))));
            return is_done ? Next::go_on : Next::wait;
        } else {
            return conclude(*lease, with_.call_work(lease->resource()));
        }
    }

    [[gnu::always_inline]] Next finish_work() {
        if constexpr (is_awaitable) {
            Stored<Done> done = outcome_of_work();
            work_.reset();  // first, since what the work was given may use the resource as it goes
            amend(done, watch_.end());
            return conclude(*lease_, std::move(done));
        }
        return Next::end;
    }

    [[gnu::noinline]] bool await_fresh(Chain& chain) {
        stage_ = Stage::acquiring_fresh;
        return chain.await(fresh_.emplace(with_.lender_.acquire_fresh()));
    }

    [[gnu::noinline]] Result<Lease<Resource>, Error> finish_fresh() { return fresh_->finish(); }

    Stored<Done> outcome_of_work() {
        if constexpr (std::is_void_v<Done>) {
            return work_->finish(), Nothing();
        } else {
            return work_->finish();
        }
    }

    [[gnu::always_inline]] Next conclude(Lease<Resource>& lease, Stored<Done>&& done) {
        return with_.end_lease(lease, done) ? end(value_of(std::move(done))) : Next::retry;
    }

    [[gnu::always_inline]] Next end(Value&& value) {
        amend(value_.emplace(std::move(value)), watch_.end());
        return Next::end;
    }

    With with_;
    Stage stage_ = Stage::unstarted;
    Running<decltype(std::declval<const L&>().acquire())> first_;
    Running<decltype(std::declval<const L&>().acquire_fresh())> fresh_;
    std::optional<Lease<Resource>> lease_;  // while awaitable work runs
    [[no_unique_address]] WorkWatch<Resource> watch_;
    Running<Described<Awaited>> work_;
    std::optional<Value> value_;
    std::exception_ptr exception_;
};

}  // namespace lend::detail

LEND_DETAIL_END_FRAMES
