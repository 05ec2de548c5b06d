#pragma once

#include <lend/pool.hpp>

#include <deque>
#include <set>
#include <thread>

#include "support/tasks.hpp"
#include "support/threads.hpp"

namespace lend::test {

/// Fifty coroutines of another library on a pool of two, whose resources then retire by its timer.
/// Make it on a thread that has a `HostExecutor`, and run that thread's loop until it `is_over`.
class FiftyCallers {
public:
    FiftyCallers() {
        while (callers_.size() < 50) callers_.push_back(borrow());
    }

    [[nodiscard]] bool is_over() const { return served_ == 50 && pool_.open_count() == 0; }

    /// Whether all resumed on this thread, and the pool's hooks and timer ran there too.
    [[nodiscard]] bool stayed_here() const { return threads_ == std::set{this_thread()}; }

private:
    void note_thread() { threads_.insert(this_thread()); }

    Task<int> open() {
        co_await sleep(1ms);
        note_thread();
        co_return 0;
    }

    Eager borrow() {
        auto lease = co_await pool_.acquire().within(patience);
        note_thread();
        co_await sleep(100us);
        note_thread();
        lease.value().give_back();
        ++served_;
    }

    std::set<std::thread::id> threads_;
    int served_ = 0;
    Pool<int> pool_ =
        Pool<int>::of({.maximum = 2, .idle_timeout = 5ms},
                      {.open = [this] { return open(); }, .close = [this](int) { note_thread(); }});
    std::deque<Eager> callers_;
};

}  // namespace lend::test
