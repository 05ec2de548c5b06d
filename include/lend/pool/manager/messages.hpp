#pragma once

#include <lend/pool/manager/inventory.hpp>
#include <new>
#include <string>

// What the pool says of a refusal, a lease or a waiter.

namespace lend::detail {

/// What the hooks of a dropped resource threw.
[[nodiscard]] inline std::string thrown_text(const Slot& slot) noexcept try {
    std::string first = slot.hook.thrown ? text_of(slot.hook.thrown) : "";
    if (!slot.hook.thrown_by_close) return first;
    return (slot.hook.thrown ? first + "; " : "") + text_of(slot.hook.thrown_by_close);
} catch (...) {
    return {};  // the event matters more than its text
}

/// A lease or a waiter as it was seen under the lock, to be reported outside it.
struct CallerInfo {
    [[nodiscard]] static CallerInfo of(const Slot& slot, TimePoint now) noexcept {
        return {slot.lease.place, between(slot.lease.began, now), slot.id, slot.lease.tag(),
                slot.group->key_text};
    }

    [[nodiscard]] static CallerInfo of(const Caller& caller, TimePoint now) noexcept {
        return {caller.place, between(caller.since, now), 0, caller.tag(), caller.group->key_text};
    }

    Place place;
    Duration age;
    std::uint64_t resource;
    std::uint64_t tag;
    SharedText key;
};

/// `key "name"` behind `separator`, or nothing if there is no key to print.
[[nodiscard]] inline std::string key_remark(const char* separator, const SharedText& key) {
    return key ? separator + ("key \"" + escaped(*key)) + '"' : "";
}

/// "src/db.cpp:88, tag 7, key "eu"".
[[nodiscard]] inline std::string text_of(const CallerInfo& seen) {
    const std::string tag = seen.tag != 0 ? ", tag " + std::to_string(seen.tag) : "";
    return text_of(seen.place) + tag + key_remark(", ", seen.key);
}

/// Why a caller was refused, for any reason but a stopped pool and a plain cancellation.
[[nodiscard]] inline std::string explanation(const Caller& caller, Errc why) {
    const Caller::Refusal& refusal = *caller.details;
    const Counts& counts = refusal.counts;
    const SharedFault& last = refusal.fault;
    std::string text;
    if (refusal.open_failed) {
        text = "could not open a resource: " + last->text;
    } else if (why == Errc::unavailable && !last && counts.failed_leases > 0) {
        text = "unavailable: leases that failed in a row: " + std::to_string(counts.failed_leases);
    } else if (why == Errc::unavailable && !last && counts.opening > 0) {
        text = "unavailable: opens are hanging: " + text_of(counts);
    } else if (why == Errc::unavailable) {
        text = "unavailable: could not open a resource: " + (last ? last->text : "out of memory");
    } else {
        text = why == Errc::overloaded ? "overloaded"
                                       : "timed out after " + text_of(caller.limit_met());
        text += ": " + text_of(counts);
        if (counts.remark != nullptr) text += std::string("; ") + counts.remark;
        if (counts.oldest_lease) {
            const std::string place = text_of(*counts.oldest_lease);
            text += "; oldest lease taken at " + place.substr(place.rfind('/') + 1);
        }
        if (last) text += "; the last open failed: " + last->text;
    }
    return caller.group != nullptr ? text + key_remark("; ", caller.group->key_text) : text;
}

inline void tell_of_refusal(const Caller& caller, Errc why, std::string_view text) noexcept {
    const bool late = why == Errc::timed_out;
    caller.details->state->tell({.kind = late ? Event::Kind::timed_out : Event::Kind::rejected,
                                 .duration = late ? caller.limit_met() : Duration(),
                                 .error = why,
                                 .text = text,
                                 .file = caller.place.file,
                                 .line = caller.place.line,
                                 .tag = caller.tag(),
                                 .key = view_of(caller.group->key_text)});
}

/// Explains a refusal, unless its kind says it all, and tells the observer.
/// Throws what the caller's open threw.
[[nodiscard]] inline SharedFault report(const Caller& caller, Errc why) {
    const Caller::Refusal& refusal = *caller.details;
    if (caller.throws() && refusal.open_failed) std::rethrow_exception(refusal.fault->exception);
    if (caller.throws()) throw std::bad_alloc();
    if (!refusal.open_failed && (why == Errc::closed || why == Errc::cancelled)) return nullptr;
    Fault fault = refusal.fault && refusal.carries_fault ? *refusal.fault : Fault();
    fault.text = explanation(caller, why);
    if (caller.goal == Caller::Goal::resource && why != Errc::open_failed && why != Errc::closed)
        tell_of_refusal(caller, why, fault.text);
    return std::make_shared<Fault>(std::move(fault));
}

}  // namespace lend::detail
