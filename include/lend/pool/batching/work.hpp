#pragma once

#include <concepts>
#include <functional>
#include <lend/pool/batch.hpp>
#include <lend/pool/work/with.hpp>
#include <memory>
#include <type_traits>
#include <utility>

// One batch, from the request for its lease to the end of its work.

namespace lend::detail::batching {

/// A `Pool` or a `Balancer`.
template <class Source>
concept Lends = requires(const Source& source, Root& root) {
    source.acquire();
    { most_leases_of(source) } -> std::same_as<std::ptrdiff_t>;
    { launch_at_home_of(source, root, HomeVisit::task) } -> std::same_as<bool>;
};

template <Lends Source>
using AcquiredFrom = typename decltype(std::declval<const Source&>().acquire())::Value;

template <Lends Source>
using ResourceOf =
    std::remove_reference_t<decltype(std::declval<AcquiredFrom<Source>>()->resource())>;

template <class Source, class Resource>
concept LendsA = Lends<Source> && std::same_as<ResourceOf<Source>, Resource>;

template <class Done, class Error>
concept EndsWork =
    std::is_void_v<Done> || (is_result<Done> && std::is_void_v<typename Done::value_type> &&
                             std::constructible_from<Error, typename Done::error_type>);

/// Lends a `With` the lease that a batch has already.
template <class Acquired>
struct HeldLease {
    using Lent = std::remove_reference_t<decltype(std::declval<Acquired>()->resource())>;

    [[nodiscard]] Task<Acquired> acquire() const { co_return std::move(*lease); }
    [[nodiscard]] Task<Acquired> acquire_fresh(const State*) const { return acquire(); }

    Acquired* lease;
};

template <class Source, class Work, class TheBatch>
class LineOf final : public Line {
    using Resource = ResourceOf<Source>;
    using Error = typename TheBatch::ErrorType;
    using Given = std::invoke_result_t<Work&, Resource&, TheBatch&>;

public:
    LineOf(Source source, Work work, const BatchOptions& options, std::ptrdiff_t fewest)
        : Line(name_of(source), options.max_waiters, {options, fewest, most_leases_of(source)}),
          source_(std::move(source)),
          work_(std::move(work)) {}

private:
    /// The work as `with` takes it.
    struct OnBatch {
        Given operator()(Resource& resource) const { return std::invoke(*work, resource, *batch); }

        Work* work;
        TheBatch* batch;
    };

    Task<Trouble> run_batch(Runner& runner) override {
        if (!may_ask(runner)) co_return Trouble();
        AcquiredFrom<Source> lease = co_await source_.acquire();
        if (!lease) co_return trouble_of(lease.error().kind(), error_from<Error>(lease.error()));
        TheBatch batch(*this, runner);
        // Until it is used, any way out of here passes the resource on.
        pass_on_if_untouched(*lease);
        if (!batch.take_calls()) co_return Trouble();

        using Held = HeldLease<AcquiredFrom<Source>>;
        With<Held, OnBatch, NoJudge> working(Held{&lease}, OnBatch{&work_, &batch}, NoJudge());
        auto done = co_await std::move(working);
        co_return trouble_in(std::move(done));
    }

    /// `with` gives the work's own result if that can hold the pool's error, and else wraps it.
    template <class T, class E>
    [[nodiscard]] static Trouble trouble_in(Result<T, E>&& done) {
        if constexpr (is_result<T>) {
            return trouble_in(*std::move(done));
        } else if constexpr (std::is_void_v<typename Outcome<Given>::type>) {
            return {};
        } else {
            return done ? Trouble() : trouble_of(Errc::unanswered, Error(std::move(done).error()));
        }
    }

    [[nodiscard]] static Trouble trouble_of(Errc kind, Error error) {
        return {kind, std::make_shared<Error>(std::move(error))};
    }

    [[nodiscard]] std::ptrdiff_t capacity() const noexcept override {
        return most_leases_of(source_);
    }

    [[nodiscard]] bool launch_at_home(Runner& runner) override {
        return launch_at_home_of(source_, runner,
                                 Awaitable<Given> ? HomeVisit::task : HomeVisit::plain_work);
    }

    const Source source_;
    Work work_;
};

}  // namespace lend::detail::batching
