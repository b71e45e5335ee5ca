// A stand-in for Hugging Face on the loopback interface, and a user who downloads from it.
#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "libmoe/hub/hub.h"
#include "tests/support/support.h"

namespace moe::test {

/// A port on the loopback interface. It refuses connections until someone listens on it.
class Port {
public:
    Port();
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    int descriptor() const { return descriptor_; }
    const std::string& url() const { return url_; }

private:
    int descriptor_;
    std::string url_;
};

struct Query {
    std::string target;
    std::string authorization;
    uint64_t first_byte = 0;
    uint64_t last_byte = 0;  ///< 0 if the range is open.

    bool is_download() const { return target.find("/resolve/") != std::string::npos; }
};

struct Reply {
    int status = 200;
    std::string body = {};
    std::string headers = {};              ///< Each ends in CR LF.
    size_t cut_after = std::string::npos;  ///< The connection breaks after this many bytes of the body.
};

/// Serves the repository "owner/model", one request at a time. Change it only between downloads.
class MockHub {
public:
    MockHub();
    MockHub(const MockHub&) = delete;
    MockHub& operator=(const MockHub&) = delete;
    ~MockHub();

    std::map<std::string, std::string> files;
    /// What `files` were at earlier commits.
    std::map<std::string, std::map<std::string, std::string>> history;
    std::string commit = std::string(40, 'c');
    size_t files_per_page = 1000;
    bool lists_checksums = true;
    /// May spoil each honest reply before it is sent.
    std::function<void(const Query&, Reply&)> tamper;

    const std::string& url() const { return port_.url(); }

    /// The queries since the last call.
    std::vector<Query> take_queries();
    /// The same, but only the first byte that each download asked for.
    std::vector<uint64_t> take_download_offsets();

private:
    void serve(int connection);
    Reply answer(const Query& query) const;
    Reply list_files(size_t first) const;

    Port port_;
    std::mutex mutex_;
    std::vector<Query> queries_;
    std::thread thread_;
};

/// A test case's hub, and an empty cache for what comes from it.
struct HubUser {
    HubUser();

    std::filesystem::path fetch(std::string_view name = "owner/model") const { return hub::fetch_model(name, options); }
    /// Starts `hub_tool` with the same hub and cache, and gives its standard output for `pclose`.
    FILE* start_tool(std::string_view arguments) const;
    /// Puts a model into the cache by hand, under `receipt`.
    std::filesystem::path remember(const std::string& receipt, const std::string& name,
                                   const std::string& contents) const;
    /// The files with this extension anywhere in `folder`.
    std::vector<std::filesystem::path> files_ending(std::string_view extension) const;

    MockHub server;
    TemporaryFolder folder;  ///< Holds the cache.
    hub::Options options;
    std::string notes;
};

/// Empty at the end of the stream.
std::string read_line(FILE* stream);

std::string random_bytes(size_t count, unsigned seed = 1);

}  // namespace moe::test
