// Just enough HTTP for curl and Prometheus: one request on each connection. The examples share it.
#pragma once

#include <lend/lend.hpp>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <functional>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace http {

struct Response {
    Response(int its_status, std::string its_body)
        : status(its_status), body(std::move(its_body)) {}

    int status;
    std::string body;
};

class Request {
public:
    explicit Request(lend::Socket client) : client_(std::move(client)) {}

    lend::Task<lend::Result<void>> read_head() {
        LEND_CO_TRY(std::string line, co_await client_.read_line(8192));
        std::string target;
        std::istringstream(line) >> method >> target;
        std::istringstream parts(target);
        for (std::string part; std::getline(parts, part, '/');) {
            if (!part.empty()) path.push_back(std::move(part));
        }
        while (!line.empty()) {
            LEND_CO_TRY(line, co_await client_.read_line(8192));
            for (char& letter : line)
                letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
            if (line.starts_with("content-length:")) std::istringstream(line.substr(15)) >> unread_;
            is_sized = is_sized && !line.starts_with("transfer-encoding:");
            if (line == "expect: 100-continue")
                LEND_CO_TRY(co_await client_.write_all("HTTP/1.1 100 Continue\r\n\r\n"));
        }
        co_return {};
    }

    /// Whether it has this method and this path, in which a * stands for any one part.
    [[nodiscard]] bool is(std::string_view its_method,
                          std::initializer_list<std::string_view> parts) const {
        const auto fits = [](std::string_view part, std::string_view own) {
            return part == "*" || part == own;
        };
        return method == its_method && std::ranges::equal(parts, path, fits);
    }

    /// The next part of its body, which is empty at the end.
    lend::Task<lend::Result<std::string>> read_part() {
        LEND_CO_TRY(std::string part,
                    co_await client_.read_exact(std::min<std::size_t>(unread_, 65536)));
        unread_ -= part.size();
        co_return part;
    }

    /// Sends part of a body of any length, with the status 200.
    lend::Task<lend::Result<void>> write_part(std::string_view part) {
        std::ostringstream chunk;
        if (!std::exchange(is_chunked_, true))
            chunk << head(200) << "Transfer-Encoding: chunked\r\n\r\n";
        chunk << std::hex << part.size() << "\r\n" << part << "\r\n";
        return client_.write_all(chunk.str());
    }

    /// After `write_part`, an error leaves the body with no end, which its client notices.
    lend::Task<> finish(Response response) {
        if (is_chunked_ && response.status != 200) co_return;
        const std::string whole = head(response.status) +
                                  "Content-Length: " + std::to_string(response.body.size()) +
                                  "\r\n\r\n" + response.body;
        auto writing = is_chunked_ ? write_part("") : client_.write_all(whole);
        static_cast<void>(co_await writing);  // a client may leave
    }

    std::string method;
    std::vector<std::string> path;
    bool is_sized = true;  // its body, if it has one, comes with a Content-Length

private:
    static std::string head(int status) {
        return "HTTP/1.1 " + std::to_string(status) +
               " \r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: "
               "close\r\n";
    }

    lend::Socket client_;
    std::size_t unread_ = 0;
    bool is_chunked_ = false;
};

using Route = std::function<lend::Task<Response>(Request&)>;

inline lend::Task<> answer(lend::Socket client, const Route& route) {
    Request request(std::move(client));
    const lend::Result<void> read = co_await request.read_head().within(std::chrono::seconds(10));
    if (!read) co_return;
    Response response(411, "a body needs a Content-Length\n");
    if (request.is_sized) response = co_await route(request);
    co_await request.finish(std::move(response));
}

inline lend::Task<> accept_all(const std::string& hint, const Route& route, lend::Scope& requests) {
    lend::Listener listener = lend::listen("127.0.0.1", 0).value();
    std::cout << "try http://127.0.0.1:" << listener.port() << hint << "; Ctrl-C drains\n"
              << std::flush;
    for (;;) {
        auto client = co_await listener.accept();
        if (client) {
            requests.spawn(answer(std::move(*client), route).within(std::chrono::minutes(10)));
        } else {
            std::cerr << "accept: " << client.error().message() << '\n';
            co_await lend::sleep(
                std::chrono::milliseconds(100));  // out of descriptors, most likely
        }
    }
}

/// Serves on a free port of loopback. SIGINT or SIGTERM ends only the accepting, and the task ends
/// with the last request.
inline lend::Task<> serve(std::string hint, Route route) {
    co_await lend::scope([&](lend::Scope& requests) -> lend::Task<> {
        co_await lend::race(lend::stop_signal(), accept_all(hint, route, requests));
    });
}

}  // namespace http
