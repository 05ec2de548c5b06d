#pragma once

#include <lend/base/errc.hpp>
#include <lend/pool/core/fault.hpp>
#include <lend/task/chain/effect.hpp>
#include <ostream>
#include <string>
#include <system_error>
#include <utility>

namespace lend {

/// Why `acquire` gave no lease. Cheap to copy, even where the failure is move-only.
template <class Failure = std::error_code>
class PoolError {
public:
    PoolError(Errc kind) noexcept : kind_(kind) {}
    PoolError(Errc kind, detail::SharedFault fault) noexcept
        : fault_(std::move(fault)), kind_(kind) {}

    [[nodiscard]] Errc kind() const noexcept { return kind_; }

    /// What `open` returned, if that is the cause, or what the resource has to say of work that was
    /// cut short. Otherwise null.
    [[nodiscard]] const Failure* failure() const noexcept {
        return fault_ ? static_cast<const Failure*>(fault_->failure.get()) : nullptr;
    }

    [[nodiscard]] std::string message() const {
        if (fault_) return fault_->text;
        return kind_ == Errc::closed ? "the pool is closed" : make_error_code(kind_).message();
    }

    /// The failure itself, where the open failed with a code; otherwise the kind.
    [[nodiscard]] std::error_code code() const noexcept {
        return kind_ == Errc::open_failed && fault_ && fault_->code ? fault_->code : kind_;
    }

    operator std::error_code() const noexcept { return code(); }

    friend std::ostream& operator<<(std::ostream& out, const PoolError& error) {
        return out << error.message();
    }

private:
    detail::SharedFault fault_;
    Errc kind_;
};

template <detail::CanDoubt Failure>
struct detail::Doubt<PoolError<Failure>> {
    [[nodiscard]] static PoolError<Failure> about(const char* effect, Errc limit) {
        return {limit, fault_of(Doubt<Failure>::about(effect, limit))};
    }
};

}  // namespace lend
