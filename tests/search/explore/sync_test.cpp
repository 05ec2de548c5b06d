#include <lend/sync.hpp>
#include <limits>
#include <memory>
#include <set>

#include "search/explore/trial.hpp"

namespace lend::test::trials::sync {

class PermitsTrial : Verdict {
public:
    Task<> run() {
        co_await scope([this](Scope& callers) -> Task<> {
            for (int events = 4 + choose(20); events > 0; --events) {
                const int event = choose(40);
                if (event < 28) {
                    callers.spawn(cancellations_.expose(borrow(choose(4), event >= 4)));
                } else if (event < 35) {
                    cancellations_.stop_one();
                } else if (event < 39) {
                    permits_.resize(total_ = choose(6));
                    ceiling_ = std::max(ceiling_, total_);
                } else if (one_in(2)) {
                    closed_after_ = std::min(closed_after_, line_.tickets());
                    permits_.close();
                }
                if (one_in(2)) co_await dawdle();
            }
        });
        expect(permits_.available() == total_, "every permit comes back");
        expect(permits_.try_acquire(total_).has_value() != closed(), "all can be taken again");
    }

    void check() {
        const std::ptrdiff_t answered = line_.size() - permits_.waiting();
        expect(held_ <= ceiling_, "never above the total");
        expect(line_.overtaken() <= answered, "oldest first");
        expect(!rest_.reached() || answered == 0, "an answer wakes its caller");
        if (answered == 0) {
            ceiling_ = std::max(total_, held_);
            expect(permits_.available() == ceiling_ - held_, "the counts add up");
            expect(line_.pending.empty() || line_.pending.front().wants > total_ - held_,
                   "nobody waits beside free permits");
            for (const Line::Entry& each : line_.pending)
                expect(each.wants <= total_ && !closed(), "nobody waits in vain");
        }
        pronounce();
    }

private:
    [[nodiscard]] bool closed() const { return closed_after_ <= line_.tickets(); }

    Task<> borrow(int count, bool patient) {
        const std::stop_token stop = cancellations_.token();
        const Duration limit = some_limit();
        Line::Place place(line_, 0, count);
        std::optional<Permit> permit;
        if (patient) {
            auto answer = co_await permits_.acquire(count).within(limit).cancel_on(stop);
            if (answer) permit = std::move(*answer);
        } else {
            permit = permits_.try_acquire(count);
        }
        place.leave(permit.has_value());
        if (!permit) co_return;
        expect(permit->count() == count, "all or none");
        expect(place.ticket <= closed_after_, "nothing is granted after close");
        {
            held_ += count;
            const auto let_go = [count](int* held) { *held -= count; };
            const std::unique_ptr<int, decltype(let_go)> holding(&held_, let_go);
            co_await dawdle();
        }
        permit->release();
        if (one_in(4)) cancellations_.stop_one();
    }

    int total_ = choose(6);
    int ceiling_ = total_;  // or what a shrinking resize has left above it
    int held_ = 0;
    int closed_after_ = std::numeric_limits<int>::max();  // a ticket
    Permits permits_{total_};
    Cancellations cancellations_;
    Line line_;
    Rest rest_;
};

/// Each item is its sender's ticket, so items must arrive in rising order.
class ChannelTrial : Verdict {
    using Item = std::unique_ptr<int>;

public:
    Task<> run() {
        co_await scope([this](Scope& callers) -> Task<> {
            for (int events = 4 + choose(20); events > 0; --events) {
                const int event = choose(60);
                if (event < 24) {
                    callers.spawn(cancellations_.expose(send(event % 6 != 0)));
                } else if (event < 48) {
                    callers.spawn(cancellations_.expose(receive(event % 6 != 0)));
                } else if (event < 59) {
                    cancellations_.stop_one();
                } else {
                    close();
                }
                if (one_in(2)) co_await dawdle();
            }
            close();
        });
        int last = 0;
        while (const auto item = channel_.try_receive()) {
            expect(std::exchange(last, **item) < **item, "items keep their order");
            take(*item);
        }
        expect(sent_ == received_, "every item that was sent is received");
    }

    void check() {
        const std::ptrdiff_t buffered = std::ssize(sent_) - std::ssize(received_);
        // An unwound receiver's item goes back even past the capacity.
        expect(buffered <= capacity_ + receivers_.unwound + receivers_.size(),
               "never above the capacity");
        if (rest_.reached()) {
            expect(senders_.overtaken() + receivers_.overtaken() == 0, "oldest first");
            expect(buffered <= capacity_ + receivers_.unwound, "never above the capacity");
            expect(receivers_.size() == 0 || buffered + senders_.size() == 0,
                   "no receiver waits beside an item");
            expect(senders_.size() == 0 || buffered >= capacity_, "no sender waits beside room");
            expect(closed_after_ > senders_.tickets() || senders_.size() + receivers_.size() == 0,
                   "close answers all who wait");
            const int newest = received_.empty() ? 0 : *received_.rbegin();
            const auto passed = std::distance(sent_.begin(), sent_.upper_bound(newest));
            expect(passed - std::ssize(received_) <= receivers_.unwound, "items keep their order");
        }
        pronounce();
    }

private:
    void close() {
        closed_after_ = std::min(closed_after_, senders_.tickets());
        channel_.close();
    }

    void take(const Item& item) {
        expect(item && received_.insert(*item).second, "no item is received twice");
    }

    Task<> send(bool patient) {
        const std::stop_token stop = cancellations_.token();
        const Duration limit = some_limit();
        Line::Place place(senders_);
        Item item = std::make_unique<int>(place.ticket);
        bool taken = !patient && channel_.try_send(std::move(item));
        if (patient) {
            // NOLINTNEXTLINE(bugprone-use-after-move): only one of the two sends is made
            const auto sent = co_await channel_.send(std::move(item)).within(limit).cancel_on(stop);
            taken = sent.has_value();
        }
        place.leave(taken);
        // NOLINTNEXTLINE(bugprone-use-after-move)
        expect(taken == (item == nullptr), "a failed send leaves its item intact");
        expect(!taken || place.ticket <= closed_after_, "nothing is sent after close");
        if (taken) sent_.insert(place.ticket);
        if (one_in(4)) cancellations_.stop_one();
    }

    Task<> receive(bool patient) {
        const std::stop_token stop = cancellations_.token();
        const Duration limit = some_limit();
        Line::Place place(receivers_);
        std::optional<Item> item;
        if (patient) {
            auto answer = co_await channel_.receive().within(limit).cancel_on(stop);
            if (answer) item = std::move(*answer);
        } else {
            item = channel_.try_receive();
        }
        place.leave(item.has_value());
        if (item) take(*item);
        if (one_in(4)) cancellations_.stop_one();
    }

    int capacity_ = choose(4);
    int closed_after_ = std::numeric_limits<int>::max();  // a sender's ticket
    Channel<Item> channel_{capacity_};
    Cancellations cancellations_;
    Line senders_;
    Line receivers_;
    Rest rest_;
    std::set<int> sent_;
    std::set<int> received_;
};

template <class Trial>
void run_trial(Simulator& simulator) {
    Trial trial;
    judge(simulator, trial, trial.run());
}

TEST_CASE("Permits keep every rule under random requests and events") {
    const auto runs = explore(seeds(), run_trial<PermitsTrial>);
    CHECK(runs > 0);
}

TEST_CASE("a Channel keeps every rule under random requests and events") {
    const auto runs = explore(seeds(), run_trial<ChannelTrial>);
    CHECK(runs > 0);
}

}  // namespace lend::test::trials::sync
