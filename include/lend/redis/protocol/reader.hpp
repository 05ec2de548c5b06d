#pragma once

#include <hiredis/read.h>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <lend/redis/reply.hpp>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace lend::detail::resp {

/// The longest string that Redis takes by default.
inline constexpr std::size_t largest_string = std::size_t{512} << 20;

/// Turns bytes into replies. hiredis parses them, and calls back for each value. So memory grows
/// with what has arrived, never with what a server announces.
class Reader : Pinned {
public:
    static constexpr std::size_t largest_reply = std::size_t{1} << 30;
    static constexpr std::size_t most_values = std::size_t{32} << 20;
    static constexpr std::size_t longest_line = std::size_t{1} << 20;
    static constexpr int deepest = 7;  // arrays in arrays, as in the oldest hiredis

    Reader() {
        functions_.createString = [](const redisReadTask* task, char* text,
                                     std::size_t size) noexcept {
            return self_of(task).add_string(*task, {text, size});
        };
        // The type of the size differs between versions of hiredis.
        functions_.createArray = [](const redisReadTask* task, auto size) {
            return self_of(task).add_array(*task, static_cast<std::size_t>(size));
        };
        functions_.createInteger = [](const redisReadTask* task, long long value) noexcept {
            return self_of(task).add(*task, [value](redis::Reply& reply) {
                reply.kind_ = Kind::text;
                reply.text_ = std::to_string(value);
            });
        };
        functions_.createNil = [](const redisReadTask* task) noexcept {
            return self_of(task).add(*task, [](redis::Reply&) {});
        };
        reader_.reset(redisReaderCreateWithFunctions(&functions_));
        if (!reader_) throw std::bad_alloc();
        reader_->privdata = this;
        reader_->maxbuf = std::size_t{256} << 10;
    }

    /// Call it only once `next` has nothing more to give.
    void feed(std::string_view bytes) noexcept {
        redisReaderFeed(reader_.get(), bytes.data(), bytes.size());
    }

    /// The next reply, or the server's error. Nothing if more must be fed, or there is a `fault`.
    [[nodiscard]] std::optional<redis::Result<redis::Reply>> next() {
        void* whole = nullptr;
        if (redisReaderGetReply(reader_.get(), &whole) != REDIS_OK) {
            note_fault(reader_->err == REDIS_ERR_OOM ? std::errc::not_enough_memory
                                                     : std::errc::bad_message,
                       reader_->errstr);
        } else if (whole == nullptr) {
            check_unfinished();
        } else if (values_ != announced_) {
            note_fault(std::errc::bad_message, "it has a type that RESP2 lacks");
        }
        if (whole == nullptr || fault_why_ != nullptr) return std::nullopt;
        values_ = bytes_ = 0;
        announced_ = 1;
        if (reply_.kind_ == Kind::error) return fail(Errors::reported(reply_.text_));
        return std::exchange(reply_, {});
    }

    /// Why no more can be read, if that is so.
    [[nodiscard]] std::optional<redis::Error> fault() const {
        if (fault_why_ == nullptr) return std::nullopt;
        const bool is_too_large = fault_code_ == Errc::too_large;
        return Errors::with_code(fault_code_, (is_too_large ? "the reply is past the limit of "
                                                            : "the reply is malformed: ") +
                                                  one_line(fault_why_));
    }

    /// An array, or else the first of its elements that is an error.
    [[nodiscard]] static redis::Result<redis::Reply> unless_it_holds_error(redis::Reply array) {
        const auto found = std::ranges::find(array.elements_, Kind::error, &redis::Reply::kind_);
        if (found != array.elements_.end()) return fail(Errors::reported(found->text_));
        return array;
    }

    [[nodiscard]] bool holds_bytes() const noexcept { return values_ > 0 || !unparsed().empty(); }

private:
    using Kind = redis::Reply::Kind;

    struct Free {
        void operator()(redisReader* reader) const noexcept { redisReaderFree(reader); }
    };

    [[nodiscard]] static Reader& self_of(const redisReadTask* task) noexcept {
        return *static_cast<Reader*>(task->privdata);
    }

    /// Only the innermost array grows, so those that hiredis still points to never move.
    template <std::invocable<redis::Reply&> Fill>
    [[nodiscard]] void* add(const redisReadTask& task, Fill fill) noexcept try {
        if (fault_why_ != nullptr) return nullptr;
        redis::Reply& reply =
            task.parent == nullptr
                ? reply_ = redis::Reply()
                : static_cast<redis::Reply*>(task.parent->obj)->elements_.emplace_back();
        fill(reply);
        ++values_;
        return &reply;
    } catch (const std::bad_alloc&) {
        return nullptr;
    }

    [[nodiscard]] void* add_string(const redisReadTask& task, std::string_view text) noexcept {
        const bool is_line = task.type == REDIS_REPLY_STATUS || task.type == REDIS_REPLY_ERROR;
        // hiredis has the two bytes that follow, and does not look at them.
        if (std::string_view(text.data() + text.size(), 2) != "\r\n")
            note_fault(std::errc::bad_message, "a string is longer than it says");
        if (!is_line && task.type != REDIS_REPLY_STRING)
            note_fault(std::errc::bad_message, "it has a type that RESP2 lacks");
        check_string(text.size());
        bytes_ += text.size();
        return add(task, [&](redis::Reply& reply) {
            reply.kind_ = task.type == REDIS_REPLY_ERROR ? Kind::error : Kind::text;
            reply.text_ = text;
        });
    }

    [[nodiscard]] void* add_array(const redisReadTask& task, std::size_t size) noexcept {
        int depth = 1;
        for (const redisReadTask* outer = task.parent; outer != nullptr; outer = outer->parent)
            ++depth;
        if (task.type != REDIS_REPLY_ARRAY)
            note_fault(std::errc::bad_message, "it has a type that RESP2 lacks");
        if (depth > deepest) note_fault(Errc::too_large, "7 nested arrays");
        if ((announced_ += size) > most_values) note_fault(Errc::too_large, "33,554,432 values");
        return add(task, [size](redis::Reply& reply) {
            reply.kind_ = Kind::array;
            reply.elements_.reserve(std::min<std::size_t>(size, 1024));
        });
    }

    /// hiredis waits for any amount. What it has not parsed is a line with no end yet, or the
    /// length of a string and the start of that.
    void check_unfinished() noexcept {
        const std::string_view rest = unparsed();
        const std::size_t end = rest.substr(0, 32).find("\r\n");
        if (end != rest.npos) {
            check_string(number_in<std::size_t>(rest.substr(0, end)).value_or(0));
        } else if (rest.size() > longest_line) {
            note_fault(Errc::too_large, "1 MiB for a line");
        }
    }

    void check_string(std::size_t size) noexcept {
        if (size > largest_string) note_fault(Errc::too_large, "512 MiB for a string");
        if (bytes_ + size > largest_reply) note_fault(Errc::too_large, "1 GiB");
    }

    [[nodiscard]] std::string_view unparsed() const noexcept {
        return {reader_->buf + reader_->pos, reader_->len - reader_->pos};
    }

    template <class Code>
    void note_fault(Code code, const char* why) noexcept {
        if (fault_why_ != nullptr) return;
        fault_code_ = make_error_code(code);
        fault_why_ = why;
    }

    redisReplyObjectFunctions functions_{};
    std::unique_ptr<redisReader, Free> reader_;
    redis::Reply reply_;  // the one that is being read, and its counts
    std::size_t values_ = 0;
    std::size_t announced_ = 1;
    std::size_t bytes_ = 0;
    std::error_code fault_code_;
    const char* fault_why_ = nullptr;
};

}  // namespace lend::detail::resp
