#include <string>

#include "support/sockets.hpp"

namespace lend::test::is_clean_rules {

TEST_CASE("a socket is clean only while it has no unread byte, and asking consumes none") {
    auto [ours, theirs] = socket_pair();
    CHECK(ours.is_clean());

    send_now(theirs, "a\nb\n");
    CHECK_FALSE(ours.is_clean());

    // The second line is now in the socket's own buffer, where the kernel cannot see it.
    CHECK(run(ours.read_line()).value() == "a");
    CHECK_FALSE(ours.is_clean());

    CHECK(run(ours.read_line()).value() == "b");
    CHECK(ours.is_clean());
}

TEST_CASE("a socket whose peer hung up is not clean") {
    auto [ours, theirs] = socket_pair();
    ::shutdown(theirs.native_handle(), GENERATE(as<int>(), SHUT_WR, SHUT_RDWR));
    CHECK_FALSE(ours.is_clean());
}

TEST_CASE("a socket is not clean after a write that was cancelled half way") {
    auto [ours, theirs] = socket_pair();
    const std::string text(8'000'000, 'x');
    CHECK(outcome(run(ours.write_all(text).within(5ms))) == Errc::timed_out);
    CHECK_FALSE(ours.is_clean());
}

TEST_CASE("a socket is not clean after a cancelled read, whose reply may yet come") {
    auto [ours, theirs] = socket_pair();
    CHECK(run(ours.write_all("request\n")));
    CHECK(outcome(run(ours.read_line().within(1ms))) == Errc::timed_out);
    CHECK_FALSE(ours.is_clean());
}

TEST_CASE("a socket is not clean while a read is under way") {
    run_for_real([]() -> Task<> {
        auto pair = socket_pair();
        const auto look = [&] {
            CHECK_FALSE(pair.ours.is_clean());
            send_now(pair.theirs, "x\n");
        };
        co_await all(pair.ours.read_line(), after(1ms, look));
        CHECK(pair.ours.is_clean());
    });
}

TEST_CASE("a pool of sockets drops one that is unclean unless it is given another reusable") {
    const bool has_own = GENERATE(false, true);
    SocketPair pair = socket_pair();
    Pool<Socket>::Hooks hooks{.open = [&pair] { return std::move(pair.ours); }};
    if (has_own) hooks.reusable = [](Socket&) { return true; };
    const auto pool = Pool<Socket>::of({}, std::move(hooks));
    const auto give_up = [](Socket& socket) -> Task<> {
        static_cast<void>(co_await socket.read_line().within(1ms));
    };
    CHECK(pool.with(give_up).wait());
    CHECK(pool.idle_count() == (has_own ? 1 : 0));
}

}  // namespace lend::test::is_clean_rules
