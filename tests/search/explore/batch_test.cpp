// A Batcher under random callers, work and events.

#include <deque>
#include <lend/pool.hpp>
#include <optional>
#include <stdexcept>
#include <vector>

#include "search/explore/trial.hpp"
#include "support/catch.hpp"

namespace lend::test::trials::batches {

class BatchTrial {
public:
    Task<> run() {
        co_await scope([this](Scope& scope) -> Task<> {
            for (int left = 1 + choose(30); left > 0; --left) {
                for (int i = choose(4); i > 0; --i) scope.spawn(cancellations_.expose(call()));
                if (one_in(5)) cancellations_.stop_one();
                if (one_in(12)) scope.spawn(borrow());
                if (one_in(60)) stop();
                co_await dawdle();
            }
            co_await sleep(200ms);
            // Only work that hangs can keep anyone this long.
            for (const Ticket& each : tickets_)
                verdict_.expect(each.has_ended || hanging_ > 0, "every caller is answered");
            stop_all_.request_stop();
        });
        co_await sleep(1050ms);
        const BatchStats stats = batcher_.stats();
        verdict_.expect(at_work_ == 0 && stats.running == 0 && stats.waiting == 0,
                        "no work outlasts its callers");
        verdict_.expect(stats.requests == sent_, "each request is counted");
        for (const Pool<int>& pool : pools_) {
            const Stats counts = pool.stats();
            verdict_.expect(counts.lent == 0 && counts.waiting == 0,
                            "no lease is kept or asked for");
        }
    }

    void check() {
        verdict_.expect(at_work_ <= options_.max_leases, "no more batches run than max_leases");
        verdict_.expect(
            batcher_.stats().waiting <= std::max<std::ptrdiff_t>(options_.max_waiters, 1),
            "no more wait than max_waiters");
        if (rest_.reached()) check_at_rest();
        verdict_.pronounce();
    }

private:
    enum class Fate : unsigned char { none, answered, refused, failed, thrown };

    struct Ticket {
        std::chrono::steady_clock::time_point arrived = now();
        bool is_sent = false;
        bool has_ended = false;
        Fate fate = Fate::none;  // the first that the work has given it
    };

    /// A request that is used after its move, or after its batch, is no number at all.
    using Request = std::unique_ptr<std::size_t>;
    using Requests = Batch<Request, std::size_t>;

    Task<> call() {
        const std::size_t own = tickets_.size();
        Ticket& ticket = tickets_.emplace_back();
        const detail::OnExit ending([&ticket] { ticket.has_ended = true; });
        const Duration limit = one_in(2) ? forever : some_limit();
        const std::stop_token token = cancellations_.token();
        auto wait = batcher_.call(std::make_unique<std::size_t>(own))
                        .within(limit)
                        .cancel_on(token)
                        .cancel_on(stop_all_.get_token());
        try {
            const Result<std::size_t> reply = co_await wait;
            const bool has_left = (outcome(reply) == Errc::timed_out &&
                                   now() - ticket.arrived >= limit.to_chrono()) ||
                                  (outcome(reply) == Errc::cancelled &&
                                   (token.stop_requested() || stop_all_.stop_requested()));
            // A caller whose whole task is unwound never gets here, unless with its answer.
            verdict_.expect(has_left || is_due(ticket, reply),
                            "a caller gets what the work gave it");
            verdict_.expect(!reply || *reply == own, "a reply is its caller's own");
        } catch (const std::runtime_error&) {
            verdict_.expect(ticket.fate == Fate::thrown,
                            "only its own batch's exception reaches a caller");
        }
    }

    [[nodiscard]] bool is_due(const Ticket& ticket, const Result<std::size_t>& reply) const {
        const std::error_code error = outcome(reply);
        if (ticket.fate == Fate::answered) return error == success;
        if (ticket.fate == Fate::refused) return error == std::errc::invalid_argument;
        if (ticket.fate == Fate::failed) return error == std::errc::broken_pipe;
        if (ticket.is_sent) return ticket.fate == Fate::none && error == Errc::unanswered;
        return (error == Errc::closed && is_stopped_) ||
               (error == std::errc::connection_refused && opens_fail_) ||
               (error == Errc::overloaded && options_.max_waiters != unlimited) ||
               (error == Errc::timed_out && now() - ticket.arrived >= acquire_timeout_.to_chrono());
    }

    Task<Result<void>> work(Requests& batch) {
        ++at_work_;
        const detail::OnExit ending([this] { --at_work_; });
        verdict_.expect(batch.size() > 0 && std::ssize(batch) <= options_.max_size,
                        "a batch has 1 to max_size calls");
        std::vector<std::size_t> order;
        for (std::size_t i = 0; i < batch.size(); ++i, ++sent_) {
            const std::size_t number = *batch[i];
            verdict_.expect(number >= next_to_send_, "calls are sent once, oldest first");
            verdict_.expect(!tickets_[number].has_ended, "a caller who has left is not sent");
            next_to_send_ = number + 1;
            tickets_[number].is_sent = true;
            order.insert(order.begin() + choose(std::ssize(order) + 1), i);
        }
        const auto befall = [&](std::size_t i, Fate fate) {
            if (Ticket& ticket = tickets_[*batch[i]]; ticket.fate == Fate::none) ticket.fate = fate;
        };
        for (const std::size_t i : order) {
            if (is_slow_ || one_in(4)) co_await dawdle();
            if (one_in(60)) co_await hang(batch);
            if (one_in(20)) {
                const Fate fate = one_in(2) ? Fate::failed : Fate::thrown;
                for (const std::size_t each : order) befall(each, fate);
                if (fate == Fate::thrown) throw std::runtime_error("work");
                co_return fail(std::errc::broken_pipe);
            }
            // Not at all, once or twice.
            for (int times = one_in(10) ? 2 * choose(2) : 1; times > 0; --times) {
                const bool refuses = one_in(5);
                befall(i, refuses ? Fate::refused : Fate::answered);
                batch.answer(i, refuses ? Result<std::size_t>(fail(std::errc::invalid_argument))
                                        : *batch[i]);
            }
        }
        if (one_in(4)) co_await dawdle();
        co_return {};
    }

    /// Until it is cancelled, if it owes any request an answer.
    Task<> hang(Requests& batch) {
        bool owes = false;
        for (std::size_t i = 0; i < batch.size(); ++i)
            owes = owes || tickets_[*batch[i]].fate == Fate::none;
        if (!owes) co_return;
        ++hanging_;
        const detail::OnExit ending([this] { --hanging_; });
        co_await sleep(forever);
    }

    Task<> borrow() {
        const auto use = [](int&) { return dawdle(); };
        static_cast<void>(co_await pools_.front().with(use).within(20ms));
    }

    void stop() {
        is_stopped_ = true;
        for (const Pool<int>& pool : pools_) pool.stop();
    }

    /// An open takes up to 3 ms, and it takes 2 ms to see that the batches which run are slow.
    void check_at_rest() {
        const std::ptrdiff_t idle = pools_.front().idle_count();
        const bool could_go =
            pools_.size() == 1 && !opens_fail_ && idle > 0 && at_work_ < options_.max_leases;
        const bool is_held = could_go && batcher_.stats().waiting > 0;
        if (!is_held || sent_ != sent_when_held_) held_since_ = now();
        sent_when_held_ = is_held ? sent_ : -1;
        verdict_.expect(now() - held_since_ <= 2ms,
                        "no call waits for long beside an idle resource");
    }

    Task<Result<int>> open() const {
        co_await dawdle();
        if (opens_fail_ && one_in(2)) co_return fail(std::errc::connection_refused);
        co_return 0;
    }

    Batcher<Request, std::size_t> make_batcher() {
        for (const char* name : {"a", "b"}) {
            pools_.push_back(Pool<int>::of({.name = name,
                                            .maximum = 1 + choose(4),
                                            .acquire_timeout = acquire_timeout_,
                                            .backoff = 1ms,
                                            .max_backoff = 2ms},
                                           [this] { return open(); }));
            if (!is_balanced_) break;
        }
        const auto work = [this](int&, Requests& batch) { return this->work(batch); };
        if (!is_balanced_) return {pools_.front(), work, options_};
        const Balancer<int> balancer;
        for (const Pool<int>& pool : pools_) balancer.add(pool);
        return {balancer, work, options_};
    }

    static std::ptrdiff_t some_bound(int least) {
        return one_in(2) ? unlimited : least + choose(4);
    }

    const BatchOptions options_{some_bound(1), some_bound(1),
                                one_in(2) ? unlimited : some_bound(0)};
    const Duration acquire_timeout_ = one_in(4) ? some_time() : forever;
    const bool is_balanced_ = one_in(4);
    const bool is_slow_ = one_in(2);
    const bool opens_fail_ = one_in(4);
    Verdict verdict_;
    Rest rest_;
    Cancellations cancellations_;
    std::stop_source stop_all_;
    std::deque<Ticket> tickets_;
    std::size_t next_to_send_ = 0;
    std::ptrdiff_t sent_ = 0;
    std::ptrdiff_t sent_when_held_ = -1;
    std::chrono::steady_clock::time_point held_since_;
    int at_work_ = 0;
    int hanging_ = 0;
    bool is_stopped_ = false;
    std::vector<Pool<int>> pools_;
    const Batcher<Request, std::size_t> batcher_ = make_batcher();
};

TEST_CASE("a Batcher keeps every rule under random calls, work and events") {
    const auto runs = explore(seeds(), [](Simulator& simulator) {
        BatchTrial trial;
        judge(simulator, trial, trial.run());
    });
    CHECK(runs > 0);
}

}  // namespace lend::test::trials::batches
