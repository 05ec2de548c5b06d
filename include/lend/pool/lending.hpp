#pragma once

#include <exception>
#include <lend/pool/work/with.hpp>
#include <tuple>
#include <type_traits>
#include <utility>

namespace lend::detail {

/// Stands for a lease, whether that is taken by value or by reference.
template <class Resource>
struct AnyLease {
    operator Lease<Resource>&() const&;
    operator Lease<Resource>() const&&;
};

template <class Work, class Resource>
concept WorkOnLease =
    !WorkOn<Work, Resource> && std::invocable<std::decay_t<Work>&, AnyLease<Resource>>;

/// The `with` of `Pool`, `KeyedPool` and `Balancer`. `Key` is absent but in a `KeyedPool`. `Self`
/// has a `share_` that keeps it running, and a static `request` that describes an acquire from one.
template <class Self, class Resource, class... Key>
class Lending {
    /// One caller's way to a lease. A constraint here would crash Clang 14.
    template <class Options>
    struct Lender {
        using Lent = Resource;

        [[nodiscard]] auto acquire() const { return request(options, nullptr); }

        /// If there are several pools, `avoided` is the last that it tries.
        [[nodiscard]] auto acquire_fresh(const State* avoided) const {
            AcquireOptions fresh = options;
            fresh.fresh = true;
            return request(fresh, avoided);
        }

        [[nodiscard]] auto request(CallerOptions auto asked, const State* avoided) const {
            const auto call = [&](const Key&... k) {
                return Self::request(share, k..., asked, place, avoided);
            };
            return std::apply(call, key);
        }

        decltype(Self::share_) share;
        std::tuple<Key...> key;
        [[no_unique_address]] Options options;
        KeptPlace place;
    };

    template <class Options, class Work, class Judge = NoJudge>
    using Call = With<Lender<Options>, std::decay_t<Work>, std::decay_t<Judge>>;

    /// What `with` would have given, so that no second error follows the first.
    template <class Work>
    using Mistaken =
        Call<NoOptions,
             std::invoke_result_t<std::decay_t<Work>&, AnyLease<Resource>> (*)(Resource&)>;

public:
    /// Acquires, runs `work` on the resource where the caller runs, and gives it back if that
    /// succeeds. After an error, an exception or a cancellation the lease is unsettled. It keeps a
    /// copy of any key.
    template <WorkOn<Resource> Work>
    Call<NoOptions, Work> with(const Key&... key, Work&& work, Place place = {}) const {
        return {lender(key..., NoOptions(), place), std::forward<Work>(work), NoJudge()};
    }

    /// `judge` gives an `OnError` for the work's error. One that gives a `bool` has the work run
    /// once more if it accepts the error of a resource that had been idle.
    template <WorkOn<Resource> Work, JudgeOfWork<Work, Resource> Judge>
    Call<NoOptions, Work, Judge> with(const Key&... key, Work&& work, Judge&& judge,
                                      Place place = {}) const {
        return {lender(key..., NoOptions(), place), std::forward<Work>(work),
                std::forward<Judge>(judge)};
    }

    template <WorkOn<Resource> Work>
    Call<AcquireOptions, Work> with(const Key&... key, AcquireOptions options, Work&& work,
                                    Place place = {}) const {
        return {lender(key..., options, place), std::forward<Work>(work), NoJudge()};
    }

    template <WorkOn<Resource> Work, JudgeOfWork<Work, Resource> Judge>
    Call<AcquireOptions, Work, Judge> with(const Key&... key, AcquireOptions options, Work&& work,
                                           Judge&& judge, Place place = {}) const {
        return {lender(key..., options, place), std::forward<Work>(work),
                std::forward<Judge>(judge)};
    }

    // Only to explain a mistake.
#define LEND_DETAIL_WANTS_LEASE                                                              \
    static_assert(WorkOn<Work, Resource>,                                                    \
                  "lend: the work of with takes the Resource&; with itself ends the Lease"); \
    std::terminate()
    template <WorkOnLease<Resource> Work>
    Mistaken<Work> with(const Key&..., Work&&, auto&&...) const {
        LEND_DETAIL_WANTS_LEASE;
    }
    template <WorkOnLease<Resource> Work>
    Mistaken<Work> with(const Key&..., AcquireOptions, Work&&, auto&&...) const {
        LEND_DETAIL_WANTS_LEASE;
    }
#undef LEND_DETAIL_WANTS_LEASE

private:
    template <CallerOptions Options>
    [[nodiscard]] Lender<Options> lender(const Key&... key, Options options, Place place) const {
        return {static_cast<const Self&>(*this).share_, std::tuple<Key...>(key...), options, place};
    }
};

}  // namespace lend::detail
