#pragma once

#include <lend/pool/core/acquire.hpp>
#include <lend/pool/keyed/keys.hpp>
#include <utility>

namespace lend::detail {

template <class Resource, class Failure, CallerOptions Options>
struct KeyedRequest {
    using Value = Result<Lease<Resource>, PoolError<Failure>>;

    // The pin is a base so that it outlives the caller.
    struct Attempt : private Pin, AcquireOf<Resource, Failure, Options> {
        explicit Attempt(KeyedRequest&& request)
            : Pin(std::move(request.pin)),
              Attempt::AcquireOf(group(), request.options, request.place) {}

        [[gnu::always_inline]] Value finish() {
            if (this->grant() != nullptr) leave_to_slot();
            return Attempt::AcquireOf::finish();
        }
    };

    KeyedRequest(Pin its_pin, Options its_options, Place its_place) noexcept
        : pin(std::move(its_pin)), options(its_options), place(its_place) {}

    [[nodiscard]] Duration default_limit() const { return pin.group().state.acquire_timeout(); }

    Pin pin;
    [[no_unique_address]] Options options;
    Place place;
};

}  // namespace lend::detail
