#pragma once

#include <cstdint>
#include <lend/base/containers/list.hpp>
#include <lend/base/platform/lock.hpp>
#include <lend/base/program/process_wide.hpp>
#include <memory>

namespace lend::detail {

/// Remembers in which process it was made. A forked child has none of its parent's threads.
class Birthplace {
public:
    [[nodiscard]] bool is_inherited() const noexcept {
        return forks_ != process_wide<Forks>().count;
    }

private:
    struct Forks {
        static constexpr const char* singleton_name = "forks";
        void after_fork() noexcept { ++count; }

        std::uint64_t count = 0;
    };

    std::uint64_t forks_ = process_wide<Forks>().count;
};

/// A pool's place in the list of those that a forked child must be told of. Telling them at the
/// fork costs the fast path nothing.
class Inheritable : public Link<Inheritable> {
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
