#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <lend/base/errc.hpp>
#include <string>
#include <system_error>

namespace lend::detail {

/// OpenSSL's packed errors, and below zero, its reasons for refusing a certificate.
class TlsCategory final : public std::error_category {
public:
    static constexpr const char* singleton_name = "lend.tls";

    [[nodiscard]] const char* name() const noexcept override { return singleton_name; }

    [[nodiscard]] std::string message(int value) const override {
        if (value < 0)
            return std::string("certificate verify failed: ") +
                   X509_verify_cert_error_string(-value);
        const char* const reason = ERR_reason_error_string(static_cast<unsigned long>(value));
        return reason != nullptr ? reason : "OpenSSL error " + std::to_string(value);
    }
};

[[nodiscard]] inline std::error_code certificate_error(long reason) noexcept {
    return {static_cast<int>(-reason), process_wide<TlsCategory>()};
}

/// Empties this thread's queue of OpenSSL errors, and gives the first, which caused the others.
[[nodiscard]] inline std::error_code take_tls_error() noexcept {
    const unsigned long first = ERR_get_error();
    ERR_clear_error();
    if (first == 0) return Errc::end_of_stream;
    if (ERR_GET_LIB(first) == ERR_LIB_SYS) return os_error(ERR_GET_REASON(first));
    return {static_cast<int>(first), process_wide<TlsCategory>()};
}

}  // namespace lend::detail
