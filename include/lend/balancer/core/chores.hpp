#pragma once

#include <lend/balancer/core/router.hpp>
#include <lend/pool/blocking.hpp>
#include <lend/pool/core/requests.hpp>
#include <lend/scheduler/home/errand.hpp>

// What a balancer does to its members' pools with no caller: probes, tests and reports.

namespace lend::detail::balance {

/// One run of a member's test. The router hears how it went when this ends, however that is.
class TestRun {
public:
    explicit TestRun(std::shared_ptr<Member> member) noexcept : member_(std::move(member)) {}
    TestRun(TestRun&&) = default;
    ~TestRun() {
        if (member_) member_->router->note_test(*member_, verdict_, std::move(finding_));
    }

    /// It goes before ordinary callers, so that a busy pool is tested too.
    static Task<> perform(TestRun run) {
        const Member& member = *run.member_;
        const Duration limit = [&state = *member.pool.state] {
            const Guard guard(state.lock);
            return state.options.hook_timeout;
        }();
        using Request = AcquireRequest<Nothing, Nothing, AcquireOptions>;
        try {
            const Request request{member.pool.group, {}, {.priority = 1}};
            auto lease = co_await QueuedWait<Request>(request).within(limit);
            if (!lease) {
                const Errc why = lease.error().kind();
                if (why == Errc::open_failed || why == Errc::unavailable)
                    run.fail(lease.error().message());
                co_return;
            }
            const Result<bool> passed = co_await ask(member.test, slot_of(*lease)).within(limit);
            if (!passed) co_return run.fail("it timed out after " + text_of(limit));
            run.verdict_ = *passed ? Member::Verdict::passed : Member::Verdict::failed;
            lease->give_back();
        } catch (...) {
            run.fail(text_of(std::current_exception()));
        }
    }

private:
    static Task<bool> ask(const SlotHook& test, Slot& slot) {
        if (test.awaitable) co_return co_await test.awaitable(slot);
        const auto call = [&] { return test.passes(slot); };
        bool passed = false;
        if (on_shared_thread()) {
            passed = co_await process_wide<BlockingThreads>().run(call);
        } else {
            passed = call();
        }
        if (slot.thrown()) std::rethrow_exception(std::exchange(slot.thrown(), nullptr));
        co_return passed;
    }

    void fail(std::string why) {
        verdict_ = Member::Verdict::failed;
        finding_ = std::make_shared<const std::string>(std::move(why));
    }

    std::shared_ptr<Member> member_;
    std::optional<Member::Verdict> verdict_;
    SharedText finding_;
};

/// It runs where it may take the pool's lock, which for a confined pool is its home.
class ChoreWork final : public Work {
public:
    ChoreWork(std::shared_ptr<Member> member, Reviews::Chore chore) noexcept
        : member_(std::move(member)), chore_(chore) {}

    void run() noexcept override {
        const std::unique_ptr<ChoreWork> self(this);
        Group& group = *member_->pool.group;
        if (chore_ == Reviews::Chore::report_stall) report_stall(group);
        if (chore_ == Reviews::Chore::probe && probe_pool(group))
            member_->router->note_probe(*member_);
        if (chore_ != Reviews::Chore::test) return;
        try {
            const auto at_home = [&](Root& root) {
                return group.state.slow.launch_at_home(root, HomeVisit::wait);
            };
            Errand<Task<>>::start(at_home, TestRun::perform(TestRun(member_)));
        } catch (...) {  // NOLINT(bugprone-empty-catch): it is tried again, as any test is
        }
    }

private:
    std::shared_ptr<Member> member_;
    Reviews::Chore chore_;
};

LEND_DETAIL_DEFINE void begin_chore(std::shared_ptr<Member> member, Reviews::Chore chore) noexcept {
    auto* const work = new (std::nothrow) ChoreWork(member, chore);
    if (work == nullptr && chore == Reviews::Chore::test)
        member->router->note_test(*member, std::nullopt, nullptr);
    if (work != nullptr && !member->pool.state->lock.send_home(*work)) work->run();
}

}  // namespace lend::detail::balance
