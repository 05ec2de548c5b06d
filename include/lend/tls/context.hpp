#pragma once

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <ctime>
#include <initializer_list>
#include <lend/base/program/openssl_at_exit.hpp>
#include <lend/base/result.hpp>
#include <lend/base/support/always_shared.hpp>
#include <lend/base/support/validate.hpp>
#include <lend/tls/stream/error.hpp>
#include <lend/tls/stream/session_cache.hpp>
#include <memory>
#include <optional>
#include <string>
#include <system_error>

namespace lend {
namespace detail {
class TlsTransport;
}

/// The files hold PEM.
struct TlsOptions {
    std::string ca_file{};           // the authorities to trust, in place of the system's
    std::string certificate_file{};  // the chain to show a server that asks for one
    std::string key_file{};          // its key, with no passphrase, unless that file has it too
    bool verify = true;              // false accepts any server, so anyone may pose as yours
};

/// What TLS connections share: whom to trust, and sessions to resume. A copyable, thread-safe
/// handle. Making one reads files, so make it once.
class TlsContext {
public:
    /// Throws `std::system_error` naming a file that will not do, with OpenSSL's reason.
    explicit TlsContext(const TlsOptions& options) : shared_(std::make_shared<Shared>()) {
        detail::Validator("TlsOptions")
            .require("key_file", options.key_file.empty() || !options.certificate_file.empty(),
                     "needs a certificate_file");
        SSL_CTX* const context = native_handle();
        if (context == nullptr)
            throw std::system_error(detail::take_tls_error(), "lend: TlsContext");
        // The system's policy may ask for more.
        if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
            SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
        // With renegotiation, a write could have to read.
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
        SSL_CTX_set_verify(context, options.verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
        SSL_CTX_set_cert_verify_callback(context, verify_chain, nullptr);
        SSL_CTX_set_session_cache_mode(context,
                                       SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL_STORE);
        SSL_CTX_sess_set_new_cb(context, keep_session);
        // OpenSSL would ask at the terminal.
        SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });

        if (options.ca_file.empty()) {
            SSL_CTX_set_default_verify_paths(context);
        } else {
            load("ca_file", options.ca_file, SSL_CTX_load_verify_file);
        }
        if (options.certificate_file.empty()) return;
        load("certificate_file", options.certificate_file, SSL_CTX_use_certificate_chain_file);
        load("key_file", options.key_file.empty() ? options.certificate_file : options.key_file,
             [](SSL_CTX* into, const char* file) {
                 return SSL_CTX_use_PrivateKey_file(into, file, SSL_FILETYPE_PEM) == 1 &&
                        SSL_CTX_check_private_key(into) == 1;
             });
    }

    /// Trusts the system's authorities.
    TlsContext() : TlsContext(TlsOptions()) {}
    /// So that `TlsContext({})` means the same, and is not ambiguous.
    explicit TlsContext(std::initializer_list<std::nullptr_t>) : TlsContext() {}

    /// Change it only before the first connection.
    [[nodiscard]] SSL_CTX* native_handle() const noexcept { return shared_->context.get(); }

private:
    friend detail::TlsTransport;

    struct Shared {
        std::unique_ptr<SSL_CTX, detail::FreeTls> context{SSL_CTX_new(TLS_client_method())};
        detail::SessionCache sessions;
    };

    /// A connection's application data.
    struct Server {
        std::shared_ptr<Shared> context;
        std::string name;
        std::optional<std::time_t> offered{};  // the expiry of the session that it offers
    };

    template <class Load>
    void load(const char* field, const std::string& file, Load read) const {
        ERR_clear_error();
        const bool has_nul = file.find('\0') != std::string::npos;
        if (!has_nul && read(native_handle(), file.c_str())) return;
        throw std::system_error(
            has_nul ? std::make_error_code(std::errc::invalid_argument) : detail::take_tls_error(),
            std::string("lend: TlsOptions::") + field + " \"" + detail::escaped(file) + '"');
    }

    /// OpenSSL would match the common name of a certificate whose other names are all of other
    /// kinds, such as URIs.
    static int verify_chain(X509_STORE_CTX* store, void*) noexcept {
        if (X509_get_ext_by_NID(X509_STORE_CTX_get0_cert(store), NID_subject_alt_name, -1) >= 0) {
            X509_VERIFY_PARAM* const wanted = X509_STORE_CTX_get0_param(store);
            X509_VERIFY_PARAM_set_hostflags(wanted, X509_VERIFY_PARAM_get_hostflags(wanted) |
                                                        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
        }
        return X509_verify_cert(store) > 0 ? 1 : 0;
    }

    static int keep_session(SSL* connection, SSL_SESSION* session) noexcept try {
        const auto& server = *static_cast<const Server*>(SSL_get_app_data(connection));
        const bool is_resumed = SSL_session_reused(connection) == 1;
        server.context->sessions.keep(
            server.name, *session,
            is_resumed ? server.offered.value_or(0) : detail::expiry_of_chain(*connection));
        return 0;  // OpenSSL still owns `session`
    } catch (const std::bad_alloc&) {
        return 0;
    }

    detail::AlwaysShared<Shared> shared_;
};

}  // namespace lend
