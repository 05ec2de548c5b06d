#pragma once

#include <lend/scheduler/backend/turns.hpp>
#include <lend/scheduler/home/background.hpp>
#include <lend/scheduler/home/posted_loop.hpp>
#include <memory>
#include <utility>

// What the other headers only declare of the runtime.

namespace lend::detail {

LEND_DETAIL_DEFINE Loop* background_loop() { return Background::loop(false); }

LEND_DETAIL_DEFINE Loop* background_loop_even_at_exit() { return Background::loop(true); }

LEND_DETAIL_DEFINE std::shared_ptr<RuntimeLoop> make_runtime_loop(RuntimeLoop::Post post) {
    if (background_loop() == nullptr) return nullptr;
    return std::make_shared<PostedLoop>(std::move(post));
}

}  // namespace lend::detail
