#include "libmoe/hub/download/repository.h"

#include "core/units.h"
#include "libmoe/hub/download/backoff.h"
#include "libmoe/hub/files.h"
#include "libmoe/hub/text.h"
#include "libmoe/json/field.h"

namespace moe::hub {
namespace {

constexpr size_t max_name_length = 200;
constexpr int max_pages = 200;
constexpr uint64_t max_page_bytes = 16 * mebibyte;
constexpr int64_t max_file_bytes = int64_t{1} << 50;
constexpr size_t sha256_digits = 64;
constexpr long range_not_satisfiable = 416;

bool is_name(std::string_view text) {
    return !text.empty() && text.size() <= max_name_length && text.front() != '.' && is_alphanumeric(text, "-._");
}

RemoteFile parse_entry(const Field& entry) {
    RemoteFile file;
    file.path = entry["path"].string();
    file.size_bytes = entry["lfs"]["size"].or_else(entry["size"]).integer(0, max_file_bytes);
    const std::string checksum = entry["lfs"]["oid"].string("");
    // A gated repository shows asterisks in place of the digits to those without access.
    if (checksum.size() == sha256_digits && is_alphanumeric(checksum, "")) {
        file.sha256 = upper_case(checksum);
    }
    file.version = file.sha256.empty() ? entry["oid"].string("") : file.sha256;
    return file;
}

void parse_page(std::string_view body, const std::string& url, RemoteFiles& files) {
    try {
        for (const Field& entry : Field::parse(body, url, max_page_bytes).items()) {
            if (entry["type"].string() == "file" && is_safe_relative_path(entry["path"].string())) {
                files.push_back(parse_entry(entry));
            }
        }
    } catch (const Error& error) {
        throw failure("the server's answer is no list of files: {}", error.what());
    }
}

}  // namespace

ModelName ModelName::parse(std::string_view repo_and_quant) {
    const std::string_view typed = repo_and_quant;
    for (const std::string_view prefix : {"https://", "huggingface.co/", "hf.co/"}) {
        repo_and_quant.remove_prefix(repo_and_quant.starts_with(prefix) ? prefix.size() : 0);
    }
    const size_t colon = repo_and_quant.find(':');
    const bool has_quant = colon != std::string_view::npos;
    const std::string_view repository = repo_and_quant.substr(0, colon);
    const std::string_view quant = has_quant ? repo_and_quant.substr(colon + 1) : "";
    const size_t slash = repository.find('/');
    if (slash == std::string_view::npos || !is_name(repository.substr(0, slash)) ||
        !is_name(repository.substr(slash + 1)) || (has_quant && !is_name(quant))) {
        throw bad_input("'{}' names no Hugging Face model: expected OWNER/NAME or OWNER/NAME:QUANT", typed);
    }
    return {std::string(repository), upper_case(quant) == "LATEST" ? "" : upper_case(quant)};
}

Repository::Repository(std::string name, const Options& options)
    : name_(std::move(name)), options_(options), client_(options.endpoint, options.token) {}

RemoteFiles Repository::list() {
    if (options_.offline) {
        throw Unreachable("offline mode is on (HF_HUB_OFFLINE)");
    }
    revision_ = find_commit();
    RemoteFiles files;
    std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true", options_.endpoint, name_, revision_);
    for (int page = 0; !url.empty(); ++page) {
        if (page == max_pages) {
            throw failure("the list of files in {} has more than {} pages", name_, max_pages);
        }
        std::string body;
        const Response response = get_page(url, body);
        require_success(response, "the repository " + name_);
        parse_page(body, url, files);
        url = response.next_page;
    }
    return files;
}

void Repository::read(const RemoteFile& file, Request request) {
    request.url = fmt::format("{}/{}/resolve/{}/{}", options_.endpoint, name_, revision_, escape_path(file.path));
    const Response response = client_.get(request);
    if (response.status == range_not_satisfiable) {
        throw failure("the server has less of {} than the {} bytes that it lists", file.path, file.size_bytes);
    }
    require_success(response, fmt::format("{} in {}", file.path, name_));
}

/// A mirror may not tell. Then the branch has to do, and the checksums notice a change.
std::string Repository::find_commit() {
    const std::string url = fmt::format("{}/api/models/{}/revision/main", options_.endpoint, name_);
    std::string body;
    get_page(url, body);
    try {
        const std::string commit = Field::parse(body, url, max_page_bytes)["sha"].string();
        return is_name(commit) ? commit : "main";
    } catch (const Error&) {
        return "main";
    }
}

Response Repository::get_page(const std::string& url, std::string& body) {
    const auto tick = [&] { options_.progress("looking up " + name_, 0, 0); };
    const auto receive = [&](uint64_t /*offset*/, std::string_view bytes) {
        if (body.append(bytes).size() > max_page_bytes) {
            throw failure("a page of the list of files in {} exceeds {}", name_, format_bytes(max_page_bytes));
        }
    };
    for (Backoff backoff(options_);;) {
        try {
            body.clear();
            return client_.get({.url = url, .receive = receive, .tick = tick});
        } catch (const Unreachable&) {
            throw;  // Further attempts would only keep a user who is offline waiting.
        } catch (const NetworkError& error) {
            backoff.after(error, tick);
        }
    }
}

void Repository::require_success(const Response& response, std::string_view subject) const {
    // To a stranger, the hub gives the same answer for a missing repository and a private one.
    if (response.status == 401 || response.status == 403) {
        const char* advice = options_.token.empty()
                                 ? "or set HF_TOKEN or run `hf auth login`"
                                 : "and that HF_TOKEN, or else the token of `hf auth login`, is valid and has access";
        throw NotFound(fmt::format("{} does not exist, or is private or gated (HTTP {}): check the name, {}", subject,
                                   response.status, advice));
    }
    if (response.status == 404) {
        throw NotFound(fmt::format("{} does not exist at {} (HTTP 404)", subject, options_.endpoint));
    }
    if (!response.ok()) {
        throw failure("{} answered HTTP {} for {}", options_.endpoint, response.status, subject);
    }
}

}  // namespace moe::hub
