#pragma once

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <deque>
#include <lend/io/stream/stream.hpp>
#include <lend/postgres/libpq/waits.hpp>
#include <lend/postgres/session/parameters.hpp>
#include <optional>
#include <utility>

// Commands go out back to back, in libpq's pipeline mode. Those up to a Sync are a group: once one
// of them fails, the server skips the rest. That is what lets a statement follow a reset or a BEGIN
// without waiting to hear that it has succeeded.

namespace lend::detail::pq {

using Reply = pg::Result<Owned<PGresult>>;

/// What a command is sent for. Of a reset's commands only the last is the `reset`.
enum class Part : unsigned char { other, reset, begin, prepare, statement, sync };

enum class Fate : unsigned char { unanswered, done, failed, skipped };

/// What the server has said since it was last asked.
struct Answers {
    /// Of the latest command that was sent as `part`.
    [[nodiscard]] Fate& operator[](Part part) noexcept {
        return fates[static_cast<std::size_t>(part)];
    }

    std::array<Fate, static_cast<std::size_t>(Part::sync) + 1> fates{};
    Owned<PGresult> rows;            // the statement's
    std::optional<pg::Error> error;  // the latest
};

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

    void queue(Part part, const char* sql, const Parameters& values = Parameters()) {
        expect(part, [&] {
            return PQsendQueryParams(get(), sql, values.count(), values.types(),
                                     values.values().data(), values.lengths(), values.formats(), 0);
        });
    }

    void queue_prepare(Part part, const char* name, const char* sql, const Parameters& values) {
        expect(part,
               [&] { return PQsendPrepare(get(), name, sql, values.count(), values.types()); });
    }

    void queue_prepared(Part part, const char* name, const Parameters& values) {
        expect(part, [&] {
            return PQsendQueryPrepared(get(), name, values.count(), values.values().data(),
                                       values.lengths(), values.formats(), 0);
        });
    }

    /// Ends the group, if one is open, and sends what the socket will take.
    void sync() {
        if (is_open_) expect(Part::sync, [this] { return PQpipelineSync(get()); });
    }

    /// Sends what the socket will take. False if something is left.
    bool flush() noexcept { return PQflush(get()) <= 0; }

    /// Ends the group. The task ends when all is answered, or the connection is lost.
    Task<> exchange() {
        sync();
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
        for (int round = 0; round < 16; ++round) {
            if (is_lost() || nothing_to_read(PQsocket(get()))) return true;
            consume_input();
        }
        return false;
    }

    [[nodiscard]] Answers take_answers() noexcept { return std::exchange(answers_, {}); }

    /// Hangs up. What the kernel has not sent never leaves, and nor does what libpq holds.
    void sever() noexcept {
        const sockaddr none{.sa_family = AF_UNSPEC, .sa_data = {}};
        static_cast<void>(::connect(PQsocket(get()), &none, sizeof none));
        ::shutdown(PQsocket(get()), SHUT_RDWR);
        is_lost_ = true;
    }

    /// Whether part of what was queued has yet to leave this machine.
    [[nodiscard]] bool is_half_sent() const noexcept {
        int held = 0;
        return has_unsent_ || (::ioctl(PQsocket(get()), SIOCOUTQNSD, &held) == 0 && held > 0);
    }

    /// Only an exception can leave it so, and the next Sync would commit it.
    [[nodiscard]] bool has_unsynced_statement() const noexcept {
        return is_open_ && !expected_.empty() && expected_.back() != Part::reset;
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

private:
    static constexpr std::chrono::milliseconds longest_pause{512};

    template <std::invocable Send>
    void expect(Part part, Send send) {
        if (is_lost()) return;
        expected_.push_back(part);
        is_open_ = part != Part::sync;
        if (PQenterPipelineMode(get()) == 0 || send() == 0) lose(Errors::lost(libpqs_words()));
    }

    Task<Reply> reply_after(Task<> exchanging) {
        co_await std::move(exchanging);
        Answers answers = take_answers();
        if (is_lost()) co_return fail(loss());
        if (answers[Part::statement] != Fate::done) co_return fail(*answers.error);
        co_return std::move(answers.rows);
    }

    Task<> await_answers() {
        // Some versions of libpq leave part of a large record inside the TLS library, where the
        // socket does not show it. So an encrypted connection is also read after a pause.
        const bool is_encrypted = PQsslInUse(get()) != 0 || PQgssEncInUse(get()) != 0;
        for (auto pause = longest_pause;;) {
            has_unsent_ = !is_lost() && !flush();
            read_results();
            if (is_lost() || expected_.empty()) break;
            // Read while writing, or a server that is stuck sending would never take the rest.
            const auto ready = co_await await_socket(PQsocket(get()),
                                                     has_unsent_ ? Until::either : Until::readable,
                                                     is_encrypted ? Duration(pause) : forever);
            if (!ready && ready.error() != Errc::timed_out) {
                lose(Errors::lost(ready.error().message()));
                break;
            }
            pause = ready ? std::chrono::milliseconds(1) : std::min(2 * pause, longest_pause);
            consume_input();
        }
        is_awaited_ = false;
    }

    void consume_input() {
        if (PQconsumeInput(get()) == 0) return lose(Errors::lost(libpqs_words()));
        read_results();
    }

    void read_results() {
        // Asking whether libpq is busy also makes it parse notices and notifications.
        while (!is_lost() && PQisBusy(get()) == 0 && !expected_.empty()) {
            Owned<PGresult> result(PQgetResult(get()));
            const bool is_sync = expected_.front() == Part::sync;
            // A command's results end with a null, and a Sync's with its own.
            if (result ? PQresultStatus(result.get()) == PGRES_PIPELINE_SYNC : !is_sync) {
                assert(is_sync == (result != nullptr));
                last_answered_ = expected_.front();
                expected_.pop_front();
                // So that the user of `native_handle` finds an ordinary connection.
                if (is_idle()) PQexitPipelineMode(get());
            } else if (result) {
                // A Sync commits, so its error is that of the command before it.
                record(is_sync ? last_answered_ : expected_.front(), std::move(result));
            }
        }
    }

    void record(Part part, Owned<PGresult> result) {
        switch (PQresultStatus(result.get())) {
            case PGRES_PIPELINE_ABORTED:
                answers_[part] = Fate::skipped;
                return;
            case PGRES_COPY_IN:
            case PGRES_COPY_OUT:
            case PGRES_COPY_BOTH:
                answers_[part] = Fate::failed;
                answers_.error =
                    Errors::with_state("0A000", "COPY to or from the client is not supported");
                return sever();
            case PGRES_FATAL_ERROR:
            case PGRES_BAD_RESPONSE:
                // Neither libpq's own trouble nor a hang-up says what became of the command.
                if (ends_session(result.get())) return lose(Errors::reported(std::move(result)));
                if (field_of(result.get(), PG_DIAG_SQLSTATE).empty())
                    return lose(Errors::lost(PQresultErrorMessage(result.get())));
                answers_[part] = Fate::failed;
                answers_.error = Errors::reported(std::move(result));
                return;
            default:
                // A statement is not done before its Sync has been answered too.
                answers_[part] = Fate::done;
                if (part == Part::statement) answers_.rows = std::move(result);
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

    [[nodiscard]] const char* libpqs_words() const noexcept { return PQerrorMessage(get()); }

    Owned<PGconn> connection_;
    std::deque<Part> expected_;
    Part last_answered_ = Part::other;
    Answers answers_;
    std::optional<pg::Error> loss_;
    bool is_open_ = false;
    bool is_awaited_ = false;
    bool has_unsent_ = false;
    bool is_lost_ = false;
};

}  // namespace lend::detail::pq
