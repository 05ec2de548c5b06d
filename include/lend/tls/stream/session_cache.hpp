#pragma once

#include <openssl/ssl.h>

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace lend::detail {

struct FreeTls {
    void operator()(SSL* connection) const noexcept { SSL_free(connection); }
    void operator()(SSL_CTX* context) const noexcept { SSL_CTX_free(context); }
    void operator()(SSL_SESSION* session) const noexcept { SSL_SESSION_free(session); }
};

/// When the first certificate expires of the chain that a full handshake has verified.
[[nodiscard]] inline std::time_t expiry_of_chain(const SSL& connection) noexcept {
    std::time_t expiry = std::numeric_limits<std::time_t>::max();
    const STACK_OF(X509)* const chain = SSL_get0_verified_chain(&connection);
    for (int i = 0; i < sk_X509_num(chain); ++i) {
        std::tm time{};
        const bool is_read =
            ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(chain, i)), &time) == 1;
        expiry = std::min(expiry, is_read ? ::timegm(&time) : 0);
    }
    return expiry;
}

/// The newest session with each server. OpenSSL spoils a session whose connection ends abruptly or
/// that has been used, so only copies go in and out.
///
/// A resumption verifies nothing and brings a new session. So each keeps the expiry of the
/// certificates that the first of its line was given for.
class SessionCache {
public:
    void keep(const std::string& server, SSL_SESSION& session, std::time_t expiry) {
        Session copy(SSL_SESSION_dup(&session));
        const std::lock_guard guard(mutex_);
        if (sessions_.size() == most && !sessions_.contains(server))
            sessions_.erase(sessions_.begin());
        sessions_[server] = {std::move(copy), expiry};
    }

    /// Gives the expiry of the session, if it has one to offer.
    [[nodiscard]] std::optional<std::time_t> offer(const std::string& server, SSL& connection) {
        const std::lock_guard guard(mutex_);
        const auto found = sessions_.find(server);
        if (found == sessions_.end()) return std::nullopt;
        const auto& [session, expiry] = found->second;
        if (!session || std::time(nullptr) >= expiry) return std::nullopt;
        SSL_set_session(&connection, Session(SSL_SESSION_dup(session.get())).get());
        return expiry;
    }

    void forget(const std::string& server) noexcept {
        const std::lock_guard guard(mutex_);
        sessions_.erase(server);
    }

private:
    using Session = std::unique_ptr<SSL_SESSION, FreeTls>;

    struct Entry {
        Session session;
        std::time_t expiry = 0;
    };

    static constexpr std::size_t most = 1024;

    std::mutex mutex_;
    std::map<std::string, Entry> sessions_;
};

}  // namespace lend::detail
