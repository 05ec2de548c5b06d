#pragma once

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <lend/io/readiness.hpp>
#include <lend/io/socket.hpp>
#include <lend/task/all.hpp>
#include <lend/task/sleep.hpp>
#include <lend/tls/context.hpp>
#include <lend/tls/stream/closing.hpp>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail {

/// TLS over a socket. OpenSSL reads and writes only memory, and lend's own I/O moves those bytes.
/// So OpenSSL never waits or raises SIGPIPE, and a cancellation never finds it halfway.
class TlsTransport final : public Transport {
public:
    TlsTransport(Socket socket, const TlsContext& context, std::string host, int port, bool resumes)
        : socket_(std::move(socket)),
          server_{context.shared_, host + ' ' + std::to_string(port)},
          ssl_(SSL_new(context.native_handle())) {
        if (!ssl_) throw std::bad_alloc();
        SSL_set_bio(ssl(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
        if (SSL_get_rbio(ssl()) == nullptr || SSL_get_wbio(ssl()) == nullptr)
            throw std::bad_alloc();
        SSL_set_connect_state(ssl());
        SSL_set_app_data(ssl(), &server_);
        expect(std::move(host));
        if (resumes) server_.offered = server_.context->sessions.offer(server_.name, *ssl());
    }

    /// Says goodbye, so that the server can tell an end from an attack, and sees to it that what
    /// was written arrives.
    ~TlsTransport() override {
        if (error_ || !has_shaken_hands_) return;
        // After half a write, a goodbye would pass the stream off as whole.
        const bool is_whole = unsent_.empty() && !writing.spoiled;
        Closing closing{.has_data_to_send = is_whole && is_sending(socket_), .is_deaf = is_deaf_};
        if (has_written_ && !has_read_ && SSL_version(ssl()) >= TLS1_3_VERSION)
            closing.tickets = has_heard_ ? Tickets::arriving : Tickets::to_come;
        try {
            if (is_whole) say_goodbye(), closing.goodbye = pending();
            close_gently(std::move(socket_), std::move(closing));
        } catch (...) {  // NOLINT(bugprone-empty-catch): it is closed at once
        }
    }

    /// For a socket that is closed under a read alone: ends that, and leaves the rest to the
    /// destructor. False if more must be ended.
    [[nodiscard]] bool end_lone_read() noexcept {
        if (!reading.busy || writing.busy) return false;
        const std::lock_guard guard(mutex_);
        if (error_ || writing.spoiled) return false;
        say_goodbye();
        is_deaf_ = true;
        ::shutdown(fd(), SHUT_RD);
        return true;
    }

    [[nodiscard]] bool has_offered_session() const noexcept { return server_.offered.has_value(); }

    Task<Result<void>> shake_hands() {
        while (!error_) {
            const auto done = call([this](std::size_t&) { return SSL_do_handshake(ssl()); });
            // Also after a failure, to tell the server why.
            const auto sent = co_await flush();
            if (done && !*done) co_return fail(done->error());
            if (done && SSL_is_init_finished(ssl()) == 0) co_return fail(Errc::end_of_stream);
            has_shaken_hands_ = done && sent;
            if (done || !sent) co_return sent;
            take_in(co_await from_socket());
        }
        co_return fail(error_);
    }

    Task<Result<std::size_t>> receive(std::span<char> room) override {
        const auto read = [&](std::size_t& count) {
            return SSL_read_ex(ssl(), room.data(), room.size(), &count);
        };
        for (;;) {
            const auto count = call(read);
            const bool owes_answer = answer();
            if (count && *count && **count > 0) has_read_ = true;
            if (count) co_return *count;
            if (!owes_answer) {
                take_in(co_await from_socket());
            } else {
                co_await race(readable(fd()), sleep(std::chrono::milliseconds(10)));
                take_in_what_has_arrived();
            }
        }
    }

    Task<Result<std::size_t>> send(std::string_view bytes) override {
        const auto count = call([&](std::size_t& written) {
            has_written_ = is_flushing_ = true;
            return SSL_write_ex(ssl(), bytes.data(), std::min(bytes.size(), batch), &written);
        });
        if (count && !*count) co_return fail(count->error());
        if (!count || **count == 0) co_return fail(std::errc::broken_pipe);
        const auto sent = co_await flush();
        if (!sent) co_return fail(sent.error());
        co_return *count;
    }

    /// A session ticket or a new key is no news to the next borrower, so this takes those in.
    [[nodiscard]] bool is_quiet() noexcept override {
        const auto peek = [this](std::size_t& count) {
            char byte = 0;
            return SSL_peek_ex(ssl(), &byte, 1, &count);
        };
        for (int round = 0; round < 16 && !call(peek); ++round) {
            if (!take_in_what_has_arrived()) return !answer() && is_between_records();
        }
        return false;
    }

    [[nodiscard]] Socket& socket() noexcept { return socket_; }
    [[nodiscard]] SSL* ssl() const noexcept { return ssl_.get(); }

private:
    static constexpr std::size_t batch = std::size_t{4} * SSL3_RT_MAX_PLAIN_LENGTH;

    [[nodiscard]] int fd() const noexcept { return socket_.native_handle(); }

    /// The certificate must name `host`. A name is also sent as SNI, which takes no address.
    void expect(std::string host) {
        X509_VERIFY_PARAM* const wanted = SSL_get0_param(ssl());
        if (X509_VERIFY_PARAM_set1_ip_asc(wanted, host.substr(0, host.find('%')).c_str()) == 1)
            return;
        if (host.size() > 1 && host.ends_with('.')) host.pop_back();
        X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        if (X509_VERIFY_PARAM_set1_host(wanted, host.data(), host.size()) != 1 ||
            SSL_set_tlsext_host_name(ssl(), host.c_str()) != 1) {
            error_ = take_tls_error();
        }
    }

    /// Makes one call to OpenSSL. Gives its count, 0 once either side has said goodbye, or nothing
    /// if it needs more input. An error is for good.
    template <std::invocable<std::size_t&> Call>
    [[nodiscard]] std::optional<Result<std::size_t>> call(Call function) noexcept {
        const std::lock_guard guard(mutex_);
        if (error_) return fail(error_);
        if (is_deaf_) return std::size_t{0};
        ERR_clear_error();
        std::size_t count = 0;
        const int outcome = SSL_get_error(ssl(), function(count));
        if (outcome == SSL_ERROR_NONE || outcome == SSL_ERROR_ZERO_RETURN) return count;
        if (outcome == SSL_ERROR_WANT_READ) return std::nullopt;
        const bool is_untrusted =
            ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED;
        error_ = take_tls_error();
        if (is_untrusted) error_ = certificate_error(SSL_get_verify_result(ssl()));
        // A session must not outlive a fatal alert. A hang-up after the handshake is none.
        if (!has_shaken_hands_ || !has_hung_up_) server_.context->sessions.forget(server_.name);
        return fail(error_);
    }

    [[nodiscard]] Io<std::size_t> from_socket() noexcept {
        return {IoRequest::Kind::receive, fd(), incoming_.data(), incoming_.size()};
    }

    /// Gives OpenSSL what came of a read from the socket.
    void take_in(const Result<std::size_t>& count) noexcept {
        const std::lock_guard guard(mutex_);
        BIO* const input_bio = SSL_get_rbio(ssl());
        if (is_deaf_) return;
        has_heard_ = has_shaken_hands_;
        if (!count) {
            error_ = count.error();
        } else if (*count == 0) {
            has_hung_up_ = true;
            BIO_set_mem_eof_return(input_bio, 0);
        } else if (BIO_write(input_bio, incoming_.data(), static_cast<int>(*count)) <= 0) {
            error_ = std::make_error_code(std::errc::not_enough_memory);
        }
    }

    /// False if nothing has.
    bool take_in_what_has_arrived() noexcept {
        const ssize_t count = ::recv(fd(), incoming_.data(), incoming_.size(), MSG_DONTWAIT);
        if (count < 0 && errno == EAGAIN) return false;
        take_in(count < 0 ? Result<std::size_t>(fail(last_os_error()))
                          : static_cast<std::size_t>(count));
        return true;
    }

    /// What OpenSSL has written, and nobody has taken to send. It needs the mutex.
    [[nodiscard]] std::string_view pending() const noexcept {
        char* bytes = nullptr;
        const long size = BIO_get_mem_data(SSL_get_wbio(ssl()), &bytes);
        return {bytes, static_cast<std::size_t>(size)};
    }

    /// Sends what is pending, as far as that needs no wait. It needs the mutex.
    void send_pending() noexcept {
        std::array<char, 256> sent{};
        while (!pending().empty()) {
            const ssize_t count =
                ::send(fd(), pending().data(), std::min(pending().size(), sent.size()),
                       MSG_DONTWAIT | MSG_NOSIGNAL);
            if (count < 0 && errno != EAGAIN) static_cast<void>(BIO_reset(SSL_get_wbio(ssl())));
            if (count < 0) return;
            BIO_read(SSL_get_wbio(ssl()), sent.data(), static_cast<int>(count));
        }
    }

    /// A read may have to answer the server, as with an alert. A write that is under way takes that
    /// along. True if the socket has no room for it.
    bool answer() noexcept {
        const std::lock_guard guard(mutex_);
        if (is_flushing_ || pending().empty()) return false;
        send_pending();
        return !pending().empty();
    }

    void say_goodbye() noexcept {
        if ((SSL_get_shutdown(ssl()) & SSL_SENT_SHUTDOWN) == 0) SSL_shutdown(ssl());
        ERR_clear_error();
        send_pending();
    }

    /// False if there is nothing more to send.
    [[nodiscard]] bool take_pending() {
        const std::lock_guard guard(mutex_);
        unsent_.append(pending());
        static_cast<void>(BIO_reset(SSL_get_wbio(ssl())));
        return is_flushing_ = !unsent_.empty();
    }

    /// Sends all that OpenSSL has written. What a cancellation leaves goes first the next time.
    Task<Result<void>> flush() {
        while (take_pending()) {
            const auto count = co_await Io<std::size_t>(IoRequest::Kind::send, fd(), unsent_.data(),
                                                        unsent_.size());
            if (!count) co_return fail(count.error());
            unsent_.erase(0, *count);
        }
        co_return {};
    }

    [[nodiscard]] bool is_between_records() noexcept {
        const std::lock_guard guard(mutex_);
        return SSL_has_pending(ssl()) == 0 && std::string_view(SSL_rstate_string(ssl())) != "RB";
    }

    Socket socket_;
    TlsContext::Server server_;
    std::array<char, SSL3_RT_MAX_PACKET_SIZE> incoming_;  // the reader's
    bool has_read_ = false;                               // likewise
    std::string unsent_;                                  // the writer's
    bool has_shaken_hands_ = false;

    std::mutex mutex_;  // guards all below, since the reader and the writer may be on two threads
    std::unique_ptr<SSL, FreeTls> ssl_;
    std::error_code error_;
    bool is_flushing_ = false;  // or a write was cut short, and its bytes must go first
    bool has_written_ = false;
    bool has_heard_ = false;  // anything since the handshake
    bool has_hung_up_ = false;
    bool is_deaf_ = false;  // reading is shut down
};

}  // namespace lend::detail
