#pragma once

#include <lend/base/config.hpp>
#include <lend/base/platform/platform.hpp>

// What a portable build has in place of sockets and processes: using one says why it cannot.

#if LEND_PORTABLE

#define LEND_DETAIL_NEEDS_LINUX LEND_DETAIL_UNAVAILABLE("sockets and processes need Linux")

namespace lend {

class LEND_DETAIL_NEEDS_LINUX Socket{};
class LEND_DETAIL_NEEDS_LINUX Listener{};
class LEND_DETAIL_NEEDS_LINUX Process{};
struct LEND_DETAIL_NEEDS_LINUX Command{};
LEND_DETAIL_NEEDS_LINUX void connect(...);
LEND_DETAIL_NEEDS_LINUX void listen(...);
LEND_DETAIL_NEEDS_LINUX void spawn(...);
LEND_DETAIL_NEEDS_LINUX void process_pool(...);

}  // namespace lend

#endif
