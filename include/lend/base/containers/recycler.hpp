#pragma once

#include <array>
#include <cstddef>
#include <lend/base/config.hpp>
#include <new>
#include <utility>

#if defined(__SANITIZE_ADDRESS__)
#define LEND_DETAIL_RECYCLES false
#elif defined(__has_feature)
#define LEND_DETAIL_RECYCLES !__has_feature(address_sanitizer)
#else
#define LEND_DETAIL_RECYCLES true
#endif

namespace lend::detail {

/// Keeps a bounded number of small blocks from `operator new` for their next use. It keeps none
/// under AddressSanitizer, which must see each one freed. Not thread-safe.
class Recycler : Pinned {
public:
    ~Recycler() {
        for (Block* block : kept_) {
            while (block != nullptr) ::operator delete(std::exchange(block, block->next));
        }
    }

    [[nodiscard]] void* allocate(std::size_t size) {
        const std::size_t index = class_of(size);
        if (index >= kept_.size() || kept_[index] == nullptr) return allocate_anew(size);
        ++room_;
        return std::exchange(kept_[index], kept_[index]->next);
    }

    /// For one who has no recycler at hand. `operator delete` frees it, and so does any recycler.
    [[nodiscard]] static void* allocate_anew(std::size_t size) {
        return ::operator new(LEND_DETAIL_RECYCLES ? (class_of(size) + 1) * grain : size);
    }

    /// `size` is the one that `memory` was allocated with, by any recycler.
    void deallocate(void* memory, std::size_t size) noexcept {
        const std::size_t index = class_of(size);
        if (index >= kept_.size() || room_ == 0) return ::operator delete(memory);
        --room_;
        kept_[index] = new (memory) Block{kept_[index]};
    }

private:
    struct Block {
        Block* next;
    };

    static constexpr std::size_t grain = 64;

    [[nodiscard]] static std::size_t class_of(std::size_t size) noexcept {
        return (size - 1) / grain;
    }

    std::array<Block*, 16> kept_{};
    int room_ = LEND_DETAIL_RECYCLES ? 1024 : 0;
};

/// Gives a standard container its nodes from a recycler, which must outlive it.
template <class T>
struct Recycling {
    using value_type = T;

    Recycling(Recycler& from) noexcept : recycler(&from) {}
    template <class Other>
    Recycling(Recycling<Other> other) noexcept : recycler(other.recycler) {}

    [[nodiscard]] T* allocate(std::size_t count) {
        return static_cast<T*>(recycler->allocate(count * size));
    }
    void deallocate(T* memory, std::size_t count) noexcept {
        recycler->deallocate(static_cast<void*>(memory), count * size);
    }
    friend bool operator==(Recycling, Recycling) noexcept = default;

    static constexpr std::size_t size = sizeof(T);  // NOLINT(bugprone-sizeof-expression)
    Recycler* recycler;
};

}  // namespace lend::detail
