#include "moe-run/server/http/connection.h"

// The header above must come before Asio's.
#include <sys/resource.h>
#include <unistd.h>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <deque>
#include <thread>

#include "core/error.h"
#include "core/stopwatch.h"
#include "libmoe/text/utf8.h"

namespace moe::program::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using namespace std::chrono_literals;

constexpr double parting_seconds = 2;

tcp::acceptor listen_on(asio::io_context& context, const HttpOptions& options) try {
    const auto found =
        tcp::resolver(context).resolve(options.host, std::to_string(options.port), tcp::resolver::passive);
    const auto first_v4 =
        std::find_if(found.begin(), found.end(), [](const auto& entry) { return entry.endpoint().address().is_v4(); });
    return {context, (first_v4 == found.end() ? found.begin() : first_v4)->endpoint()};
} catch (const boost::system::system_error& error) {
    throw bad_input("cannot listen on port {} of {}: {}; see --host and --port", options.port, options.host,
                    error.code().message());
}

/// The usual limit is 1,024, far below what the system allows.
void allow_more_files() {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = std::clamp<rlim_t>(2 * max_connections, limit.rlim_cur, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/// For the calling thread alone. One that is nicer already stays so.
void give_way(int niceness) {
    if (niceness > 0 && getpriority(PRIO_PROCESS, gettid()) < niceness) {
        setpriority(PRIO_PROCESS, gettid(), niceness);
    }
}

}  // namespace

std::string HttpRequest::parameter(std::string_view name) const {
    const size_t place = ("&" + query).find(fmt::format("&{}=", name));
    if (place == std::string::npos) {
        return {};
    }
    std::string value = query.substr(place + name.size() + 1);
    std::ranges::replace(value, '+', ' ');
    return percent_decoded(std::string_view(value).substr(0, value.find('&')));
}

class HttpServer::Listener {
public:
    Listener(const HttpOptions& options, HttpHandler& handler)
        : site_{options, handler}, acceptor_(listen_on(context_, options)), endpoint_(acceptor_.local_endpoint()) {
        allow_more_files();
        for (const Lane& lane : lanes) {
            handlers_.emplace_back(lane.threads);
        }
        site_.is_on_loopback = endpoint_.address().is_loopback();
        site_.offload = [this](size_t lane, std::function<void()> work) {
            asio::post(handlers_[lane], [lane, work = std::move(work)] {
                give_way(lanes[lane].niceness);
                work();
            });
        };
        accept();
        thread_ = std::thread([this] { run(); });
    }

    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;

    ~Listener() {
        for (const Stopwatch waited; site_.responses_owed > 0 && waited.seconds() < parting_seconds;) {
            std::this_thread::sleep_for(10ms);
        }
        context_.stop();
        thread_.join();
    }

    const tcp::endpoint& endpoint() const { return endpoint_; }

private:
    void run() {
        while (!context_.stopped()) {
            try {
                context_.run();
            } catch (const std::exception&) {
                continue;  // Memory ran short, and one connection has lost its turn.
            }
        }
    }

    void accept() {
        acceptor_.async_accept([this](ErrorCode error, Socket socket) {
            if (error) {  // Out of descriptors, most likely, until some connection ends.
                pause_.expires_after(100ms);
                pause_.async_wait([this](ErrorCode) { accept(); });
                return;
            }
            accept();
            socket.set_option(tcp::no_delay(true), error);
            open_connection(std::move(socket), site_);
        });
    }

    // Work that the handlers still hold is destroyed first, since it posts to the context.
    Site site_;
    asio::io_context context_;
    tcp::acceptor acceptor_;
    tcp::endpoint endpoint_;
    asio::steady_timer pause_{context_};
    std::deque<asio::thread_pool> handlers_;  ///< one for each lane
    std::thread thread_;
};

HttpServer::HttpServer(const HttpOptions& options, HttpHandler& handler)
    : listener_(std::make_unique<Listener>(options, handler)) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
    const tcp::endpoint& endpoint = listener_->endpoint();
    const std::string host = endpoint.address().to_string();
    return fmt::format("http://{}:{}", endpoint.address().is_v6() ? "[" + host + "]" : host, endpoint.port());
}

bool HttpServer::is_on_loopback() const {
    return listener_->endpoint().address().is_loopback();
}

}  // namespace moe::program::server
