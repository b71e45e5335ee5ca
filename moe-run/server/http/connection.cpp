#include "moe-run/server/http/connection.h"

#include <fmt/format.h>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>

namespace moe::program::server {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;

namespace {

using Parser = http::request_parser<http::string_body>;

struct Objection {
    int status;
    const char* message;
};

/// To a header that a proxy before us could read otherwise than we do, and so take a body for the next request, or the
/// other way round (RFC 9112, sections 3.2 and 6). Beast itself refuses lengths that are malformed or differ.
std::optional<Objection> objection_to(const Parser& parser) {
    const auto& header = parser.get();
    const size_t codings = header.count(http::field::transfer_encoding);
    if (codings > 0 && (header.version() < 11 || header.count(http::field::content_length) > 0)) {
        return Objection{400, "Transfer-Encoding needs HTTP/1.1, and no Content-Length beside it"};
    }
    if (codings > 1 || (codings == 1 && !boost::beast::iequals(header[http::field::transfer_encoding], "chunked"))) {
        return Objection{parser.chunked() ? 501 : 400, "the only Transfer-Encoding that this server takes is chunked"};
    }
    if (header.count(http::field::host) > 1 || header.count(http::field::origin) > 1) {
        return Objection{400, "the request has more than one Host or Origin"};
    }
    const auto compression = header[http::field::content_encoding];
    if (!compression.empty() && !boost::beast::iequals(compression, "identity")) {
        return Objection{415, "this server takes no Content-Encoding; send the body uncompressed"};
    }
    return std::nullopt;
}

HttpRequest request_of(const Parser::value_type& header, bool is_on_loopback) {
    const std::string target(header.target());
    const bool has_origin = header.count(http::field::origin) > 0;
    return {.method = std::string(header.method_string()),
            .path = target.substr(0, target.find('?')),
            .query = target.substr(std::min(target.find('?'), target.size() - 1) + 1),
            .host = std::string(header[http::field::host]),
            .origin = has_origin ? std::optional(std::string(header[http::field::origin])) : std::nullopt,
            .authorization = std::string(header[http::field::authorization]),
            .api_key = std::string(header["X-Api-Key"]),
            .wanted_headers = std::string(header[http::field::access_control_request_headers]),
            .is_on_loopback = is_on_loopback,
            .body = {}};
}

size_t lane_of(size_t body_bytes) {
    const auto has_room = [&](const Lane& lane) { return body_bytes <= lane.largest_body_bytes; };
    return std::find_if(lanes.begin(), lanes.end() - 1, has_room) - lanes.begin();
}

}  // namespace

/// Takes one request at a time: header, body, the handler's work, and the response.
class Connection : public std::enable_shared_from_this<Connection> {
public:
    Connection(Socket socket, Site& site) : socket_(std::move(socket)), site_(site) { ++site_.connections; }
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection() {
        settle();
        --site_.connections;
    }

    void start() {
        if (site_.connections > max_connections) {
            refuse(503, fmt::format("the server has {} connections, which is its limit", max_connections));
        } else {
            read_header();
        }
    }

    /// Runs `work(connection)` on the connections' thread, which takes the reference over.
    template <class Work>
    static void post(std::shared_ptr<Connection> connection, Work work) {
        const auto executor = connection->executor_;
        asio::post(executor, [self = std::move(connection), work = std::move(work)]() mutable { work(*self); });
    }

    bool is_closed() const { return is_closed_; }

    void keep_alive(std::string content_type, std::string filler) {
        hold(0);  // The handler has done with the body.
        stream_type_ = std::move(content_type);
        filler_ = std::move(filler);
        await_heartbeat();
        if (!std::exchange(is_watching_, true)) {
            socket_.async_receive(asio::buffer(&peeked_, 1), Socket::message_peek, then(&Connection::on_peek));
        }
    }

    void send(std::string_view text) {
        if (!std::exchange(is_streaming_, true)) {
            write_header({200, {}, stream_type_, {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}},
                         takes_chunks_ ? "Transfer-Encoding: chunked\r\n" : "");
        }
        if (outbox_.size() > max_unsent_bytes) {
            close();
        } else if (!text.empty()) {
            outbox_ += takes_chunks_ ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : std::string(text);
        }
        await_heartbeat();
        flush();
    }

    void finish(const HttpResponse& response) {
        if (is_streaming_) {
            send(response.body);
            wants_more_ = wants_more_ && response.status == 200;
            outbox_ += takes_chunks_ && response.status == 200 ? "0\r\n\r\n" : "";
        } else {
            write_header(response, fmt::format("Content-Length: {}\r\n", response.body.size()));
            outbox_ += is_head_ ? "" : response.body;
        }
        is_finished_ = true;
        disarm(heartbeat_);
        flush();
    }

    void close() {
        is_closed_ = true;
        ErrorCode ignored;
        if (is_streaming_ && !takes_chunks_ && !is_finished_) {
            socket_.set_option(Socket::linger(true, 0), ignored);  // A reset, since an orderly end would mean "whole".
        }
        socket_.close(ignored);
    }

private:
    using Step = void (Connection::*)(ErrorCode);

    /// One type for all completions keeps the templates of Asio and Beast few.
    struct Then {
        std::shared_ptr<Connection> self;
        Step step;

        void operator()(ErrorCode error, size_t /*bytes*/) const {
            try {
                (*self.*step)(error);
            } catch (const std::exception&) {
                self->close();
            }
        }
    };

    Then then(Step step) { return {shared_from_this(), step}; }

    void arm(asio::steady_timer& timer, std::chrono::seconds delay, void (Connection::*action)()) {
        timer.expires_after(delay);
        timer.async_wait([weak = weak_from_this(), &timer, action](ErrorCode error) {
            const std::shared_ptr<Connection> self = weak.lock();
            if (self && !error && timer.expiry() <= std::chrono::steady_clock::now()) {
                (*self.*action)();
            }
        });
    }

    static void disarm(asio::steady_timer& timer) { timer.expires_at(std::chrono::steady_clock::time_point::max()); }

    void read_header() {
        is_streaming_ = is_finished_ = is_head_ = false;
        common_headers_.clear();
        request_ = {};
        parser_ = std::make_unique<Parser>();
        parser_->on_chunk_header(check_chunk_);
        parser_->header_limit(max_header_bytes);
        parser_->body_limit(max_body_bytes);
        arm(read_deadline_, site_.options.timeout, &Connection::close);
        http::async_read_header(socket_, inbox_, *parser_, then(&Connection::on_header));
    }

    void on_header(ErrorCode error) {
        if (error) {
            on_read_error(error);
            return;
        }
        const auto& message = parser_->get();
        request_ = request_of(message, site_.is_on_loopback);
        common_headers_ = site_.handler.common_headers(request_);
        is_head_ = message.method() == http::verb::head;
        takes_chunks_ = message.version() >= 11;
        wants_more_ = message.keep_alive() && takes_chunks_;
        const size_t body_bytes = parser_->content_length().value_or(0);
        if (const std::optional<Objection> objection = objection_to(*parser_)) {
            refuse(objection->status, objection->message);
        } else if (body_bytes > max_body_bytes) {  // Beast 1.74 overlooks this when it reads a header alone.
            on_read_error(http::error::body_limit);
        } else if (const std::optional<HttpResponse> response = site_.handler.screen(request_)) {
            wants_more_ = wants_more_ && parser_->is_done();
            disarm(read_deadline_);
            finish(*response);
        } else {
            read_body(body_bytes);
        }
    }

    /// Counts the body against its lane's budget, in place of what was counted before, if there is room.
    bool hold(size_t body_bytes) {
        site_.held_body_bytes[lane_of(held_bytes_)] -= held_bytes_;
        size_t& lane_bytes = site_.held_body_bytes[lane_of(body_bytes)];
        held_bytes_ = lane_bytes + body_bytes <= max_lane_bytes ? body_bytes : 0;
        lane_bytes += held_bytes_;
        return held_bytes_ == body_bytes;
    }

    /// Beast lets a line break pass within quotes, where a proxy might take it for the end of the line.
    void check_chunk(uint64_t size_bytes, boost::beast::string_view extensions, ErrorCode& error) {
        if (extensions.find('\n') != boost::beast::string_view::npos) {
            error = http::error::bad_chunk_extension;
        } else if (!hold(held_bytes_ + size_bytes)) {
            error = asio::error::no_buffer_space;
        }
    }

    void read_body(size_t body_bytes) {
        if (!hold(body_bytes)) {
            on_read_error(asio::error::no_buffer_space);
            return;
        }
        // Beast reads no more at a time than the buffer has room for, which at first is 512 bytes.
        inbox_.reserve(parser_->chunked() ? max_header_bytes : std::min(body_bytes, max_header_bytes));
        if (takes_chunks_ && boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
            outbox_ += "HTTP/1.1 100 Continue\r\n\r\n";
            flush();
        }
        arm(read_deadline_, site_.options.timeout, &Connection::close);
        http::async_read(socket_, inbox_, *parser_, then(&Connection::on_body));
    }

    void on_body(ErrorCode error) {
        if (error) {
            on_read_error(error);
            return;
        }
        disarm(read_deadline_);
        request_.body = std::move(parser_->get().body());
        is_owed_ = true;
        ++site_.responses_owed;
        site_.offload(lane_of(held_bytes_), [&handler = site_.handler, request = std::exchange(request_, {}),
                                             exchange = std::make_shared<Exchange>(shared_from_this())] {
            handler.handle(request, exchange);
        });
    }

    void on_read_error(ErrorCode error) {
        const bool is_malformed = error.category() == make_error_code(http::error::bad_method).category() &&
                                  error != http::error::end_of_stream && error != http::error::partial_message;
        if (error == http::error::body_limit) {
            refuse(413, fmt::format("the request's body has more than {}", format_bytes(max_body_bytes)));
        } else if (error == http::error::header_limit || error == http::error::buffer_overflow) {
            refuse(431, fmt::format("the request's header has more than {}", format_bytes(max_header_bytes)));
        } else if (error == asio::error::no_buffer_space) {
            refuse(429, "the server holds too many large requests; try again later");
        } else if (is_malformed) {
            refuse(400, fmt::format("the request is not HTTP/1.1: {}", error.message()));
        } else {
            close();
        }
    }

    void refuse(int status, std::string_view message) {
        wants_more_ = false;
        finish(site_.handler.refusal(request_, status, message));
    }

    /// A byte is the client's next request. Its leaving will then show when a write fails.
    void on_peek(ErrorCode error) {
        is_watching_ = false;
        if (error) {
            close();
        }
    }

    void await_heartbeat() { arm(heartbeat_, site_.options.heartbeat, &Connection::send_filler); }

    /// It settles the status as 200, after which only a missing last chunk can tell of a failure.
    void send_filler() {
        if (is_streaming_ || takes_chunks_) {
            send(filler_);
        }
    }

    void write_header(const HttpResponse& response, std::string_view framing) {
        outbox_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}{}", response.status,
                               std::string(http::obsolete_reason(http::int_to_status(response.status))),
                               response.content_type, framing, wants_more_ ? "" : "Connection: close\r\n");
        for (const HttpHeaders& headers : {response.headers, common_headers_}) {
            for (const auto& [name, value] : headers) {
                outbox_ += fmt::format("{}: {}\r\n", name, value);
            }
        }
        outbox_ += "\r\n";
    }

    void flush() {
        if (is_closed_) {
            outbox_.clear();
        } else if (in_flight_.empty() && !outbox_.empty()) {
            in_flight_ = std::exchange(outbox_, {});
            arm(write_deadline_, site_.options.timeout, &Connection::close);
            asio::async_write(socket_, asio::buffer(in_flight_), then(&Connection::on_written));
        } else if (in_flight_.empty() && is_finished_) {
            settle();
            wants_more_ ? read_header() : linger();
        }
    }

    void on_written(ErrorCode error) {
        disarm(write_deadline_);
        in_flight_ = std::string();
        error ? close() : flush();
    }

    void settle() {
        hold(0);
        site_.responses_owed -= std::exchange(is_owed_, false) ? 1 : 0;
    }

    /// Closing with input unread would reset the connection, and the client might lose the response.
    void linger() {
        ErrorCode error;
        socket_.shutdown(Socket::shutdown_send, error);
        arm(read_deadline_, std::chrono::seconds(5), &Connection::close);
        discard_input(error);
    }

    void discard_input(ErrorCode error) {
        if (error) {
            close();
            return;
        }
        inbox_.clear();
        socket_.async_read_some(inbox_.prepare(max_header_bytes), then(&Connection::discard_input));
    }

    Socket socket_;
    Site& site_;
    const Socket::executor_type executor_ = socket_.get_executor();
    asio::steady_timer read_deadline_{executor_}, write_deadline_{executor_}, heartbeat_{executor_};
    std::atomic<bool> is_closed_ = false;

    boost::beast::flat_buffer inbox_{2 * max_header_bytes};
    std::function<void(uint64_t, boost::beast::string_view, ErrorCode&)> check_chunk_ =
        std::bind_front(&Connection::check_chunk, this);
    std::unique_ptr<Parser> parser_;
    HttpRequest request_;
    HttpHeaders common_headers_;
    size_t held_bytes_ = 0;
    bool is_head_ = false;
    bool takes_chunks_ = false;
    bool wants_more_ = false;  ///< requests, after this one
    bool is_watching_ = false;
    char peeked_ = 0;

    std::string outbox_, in_flight_;
    std::string stream_type_, filler_;
    bool is_owed_ = false;
    bool is_streaming_ = false;
    bool is_finished_ = false;
};

void open_connection(Socket socket, Site& site) {
    std::make_shared<Connection>(std::move(socket), site)->start();
}

Exchange::~Exchange() {
    Connection::post(std::move(connection_), [is_finished = is_finished_](Connection& connection) {
        if (!is_finished) {
            connection.close();
        }
    });
}

void Exchange::keep_alive(std::string content_type, std::string filler) {
    Connection::post(connection_, [type = std::move(content_type), text = std::move(filler)](Connection& connection) {
        connection.keep_alive(type, text);
    });
}

void Exchange::send(std::string text) {
    Connection::post(connection_, [part = std::move(text)](Connection& connection) { connection.send(part); });
}

void Exchange::finish(HttpResponse response) {
    if (!std::exchange(is_finished_, true)) {
        Connection::post(connection_,
                         [last = std::move(response)](Connection& connection) { connection.finish(last); });
    }
}

bool Exchange::is_abandoned() const {
    return connection_->is_closed();
}

}  // namespace moe::program::server
