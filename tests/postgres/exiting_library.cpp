// Another module that holds lend. It is finalized after the executable.

#include <lend/postgres.hpp>

namespace {

struct LastWords {
    void (*function)() = nullptr;

    ~LastWords() {
        if (function != nullptr) function();
    }
} last_words;

}  // namespace

extern "C" void call_as_library_ends(void (*function)()) { last_words.function = function; }
