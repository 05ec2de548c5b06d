#pragma once

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>

#include "support/catch.hpp"

namespace lend::test {

/// A certificate authority, which writes what it signs into a folder of its own.
class Authority {
public:
    static constexpr std::chrono::seconds day{86'400};

    explicit Authority(std::chrono::seconds life = day) {
        REQUIRE(::mkdtemp(folder_.data()) != nullptr);
        own_ = sign(key_.get(), NID_basic_constraints, "critical,CA:TRUE", life, nullptr);
        write(file(), own_.get(), nullptr);
    }
    Authority(const Authority&) = delete;
    Authority& operator=(const Authority&) = delete;
    ~Authority() { std::filesystem::remove_all(folder_); }

    [[nodiscard]] std::string file() const { return folder_ + "/authority.pem"; }

    /// Gives a file with a certificate and its key. `names` is such as "DNS:localhost".
    /// It may be null, for a certificate with a common name alone.
    [[nodiscard]] std::string issue(const char* names, std::chrono::seconds life = day,
                                    const char* common_name = nullptr) {
        const Key key = new_key();
        const Certificate certificate =
            sign(key.get(), NID_subject_alt_name, names, life, common_name);
        std::string path = folder_ + '/' + std::to_string(serial_) + ".pem";
        write(path, certificate.get(), key.get());
        return path;
    }

private:
    using Key = std::shared_ptr<EVP_PKEY>;
    using Certificate = std::shared_ptr<X509>;

    static Key new_key() { return {EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free}; }

    Certificate sign(EVP_PKEY* key, int extension, const char* value, std::chrono::seconds life,
                     const char* common_name) {
        Certificate made(X509_new(), X509_free);
        X509* const certificate = made.get();
        X509_set_version(certificate, X509_VERSION_3);
        ASN1_INTEGER_set(X509_get_serialNumber(certificate), ++serial_);
        X509_gmtime_adj(X509_getm_notBefore(certificate), -2 * day.count());
        X509_gmtime_adj(X509_getm_notAfter(certificate), life.count());
        X509_set_pubkey(certificate, key);
        const std::string name = folder_.substr(folder_.rfind('/') + 1) + std::to_string(serial_);
        X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "O", MBSTRING_ASC,
                                   reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
        if (common_name != nullptr) {
            X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                       reinterpret_cast<const unsigned char*>(common_name), -1, -1,
                                       0);
        }
        X509_set_issuer_name(certificate, X509_get_subject_name(own_ ? own_.get() : certificate));
        if (value != nullptr) {
            X509_EXTENSION* const added = X509V3_EXT_conf_nid(nullptr, nullptr, extension, value);
            X509_add_ext(certificate, added, -1);
            X509_EXTENSION_free(added);
        }
        REQUIRE(X509_sign(certificate, key_.get(), nullptr) > 0);
        return made;
    }

    static void write(const std::string& path, X509* certificate, EVP_PKEY* key) {
        const std::shared_ptr<BIO> out(BIO_new_file(path.c_str(), "w"), BIO_free);
        REQUIRE(PEM_write_bio_X509(out.get(), certificate) == 1);
        if (key != nullptr)
            PEM_write_bio_PrivateKey(out.get(), key, nullptr, nullptr, 0, nullptr, nullptr);
    }

    std::string folder_ = std::filesystem::temp_directory_path() / "lend-XXXXXX";
    Key key_ = new_key();
    Certificate own_;
    long serial_ = 0;
};

}  // namespace lend::test
