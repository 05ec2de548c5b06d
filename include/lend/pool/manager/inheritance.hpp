#pragma once

#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/program/process_wide.hpp>
#include <memory>

namespace lend::detail {

/// A pool's place in the list of those that a forked child must be told of. Telling them at the
/// fork costs the fast path nothing.
class Inheritable : public Link<Inheritable> {
public:
    Inheritable(const Inheritable&) = delete;
    Inheritable& operator=(const Inheritable&) = delete;

protected:
    Inheritable() = default;
    ~Inheritable() = default;

    /// In the child, which has only the thread that forked.
    virtual void was_inherited() noexcept = 0;

    void enlist() noexcept {
        All& all = process_wide<All>();
        const Guard guard(all.lock);
        all.pools.push_back(*this);
    }

    void delist() noexcept {
        All& all = process_wide<All>();
        const Guard guard(all.lock);
        all.pools.remove(*this);
    }

private:
    struct All {
        static constexpr const char* singleton_name = "pools";

        void after_fork() noexcept {
            std::construct_at(&lock);
            for (Inheritable& pool : pools) pool.was_inherited();
        }

        Lock lock;
        List<Inheritable, Inheritable> pools;
    };
};

}  // namespace lend::detail
