#pragma once

#include <concepts>
#include <exception>
#include <functional>
#include <lend/base/config.hpp>
#include <lend/task/queue/queued.hpp>
#include <lend/workers/tasks/dispatcher.hpp>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

// A `TaskPool`'s job, and the wait of a caller who submits one.

namespace lend::detail {

template <class R, class... Parameters>
std::tuple<std::remove_cvref_t<Parameters>...> parameters_of(std::function<R(Parameters...)>);

/// True where the call is known to convert no argument.
template <class F, class... Args>
concept TakesExactly = sizeof...(Args) == 0 || requires(F f) {
    { detail::parameters_of(std::function{std::move(f)}) } -> std::same_as<std::tuple<Args...>>;
};

// An argument that is converted for a reference parameter is a temporary, and `std::invoke` would
// return without it. These make the call in the very expression that awaits the task.

template <class F, class... Args>
    requires(!std::is_member_pointer_v<F>)
Task<> call_in_place(F& f, Args&... args) {
    std::unwrap_reference_t<F>& callable = f;
    co_await callable(std::move(args)...);
}

template <class Method, class Class, class Object, class... Args>
Task<> call_in_place(Method Class::* method, Object& object, Args&... args) {
    std::unwrap_reference_t<Object>& target = object;
    if constexpr (!std::is_base_of_v<Class, std::remove_cvref_t<decltype(target)>>) {
        co_await ((*target).*method)(std::move(args)...);
    } else {
        auto&& self = static_cast<std::unwrap_reference_t<Object>&&>(target);
        co_await (std::forward<decltype(self)>(self).*method)(std::move(args)...);
    }
}

/// Keeps the callable and its arguments alive for as long as the task that it makes.
template <class F, class... Args>
class BoundTask final : public TaskJob {
public:
    template <class G, class... Given>
    explicit BoundTask(std::in_place_t, G&& f, Given&&... args)
        : f_(std::forward<G>(f)), args_(std::forward<Given>(args)...) {}

    Task<> start() override {
        if constexpr (TakesExactly<F, Args...>) {
            return std::apply(f_, std::move(args_));
        } else {
            return std::apply([this](Args&... args) { return detail::call_in_place(f_, args...); },
                              args_);
        }
    }

private:
    F f_;
    std::tuple<Args...> args_;
};

struct ExecRequest {
    using Value = Result<void>;

    class Attempt final : public Submitter {
    public:
        explicit Attempt(ExecRequest&& request)
            : Submitter(unspent(request.dispatcher).lock, unspent(request.dispatcher).submitters),
              dispatcher_(std::move(request.dispatcher)) {
            job = std::move(request.job);
        }

        bool enter(Chain* chain) noexcept {
            belong_to(chain);
            const Guard guard(dispatcher_->lock);
            try {
                if (dispatcher_->closed) {
                    refuse(Errc::closed);
                } else if (!dispatcher_->try_accept(job)) {
                    dispatcher_->submitters.enqueue(*this);
                    return false;
                }
            } catch (...) {
                error_ = std::current_exception();
            }
            return true;
        }

        Value finish() const {
            if (error_) std::rethrow_exception(error_);
            return LoneWaiter::finish();
        }

    private:
        [[nodiscard]] bool stands() const noexcept override { return true; }

        std::shared_ptr<Dispatcher> dispatcher_;
        std::exception_ptr error_;
    };

    std::shared_ptr<Dispatcher> dispatcher;
    std::unique_ptr<TaskJob> job;
};

}  // namespace lend::detail
