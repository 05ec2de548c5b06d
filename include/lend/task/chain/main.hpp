#pragma once

#include <lend/task/chain/branch.hpp>
#include <lend/task/loop/loop.hpp>
#include <stdexcept>
#include <utility>

namespace lend::detail {

/// The chain that a call to `run` drives to its end.
template <Description D>
class Main final : public Branch<D, Chain> {
public:
    explicit Main(D&& description) : Branch<D, Chain>(std::move(description)) {}

    bool over = false;
    bool finished = false;

private:
    void ended(bool has_result) noexcept override {
        over = true;
        finished = has_result;
    }
};

/// Marks this thread as driving a loop, which nothing that the loop runs may do again.
class [[nodiscard]] Driving : Pinned {
public:
    Driving() {
        if (active()) throw std::logic_error("lend: run() inside a running task; use co_await");
        active() = true;
    }
    ~Driving() { active() = false; }

    static bool& active() noexcept { return thread_state().is_driving; }
};

}  // namespace lend::detail
