// A second module that holds lend. Its static objects outlive the executable's finalizers.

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
