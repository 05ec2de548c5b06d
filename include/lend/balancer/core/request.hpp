#pragma once

#include <lend/balancer/core/search.hpp>
#include <optional>

namespace lend::detail::balance {

/// A balancer's acquire as a `QueueRequest`. It keeps the balancer's members.
template <class Resource, class Failure>
struct Request {
    using Value = Result<Lease<Resource>, PoolError<Failure>>;
    class Attempt;

    [[nodiscard]] Duration default_limit() const { return acquire_timeout_of(unspent(router)); }

    RouterShare router;
    AcquireOptions options;
    KeptPlace place;
    const State* avoided;  // a pool in which the caller's work has failed
};

/// It makes a `Search` only if no resource is ready, which keeps the warm path small.
template <class Resource, class Failure>
class Request<Resource, Failure>::Attempt : Pinned {
public:
    static constexpr bool revocable = true;

    explicit Attempt(Request&& request) : request_(std::move(request)) {
        static_cast<void>(unspent(request_.router));
    }
    ~Attempt() {
        if (taken_at_once_ != nullptr) end_lease(*taken_at_once_, DropReason::none);
    }

    void note_limit(const Deadline& limit) noexcept { limit_ = &limit; }
    [[nodiscard]] Duration default_limit() const noexcept {
        return acquire_timeout_of(*request_.router);
    }

    [[nodiscard]] bool enter(Chain* chain) noexcept {
        if (request_.avoided == nullptr)
            taken_at_once_ = try_lend(*request_.router, request_.options, request_.place);
        return taken_at_once_ != nullptr || search(chain);
    }

    void refuse(Errc why) noexcept { make_search().refuse(why); }
    [[nodiscard]] bool needs_slow_path() const noexcept { return search_->needs_slow_path(); }
    [[nodiscard]] Waiter& waiter() noexcept { return search_->waiter(); }
    /// Its destructor passes on any grant, which until then is its own thread's.
    static void forfeit() noexcept {}
    [[nodiscard]] bool throws() const noexcept { return search_ && search_->throws(); }

    [[nodiscard]] bool launch_at_home(Root& root) {
        return launch_at_home_of(request_.router, root, HomeVisit::wait);
    }

    Value finish() {
        if (taken_at_once_ == nullptr) return search_->template finish_as<Resource, Failure>();
        return Acquire::lease_of<Resource>(*std::exchange(taken_at_once_, nullptr),
                                           &request_.options);
    }

    [[nodiscard]] std::optional<PoolError<Failure>> explain_timeout() {
        return search_ ? search_->template explain_timeout_as<Failure>() : std::nullopt;
    }

private:
    Search& make_search() noexcept {
        return search_.emplace(*request_.router, request_.options, request_.place,
                               request_.avoided);
    }

    [[gnu::noinline]] bool search(Chain* chain) noexcept {
        Deadline limit;
        limit.within(default_limit());
        return make_search().enter(chain, limit_ != nullptr ? *limit_ : limit);
    }

    Request request_;
    const Deadline* limit_ = nullptr;
    Slot* taken_at_once_ = nullptr;
    std::optional<Search> search_;
};

}  // namespace lend::detail::balance
