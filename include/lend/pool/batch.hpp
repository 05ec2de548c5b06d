#pragma once

#include <cstddef>
#include <lend/pool/batching/call.hpp>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace lend {
namespace detail::batching {
template <class Source, class Work, class TheBatch>
class LineOf;
}

/// The requests that a `Batcher` gives its work, oldest first. There is at least one. It lasts
/// until the work ends, and so do its requests.
template <class Request, class Reply, class Error = std::error_code>
class Batch : detail::Pinned {
public:
    [[nodiscard]] std::size_t size() const noexcept { return requests_.size(); }

    /// Throws `std::out_of_range`, as does `answer`.
    [[nodiscard]] const Request& operator[](std::size_t index) const {
        return requests_[checked(index)].request;
    }

    /// Wakes that request's caller, unless it has left or has been answered. Any thread.
    void answer(std::size_t index, Result<Reply, Error> reply) {
        line_.answer(runner_, checked(index), [&reply](detail::batching::Call& call) {
            static_cast<Call&>(call).reply.emplace(std::move(reply));
        });
    }

private:
    template <class, class, class>
    friend class detail::batching::LineOf;

    using Call = detail::batching::CallOf<Request, Reply, Error>;
    using ErrorType = Error;

    /// A vector of `bool` could give no reference.
    struct Held {
        explicit Held(Request&& given) : request(std::move(given)) {}
        Request request;
    };

    Batch(detail::batching::Line& line, detail::batching::Runner& runner) noexcept
        : line_(line), runner_(runner) {}

    /// False if nobody is left to take.
    [[nodiscard]] bool take_calls() {
        return line_.begin(
            runner_, [this](std::size_t count) { requests_.reserve(count); },
            [this](detail::batching::Call& call) {
                requests_.emplace_back(std::move(*static_cast<Call&>(call).request));
            });
    }

    [[nodiscard]] std::size_t checked(std::size_t index) const {
        if (index < size()) return index;
        throw std::out_of_range("lend: a batch of " + std::to_string(size()) + " has no request " +
                                std::to_string(index));
    }

    detail::batching::Line& line_;
    detail::batching::Runner& runner_;
    std::vector<Held> requests_;
};

}  // namespace lend
