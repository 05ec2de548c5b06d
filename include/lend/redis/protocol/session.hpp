#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <lend/base/support/on_exit.hpp>
#include <lend/io/stream/dial.hpp>
#include <lend/pool/batch.hpp>
#include <lend/redis/protocol/effects.hpp>
#include <lend/task/all.hpp>
#include <lend/task/chain/effect.hpp>
#include <lend/task/sleep.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lend::detail::resp {

using Answer = redis::Result<redis::Reply>;
using PipelinedBatch = Batch<Command, redis::Reply, redis::Error>;

/// One connection, and what lend knows of its state on the server. Replies come in the order of
/// their commands and have no other name. So once one is left unread, the session is over.
class Session : Pinned {
    /// The commands of one caller, with the calls of a `Batch`.
    struct Own {
        using Commands = std::span<const redis::Result<Command>>;

        [[nodiscard]] std::size_t size() const noexcept { return commands.size(); }
        const Command& operator[](std::size_t index) const noexcept { return *commands[index]; }

        void answer(std::size_t index, Answer its) {
            const Effect effect = effect_of(*commands[index]);
            session.note(effect, its.has_value());
            // EXEC succeeds though one of its commands has failed.
            if (its && effect == Effect::ends_multi)
                its = Reader::unless_it_holds_error(std::move(*its));
            if (its) replies[index] = std::move(*its);
            if (!its && !error) error = std::move(its).error();
        }

        Session& session;
        Commands commands;
        std::span<redis::Reply> replies;
        std::optional<redis::Error> error{};
    };

public:
    using Self = std::shared_ptr<Session>;

    explicit Session(AnyStream stream) : stream_(std::move(stream)) {}

    /// Sends the commands back to back, and gives `Replies`: one, or a vector. An error is the
    /// first that the server has given.
    template <class Replies, std::convertible_to<Own::Commands> Commands>
    static Task<redis::Result<Replies>> run(Self self, Commands commands) {
        for (const redis::Result<Command>& command : commands) {
            if (!command) co_return fail(command.error());
            const Effect effect = effect_of(*command);
            if (effect == Effect::unreadable ||
                (effect == Effect::takes_over && commands.size() > 1)) {
                co_return fail(redis::Error("lend cannot read the replies that would follow this " +
                                            name_of(*command)));
            }
        }
        const Turn turn(self.get());
        if (!turn) co_return fail(turn.refusal());
        Chain* const chain = co_await ThisChain();
        chain->note_effect(self->work_effect_ = "command");

        Replies replies;
        Own own{*self, commands, room_for(replies, commands.size())};
        if (!commands.empty()) co_await self->exchange(own);
        chain->note_effect(self->work_effect_ = "work");
        if (self->unanswered_ > 0) co_return fail(Errors::unknown("command", *self->end_));
        if (own.error) co_return fail(std::move(*own.error));
        co_return replies;
    }

    /// Runs the commands of a pipeline. It fails only if the connection does.
    static Task<redis::Result<void>> run_pipelined(Self self, PipelinedBatch& batch) {
        const Turn turn(self.get());
        if (!turn) co_return fail(turn.refusal());
        co_await self->exchange(batch);
        if (self->unanswered_ > 0) co_return fail(Errors::unknown("command", *self->end_));
        co_return {};
    }

    [[nodiscard]] bool is_clean() const noexcept {
        return !is_busy_ && !end_ && unanswered_ == 0 && !is_in_multi_ && !is_watching_ &&
               !is_altered_ && stream_->is_clean();
    }

    /// What has been set so far is each borrower's start.
    void enter_pool() noexcept { is_altered_ = false; }

    // For `with`.
    void begin_work() noexcept { work_effect_ = nullptr; }
    [[nodiscard]] const char* end_work() const noexcept { return work_effect_; }

private:
    /// Any socket's buffer takes this much, and a write of it costs about as much as its copy.
    static constexpr std::size_t gathered = std::size_t{16} << 10;

    /// A task's sole use of the session, if it could get that and the session goes on.
    class Turn : Pinned {
    public:
        explicit Turn(Session* session) noexcept
            : session_(session),
              is_held_(session != nullptr && !session->is_busy_.exchange(true)) {}

        ~Turn() {
            if (is_held_) session_->is_busy_.store(false, std::memory_order_release);
        }

        explicit operator bool() const noexcept {
            return is_held_ && !session_->end_ && session_->unanswered_ == 0;
        }

        [[nodiscard]] redis::Error refusal() const {
            if (session_ == nullptr) return redis::Error("the connection was moved from");
            if (!is_held_) return redis::Error("the connection is busy with another command");
            return Errors::lost(
                session_->end_.value_or(redis::Error("an earlier command was cancelled")));
        }

    private:
        Session* session_;
        bool is_held_;
    };

    static std::span<redis::Reply> room_for(redis::Reply& reply, std::size_t) noexcept {
        return {&reply, 1};
    }

    static std::span<redis::Reply> room_for(std::vector<redis::Reply>& replies, std::size_t count) {
        replies.resize(count);
        return replies;
    }

    /// It leaves some `unanswered_` only with a reason in `end_`.
    template <class Commands>
    Task<> exchange(Commands& commands) {
        unanswered_ = commands.size();
        std::size_t next = gather(commands, 0);
        if (next < commands.size()) {
            // Read while writing, or a server that is stuck sending would never take the rest.
            co_await race(send_rest(commands, next), receive(commands));
        } else if (const Result<void> sent = co_await stream_->write_all(output_); sent) {
            co_await receive(commands);
        } else {
            end_for(sent.error());
        }
    }

    /// Fills the output from command `next` on. Gives the first that does not fit.
    template <class Commands>
    [[nodiscard]] std::size_t gather(const Commands& commands, std::size_t next) {
        output_.clear();
        for (; next < commands.size(); ++next) {
            const std::string_view bytes = commands[next].bytes();
            if (output_.size() + bytes.size() > gathered) break;
            output_ += bytes;
        }
        return next;
    }

    /// It ends only if it fails, since the replies have yet to come.
    template <class Commands>
    Task<> send_rest(const Commands& commands, std::size_t next) {
        for (; !output_.empty() || next < commands.size(); next = gather(commands, next)) {
            const std::string_view bytes = output_.empty() ? commands[next++].bytes() : output_;
            const Result<void> sent = co_await stream_->write_all(bytes);
            if (!sent) co_return end_for(sent.error());
        }
        co_await sleep(forever);
    }

    template <class Commands>
    Task<> receive(Commands& commands) {
        while (unanswered_ > 0) {
            const Result<std::size_t> count = co_await stream_->read_some(input_);
            if (!count) co_return end_for(count.error());
            if (*count == 0) co_return end_for(Errc::end_of_stream);
            reader_.feed({input_.data(), *count});
            while (unanswered_ > 0) {
                std::optional<Answer> answer = reader_.next();
                if (!answer) break;
                // After a failover, a new connection may reach the new primary.
                if (!*answer && answer->error().message().starts_with("READONLY"))
                    is_altered_ = true;
                commands.answer(commands.size() - unanswered_, std::move(*answer));
                --unanswered_;
            }
            if (std::optional<redis::Error> fault = reader_.fault()) {
                end_ = std::move(fault);
                co_return;
            }
        }
        if (reader_.holds_bytes() && !end_)
            end_.emplace("the server has sent what nobody asked for");
    }

    void end_for(std::error_code code) {
        end_ = Errors::with_code(
            code, code == Errc::end_of_stream ? "the server has hung up" : code.message());
    }

    void note(Effect effect, bool has_succeeded) {
        // Inside a MULTI it is only queued, and the server refuses a WATCH or another MULTI.
        if (effect == Effect::begins_multi && has_succeeded) is_in_multi_ = true;
        if (effect == Effect::watches && has_succeeded) is_watching_ = true;
        if (effect == Effect::unwatches && has_succeeded && !is_in_multi_) is_watching_ = false;
        if (effect == Effect::ends_multi && is_in_multi_) {
            // An EXEC that is refused discards the transaction, unless the user may not run it.
            is_in_multi_ = is_watching_ = false;
            is_altered_ = is_altered_ || !has_succeeded;
        }
        if (effect == Effect::alters) is_altered_ = true;
        if (effect == Effect::takes_over && has_succeeded)
            end_.emplace("it has subscribed, monitored or quit, and lend reads no pushed messages");
    }

    const AnyStream stream_;
    Reader reader_;
    std::string output_;
    std::array<char, std::size_t{32} << 10> input_;
    std::size_t unanswered_ = 0;
    std::optional<redis::Error> end_;  // why no command can follow
    std::atomic<const char*> work_effect_{nullptr};
    std::atomic<bool> is_busy_{false};  // guards all else
    bool is_in_multi_ = false;
    bool is_watching_ = false;
    bool is_altered_ = false;
};

}  // namespace lend::detail::resp
