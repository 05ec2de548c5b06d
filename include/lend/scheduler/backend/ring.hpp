#pragma once

#pragma push_macro("BLOCK_SIZE")
#include <liburing.h>
#undef BLOCK_SIZE  // the kernel's name for it breaks other libraries' headers
#pragma pop_macro("BLOCK_SIZE")

#ifndef IORING_SETUP_DEFER_TASKRUN
#error "lend needs liburing 2.3 or later; for epoll alone, compile with -DLEND_USE_IO_URING=0"
#endif

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lend/base/config.hpp>
#include <lend/base/containers/list.hpp>
#include <lend/base/errc.hpp>
#include <lend/base/platform/clock.hpp>
#include <lend/base/program/process_wide.hpp>
#include <lend/scheduler/backend/io_poller.hpp>
#include <system_error>
#include <utility>

namespace lend::detail {

/// The io_uring back end. Requests are batched and submitted together when the loop polls.
class Ring final : public IoPoller {
public:
    /// Throws `std::system_error` if the kernel refuses.
    Ring(unsigned entries, int first_level) : entries_(entries), first_level_(first_level) {
        open(ring_);
    }
    ~Ring() override { close(ring_); }

    void submit(IoRequest& request) noexcept override {
        request.in_flight = true;
        unsent_.push_back(request);
    }

    void cancel(IoRequest& request, bool wanted) noexcept override {
        if (!request.sent) unsent_.remove(request);
        if (!request.sent || recall(request)) request.complete_cancelled(wanted);
    }

    void poll(Duration limit) noexcept override {
        reaped_ = false;
        send_requests();
        if (limit > Duration() && !wake_armed_) {
            io_uring_sqe& sqe = next_sqe();
            ::io_uring_prep_poll_add(&sqe, wake_fd(), POLLIN);
            ::io_uring_sqe_set_data(&sqe, this);
            wake_armed_ = true;
        }
        // Making room in a full queue may have completed something, and then there is work to do.
        enter(reaped_ ? Duration() : limit);
    }

    [[nodiscard]] bool busy() const noexcept override { return !sent_.empty() || !unsent_.empty(); }

    void pause() noexcept override {
        while (!sent_.empty()) {
            IoRequest& request = sent_.front();
            if (recall(request)) unsent_.push_back(request);
        }
    }

    /// Only the thread that made a ring may submit to it, so another thread makes a new one.
    void resume() override {
        if (owner_ == thread_serial()) return;
        io_uring fresh{};
        open(fresh);
        close(ring_);
        ring_ = fresh;
        wake_armed_ = false;
    }

private:
    /// liburing maps a ring where ThreadSanitizer cannot see it, so a new ring at an old one's
    /// address looks like a race. This orders each opening after the closings before it.
    static void order_mappings() noexcept { ++anchor().serials; }

    static void close(io_uring& ring) noexcept {
        order_mappings();
        ::io_uring_queue_exit(&ring);
    }

    void open(io_uring& ring) {
        constexpr unsigned batching =
            IORING_SETUP_SUBMIT_ALL | IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG;
        constexpr std::array<unsigned, 3> levels{
            batching | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN, batching, 0};
        constexpr unsigned needed = IORING_FEAT_EXT_ARG | IORING_FEAT_NODROP;

        auto level = static_cast<std::size_t>(first_level_);
        for (unsigned entries = entries_;;) {
            io_uring_params params{};
            params.flags = levels.at(level);
            int status = ::io_uring_queue_init_params(entries, &ring, &params);
            order_mappings();
            if (status == 0) {
                // A filter may let a ring be made and still refuse to run it.
                const bool fit = (params.features & needed) == needed;
                status = fit ? ::io_uring_get_events(&ring) : -EOPNOTSUPP;
                if (status >= 0 || status == -EINTR) break;
                close(ring);
            }
            if (status == -EINVAL && level + 1 < levels.size()) {
                ++level;
            } else if (status == -ENOMEM && entries > 8) {
                entries /= 2;
            } else {
                throw std::system_error(os_error(-status), "lend: the kernel refused io_uring");
            }
        }
        owner_ = thread_serial();
    }

    io_uring_sqe& next_sqe() noexcept {
        for (;;) {
            if (io_uring_sqe* sqe = ::io_uring_get_sqe(&ring_)) return *sqe;
            enter({});
        }
    }

    void send_requests() noexcept {
        while (!unsent_.empty()) send(unsent_.front());
    }

    void send(IoRequest& request) noexcept {
        io_uring_sqe& sqe = next_sqe();
        if (polls(request)) {
            prepare_poll(sqe, request);
        } else if (request.is_inbound()) {
            ::io_uring_prep_recv(&sqe, request.fd, request.data, request.size, 0);
        } else {
            // Left to wait, a send to a full socket whose peer has half-closed spins where no
            // cancel finds it, and then blocks in a kernel thread. So it fails, and a poll does the
            // waiting.
            ::io_uring_prep_send(&sqe, request.fd, request.data, request.size,
                                 MSG_NOSIGNAL | MSG_DONTWAIT);
        }
        ::io_uring_sqe_set_data(&sqe, &request);
        unsent_.remove(request);
        sent_.push_back(request);
        request.sent = true;
    }

    static bool polls(const IoRequest& request) noexcept {
        return request.polling || !request.transfers();
    }

    /// A ring reports POLLRDHUP unasked, so it cannot wait for room on a socket whose peer has
    /// stopped sending. epoll can, and the ring then waits for that.
    static void prepare_poll(io_uring_sqe& sqe, IoRequest& request) noexcept {
        if (request.peer_stopped_sending) [[unlikely]] {
            epoll_event room{};
            room.events = EPOLLOUT;
            request.proxy = ::epoll_create1(EPOLL_CLOEXEC);
            if (::epoll_ctl(request.proxy, EPOLL_CTL_ADD, request.fd, &room) == 0) {
                return ::io_uring_prep_poll_add(&sqe, request.proxy, POLLIN);
            }
        }
        ::io_uring_prep_poll_add(&sqe, request.fd, request.is_inbound() ? POLLIN : POLLOUT);
    }

    /// Whether a request must go to the kernel once more; if so, it is made ready for that.
    static bool goes_again(IoRequest& request, int result) noexcept {
        if (request.proxy >= 0) ::close(std::exchange(request.proxy, -1));
        if (polls(request) && result == POLLRDHUP && !request.is_inbound() &&
            !std::exchange(request.peer_stopped_sending, true)) {
            return true;
        }
        const bool again = request.polling ? result >= 0 : result == -EAGAIN || result == -EINTR;
        if (again && request.transfers()) request.polling = !request.polling;
        return again;
    }

    /// Takes a sent request back, unless it completes first. The cancel is consumed before this
    /// returns, so it can never hit a later request at the same address.
    bool recall(IoRequest& request) noexcept {
        recalling_ = &request;
        // A cancel misses a request that the kernel is just retrying, so it is repeated.
        for (Duration patience; recalling_ != nullptr; patience = std::chrono::milliseconds(1)) {
            io_uring_sqe& sqe = next_sqe();
            ::io_uring_prep_cancel(&sqe, &request, 0);
            ::io_uring_sqe_set_data(&sqe, nullptr);
            enter({});
            if (recalling_ != nullptr && patience > Duration()) enter(patience);
        }
        while (::io_uring_sq_ready(&ring_) != 0) enter({});
        return request.in_flight;
    }

    /// What the kernel answers here says little, so the completions are drained in every case.
    void enter(Duration limit) noexcept {
        int status = 0;
        if (limit <= Duration()) {
            status = ::io_uring_submit_and_get_events(&ring_);
        } else {
            const timespec time = to_timespec(limit);
            __kernel_timespec timeout{time.tv_sec, time.tv_nsec};
            io_uring_cqe* first = nullptr;
            status = ::io_uring_submit_and_wait_timeout(
                &ring_, &first, 1, limit == forever ? nullptr : &timeout, nullptr);
        }
        if (status < 0) survive(-status);
        std::array<io_uring_cqe*, 64> batch;  // NOLINT(*-member-init): filled by the next line
        while (const unsigned count =
                   ::io_uring_peek_batch_cqe(&ring_, batch.data(), batch.size())) {
            for (unsigned i = 0; i < count; ++i)
                reap(::io_uring_cqe_get_data(batch[i]), batch[i]->res);
            ::io_uring_cq_advance(&ring_, count);
        }
    }

    /// After these the kernel will never give back the buffers it holds, and the loop would spin.
    static void survive(int error) noexcept {
        if (error == EPERM || error == EACCES || error == ENOSYS) {
            die("the kernel now refuses a ring that is in use; run with LEND_BACKEND=epoll");
        }
        if (error == EBADF || error == EOPNOTSUPP) die("someone closed a scheduler's descriptor");
        if (error == EBADR) die("the kernel ran out of memory and lost a completion");
    }

    void reap(void* target, int result) noexcept {
        if (target == nullptr) return;
        reaped_ = true;
        if (target == this) {
            eventfd_t count = 0;
            ::eventfd_read(wake_fd(), &count);
            wake_armed_ = false;
            return;
        }
        IoRequest& request = *static_cast<IoRequest*>(target);
        sent_.remove(request);
        request.sent = false;
        const bool again = goes_again(request, result);
        if (&request == recalling_) {
            recalling_ = nullptr;
            if (again || result == -ECANCELED) return;
        }
        if (again) return unsent_.push_back(request);
        request.complete(result);
    }

    io_uring ring_{};
    List<IoRequest, IoRequest> unsent_;
    List<IoRequest, IoRequest> sent_;
    IoRequest* recalling_ = nullptr;
    std::uint64_t owner_ = 0;
    unsigned entries_;
    int first_level_;
    bool wake_armed_ = false;
    bool reaped_ = false;
};

}  // namespace lend::detail
