#pragma once

#include <fcntl.h>

#include <cstdint>
#include <exception>
#include <lend/asio/context/library.hpp>
#include <lend/base/program/forks.hpp>
#include <lend/scheduler/backend/epoll.hpp>
#include <memory>
#include <mutex>
#include <optional>

namespace lend::detail::inline LEND_DETAIL_ASIO {

/// Does the I/O of all of lend's loops on one context. Asio watches a single epoll descriptor, so
/// it needs to know nothing of lend's sockets, which may be waited for on two strands or move
/// elsewhere.
class ContextPoller final : public IoPoller, public std::enable_shared_from_this<ContextPoller> {
public:
    /// Throws `std::system_error` if the kernel refuses.
    explicit ContextPoller(const net::any_io_executor& executor) {
        watch_on(net::prefer(executor, net::execution::outstanding_work.untracked));
    }

    void submit(IoRequest& request) noexcept override {
        const Turn turn(*this);
        epoll_.submit(request);
    }

    void cancel(IoRequest& request, bool wanted) noexcept override {
        const Turn turn(*this);
        if (request.in_flight) epoll_.cancel(request, wanted);
    }

    /// It never waits. A loop calls it when the context may not be running.
    void poll(Duration) noexcept override {
        const Turn turn(*this);
        if (epoll_.busy()) epoll_.poll({});
    }

    [[nodiscard]] bool busy() const noexcept override {
        const std::lock_guard guard(mutex_);
        return epoll_.busy();
    }

    [[nodiscard]] bool is_shared() const noexcept override { return true; }

    /// From now on only `poll` completes a request.
    void leave_context() noexcept {
        const std::lock_guard guard(mutex_);
        watch_.reset();
    }

private:
    /// One thread's use of the epoll set.
    class Turn {
    public:
        explicit Turn(ContextPoller& poller) noexcept : poller_(poller), guard_(poller.mutex_) {
            if (poller.birthplace_.is_inherited()) poller.leave_parent();
        }
        ~Turn() { poller_.follow_requests(); }

    private:
        ContextPoller& poller_;
        const std::lock_guard<std::mutex> guard_;
    };

    void watch_on(const net::any_io_executor& executor) {
        Descriptor copy(::fcntl(epoll_.descriptor(), F_DUPFD_CLOEXEC, 0));
        if (!copy) throw std::system_error(last_os_error(), "lend: cannot watch a socket");
        watch_.emplace(executor, copy.get());
        static_cast<void>(copy.release());
    }

    void leave_parent() noexcept try {
        birthplace_ = {};
        is_waiting_ = false;
        ++round_;
        epoll_.leave_parent();
        if (watch_) watch_on(net::any_io_executor(watch_->get_executor()));
    } catch (const std::exception&) {
        die("a forked child has no descriptor left to watch its sockets with");
    }

    /// A wait keeps the context running, so there is one only while a request is in flight.
    void follow_requests() noexcept {
        if (!watch_ || is_waiting_ == epoll_.busy()) return;
        is_waiting_ = !is_waiting_;
        if (!is_waiting_) return static_cast<void>(watch_->cancel());
        const auto take_events = [self = shared_from_this(),
                                  round = ++round_](const auto& aborted) {
            const Turn turn(*self);
            if (aborted || round != self->round_) return;
            self->is_waiting_ = false;
            self->epoll_.poll({});
        };
        // On whichever thread sees the event, and not behind some caller's strand.
        watch_->async_wait(net::posix::descriptor_base::wait_read,
                           net::bind_executor(net::system_executor(), take_events));
    }

    mutable std::mutex mutex_;  // guards the rest
    Epoll epoll_;
    std::optional<net::posix::stream_descriptor> watch_;
    Birthplace birthplace_;
    std::uint64_t round_ = 0;  // tells the latest wait from one that ended before its cancel came
    bool is_waiting_ = false;
};

}  // namespace lend::detail::inline LEND_DETAIL_ASIO
