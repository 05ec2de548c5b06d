#pragma once

#include <chrono>
#include <lend/base/platform/lock.hpp>
#include <lend/scheduler/threads/job_queue.hpp>
#include <lend/task/chain/main.hpp>
#include <lend/task/loop/out_of_turn.hpp>
#include <memory>
#include <optional>
#include <thread>

namespace lend::detail {

/// A thread that runs a client's tasks, and no others, on a scheduler which has rested for 100 ms,
/// until they are done or the scheduler's owner calls `run` again. The client's `lock` guards
/// this too, and keeps alive its `unattended_loop`, which is null if nothing needs to go on.
template <class Client>
class FallbackDriver {
public:
    /// Under the client's lock. If no thread can start, the next call tries again.
    void start_if_needed(Client& client) noexcept try {
        if (is_active_ || resting_loop(client) == nullptr) return;
        start_thread("lend-fallback", [this, &client, share = client.shared_from_this()] {
            serve(client, share.get());
        }).detach();
        is_active_ = true;
    } catch (...) {  // NOLINT(bugprone-empty-catch): as above
    }

private:
    static constexpr std::chrono::milliseconds rest{100};

    [[nodiscard]] static Loop* resting_loop(const Client& client) noexcept {
        Loop* const loop = client.unattended_loop();
        return loop != nullptr && !loop->is_hosted && loop->unattended_since() != never ? loop
                                                                                        : nullptr;
    }

    [[nodiscard]] static bool is_needed(const Client& client) noexcept {
        const Guard guard(client.lock);
        return client.unattended_loop() != nullptr;
    }

    void serve(const Client& client, const void* owner) noexcept {
        const Driving driving;
        for (;; std::this_thread::sleep_for(rest / 10)) {
            std::optional<OutOfTurn> turn;
            {
                const Guard guard(client.lock);
                Loop* const loop = resting_loop(client);
                is_active_ = loop != nullptr;
                if (!is_active_) return;
                if (between(loop->unattended_since(), precise_now()) < Duration(rest)) continue;
                if (!turn.emplace(*loop, owner).has_loop()) continue;
            }
            while (!turn->is_wanted_back() && is_needed(client)) {
                turn->run([] { return false; });
                turn->wait(never);
            }
        }
    }

    bool is_active_ = false;
};

}  // namespace lend::detail
