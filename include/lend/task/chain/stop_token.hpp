#pragma once

#include <concepts>
#include <memory>
#include <stop_token>
#include <utility>

namespace lend::detail {

struct RequestStop {
    void operator()() const noexcept { std::stop_source(source).request_stop(); }

    std::stop_source source;
};

/// Another library's token with the standard's interface, such as an `inplace_stop_token`.
template <class Token>
concept OtherStopToken = !std::same_as<Token, std::stop_token> && requires(const Token& token) {
    { token.stop_requested() } -> std::convertible_to<bool>;
    typename Token::template callback_type<RequestStop>;
};

/// Any stop token, as a standard one. Another kind is followed until the last copy of this is gone.
class StopToken {
public:
    StopToken() = default;
    StopToken(std::stop_token token) noexcept : token_(std::move(token)) {}

    template <OtherStopToken Token>
    explicit StopToken(Token token) {
        const std::stop_source source;
        token_ = source.get_token();
        using Callback = typename Token::template callback_type<RequestStop>;
        callback_ = std::make_shared<Callback>(std::move(token), RequestStop{source});
    }

    [[nodiscard]] const std::stop_token& standard() const noexcept { return token_; }

    /// Lets go of the other kind of token, whose source need not outlive the wait.
    void stop_following() noexcept { callback_ = nullptr; }

private:
    std::stop_token token_;
    std::shared_ptr<void> callback_;
};

}  // namespace lend::detail
