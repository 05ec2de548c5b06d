#pragma once

#include <functional>
#include <lend/pool/blocking.hpp>
#include <lend/pool/core/requests.hpp>
#include <lend/pool/judge.hpp>
#include <lend/pool/work/use.hpp>
#include <lend/scheduler/run.hpp>
#include <lend/task/time_left.hpp>
#include <optional>
#include <type_traits>

// `with`: acquire, work, give back. It stands on the public calls of whatever lends.

namespace lend::detail {

/// What `work` gives, once awaited if it is awaitable.
template <class Work, class Resource>
using OutcomeOf = typename Outcome<std::invoke_result_t<std::decay_t<Work>&, Resource&>>::type;

template <class Work, class Resource>
concept WorkOn = std::invocable<std::decay_t<Work>&, Resource&>;

template <class Judge, class Work, class Resource>
concept JudgeOfWork = JudgeOf<std::decay_t<Judge>, OutcomeOf<Work, Resource>>;

/// `L` is a `Lending::Lender`.
template <class L, class Work, class Judge>
class [[nodiscard("await it, or call wait()")]] With : public Modifiers<With<L, Work, Judge>> {
    using Acquired = typename decltype(std::declval<const L&>().acquire())::Value;
    using Resource = typename L::Lent;
    using Error = typename Acquired::error_type;
    using Done = OutcomeOf<Work, Resource>;
    static constexpr bool is_awaitable = Awaitable<std::invoke_result_t<Work&, Resource&>>;

public:
    using Value = typename WithErrors<Done, Error, Error>::type;

    class Operation;

    template <class W, class S>
    With(L lender, W&& work, S&& judge)
        : lender_(std::move(lender)), work_(std::forward<W>(work)), judge_(std::forward<S>(judge)) {
        refuse_fragile_temporary<W>();
        refuse_fragile_temporary<S>();
        require_callable(work_, "with");
        require_callable(judge_, "with");
    }

    /// A plain thread waits for its lease without an executor, so that plain work blocks none.
    Value wait_until(TimePoint due, const std::stop_token& token) {
        const auto has_time = [due] { return due == never || precise_now() < due; };
        const auto wait_for = [&](auto acquire) { return acquire.wait_until(due, token); };
        if (!has_time()) return fail(Error(Errc::timed_out));
        WorkEffect<Resource> effect;
        const auto unserved = [&effect](Value value) {
            amend(value, effect.end());
            return value;
        };
        for (auto lease = wait_for(lender_.acquire());;
             lease = wait_for(lender_.acquire_fresh(avoided_))) {
            if (!lease) return unserved(fail(std::move(lease).error()));
            if (!has_time()) return unserved(too_late(*lease));
            std::optional<Stored<Done>> done;
            if constexpr (is_awaitable) {
                const Result<void> ran =
                    run_work(*lease, await_work(lease->resource(), effect, done), due, token);
                if (!ran) {
                    slot_of(*lease).lease.has_failed = ran.error() == Errc::timed_out;
                    const auto limit = static_cast<Errc>(ran.error().value());
                    return fail(cut_short<Error>(limit, effect.end()));
                }
            } else {
                effect.begin(lease->resource(), nullptr);
                done.emplace(call_work(lease->resource()));
            }
            amend(*done, effect.end());
            if (settle(*lease, *done, has_time)) return value_of(std::move(*done));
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

    static Result<void> run_work(Lease<Resource>& lease, Task<> work, TimePoint due,
                                 const std::stop_token& token) try {
        return lend::run(std::move(work).until(due).cancel_on(token));
    } catch (...) {
        slot_of(lease).lease.has_failed = is_timeout(std::current_exception());
        throw;
    }

    Task<> await_work(Resource& resource, WorkEffect<Resource>& effect,
                      std::optional<Stored<Done>>& done) {
        Chain* const chain = co_await ThisChain();
        effect.begin(resource, chain);
        const OnExit ending([&effect] { effect.end(); });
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

    /// Ends the lease as the work's outcome calls for. False if the work must run once more.
    template <std::predicate HasTime>
    [[nodiscard, gnu::always_inline]] bool settle(Lease<Resource>& lease,
                                                  [[maybe_unused]] const Stored<Done>& done,
                                                  [[maybe_unused]] HasTime has_time) {
        if constexpr (Fallible<Done>) {
            if (has_failed(done)) return settle_failure(lease, done, has_time());
        }
        lease.give_back();
        return true;
    }

    [[nodiscard]] bool settle_failure(Lease<Resource>& lease, const Stored<Done>& done,
                                      bool has_time)
        requires Fallible<Done>
    {
        bool runs_again = false;
        if (holds_error(done)) {
            const auto& error = error_in(done);
            has_time = has_time && !is_timeout(error);
            if constexpr (std::same_as<Judge, NoJudge>) {
            } else if constexpr (GivesOnError<Judge, ErrorIn<Done>>) {
                switch (std::invoke(judge_, error)) {
                    case OnError::give_back:
                        return lease.give_back(), true;
                    case OnError::discard:
                        return lease.discard(), true;
                    case OnError::fail:
                        return lease.fail(), true;
                    case OnError::retry:
                        runs_again = avoided_ == nullptr;
                }
                avoided_ = slot_of(lease).state.get();
            } else {
                // A fresh resource has never been idle, so this cannot happen twice.
                runs_again = had_been_idle(lease) && !detail::has_passed_data(lease.resource()) &&
                             std::invoke(judge_, error);
            }
        }
        slot_of(lease).lease.has_failed = !has_time;
        lease.close();
        return !runs_again;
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
    [[no_unique_address]] Judge judge_;
    const State* avoided_ = nullptr;  // the pool whose resource has made the judge ask for a retry
};

/// The same steps as `wait_until`, for a task. It is no coroutine, so that it allocates nothing.
template <class L, class Work, class Judge>
class With<L, Work, Judge>::Operation final : public Routine {
    using Awaited = std::conditional_t<is_awaitable, std::invoke_result_t<Work&, Resource&>,
                                       Task<Stored<Done>>>;

public:
    using Cause = Error;

    explicit Operation(With&& with) : with_(std::move(with)) {}

    /// A limit that has unwound the work counts against the server.
    [[gnu::always_inline]] ~Operation() {
        if (stage_ == Stage::working) [[unlikely]] {
            stop_working().lease.has_failed = time_left_of(*chain_) == Duration();
        }
    }

    [[gnu::always_inline]] Step start(Chain& chain) noexcept { return chain.begin_routine(*this); }

    void resume(Chain& chain) noexcept override {
        try {
            if (advance(chain) == Next::wait) return;
        } catch (...) {
            exception_ = std::current_exception();
            if (stage_ == Stage::working) stop_working().lease.has_failed = is_timeout(exception_);
            work_.reset();
            effect_.end();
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
    [[nodiscard]] bool launch_at_home(Root& root) {
        return launch_at_home_of(with_.lender_.share, root,
                                 is_awaitable ? HomeVisit::task : HomeVisit::plain_work);
    }

private:
    enum class Stage : unsigned char { unstarted, acquiring, acquiring_fresh, working, worked };
    enum class Next : unsigned char { go_on, wait, retry, end };

    template <class D>
    using Running = std::optional<typename D::Operation>;

    [[gnu::always_inline]] Next advance(Chain& chain) {
        Next next = stage_ == Stage::unstarted ? begin(chain) : Next::go_on;
        while (next == Next::go_on) {
            next = stage_ == Stage::working ? finish_work(chain) : begin_work(chain);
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
            Resource& resource = hold(chain, std::move(*lease));
            return await_work(
                chain, pin_for(describe(std::invoke(with_.work_, resource)), slot_of(*lease_)));
        } else {
            if (chain.loop().is_shared) [[unlikely]] {
                return work_on_helper(chain, std::move(*lease));
            }
            return conclude(chain, *lease, with_.call_work(lease->resource()));
        }
    }

    [[gnu::always_inline]] Resource& hold(Chain& chain, Lease<Resource>&& lease) noexcept {
        stage_ = Stage::working;
        chain_ = &chain;
        Resource& resource = lease_.emplace(std::move(lease)).resource();
        slot_of(*lease_).lease.worked_on.store(&chain.loop(), std::memory_order_release);
        effect_.begin(resource, &chain);
        return resource;
    }

    [[gnu::always_inline]] Slot& stop_working() noexcept {
        stage_ = Stage::worked;
        Slot& slot = slot_of(*lease_);
        slot.lease.worked_on.store(nullptr, std::memory_order_relaxed);
        return slot;
    }

    [[gnu::always_inline]] Next await_work(Chain& chain, Described<Awaited>&& work) {
        return chain.await(work_.emplace(std::move(work))) ? Next::go_on : Next::wait;
    }

    /// Plain work may block, which nothing may do on the thread that all pools share.
    [[gnu::noinline]] Next work_on_helper(Chain& chain, Lease<Resource>&& lease) {
        return await_work(chain, call_on_helper(with_, hold(chain, std::move(lease))));
    }

    static Task<Stored<Done>> call_on_helper(With& with, Resource& resource) {
        const auto call = [&] { return with.call_work(resource); };
        co_return co_await process_wide<BlockingThreads>().run(call);
    }

    [[gnu::always_inline]] Next finish_work(Chain& chain) {
        Stored<Done> done = outcome_of_work();
        stop_working();
        work_.reset();  // first, since what the work was given may use the resource as it goes
        amend(done, effect_.end());
        return conclude(chain, *lease_, std::move(done));
    }

    [[gnu::noinline]] bool await_fresh(Chain& chain) {
        stage_ = Stage::acquiring_fresh;
        return chain.await(fresh_.emplace(with_.lender_.acquire_fresh(with_.avoided_)));
    }

    [[gnu::noinline]] Acquired finish_fresh() { return fresh_->finish(); }

    Stored<Done> outcome_of_work() {
        if constexpr (std::is_void_v<Done>) {
            return work_->finish(), Nothing();
        } else {
            return work_->finish();
        }
    }

    [[gnu::always_inline]] Next conclude(Chain& chain, Lease<Resource>& lease,
                                         Stored<Done>&& done) {
        const auto has_time = [&chain] { return time_left_of(chain) != Duration(); };
        return with_.settle(lease, done, has_time) ? end(value_of(std::move(done))) : Next::retry;
    }

    [[gnu::always_inline]] Next end(Value&& value) {
        amend(value_.emplace(std::move(value)), effect_.end());
        return Next::end;
    }

    With with_;
    Stage stage_ = Stage::unstarted;
    Chain* chain_;  // while it is working
    Running<decltype(std::declval<const L&>().acquire())> first_;
    Running<decltype(std::declval<const L&>().acquire_fresh(nullptr))> fresh_;
    std::optional<Lease<Resource>> lease_;  // while awaitable work runs
    [[no_unique_address]] WorkEffect<Resource> effect_;
    Running<Described<Awaited>> work_;
    std::optional<Value> value_;
    std::exception_ptr exception_;
};

}  // namespace lend::detail
