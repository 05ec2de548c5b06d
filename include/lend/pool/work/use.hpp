#pragma once

#include <concepts>
#include <lend/task/chain/chain.hpp>
#include <utility>

namespace lend::detail {

/// Specialised for a resource of lend's own that needs to hear more of its use than hooks tell.
template <class Resource>
struct Use;

template <class Resource>
concept FollowsItsUse = requires(Resource& resource) {
    // Its `open` has ended, whoever wrote that.
    Use<Resource>::opened(resource);
    // The work of a `with` begins, and ends. The second gives the work's effect, as a chain has it.
    Use<Resource>::begin_work(resource);
    { Use<Resource>::end_work(resource) } -> std::same_as<const char*>;
};

/// Whether the last work on `resource` has passed data that a second run would miss or repeat.
template <class Resource>
[[nodiscard]] bool has_passed_data([[maybe_unused]] Resource& resource) noexcept {
    if constexpr (requires { Use<Resource>::has_passed_data(resource); }) {
        return Use<Resource>::has_passed_data(resource);
    } else {
        return false;
    }
}

/// Brackets the work of a `with`, and finds its effect. The chain knows of any on another resource.
/// The resource knows of those of another library's coroutine, whose waits have chains of their
/// own.
template <class Resource>
class WorkEffect {
public:
    static void begin(Resource&, Chain*) noexcept {}
    static const char* end() noexcept { return nullptr; }
};

template <FollowsItsUse Resource>
class WorkEffect<Resource> : Pinned {
public:
    ~WorkEffect() { end(); }

    /// `chain` is null for plain work.
    void begin(Resource& resource, Chain* chain) noexcept {
        resource_ = &resource;
        chain_ = chain;
        if (chain != nullptr) earlier_ = chain->take_effect();
        Use<Resource>::begin_work(resource);
    }

    /// Before the lease or the chain ends. Gives the effect of all runs of the work so far.
    const char* end() noexcept {
        if (resource_ == nullptr) return effect_;
        const char* latest = Use<Resource>::end_work(*std::exchange(resource_, nullptr));
        if (chain_ != nullptr) {
            chain_->note_effect(latest);
            latest = chain_->effect();
            if (latest == nullptr) chain_->note_effect(earlier_);
        }
        return effect_ = latest != nullptr ? latest : effect_;
    }

private:
    Resource* resource_ = nullptr;
    Chain* chain_ = nullptr;
    const char* earlier_ = nullptr;
    const char* effect_ = nullptr;
};

}  // namespace lend::detail
