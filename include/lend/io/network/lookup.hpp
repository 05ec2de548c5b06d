#pragma once

#include <cassert>
#include <cstddef>
#include <lend/base/platform/lock.hpp>
#include <lend/base/program/process_wide.hpp>
#include <lend/base/support/on_exit.hpp>
#include <lend/io/network/address.hpp>
#include <lend/scheduler/threads/helper_threads.hpp>
#include <lend/task/queue/signal.hpp>
#include <memory>
#include <string>
#include <system_error>
#include <unordered_map>
#include <utility>

namespace lend::detail {

/// Looks names up off the loop. Nothing can interrupt the system's resolver, so a caller that is
/// cancelled just leaves, and the lookups of one name are bounded: a name server that does not
/// answer for one name leaves threads for the others.
///
/// Callers share a lookup that has not begun, never one that has: after a failover, an answer must
/// not be older than its question.
class Resolver {
public:
    static constexpr const char* singleton_name = "lend-lookup";
    static constexpr std::ptrdiff_t most_for_one_name = 4;

    /// `host` is a name or an address. The addresses have no port.
    static Task<Result<Addresses>> resolve(std::string host) {
        if (auto numeric = addresses_of(host, AI_NUMERICHOST)) co_return numeric;
        auto& resolver = process_wide<Resolver>();
        std::shared_ptr<Lookup> lookup;
        try {
            lookup = resolver.join(host);
        } catch (const std::system_error& no_thread) {
            co_return fail(no_thread.code());
        }
        const OnExit leaving([&] { resolver.leave(*lookup); });
        co_await until_raised(lookup->finished);
        if (lookup->ran_out_of_memory) throw std::bad_alloc();
        co_return lookup->addresses;
    }

    void after_fork() noexcept { std::construct_at(this); }

private:
    struct Lookup final : DetachedJob {
        explicit Lookup(std::string its_host) noexcept : host(std::move(its_host)) {}
        void execute(const std::stop_token&) noexcept override {
            process_wide<Resolver>().run(*this);
        }

        const std::string host;
        std::ptrdiff_t callers = 0;
        Result<Addresses> addresses;
        bool ran_out_of_memory = false;
    };

    struct Name {
        std::shared_ptr<Lookup> next;  // it has not begun
        std::ptrdiff_t running = 0;    // below the bound, `next` is with the helpers
    };

    [[nodiscard]] std::shared_ptr<Lookup> join(const std::string& host) {
        auto lookup = std::make_shared<Lookup>(host);
        const Guard guard(lock_);
        Name& name = names_[host];
        const OnExit tidying([&] { forget_if_unused(host); });
        if (!name.next) {
            if (name.running < most_for_one_name) threads_.submit(*lookup);
            name.next = lookup;
        }
        ++name.next->callers;
        return name.next;
    }

    void leave(Lookup& lookup) noexcept {
        const Guard guard(lock_);
        const auto found = names_.find(lookup.host);
        if (--lookup.callers > 0 || found == names_.end()) return;
        Name& name = found->second;
        if (name.next.get() != &lookup) return;
        if (name.running < most_for_one_name && !threads_.revoke(lookup)) return;
        name.next = nullptr;
        forget_if_unused(lookup.host);
    }

    void run(Lookup& lookup) noexcept {
        Locked locked(lock_);
        Name& name = names_.find(lookup.host)->second;
        assert(name.next.get() == &lookup);
        lookup.self = std::move(name.next);
        ++name.running;
        std::move(locked).unlock();

        try {
            lookup.addresses = addresses_of(lookup.host);
        } catch (const std::bad_alloc&) {
            lookup.ran_out_of_memory = true;
        }
        const Guard guard(lock_);
        // This cannot fail: there is a helper, this one.
        if (name.running-- == most_for_one_name && name.next) threads_.submit(*name.next);
        forget_if_unused(lookup.host);
    }

    void forget_if_unused(const std::string& host) noexcept {
        const auto found = names_.find(host);
        if (found->second.running == 0 && !found->second.next) names_.erase(found);
    }

    HelperThreads threads_{singleton_name};
    Lock lock_;  // guards the names, and each lookup's count of callers
    std::unordered_map<std::string, Name> names_;
};

}  // namespace lend::detail
