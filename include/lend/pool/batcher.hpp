#pragma once

#include <concepts>
#include <lend/base/support/always_shared.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/pool/batch.hpp>
#include <lend/pool/batch_options.hpp>
#include <lend/pool/batching/work.hpp>
#include <memory>
#include <system_error>
#include <utility>

namespace lend {

/// Gives one lease all the requests that are waiting, so that they can share a round trip.
/// A copyable, thread-safe handle. It keeps its pool running, and so does each call.
template <std::move_constructible Request, class Reply, class Error = std::error_code>
class Batcher {
    static_assert(detail::batching::CallError<Error>,
                  "lend: a Batcher's Error must be copyable, and be made from a lend::Errc, a "
                  "std::error_code or a std::string");

protected:
    template <class Show = void>
    using Call = detail::QueuedWait<detail::batching::CallRequest<Request, Reply, Error, Show>>;

public:
    /// `pool` is a `Pool` or a `Balancer`. `work` answers the requests of a batch, and may run for
    /// several batches at once, on any thread. Throws `std::invalid_argument` naming an option that
    /// makes no sense.
    template <detail::batching::Lends Source, std::move_constructible Work>
    Batcher(Source pool, Work work, BatchOptions options = {})
        : Batcher(std::move(pool), std::move(work), options, 2) {}

    /// Waits for the request's reply. Any thread may call it; the caller resumes on its own
    /// executor. One who leaves before a batch has taken its request is never sent.
    Call<> call(const Request& request) const { return call_as(Request(request)); }

    Call<> call(Request&& request) const {
        detail::refuse_fragile_arguments<Request>();
        return call_as(std::move(request));
    }

    [[nodiscard]] BatchStats stats() const { return line_->stats(); }

protected:
    /// Quick batches overlap on the `fewest` leases. With two, one is gathered while the other is
    /// at the server.
    template <class Source, class Work>
    Batcher(Source pool, Work work, const BatchOptions& options, std::ptrdiff_t fewest)
        : line_(start(std::move(pool), std::move(work), options, fewest)) {}

    /// For a pipeline. A request that is an error is its own answer, and `Show` converts a reply.
    template <class Show = void>
    Call<Show> call_as(Result<Request, Error>&& request) const {
        return Call<Show>({line_, std::move(request)});
    }

private:
    template <class Source, class Work>
    static std::shared_ptr<detail::batching::Line> start(Source pool, Work work,
                                                         const BatchOptions& options,
                                                         std::ptrdiff_t fewest) {
        using TheBatch = Batch<Request, Reply, Error>;
        using Resource = detail::batching::ResourceOf<Source>;
        constexpr bool is_callable = std::invocable<Work&, Resource&, TheBatch&>;
        static_assert(is_callable,
                      "lend: a Batcher's work takes (Resource&, Batch<Request, Reply, Error>&)");
        if constexpr (is_callable) {
            using Given = std::invoke_result_t<Work&, Resource&, TheBatch&>;
            constexpr bool fits =
                detail::batching::EndsWork<typename detail::Outcome<Given>::type, Error>;
            static_assert(fits,
                          "lend: a Batcher's work gives void or Result<void, Error>, directly or "
                          "as a Task; replies go through batch.answer");
            detail::require_callable(work, "Batcher");
            const detail::Validator field("BatchOptions");
            field.at_least("max_size", options.max_size, 1);
            field.at_least("max_leases", options.max_leases, 1);
            field.at_least("max_waiters", options.max_waiters, 0);
            if constexpr (fits) {
                return std::make_shared<detail::batching::LineOf<Source, Work, TheBatch>>(
                    std::move(pool), std::move(work), options, fewest);
            }
        }
        return nullptr;
    }

    detail::AlwaysShared<detail::batching::Line> line_;
};

}  // namespace lend
