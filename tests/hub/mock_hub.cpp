#include "tests/hub/mock_hub.h"

#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>
#include <utility>

#include "core/error.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

constexpr std::string_view revision_target = "/api/models/owner/model/revision/main";
constexpr std::string_view list_target = "/api/models/owner/model/tree/";
constexpr std::string_view download_target = "/owner/model/resolve/";

std::string sha256(std::string_view bytes) {
    std::array<unsigned char, 32> digest = {};
    EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr);
    std::string digits;
    for (const unsigned char byte : digest) {
        digits += fmt::format("{:02x}", byte);
    }
    return digits;
}

std::string escape_json(std::string_view text) {
    std::string escaped;
    for (const unsigned char letter : text) {
        const bool plain = letter >= ' ' && letter != '"' && letter != '\\';
        escaped += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\u{:04x}", letter);
    }
    return escaped;
}

std::string unescape_url(std::string text) {
    for (size_t at = text.find('%'); at != std::string::npos; at = text.find('%', at + 1)) {
        text[at] = static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16));
        text.erase(at + 1, 2);
    }
    return text;
}

/// What follows `start` in `text`, up to the next of `ends`. Empty if `start` is not there.
std::string field(const std::string& text, std::string_view start, const char* ends) {
    const size_t found = text.find(start);
    if (found == std::string::npos) {
        return "";
    }
    const size_t begin = found + start.size();
    return text.substr(begin, text.find_first_of(ends, begin) - begin);
}

uint64_t number_or_zero(const std::string& digits) {
    return digits.empty() ? 0 : std::stoull(digits);
}

Query read_query(int connection) {
    std::string head;
    for (char letter = 0; !head.ends_with("\r\n\r\n") && recv(connection, &letter, 1, 0) == 1;) {
        head += letter;
    }
    const std::string range = field(head, "Range: bytes=", "\r");
    return {field(head, "GET ", " "), field(head, "Authorization: ", "\r"), number_or_zero(field(range, "", "-")),
            number_or_zero(field(range, "-", ""))};
}

Reply send_file(const std::string& contents, const Query& query) {
    if (query.first_byte == 0 && query.last_byte == 0) {
        return {200, contents};
    }
    if (query.first_byte >= contents.size()) {
        return {416};
    }
    const uint64_t end = query.last_byte > 0 ? std::min(query.last_byte + 1, contents.size()) : contents.size();
    return {206, contents.substr(query.first_byte, end - query.first_byte),
            fmt::format("Content-Range: bytes {}-{}/{}\r\n", query.first_byte, end - 1, contents.size())};
}

}  // namespace

Port::Port() : descriptor_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    if (bind(descriptor_, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
        getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
        throw failure("cannot bind a port on the loopback interface");
    }
    url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
}

Port::~Port() {
    close(descriptor_);
}

MockHub::MockHub() {
    setenv("no_proxy", "*", /*overwrite=*/1);  // The machine's proxy must not see these requests.
    if (listen(port_.descriptor(), SOMAXCONN) != 0) {
        throw failure("cannot listen at {}", url());
    }
    thread_ = std::thread([this] {
        for (int connection = 0; (connection = accept4(port_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
            serve(connection);
            close(connection);
        }
    });
}

MockHub::~MockHub() {
    shutdown(port_.descriptor(), SHUT_RDWR);
    thread_.join();
}

std::vector<Query> MockHub::take_queries() {
    const std::lock_guard lock(mutex_);
    return std::exchange(queries_, {});
}

std::vector<uint64_t> MockHub::take_download_offsets() {
    std::vector<uint64_t> offsets;
    for (const Query& query : take_queries()) {
        if (query.is_download()) {
            offsets.push_back(query.first_byte);
        }
    }
    return offsets;
}

void MockHub::serve(int connection) {
    const Query query = read_query(connection);
    Reply reply = answer(query);
    if (tamper) {
        tamper(query, reply);
    }
    {
        const std::lock_guard lock(mutex_);
        queries_.push_back(query);
    }
    const std::string bytes =
        fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", reply.status,
                    reply.body.size(), reply.headers, reply.body.substr(0, reply.cut_after));
    send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

Reply MockHub::answer(const Query& query) const {
    if (query.target == revision_target) {
        return {200, fmt::format(R"({{"sha": "{}"}})", commit)};
    }
    if (query.target.starts_with(list_target)) {
        return list_files(number_or_zero(field(query.target, "cursor=", "&")));
    }
    if (!query.target.starts_with(download_target)) {
        return {query.authorization.empty() ? 401 : 404, R"({"error": "no such repository"})"};
    }
    const std::string revision = field(query.target, download_target, "/");
    const auto& present = history.contains(revision) ? history.at(revision) : files;
    const auto file = present.find(unescape_url(query.target.substr(download_target.size() + revision.size() + 1)));
    return file == present.end() ? Reply{404} : send_file(file->second, query);
}

Reply MockHub::list_files(size_t first) const {
    Reply reply{200, R"([{"type": "directory", "oid": "0", "size": 0, "path": "folder.gguf"})"};
    const size_t end = std::min(first + files_per_page, files.size());
    for (size_t index = first; index < end; ++index) {
        const auto& [path, contents] = *std::next(files.begin(), index);
        const std::string checksum = sha256(contents);
        reply.body += fmt::format(R"(, {{"type": "file", "oid": "{:.40}", "size": {}, "path": "{}")", checksum,
                                  contents.size(), escape_json(path));
        if (lists_checksums && !path.ends_with(".json")) {
            reply.body += fmt::format(R"(, "lfs": {{"oid": "{}", "size": {}}})", checksum, contents.size());
        }
        reply.body += '}';
    }
    reply.body += ']';
    if (end < files.size()) {
        reply.headers = fmt::format("link: <{}{}{}?cursor={}>; rel=\"next\"\r\n", url(), list_target, commit, end);
    }
    return reply;
}

HubUser::HubUser() {
    options.endpoint = server.url();
    options.cache = folder / "caches/libmoe";
    options.retry_pause = {};
    options.note = [this](std::string_view note) { notes.append(note) += '\n'; };
}

FILE* HubUser::start_tool(std::string_view arguments) const {
    const std::string command = fmt::format(
        "exec env HF_ENDPOINT={0} HF_TOKEN= HF_HOME='{1}' MOE_CACHE='{1}' HF_HUB_CACHE='{1}' LLAMA_CACHE='{1}' '{2}' "
        "{3}",
        server.url(), options.cache.native(), MOE_HUB_TOOL, arguments);
    FILE* output = popen(command.c_str(), "r");
    if (output == nullptr) {
        throw failure("cannot run {}", command);
    }
    return output;
}

std::filesystem::path HubUser::remember(const std::string& receipt, const std::string& name,
                                        const std::string& contents) const {
    const std::filesystem::path repository = options.cache / "owner/model";
    write_files(repository,
                {{"gguf/" + name, contents}, {"receipts/" + receipt, fmt::format("{} {}\n", contents.size(), name)}});
    return repository / "gguf" / name;
}

std::vector<std::filesystem::path> HubUser::files_ending(std::string_view extension) const {
    std::vector<std::filesystem::path> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
        if (entry.path().extension() == extension) {
            found.push_back(entry.path());
        }
    }
    return found;
}

std::string read_line(FILE* stream) {
    std::array<char, 4096> line = {};
    return std::fgets(line.data(), line.size(), stream) != nullptr ? line.data() : "";
}

std::string random_bytes(size_t count, unsigned seed) {
    std::minstd_rand random(seed);
    std::string bytes(count, '\0');
    std::generate(bytes.begin(), bytes.end(), [&] { return static_cast<char>(random()); });
    return bytes;
}

}  // namespace moe::test
