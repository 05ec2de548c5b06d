#pragma once

#include <dlfcn.h>
#include <link.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

// A module is the executable or one shared library. Each has its own copy of a header's variables,
// and the dynamic linker merges only those that are exported, which an executable's seldom are. So
// each module that holds lend carries an ELF note, through which the others find its copy.

#define LEND_DETAIL_PER_MODULE [[gnu::visibility("hidden")]]

#if defined(__PIC__) && !defined(__PIE__)
#define LEND_DETAIL_IN_LIBRARY
#endif

// The note: the sizes of its name and its content, its type, its name, and the distance to the
// module's anchor. The type counts the layouts of what modules share.
asm(".pushsection .note.lend, \"a\", %note\n"
    ".balign 4\n"
    ".long 5, 4, 1\n"
    ".asciz \"lend\"\n"
    ".balign 4\n"
    ".long lend_detail_anchor - .\n"
    ".popsection");

namespace lend::detail {

using Segment = ElfW(Phdr);

/// Shows `visit` the segments of each module, oldest module first, until it answers true.
template <class Visit>
bool find_segment(Visit visit) noexcept {
    struct Visiting {
        Visit& visit;
        bool is_first = true;
    } state{visit};
    const auto each = [](dl_phdr_info* module, std::size_t, void* pointer) {
        Visiting& visiting = *static_cast<Visiting*>(pointer);
        // The first is the executable, to which musl gives a name.
        const char* const name = std::exchange(visiting.is_first, false) ? "" : module->dlpi_name;
        for (const Segment& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
            const std::uintptr_t start = module->dlpi_addr + segment.p_vaddr;
            if (visiting.visit(name, segment, start)) return 1;
        }
        return 0;
    };
    return ::dl_iterate_phdr(each, &state) != 0;
}

/// The file of the module that holds `object`: empty for the executable, and null for an object on
/// the heap or on a stack.
[[nodiscard]] inline const char* module_of(const void* object) noexcept {
    const char* found = nullptr;
    find_segment([&](const char* file, const Segment& segment, std::uintptr_t start) {
        const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(object) - start;
        if (segment.p_type == PT_LOAD && offset < segment.p_memsz) found = file;
        return found != nullptr;
    });
    return found;
}

[[nodiscard]] inline bool has_static_storage(const void* object) noexcept {
    return module_of(object) != nullptr;
}

/// The anchor of the oldest module that has one. Null if a linker script dropped all the notes.
[[nodiscard]] inline void* oldest_anchor() noexcept {
    struct Note {
        std::uint32_t name_size, content_size, type;
        char name[8];
    };
    static constexpr Note ours{5, 4, 1, "lend"};
    void* found = nullptr;
    find_segment([&found](const char*, const Segment& segment, std::uintptr_t start) {
        if (segment.p_type != PT_NOTE) return false;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
        auto* const notes = reinterpret_cast<char*>(start);
        std::int32_t distance = 0;
        for (std::size_t at = sizeof ours; at + sizeof distance <= segment.p_memsz; at += 4) {
            if (std::memcmp(notes + at - sizeof ours, &ours, sizeof ours) != 0) continue;
            std::memcpy(&distance, notes + at, sizeof distance);
            found = notes + at + distance;
            return true;
        }
        return false;
    });
    return found;
}

/// Whether the code that asks is the executable's own.
[[nodiscard]] LEND_DETAIL_PER_MODULE inline bool is_in_executable() noexcept {
    static constexpr char here = 0;
    const char* const file = module_of(&here);
    return file == nullptr || *file == '\0';
}

#ifdef LEND_DETAIL_IN_LIBRARY
/// A library that holds lend stays loaded after `dlclose`: the other modules may be using its
/// anchor, and threads that they all share may be running its code.
struct KeepLoaded {
    KeepLoaded() noexcept {
        const char* const file = module_of(this);
        if (file != nullptr && *file != '\0')
            ::dlopen(file, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
};
LEND_DETAIL_PER_MODULE inline const KeepLoaded keep_loaded;
#endif

}  // namespace lend::detail
