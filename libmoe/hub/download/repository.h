#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "libmoe/hub/download/http.h"
#include "libmoe/hub/hub.h"

namespace moe::hub {

/// What the user asked for. Both members are safe to use in a URL and as a path.
struct ModelName {
    std::string repository;  ///< "OWNER/NAME"
    std::string quant;       ///< In upper case; empty for the default.

    /// Also takes the repository's address, and Ollama's tag `latest` for the default.
    static ModelName parse(std::string_view repo_and_quant);
    std::string text() const { return quant.empty() ? repository : repository + ":" + quant; }
};

struct RemoteFile {
    std::string path;  ///< Relative, and safe to join to a folder.
    uint64_t size_bytes = 0;
    std::string sha256 = {};   ///< In upper-case hexadecimal. The hub gives it for large files only.
    std::string version = {};  ///< Changes when the contents do.
};

using RemoteFiles = std::vector<RemoteFile>;

/// The hub does not have what was asked for, or does not show it to this user.
class NotFound : public Error {
public:
    explicit NotFound(const std::string& message) : Error(Kind::bad_input, message) {}
};

/// The main branch of one repository on the hub.
class Repository {
public:
    Repository(std::string name, const Options& options);

    /// Every file, but for those whose names are not safe. `Unreachable` comes at once, with no second attempt.
    /// From then on, files are read from the commit that was listed, whatever the publisher pushes meanwhile.
    RemoteFiles list();

    /// One attempt at the contents of `file`. Fills in the URL of `request`.
    void read(const RemoteFile& file, Request request);

private:
    std::string find_commit();
    Response get_page(const std::string& url, std::string& body);
    void require_success(const Response& response, std::string_view subject) const;

    std::string name_;
    std::string revision_ = "main";
    const Options& options_;
    HttpClient client_;
};

}  // namespace moe::hub
