#pragma once

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lend/io/stream/quiet_spell.hpp>
#include <lend/io/stream/stream.hpp>
#include <lend/postgres/libpq/waits.hpp>
#include <lend/postgres/session/answers.hpp>
#include <lend/postgres/session/parameters.hpp>
#include <optional>
#include <utility>

// Commands go out back to back, in libpq's pipeline mode. Those up to a Sync are a group: once one
// of them fails, the server skips the rest. That is what lets a statement follow a reset or a BEGIN
// without waiting to hear that it has succeeded.

namespace lend::detail::pq {

using Reply = pg::Result<Owned<PGresult>>;

/// Whether it is one of several rows that come one by one, or the start of a COPY.
[[nodiscard]] inline bool flows(const PGresult* result) noexcept {
    const ExecStatusType status = PQresultStatus(result);
    return status == PGRES_SINGLE_TUPLE || status == PGRES_COPY_IN || status == PGRES_COPY_OUT;
}

/// A libpq connection, and the answers that it has yet to read. For one thread at a time.
class Wire : Pinned {
public:
    /// For lend's own commands, which the last borrower's `statement_timeout` may cut short.
    static constexpr int most_tries = 8;

    explicit Wire(Owned<PGconn> connection) noexcept : connection_(std::move(connection)) {
        // libpq takes a server's last words to an idle client for a notice.
        PQsetNoticeReceiver(
            get(),
            [](void* self, const PGresult* notice) noexcept {
                if (ends_session(notice)) static_cast<Wire*>(self)->hear_last_words(notice);
            },
            this);
    }

    [[nodiscard]] PGconn* get() const noexcept { return connection_.get(); }

    /// As of the last answer, once all have been read.
    [[nodiscard]] PGTransactionStatusType status() const noexcept {
        return PQtransactionStatus(get());
    }

    /// One of those that the server reports. Empty if it has not.
    [[nodiscard]] std::string_view setting(const char* name) const noexcept {
        const char* const value = PQparameterStatus(get(), name);
        return value != nullptr ? value : "";
    }

    /// Changes whenever a setting may have. A server reports one only along with an answer.
    [[nodiscard]] std::uint64_t edition() noexcept { return is_exposed ? ++edition_ : edition_; }

    void queue(Part part, const char* sql, const Parameters& values = Parameters()) {
        arrays_.point_into(values);
        expect(part, [&] {
            return PQsendQueryParams(get(), sql, values.count(), arrays_.types.data(),
                                     arrays_.values.data(), arrays_.lengths.data(),
                                     arrays_.formats.data(), 0);
        });
    }

    void queue_prepare(Part part, const char* name, const char* sql, const Parameters& values) {
        arrays_.point_into(values);
        expect(part, [&] {
            return PQsendPrepare(get(), name, sql, values.count(), arrays_.types.data());
        });
    }

    void queue_prepared(Part part, const char* name, const Parameters& values) {
        arrays_.point_into(values);
        expect(part, [&] {
            return PQsendQueryPrepared(get(), name, values.count(), arrays_.values.data(),
                                       arrays_.lengths.data(), arrays_.formats.data(), 0);
        });
    }

    /// Sends any number of statements, which pipeline mode would refuse. It must be idle.
    void send_script(const char* sql) {
        expect(Part::alone, [&] { return PQsendQuery(get(), sql); });
        is_row_by_row_ =
            PQsetSingleRowMode(get()) != 0;  // so that its rows are dropped as they come
    }

    /// Sends a statement whose rows its sender reads from libpq itself, and then leaves the rest to
    /// `hear` and `exchange`. It must be idle. Whatever the sender leaves is dropped.
    void send_flowing(const char* sql, const Parameters& values) {
        queue(Part::alone, sql, values);
        is_row_by_row_ = PQsetSingleRowMode(get()) != 0;
        is_awaited_ = true;
    }

    /// The same for a COPY, as a simple query. Otherwise libpq would send two Syncs, and a server
    /// that fails before it reads any data would answer both.
    void send_copy(const char* sql) {
        send_script(sql);
        is_awaited_ = true;
    }

    /// Fails unless `sql` is one statement, and runs nothing.
    Task<Reply> parse(const char* sql) {
        queue_prepare(Part::statement, "", sql, Parameters());
        return reply_after(exchange());
    }

    void hear(Owned<PGresult> result) { record(Part::alone, std::move(result)); }

    /// Ends the group, if one is open, and sends what the socket will take.
    void sync() {
        if (is_open_) expect(Part::sync, [this] { return PQpipelineSync(get()); });
    }

    /// Ends a request that another is to follow. It goes out with the next `exchange`.
    void end_request() {
        if (!std::exchange(is_gathering_, true)) cork(1);
        is_awaited_ = true;
#ifdef LIBPQ_HAS_SEND_PIPELINE_SYNC
        expect(Part::boundary, [this] { return PQsendPipelineSync(get()); });
#else
        expect(Part::boundary, [this] { return PQpipelineSync(get()); });
#endif
    }

    /// Sends what the socket will take, and may read meanwhile. False if something is left.
    bool flush() noexcept {
        has_unsent_ = !is_lost() && PQflush(get()) > 0;
        return !has_unsent_;
    }

    /// Waits for the socket, and gives libpq what has come. It may end with nothing new.
    Task<> await_input() {
        // Some versions of libpq leave part of a large record inside the TLS library, where the
        // socket does not show it. So an encrypted connection is also read after a pause.
        const bool is_encrypted = PQsslInUse(get()) != 0 || PQgssEncInUse(get()) != 0;
        Result<void> ready;
        if (is_encrypted || has_unsent_) {
            // Read while writing, or a server that is stuck sending would never take the rest.
            const Until until = has_unsent_ ? Until::either : Until::readable;
            ready = co_await await_socket(PQsocket(get()), until, pause_);
        } else {
            ready = co_await readable(PQsocket(get()));
        }
        if (!ready && ready.error() != Errc::timed_out)
            co_return lose(Errors::lost(ready.error().message()));
        pause_ = ready ? std::chrono::milliseconds(1) : std::min(2 * pause_, longest_pause);
        if (PQconsumeInput(get()) == 0) lose_to_libpq();
        quiet_.begin();
    }

    /// After a call of libpq's has failed.
    void lose_to_libpq() { lose(Errors::lost(PQerrorMessage(get()))); }

    /// Ends the group. The task ends when all is answered up to the end of the oldest request, or
    /// the connection is lost.
    Task<> exchange() {
        sync();
        if (std::exchange(is_gathering_, false)) cork(0);
        is_awaited_ = true;
        return await_answers();
    }

    /// Runs one of lend's own statements, as the last of its group.
    Task<Reply> ask(const char* sql, const Parameters& values = Parameters()) {
        queue(Part::statement, sql, values);
        return reply_after(exchange());
    }

    /// The same for one that must succeed. If it does not, the connection is lost.
    Task<> insist(const char* sql) {
        for (int tries = 0; tries < most_tries; ++tries) {
            const Reply reply = co_await ask(sql);
            if (reply) co_return;
        }
        sever();
    }

    /// Reads what has arrived, with no wait. False if there is no end to it.
    bool take_in() {
        if (expected_.empty() && quiet_.lasts()) return true;
        for (int round = 0; round < 16; ++round) {
            if (is_lost() || answers_.is_whole) return true;
            if (nothing_to_read(PQsocket(get()))) return quiet_.begin(), true;
            consume_input();
        }
        return false;
    }

    [[nodiscard]] Answers take_answers() noexcept {
        answers_.is_whole = answers_.is_whole || is_idle();
        return std::exchange(answers_, {});
    }

    /// Hangs up. What the kernel has not sent never leaves, and nor does what libpq holds.
    void sever() noexcept {
        const sockaddr none{.sa_family = AF_UNSPEC, .sa_data = {}};
        static_cast<void>(::connect(PQsocket(get()), &none, sizeof none));
        ::shutdown(PQsocket(get()), SHUT_RDWR);
        is_lost_ = true;
    }

    /// Whether part of a statement has yet to leave this machine. The data of a COPY is no part of
    /// one: the server can be told to forget it.
    [[nodiscard]] bool is_half_sent() const noexcept {
        if (is_copying_in) return false;
        int held = 0;
        return has_unsent_ || (::ioctl(PQsocket(get()), SIOCOUTQNSD, &held) == 0 && held > 0);
    }

    /// Whether the oldest request has yet to be answered, for all that has been read.
    [[nodiscard]] bool awaits_server() {
        read_results();
        return !is_lost() && !is_idle() && !answers_.is_whole;
    }

    /// Only an exception can leave it so, and the next Sync would commit it.
    [[nodiscard]] bool has_unsynced_statement() const noexcept {
        return is_gathering_ || (is_open_ && !expected_.empty() && expected_.back() != Part::reset);
    }

    /// Whether the last group has no Sync yet.
    [[nodiscard]] bool is_open() const noexcept { return is_open_; }
    [[nodiscard]] bool is_idle() const noexcept { return !is_open_ && expected_.empty(); }
    /// Whether an exchange has begun and not ended.
    [[nodiscard]] bool is_awaited() const noexcept { return is_awaited_; }
    [[nodiscard]] bool is_lost() const noexcept {
        return is_lost_ || PQstatus(get()) != CONNECTION_OK;
    }

    /// Why it `is_lost`.
    [[nodiscard]] pg::Error loss() const {
        return loss_ ? *loss_ : Errors::lost("the connection is lost");
    }

    /// True if there were any.
    bool drop_notifications() noexcept {
        bool had_any = false;
        while (const Owned<void> notification{PQnotifies(get())}) had_any = true;
        return had_any;
    }

    /// Its user has had libpq's object, and may do anything with that at any time. Any thread.
    std::atomic<bool> is_exposed{false};
    bool is_copying_in = false;  // the server has begun the last command, a COPY from the client

private:
    static constexpr std::chrono::milliseconds longest_pause{512};

    /// Has the kernel gather small writes: before libpq 17, each Sync is one.
    void cork(int is_on) const noexcept {
        ::setsockopt(PQsocket(get()), IPPROTO_TCP, TCP_CORK, &is_on, sizeof is_on);
    }

    template <std::invocable Send>
    void expect(Part part, Send send) {
        if (is_lost()) return;
        expected_.push_back(part);
        is_open_ = part < Part::alone;
        is_copying_in = false;
        // libpq carries single-row mode over to the first command of a pipeline. Any call to send
        // outside one ends it, even this one, which it refuses.
        if (std::exchange(is_row_by_row_, false)) PQsendQuery(get(), nullptr);
        if ((part != Part::alone && PQenterPipelineMode(get()) == 0) || send() == 0)
            lose_to_libpq();
    }

    Task<Reply> reply_after(Task<> exchanging) {
        co_await std::move(exchanging);
        Answers answers = take_answers();
        if (is_lost()) co_return fail(loss());
        if (answers[Part::statement] != Fate::done) co_return fail(*answers.error);
        co_return std::move(answers.rows[0]);
    }

    Task<> await_answers() {
        for (pause_ = longest_pause;;) {
            flush();
            read_results();
            if (is_lost() || expected_.empty() || answers_.is_whole) break;
            co_await await_input();
        }
        is_awaited_ = answers_.is_whole;
    }

    void consume_input() {
        if (PQconsumeInput(get()) == 0) return lose_to_libpq();
        read_results();
    }

    void read_results() {
        // Asking whether libpq is busy also makes it parse notices and notifications.
        while (!answers_.is_whole && !is_lost() && PQisBusy(get()) == 0 && !expected_.empty()) {
            Owned<PGresult> result(PQgetResult(get()));
            const bool is_sync = expected_.front() >= Part::sync;
            // A command's results end with a null, and a Sync's with its own.
            if (result ? PQresultStatus(result.get()) == PGRES_PIPELINE_SYNC : !is_sync) {
                if (result && !is_sync) return lose(Errors::lost("its answers are out of step"));
                ++edition_;
                last_answered_ = expected_.front();
                expected_.pop_front();
                answers_.is_whole = last_answered_ == Part::boundary;
                if (last_answered_ == Part::prepare) answers_.prepares.push_back(last_fate_);
                // So that the user of `native_handle` finds an ordinary connection.
                if (is_idle()) PQexitPipelineMode(get());
            } else if (result && expected_.front() == Part::alone && flows(result.get())) {
                if (!drop_flow(PQresultStatus(result.get()))) return;
            } else if (result) {
                // A Sync commits, so its error is that of the command before it.
                record(is_sync ? last_answered_ : expected_.front(), std::move(result));
            }
        }
    }

    /// False if more of it is to come.
    [[nodiscard]] bool drop_flow(ExecStatusType status) {
        if (status == PGRES_SINGLE_TUPLE) return true;
        if (status == PGRES_COPY_IN) {
            if (PQputCopyEnd(get(), "only copy_in sends data, and only if its source ends well") !=
                1)
                lose_to_libpq();
            return flush(), true;
        }
        for (char* row = nullptr;; PQfreemem(row)) {
            const int size = PQgetCopyData(get(), &row, 1);
            if (size < -1) lose_to_libpq();
            if (size <= 0) return size < 0;
        }
    }

    void record(Part part, Owned<PGresult> result) {
        if (part == Part::alone) part = Part::statement;
        switch (PQresultStatus(result.get())) {
            case PGRES_PIPELINE_ABORTED:
                last_fate_ = Fate::skipped;
                if (answers_[part] != Fate::failed) answers_[part] = Fate::skipped;
                return;
            case PGRES_COPY_IN:
            case PGRES_COPY_OUT:
            case PGRES_COPY_BOTH:
                answers_[part] = Fate::failed;
                answers_.error = Errors::with_state(
                    "0A000", "a query cannot COPY to or from the client; use copy_out or copy_in");
                return sever();
            case PGRES_SINGLE_TUPLE:
                return lose(Errors::lost("libpq has stayed in single-row mode"));
            case PGRES_FATAL_ERROR:
            case PGRES_BAD_RESPONSE:
                // Neither libpq's own trouble nor a hang-up says what became of the command.
                if (ends_session(result.get())) return lose(Errors::reported(std::move(result)));
                if (field_of(result.get(), PG_DIAG_SQLSTATE).empty())
                    return lose(Errors::lost(PQresultErrorMessage(result.get())));
                answers_[part] = last_fate_ = Fate::failed;
                answers_.error = Errors::reported(std::move(result));
                return;
            default:
                // A statement is not done before its Sync has been answered too.
                answers_[part] = last_fate_ = Fate::done;
                if (part == Part::statement) answers_.rows.add(std::move(result));
        }
    }

    void hear_last_words(const PGresult* notice) noexcept try {
        is_lost_ = true;
        if (!loss_) loss_ = Errors::worded_as(notice);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `loss` has other words
    }

    void lose(pg::Error why) noexcept {
        if (!loss_) loss_ = std::move(why);
        sever();
    }

    Owned<PGconn> connection_;
    std::deque<Part> expected_;
    Part last_answered_ = Part::other;
    Fate last_fate_ = Fate::unanswered;
    Answers answers_;
    Arrays arrays_;
    std::optional<pg::Error> loss_;
    std::chrono::milliseconds pause_ = longest_pause;
    QuietSpell quiet_;
    std::uint64_t edition_ = 1;
    bool is_row_by_row_ = false;
    bool is_open_ = false;
    bool is_gathering_ = false;
    bool is_awaited_ = false;
    bool has_unsent_ = false;
    bool is_lost_ = false;
};

}  // namespace lend::detail::pq
