#pragma once

#include <cerrno>
#include <cstddef>
#include <lend/base/result.hpp>
#include <lend/scheduler/backend/io_poller.hpp>
#include <lend/task/loop/pick.hpp>
#include <lend/task/on.hpp>
#include <lend/task/task.hpp>
#include <memory>
#include <new>
#include <type_traits>

namespace lend::detail {

/// One request to a loop's back end. It gives a byte count, or nothing where `T` is void.
template <class T>
class [[nodiscard("await it")]] Io : public Modifiers<Io<T>> {
public:
    using Value = Result<T>;

    class Operation final : Wait {
    public:
        explicit Operation(const Io& io) noexcept
            : request_(io.kind_, io.fd_, io.data_, io.size_) {}

        Step start(Chain& chain) noexcept {
            poller_ = static_cast<IoPoller*>(chain.loop().poller());
            if (poller_ == nullptr) return start_in_background(chain);
            request_.chain = &chain;
            poller_->submit(request_);
            return chain.suspend(*this);
        }

        Value finish() const {
            if (elsewhere_) return elsewhere_->finish();
            if (request_.result < 0) return fail(os_error(-request_.result));
            if constexpr (std::is_void_v<T>) {
                return {};
            } else {
                return static_cast<T>(request_.result);
            }
        }

    private:
        /// Only the waiting and the transfer leave the loop, so its tasks stay on their thread.
        [[gnu::noinline]] Step start_in_background(Chain& chain) noexcept try {
            elsewhere_ = std::make_unique<TaskOperation<Value>>(
                in_background(Io(request_.kind, request_.fd, request_.data, request_.size)));
            return elsewhere_->start(chain);
        } catch (const std::bad_alloc&) {
            request_.result = -ENOMEM;
            return Step::proceed;
        }

        void cancel(Cancellation& cancellation) noexcept override {
            if (poller_->is_shared() || request_.in_flight)
                poller_->cancel(request_, !cancellation.abandons());
        }

        Step woken(Chain& chain) noexcept override {
            return chain.cancelled() && request_.result == -ECANCELED ? Step::unwind
                                                                      : Step::proceed;
        }

        IoRequest request_;
        IoPoller* poller_ = nullptr;
        std::unique_ptr<TaskOperation<Value>> elsewhere_;
    };

    Io(IoRequest::Kind kind, int fd, void* data = nullptr, std::size_t size = 0) noexcept
        : data_(data), size_(size < largest ? size : largest), fd_(fd), kind_(kind) {}

private:
    static Task<Value> in_background(Io io) {
        Loop* const background = background_loop_even_at_exit();
        if (background == nullptr) co_return fail(Errc::closed);
        co_return co_await On<Io>(*background, io);
    }

    static constexpr std::size_t largest = std::size_t{1} << 30;  // a result must fit an int

    void* data_;
    std::size_t size_;
    int fd_;
    IoRequest::Kind kind_;
};

}  // namespace lend::detail
