#pragma once

namespace lend::detail {

// Stands at each lock and atomic operation through which threads meet. lend's own tests define it
// to run real threads one at a time, through every schedule. In any other build it is nothing.
#ifdef LEND_DETAIL_SWITCH_POINTS
void switch_point() noexcept;
#else
[[gnu::always_inline]] inline void switch_point() noexcept {}
#endif

}  // namespace lend::detail
