#pragma once

#include <concepts>
#include <lend/base/support/text.hpp>
#include <string>

namespace lend {

/// A line of source. As a default argument, it is that of the call. `file` must outlive the pool.
struct Place {
    Place(const char* in = __builtin_FILE(), int at = __builtin_LINE()) noexcept
        : file(in), line(at) {}

    /// From a `std::source_location`, which not every supported compiler has.
    template <class Location>
        requires requires(const Location& location) {
            { location.file_name() } -> std::convertible_to<const char*>;
            { location.line() } -> std::integral;
        }
    Place(const Location& location) noexcept
        : file(location.file_name()), line(static_cast<int>(location.line())) {}

    const char* file;
    int line;
};

namespace detail {

/// A place that is copied field by field. One wide load of two fresh, narrow stores stalls the
/// processor for as long as half an acquire takes.
struct KeptPlace : Place {
    KeptPlace(Place place) noexcept : Place(place.file, place.line) {}
    // NOLINTNEXTLINE(bugprone-copy-constructor-init): that one is the wide load
    KeptPlace(const KeptPlace& other) noexcept : Place(other.file, other.line) {}
    KeptPlace& operator=(const KeptPlace&) = delete;
};

[[nodiscard]] inline std::string text_of(Place place) {
    return escaped(place.file != nullptr ? place.file : "") + ':' + std::to_string(place.line);
}

}  // namespace detail
}  // namespace lend
