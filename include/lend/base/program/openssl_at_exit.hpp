#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <initializer_list>

// OpenSSL frees its state in an exit handler that it registers on first use. That handler would run
// before the destructor of an older pool, and while lend's threads are still in a handshake. A
// program that includes this header turns it off, and leaves the memory to the system.
//
// It needs neither OpenSSL's headers nor its library: libpq may bring OpenSSL in, or may have none.

namespace lend::detail {

using OpenSslInit = int(std::uint64_t options, const void* settings);

[[gnu::weakref("OPENSSL_init_crypto")]] static OpenSslInit linked_openssl_init;

/// Only the first call to OpenSSL can choose. The priority puts this before the module's static
/// objects, and leaves 101 to 199 to the user. Each translation unit repeats it, to no effect.
[[gnu::constructor(200)]] static void keep_openssl_at_exit() noexcept {
    constexpr std::uint64_t no_atexit = 0x80000;  // OPENSSL_INIT_NO_ATEXIT
    // Only the linker finds a static OpenSSL, and only the loader is sure to find libpq's.
    auto* const loaded =
        reinterpret_cast<OpenSslInit*>(::dlsym(RTLD_DEFAULT, "OPENSSL_init_crypto"));
    for (OpenSslInit* const init : {&linked_openssl_init, loaded}) {
        if (init != nullptr) init(no_atexit, nullptr);
    }
}

}  // namespace lend::detail
