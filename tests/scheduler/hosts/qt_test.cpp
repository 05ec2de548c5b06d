#include <QCoreApplication>

// After Qt's header, so that its macros are in force.
#include <lend/lend.hpp>

#include "../../../examples/homes/qt.hpp"
#include "support/catch.hpp"
#include "support/hosted.hpp"

namespace lend::test::on_qt {

struct Application {
    int count = 0;
    QCoreApplication application{count, nullptr};
};

TEST_CASE("callers and hooks and timers stay on Qt's thread and lend starts none") {
    const Application application;
    const auto threads = thread_count();
    const QtHome home;
    const FiftyCallers callers;
    while (!callers.is_over()) QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
    CHECK(callers.stayed_here());
    CHECK(thread_count() == threads);
}

TEST_CASE("a give-back on another thread wakes Qt") {
    const Application application;
    const auto pool = Pool<int>::of({.maximum = 1, .open_timeout = no_limit}, [] { return 7; });
    auto held = pool.acquire().wait();
    QtHome home;
    std::thread::id served_on;
    const Ticket ticket = home.executor().start(pool.acquire(), [&](const auto& lease) {
        if (lease) served_on = this_thread();
        QCoreApplication::quit();
    });
    QCoreApplication::processEvents();
    const std::jthread giver([&] { held->give_back(); });
    QCoreApplication::exec();
    CHECK(served_on == this_thread());
}

}  // namespace lend::test::on_qt
