// One file, over a network and from a server that misbehave.
#include <fmt/chrono.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "tests/hub/errors.h"
#include "tests/hub/mock_hub.h"

namespace moe::test {
namespace {

using Offsets = std::vector<uint64_t>;

constexpr size_t model_bytes = 2'000'000;

struct Download : HubUser {
    Download() { model = random_bytes(model_bytes); }

    /// Spoils the next `count` downloads, and leaves the list of files alone.
    void spoil(int count, const std::function<void(Reply&)>& change) {
        server.tamper = [=](const Query& query, Reply& reply) mutable {
            if (query.is_download() && count-- > 0) {
                change(reply);
            }
        };
    }

    /// Abandons a download, and tells how many bytes that left on the disk.
    uint64_t interrupt() {
        options.progress = [](std::string_view, uint64_t done_bytes, uint64_t) {
            if (done_bytes > 0) {
                throw Interruption();
            }
        };
        CHECK_THROWS_AS(fetch(), Interruption);
        options.progress = {};
        return partial_bytes();
    }

    uint64_t partial_bytes() {
        server.take_queries();
        CHECK(files_ending(".gguf").empty());
        const uint64_t held_bytes = file_size(files_ending(".partial").at(0));
        REQUIRE(held_bytes > 0);
        REQUIRE(held_bytes < model_bytes);
        return held_bytes;
    }

    void check_arrives() const {
        CHECK((read_file(fetch()) == model));
        CHECK(files_ending(".partial").empty());
    }

    void check_fails(const std::string& words) const {
        check_error(Error::Kind::failure, words, [&] { fetch(); });
        CHECK(files_ending(".gguf").empty());
    }

    std::string& model = server.files["m-Q8_0.gguf"];
};

TEST_CASE_FIXTURE(Download, "progress rises to the size of the model") {
    Offsets reports;
    options.progress = [&](std::string_view activity, uint64_t done_bytes, uint64_t total_bytes) {
        if (activity == "downloading" && total_bytes == model_bytes) {
            reports.push_back(done_bytes);
        }
    };
    check_arrives();
    REQUIRE(reports.size() > 2);
    CHECK(std::is_sorted(reports.begin(), reports.end()));
    CHECK(reports.back() == model_bytes);
}

TEST_CASE_FIXTURE(Download, "a download outlasts any number of cuts while it advances") {
    spoil(100, [](Reply& reply) { reply.cut_after = model_bytes / 10; });
    check_arrives();
    const Offsets offsets = server.take_download_offsets();
    REQUIRE(offsets.size() == 10);
    for (size_t i = 0; i < offsets.size(); ++i) {
        CHECK(offsets[i] == i * model_bytes / 10);
    }
}

TEST_CASE_FIXTURE(Download, "a download that does not advance is given up") {
    spoil(100, [](Reply& reply) { reply.cut_after = 0; });
    check_fails("gave up after 6 attempts");
    CHECK(server.take_download_offsets().size() == 6);
}

TEST_CASE_FIXTURE(Download, "a busy server is asked again, and its excuse stays out of the file") {
    server.tamper = [count = 0](const Query& query, Reply& reply) mutable {
        if (count++ % 2 == 0) {
            reply = {query.is_download() ? 503 : 429, "later"};
        }
    };
    check_arrives();
    CHECK(server.take_queries().size() == 6);
    CHECK(notes.find("(HTTP 429), and allows more with HF_TOKEN; trying again") != std::string::npos);
}

TEST_CASE_FIXTURE(Download, "a server that names a pause gets it") {
    std::string header;
    std::string words = "trying again in 290 s";
    SUBCASE("in seconds") {
        header = "Retry-After: 290";
    }
    SUBCASE("by the quota that is used up") {
        header = R"(ratelimit: "api";r=7;t=900, "resolvers"; r=0; t=290)";
    }
    SUBCASE("as a date") {
        const std::time_t then = std::time(nullptr) + 2900;
        header = fmt::format("Retry-After: {:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(then));
        words = "trying again in 2";
    }
    spoil(1, [&](Reply& reply) { reply = {429, "later", header + "\r\n"}; });
    int ticks = 0;
    options.progress = [&](std::string_view, uint64_t, uint64_t) {
        if (notes.find("HTTP 429") != std::string::npos && ++ticks == 2) {
            throw Interruption();
        }
    };
    CHECK_THROWS_AS(fetch(), Interruption);
    CHECK(notes.find(words) != std::string::npos);
    CHECK(server.take_download_offsets().size() == 1);
}

TEST_CASE_FIXTURE(Download, "a rate limit is waited out for longer than a fault, but not for hours") {
    spoil(1, [](Reply& reply) { reply = {429, "later", "Retry-After: 7200\r\n"}; });
    check_fails("a pause of 120 minutes");
    spoil(9, [](Reply& reply) { reply = {429}; });
    check_arrives();
}

TEST_CASE_FIXTURE(Download, "a download keeps to the listed commit while the publisher pushes another") {
    const std::string listed = model;
    server.history[server.commit] = server.files;
    server.tamper = [&](const Query& query, Reply&) {
        if (query.target.find("/tree/") != std::string::npos) {
            model = random_bytes(model_bytes, 2);
        }
    };
    CHECK((read_file(fetch()) == listed));
}

TEST_CASE_FIXTURE(Download, "a mirror that names no commit serves its main branch") {
    server.tamper = [](const Query& query, Reply& reply) {
        reply.status = query.target.ends_with("/revision/main") ? 404 : reply.status;
    };
    check_arrives();
    CHECK(server.take_queries().back().target == "/owner/model/resolve/main/m-Q8_0.gguf");
}

TEST_CASE_FIXTURE(Download, "a very large file comes in ranges") {
    options.range_bytes = 800'000;
    server.tamper = [](const Query&, Reply& reply) { reply.status = reply.body.size() > 800'000 ? 400 : reply.status; };
    check_arrives();
    CHECK(server.take_download_offsets() == Offsets{0, 800'000, 1'600'000});
    CHECK(notes.find("trying again") == std::string::npos);
}

TEST_CASE_FIXTURE(Download, "a token that has expired does not bar a public model") {
    options.token = "hf_expired";
    server.tamper = [](const Query& query, Reply& reply) { reply = query.authorization.empty() ? reply : Reply{401}; };
    check_arrives();
}

TEST_CASE_FIXTURE(Download, "an interrupted download resumes") {
    const uint64_t held_bytes = interrupt();
    check_arrives();
    CHECK(server.take_download_offsets() == Offsets{held_bytes});
}

TEST_CASE_FIXTURE(Download, "a killed download resumes, and leaves no lock") {
    FILE* child = start_tool("fetch owner/model 500000");
    while (!read_line(child).empty()) {
    }
    const int status = pclose(child);
    REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    const uint64_t held_bytes = partial_bytes();
    check_arrives();
    CHECK(server.take_download_offsets() == Offsets{held_bytes});
}

TEST_CASE_FIXTURE(Download, "a resumed download starts again when it must") {
    server.lists_checksums = false;
    const uint64_t held_bytes = interrupt();
    SUBCASE("the server ignores ranges") {
        spoil(1, [&](Reply& reply) { reply = {200, model}; });
        check_arrives();
        CHECK(server.take_download_offsets() == Offsets{held_bytes});
    }
    SUBCASE("the publisher has replaced the file") {
        model = random_bytes(model_bytes, 2);
        check_arrives();
        CHECK(server.take_download_offsets() == Offsets{0});
    }
}

TEST_CASE_FIXTURE(Download, "a partial file that was damaged on the disk is fetched again") {
    const uint64_t held_bytes = interrupt();
    const uint64_t damaged_bytes = held_bytes + 10;
    write_file(files_ending(".partial").at(0), std::string(damaged_bytes, 'x'));
    check_arrives();
    CHECK(server.take_download_offsets() == Offsets{damaged_bytes, 0});
}

TEST_CASE_FIXTURE(Download, "wrong bytes never get the model's name, nor spoil the next attempt") {
    SUBCASE("a wrong checksum") {
        spoil(1, [](Reply& reply) { reply.body[1234] ^= 1; });
        check_fails("m-Q8_0.gguf arrived damaged");
    }
    SUBCASE("too many") {
        server.lists_checksums = false;
        spoil(1, [](Reply& reply) { reply.body += "more"; });
        check_fails("sent more of m-Q8_0.gguf than the 2000000 bytes");
    }
    SUBCASE("too few") {
        server.lists_checksums = false;
        spoil(2, [&](Reply& reply) { reply = reply.status == 200 ? Reply{200, model.substr(0, 1000)} : Reply{416}; });
        check_fails("has less of m-Q8_0.gguf than the 2000000 bytes");
    }
    SUBCASE("another range") {
        spoil(1, [&](Reply& reply) { reply = {206, model.substr(7), "Content-Range: bytes 7-1999999/2000000\r\n"}; });
        check_fails("from byte 7, expected byte 0");
    }
    check_arrives();
}

TEST_CASE_FIXTURE(Download, "a list of files that is none is refused") {
    for (const char* body : {"<html>Log in to the Wi-Fi</html>", "{}", R"([{"type": "file", "path": 3}])",
                             R"([{"type": "file", "path": "m.gguf", "size": -1}])"}) {
        server.tamper = [body](const Query&, Reply& reply) { reply.body = body; };
        check_fails("the server's answer is no list of files");
    }
}

TEST_CASE_FIXTURE(Download, "a model that the disk cannot hold is refused before it starts") {
    const uint64_t size_bytes = space(folder.path()).capacity * 2;
    server.tamper = [&](const Query&, Reply& reply) {
        reply.body = fmt::format(R"([{{"type": "file", "path": "m.gguf", "size": {}}}])", size_bytes);
    };
    check_fails("not enough disk space");
    CHECK(server.take_download_offsets().empty());
}

TEST_CASE_FIXTURE(Download, "the token follows a redirect within the hub, and no other") {
    MockHub storage;
    storage.files = server.files;
    options.token = "hf_test";
    server.tamper = [&](const Query& query, Reply& reply) {
        if (query.target == "/moved") {
            reply = {302, "Found", fmt::format("Location: {}/owner/model/resolve/main/m-Q8_0.gguf\r\n", storage.url())};
        } else if (query.is_download()) {
            reply = {307, "Moved", "Location: /moved\r\n"};
        }
    };
    storage.tamper = [](const Query&, Reply& reply) { reply.cut_after = model_bytes / 2; };
    check_arrives();

    const std::vector<Query> at_hub = server.take_queries();
    CHECK(at_hub.size() == 6);
    for (const Query& query : at_hub) {
        CHECK(query.authorization == "Bearer hf_test");
    }
    const std::vector<Query> at_storage = storage.take_queries();
    REQUIRE(at_storage.size() == 2);
    CHECK(at_storage[0].authorization.empty());
    CHECK(at_storage[1].authorization.empty());
    CHECK(at_storage[1].first_byte == model_bytes / 2);
}

TEST_CASE_FIXTURE(Download, "a redirect to a local file, or in a circle, is refused") {
    write_file(folder / "local", model);
    const std::string local = folder / "local";
    spoil(1, [&](Reply& reply) { reply = {302, "", fmt::format("Location: file://{}\r\n", local)}; });
    check_fails("not safe to follow");
    spoil(100, [](Reply& reply) { reply = {302, "", "Location: m-Q8_0.gguf\r\n"}; });
    check_fails("redirects more than 10 times");
}

TEST_CASE_FIXTURE(Download, "a gated file asks for a token, and a token cannot add a header") {
    spoil(1, [](Reply& reply) { reply = {401, "gated"}; });
    check_error(Error::Kind::bad_input, "set HF_TOKEN", [&] { fetch(); });
    options.token = "hf_test\r\nExtra: header";
    check_error(Error::Kind::bad_input, "holds a space or another character", [&] { fetch(); });
}

TEST_CASE_FIXTURE(Download, "a second process waits for the first, and downloads nothing") {
    model.resize(1000);  // One packet, so the server is free again when the first progress comes.
    FILE* second = nullptr;
    options.progress = [&](std::string_view, uint64_t done_bytes, uint64_t) {
        if (done_bytes > 0 && second == nullptr) {
            second = start_tool("fetch owner/model");
            CHECK(read_line(second).starts_with("waiting for another process"));
        }
    };
    const std::string path = fetch();
    REQUIRE(second != nullptr);
    CHECK(read_line(second) == path + '\n');
    CHECK(pclose(second) == 0);
    CHECK((read_file(path) == model));
    CHECK(server.take_download_offsets().size() == 1);
}

}  // namespace
}  // namespace moe::test
