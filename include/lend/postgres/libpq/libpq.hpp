#pragma once

// Debian keeps libpq's headers in a folder of their own.
#if __has_include(<libpq-fe.h>)
#include <libpq-fe.h>
#include <lend/base/support/words.hpp>
#else
#include <postgresql/libpq-fe.h>
#endif

#include <memory>
#include <string_view>

namespace lend::detail::pq {

struct Free {
    void operator()(PGconn* connection) const noexcept { PQfinish(connection); }
    void operator()(PGresult* result) const noexcept { PQclear(result); }
    void operator()(PGcancel* request) const noexcept { PQfreeCancel(request); }
    void operator()(PQconninfoOption* options) const noexcept { PQconninfoFree(options); }
    void operator()(void* memory) const noexcept { PQfreemem(memory); }
#ifdef LIBPQ_HAS_ASYNC_CANCEL
    void operator()(PGcancelConn* request) const noexcept { PQcancelFinish(request); }
#endif
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

/// Empty where the error or notice has no such field.
[[nodiscard]] inline std::string_view field_of(const PGresult* result, int field) noexcept {
    const char* const text = PQresultErrorField(result, field);
    return text != nullptr ? text : "";
}

/// Whether the server hangs up after this error or notice.
[[nodiscard]] inline bool ends_session(const PGresult* result) noexcept {
    const std::string_view severity = field_of(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    return severity == "FATAL" || severity == "PANIC" ||
           field_of(result, PG_DIAG_SEVERITY) == "FATAL";
}

}  // namespace lend::detail::pq
