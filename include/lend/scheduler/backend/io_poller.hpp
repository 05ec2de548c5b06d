#pragma once

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstddef>
#include <lend/base/containers/list.hpp>
#include <lend/base/errc.hpp>
#include <lend/base/platform/descriptor.hpp>
#include <lend/scheduler/backend/poller.hpp>
#include <lend/task/chain/chain.hpp>
#include <optional>
#include <system_error>

namespace lend::detail {

/// One operation on a non-blocking descriptor.
struct IoRequest : Link<IoRequest> {
    enum class Kind : unsigned char { readable, writable, receive, send };

    IoRequest(Kind what, int descriptor, void* bytes, std::size_t count) noexcept
        : data(bytes), size(count), fd(descriptor), kind(what) {}

    [[nodiscard]] bool is_inbound() const noexcept {
        return kind == Kind::readable || kind == Kind::receive;
    }

    [[nodiscard]] bool transfers() const noexcept { return kind >= Kind::receive; }

    /// From then on its chain may destroy it, and under a shared poller on another thread.
    void complete(int outcome) noexcept {
        result = outcome;
        in_flight = false;
        chain->wake();
    }

    /// The outcome, for a descriptor that may be ready. Nothing if it would block after all.
    [[nodiscard]] std::optional<int> attempt() const noexcept {
        ssize_t count = 0;
        if (kind == Kind::receive) count = ::recv(fd, data, size, MSG_DONTWAIT);
        if (kind == Kind::send) count = ::send(fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
        return count < 0 ? -errno : static_cast<int>(count);
    }

    [[nodiscard]] bool try_complete() noexcept {
        const std::optional<int> outcome = attempt();
        if (outcome) complete(*outcome);
        return outcome.has_value();
    }

    /// Completes one that its back end has taken back. If the result is still `wanted`, it first
    /// takes what is ready, so a reply that came in time beats its limit however late the loop is.
    void complete_cancelled(bool wanted) noexcept {
        pollfd entry{fd, static_cast<short>(is_inbound() ? POLLIN : POLLOUT), 0};
        const bool may_be_ready =
            wanted && (transfers() || (::poll(&entry, 1, 0) > 0 && entry.revents != POLLNVAL));
        if (!may_be_ready || !try_complete()) complete(-ECANCELED);
    }

    void* data;
    std::size_t size;
    Chain* chain = nullptr;
    int fd;
    int result = 0;  // a byte count, or a negated errno
    int proxy = -1;  // an epoll descriptor that the ring polls in place of `fd`
    Kind kind;
    bool in_flight = false;
    bool sent = false;     // the kernel has it
    bool polling = false;  // a transfer that is waiting for readiness before it tries again
    bool peer_stopped_sending = false;
};

/// A back end that does I/O, as each of Linux's does. An eventfd wakes it.
class IoPoller : public Poller {
public:
    /// Completes `request` exactly once, now or later.
    virtual void submit(IoRequest& request) noexcept = 0;

    /// Completes a request in flight before it returns: with the result that came first, or as
    /// `IoRequest::complete_cancelled` does. The kernel is done with its buffer either way.
    virtual void cancel(IoRequest& request, bool wanted) noexcept = 0;

    /// Whether other threads complete requests too. Then only `cancel` may ask if one is in flight.
    [[nodiscard]] virtual bool is_shared() const noexcept { return false; }

    void wake() noexcept final { ::eventfd_write(wake_fd(), 1); }

protected:
    IoPoller() : wake_fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
        if (!wake_fd_) throw std::system_error(last_os_error(), "lend: cannot make a scheduler");
    }

    [[nodiscard]] int wake_fd() const noexcept { return wake_fd_.get(); }

private:
    Descriptor wake_fd_;
};

}  // namespace lend::detail
