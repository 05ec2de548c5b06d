#pragma once

#include <concepts>
#include <lend/pool/batching/line.hpp>
#include <lend/pool/error.hpp>
#include <lend/scheduler/run.hpp>
#include <lend/task/queue/queued.hpp>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

// A call with its types, as a `QueueRequest`.

namespace lend::detail::batching {

/// An error that can stand for lend's own.
template <class Error>
concept CallError =
    std::copy_constructible<Error> &&
    (std::constructible_from<Error, Errc> || std::constructible_from<Error, std::error_code> ||
     std::constructible_from<Error, std::string>);

/// `cause` is an `Errc` or a `PoolError`. The error keeps as much of it as it can.
template <CallError Error, class Cause>
[[nodiscard]] Error error_from(const Cause& cause) {
    if constexpr (std::constructible_from<Error, Cause>) {
        return Error(cause);
    } else if constexpr (std::constructible_from<Error, std::error_code>) {
        return Error(std::error_code(cause));
    } else if constexpr (std::constructible_from<Error, Errc>) {
        return Error(cause.kind());
    } else {
        return Error(text_of(cause));
    }
}

template <class Request, class Reply, CallError Error>
struct CallOf : Call {
    CallOf(Line& line, Result<Request, Error>&& its_request)
        : Call(line, line.lock), request(std::move(its_request)) {}

    Result<Request, Error> request;  // an error if it is not fit to be sent
    std::optional<Result<Reply, Error>> reply;

protected:
    ~CallOf() = default;
};

/// `Show` makes the caller's value of the reply.
template <class Request, class Reply, CallError Error, class Show = void>
struct CallRequest {
    static auto shown(Result<Reply, Error>&& reply) {
        if constexpr (std::is_void_v<Show>) {
            return std::move(reply);
        } else {
            return std::move(reply).transform(Show());
        }
    }

    using Value = decltype(shown(std::declval<Result<Reply, Error>>()));

    class Attempt final : public CallOf<Request, Reply, Error> {
    public:
        explicit Attempt(CallRequest&& given)
            : Attempt::CallOf(unspent(given.line), std::move(given.request)),
              line_(std::move(given.line)) {}

        ~Attempt() { take_back_effect(); }

        bool enter(Chain* chain) noexcept {
            if (!this->request) return true;
            this->belong_to(chain);
            // Another thread may send it, and could not tell the chain.
            if (CanDoubt<Error> && chain != nullptr) {
                chain_ = chain;
                earlier_effect_ = chain->take_effect();
                chain->note_effect(effect);
            }
            return line_->join(*this, chain != nullptr ? &chain->loop() : nullptr);
        }

        [[nodiscard]] Waiter& waiter() noexcept { return *this; }
        static void forfeit() noexcept {}

        Value finish() {
            take_back_effect();
            if (this->reply) return shown(std::move(*this->reply));
            if (!this->request) return fail(std::move(this->request).error());
            const Trouble& trouble = this->trouble();
            if (trouble.exception) std::rethrow_exception(trouble.exception);
            if (trouble.error) return fail(*static_cast<const Error*>(trouble.error.get()));
            if constexpr (CanDoubt<Error>) {
                if (this->was_sent()) return fail(Doubt<Error>::about(effect, this->refusal()));
            }
            return fail(error_from<Error>(this->refusal()));
        }

    private:
        static constexpr const char* effect = "request";

        void take_back_effect() noexcept {
            if (chain_ == nullptr || this->was_sent()) return;
            static_cast<void>(chain_->take_effect());
            std::exchange(chain_, nullptr)->note_effect(earlier_effect_);
        }

        const std::shared_ptr<Line> line_;
        Chain* chain_ = nullptr;
        const char* earlier_effect_ = nullptr;
    };

    CallRequest(std::shared_ptr<Line> to, Result<Request, Error>&& its_request)
        : line(std::move(to)), request(std::move(its_request)) {}
    // So that a modifier consumes a named call, and does not copy its request.
    CallRequest(CallRequest&&) = default;

    /// A thread whose call can go at once runs its own batch. One that must queue only sleeps.
    [[nodiscard]] bool wants_loop() const { return unspent(line).has_room_for_new_loop(); }

    template <class Wait>
    static Value wait_on_own_loop(Wait wait) {
        return lend::run(std::move(wait));
    }

    std::shared_ptr<Line> line;
    Result<Request, Error> request;
};

}  // namespace lend::detail::batching
