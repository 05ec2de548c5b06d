#pragma once

#include <lend/pool/core/slot.hpp>
#include <lend/scheduler/home/job_runner.hpp>
#include <memory>
#include <new>
#include <unordered_map>

namespace lend::detail {

/// Under `hooks_at_caller`: the pool's runners on executors other than its home. Each stays until
/// its executor stops running. The pool's lock guards them.
class CallerRunners : Pinned {
public:
    ~CallerRunners() { request_turns(); }

    /// Sends a job to `slot.hook.needed_at`. False if that executor is ending, or memory is out.
    [[nodiscard]] bool send(Slot& slot, const std::weak_ptr<JobOwner>& owner) noexcept {
        Loop& loop = *slot.hook.needed_at;
        try {
            Remote& remote = remotes_[&loop];
            if (remote.runner || remote.open(owner, loop)) {
                remote.jobs.push(slot);
                remote.runner->request_turn();
                return true;
            }
        } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the home will do
        }
        remotes_.erase(&loop);
        return false;
    }

    /// Moves the jobs that were sent to `runner` into `jobs`.
    void collect(const JobRunner& runner, SlotBatch& jobs) noexcept {
        jobs.append(remotes_.find(&runner.loop())->second.jobs);
    }

    /// The same for one that is leaving. It is sent nothing more.
    void remove(const JobRunner& runner, SlotBatch& jobs) noexcept {
        collect(runner, jobs);
        remotes_.erase(&runner.loop());
    }

    void request_turns() noexcept {
        for (const auto& [loop, remote] : remotes_) remote.runner->request_turn();
    }

private:
    struct Remote {
        [[nodiscard]] bool open(const std::weak_ptr<JobOwner>& owner, Loop& loop) {
            runner = std::make_shared<JobRunner>(owner, false);
            return JobRunner::attach(runner, loop, true);
        }

        std::shared_ptr<JobRunner> runner;
        SlotBatch jobs;
    };

    std::unordered_map<const Loop*, Remote> remotes_;
};

}  // namespace lend::detail
