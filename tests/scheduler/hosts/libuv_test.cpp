#include "../../../examples/homes/libuv.hpp"
#include "support/catch.hpp"
#include "support/hosted.hpp"

namespace lend::test::on_libuv {

TEST_CASE("callers and hooks and timers stay on libuv's thread and lend starts none") {
    uv_loop_t loop;
    REQUIRE(uv_loop_init(&loop) == 0);
    {
        const auto threads = thread_count();
        const UvHome home(loop);
        const FiftyCallers callers;
        while (!callers.is_over()) uv_run(&loop, UV_RUN_ONCE);
        CHECK(callers.stayed_here());
        CHECK(thread_count() == threads);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    CHECK(uv_loop_close(&loop) == 0);
}

TEST_CASE("a give-back on another thread wakes libuv") {
    uv_loop_t loop;
    REQUIRE(uv_loop_init(&loop) == 0);
    {
        const auto pool = Pool<int>::of(1, [] { return 7; });
        auto held = pool.acquire().wait();
        UvHome home(loop);
        std::thread::id served_on;
        const Ticket ticket = home.executor().start(pool.acquire(), [&](const auto& lease) {
            if (lease) served_on = this_thread();
            uv_stop(&loop);
        });
        uv_run(&loop, UV_RUN_NOWAIT);
        const std::jthread giver([&] { held->give_back(); });
        uv_run(&loop, UV_RUN_DEFAULT);
        CHECK(served_on == this_thread());
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    CHECK(uv_loop_close(&loop) == 0);
}

}  // namespace lend::test::on_libuv
