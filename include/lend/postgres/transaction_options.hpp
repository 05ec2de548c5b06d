#pragma once

namespace lend::pg {

enum class Isolation : unsigned char {
    session_default,  // read committed, unless the session says otherwise
    read_committed,
    repeatable_read,
    serializable,
};

/// It is trivial, so it is safe inside `co_await` on GCC 12.
struct TransactionOptions {
    Isolation isolation = Isolation::session_default;
    bool read_only = false;
    int attempts = 1;  // the most times that the body runs, if it meets another transaction
};

}  // namespace lend::pg
