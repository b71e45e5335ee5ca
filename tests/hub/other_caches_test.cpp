// Models that Hugging Face's clients or llama.cpp have downloaded.
#include "tests/hub/errors.h"
#include "tests/hub/mock_hub.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

namespace fs = std::filesystem;

struct OtherCaches : HubUser {
    OtherCaches() {
        options.other_caches = {folder / "absent", theirs.path()};
        write_files(repository, {{"refs/main", "current"}});
    }

    /// Stores `files` as blobs, with links to them.
    fs::path add_snapshot(const std::string& commit, const Files& files) {
        fs::path snapshot = repository / "snapshots" / commit;
        for (const auto& [name, contents] : files) {
            const fs::path blob = repository / "blobs" / std::to_string(++blob_count);
            const fs::path link = snapshot / name;
            write_files(blob.parent_path(), {{blob.filename(), contents}});
            create_directories(link.parent_path());
            create_symlink(blob.lexically_relative(link.parent_path()), link);
        }
        return snapshot;
    }

    /// Checks that their cache stays as it is.
    fs::path fetch_beside(std::string_view name = "owner/model") {
        const Files before = read_files(theirs.path());
        fs::path path = fetch(name);
        CHECK((read_files(theirs.path()) == before));
        return path;
    }

    void go_offline() { options.endpoint = closed_port.url(); }

    void check_absent(std::string_view name = "owner/model") {
        check_error(Error::Kind::failure, "not in the cache", [&] { fetch(name); });
    }

    TemporaryFolder theirs;
    fs::path repository = theirs / "models--owner--model";
    int blob_count = 0;
    Port closed_port;
    TinyCheckpoint checkpoint{"Qwen3MoeForCausalLM"};
};

TEST_CASE_FIXTURE(OtherCaches, "a GGUF model in a snapshot runs where it lies, with no network") {
    go_offline();
    const fs::path snapshot = add_snapshot("current", {{"Q6_K/m-Q6_K-00001-of-00002.gguf", "a"},
                                                       {"Q6_K/m-Q6_K-00002-of-00002.gguf", "b"},
                                                       {"m-Q4_K_M-00001-of-00002.gguf", "half"},
                                                       {"m-Q8_0.gguf", "c"},
                                                       {"mmproj-F16.gguf", "d"}});
    create_symlink("../../blobs/gone", snapshot / "m-Q5_K_M.gguf");
    CHECK(fetch_beside() == snapshot / "Q6_K/m-Q6_K-00001-of-00002.gguf");
    CHECK(fetch_beside("owner/model:q8_0") == snapshot / "m-Q8_0.gguf");
    CHECK(notes.find((snapshot / "m-Q8_0.gguf").native()) != std::string::npos);
    CHECK(hub::header_of_model("owner/model:Q8_0", options).path() == snapshot / "m-Q8_0.gguf");
    for (const char* name : {"owner/model:Q4_K_M", "owner/model:Q5_K_M", "owner/model:F16", "owner/other"}) {
        check_absent(name);
    }
}

TEST_CASE_FIXTURE(OtherCaches, "with no quantisation named, a cached file wins only if the hub has no better") {
    server.files = {{"m-Q2_K.gguf", "coarse"}, {"m-Q4_0.gguf", "usual"}};
    const fs::path snapshot = add_snapshot("current", {{"m-Q2_K.gguf", "coarse"}});
    SUBCASE("it has") {
        CHECK(read_file(fetch_beside()) == "usual");
    }
    SUBCASE("it has not") {
        server.files.erase("m-Q4_0.gguf");
        CHECK(fetch_beside() == snapshot / "m-Q2_K.gguf");
    }
    SUBCASE("it cannot have") {
        add_snapshot("current", {{"m-Q4_K_M.gguf", "best"}});
        CHECK(read_file(fetch_beside()) == "best");
        CHECK(server.take_queries().empty());
    }
}

TEST_CASE_FIXTURE(OtherCaches, "a checkpoint that lacks its generation_config.json gets it from the hub") {
    add_snapshot("current", server.files = checkpoint.files());
    server.files["generation_config.json"] = R"({"top_k": 7})";
    CHECK(GgufFile(fetch_beside()).metadata().integer("general.sampling.top_k") == 7);
    for (const Query& query : server.take_queries()) {
        CHECK_FALSE(query.target.ends_with(".safetensors"));
    }
}

TEST_CASE_FIXTURE(OtherCaches, "the present snapshot comes first, then earlier ones, and never another branch") {
    go_offline();
    const fs::path current = add_snapshot("current", {{"m-Q8_0.gguf", "new"}});
    const fs::path earlier = add_snapshot("earlier", {{"m-Q8_0.gguf", "old"}, {"m-Q6_K.gguf", "old"}});
    add_snapshot("aside", {{"m-Q4_K_M.gguf", "another model"}});
    write_files(repository, {{"refs/refs/pr/1", "aside"}});
    CHECK(fetch("owner/model:Q8_0") == current / "m-Q8_0.gguf");
    CHECK(fetch("owner/model:Q6_K") == earlier / "m-Q6_K.gguf");
    check_absent("owner/model:Q4_K_M");
}

TEST_CASE_FIXTURE(OtherCaches, "llama.cpp's flat files are found, and those of a longer name are not") {
    go_offline();
    write_files(theirs.path(), {{"owner_model_Q6_K_m-Q6_K-00001-of-00002.gguf", "a"},
                                {"owner_model_Q6_K_m-Q6_K-00002-of-00002.gguf", "b"},
                                {"owner_model_Q6_K_m-Q6_K-00002-of-00002.gguf.etag", "tag"},
                                {"owner_model_m-Q8_0.gguf.downloadInProgress", "half"},
                                {"owner_model_v2_m-Q4_K_M.gguf", "c"},
                                {"manifest=owner=model=Q6_K.json", "{}"},
                                {"manifest=owner=model_v2=latest.json", "{}"}});
    CHECK(fetch_beside() == theirs / "owner_model_Q6_K_m-Q6_K-00001-of-00002.gguf");
    CHECK(fetch("owner/model_v2") == theirs / "owner_model_v2_m-Q4_K_M.gguf");
    check_absent("owner/model:Q8_0");
    check_absent("owner/model:Q4_K_M");
}

TEST_CASE_FIXTURE(OtherCaches, "of half a split model, the parts with the right checksum are not downloaded again") {
    const auto part = [](int number) { return fmt::format("Q8_0/m-Q8_0-0000{}-of-00003.gguf", number); };
    for (const int number : {1, 2, 3}) {
        server.files[part(number)] = random_bytes(1000, number);
    }
    add_snapshot("current", {{part(1), server.files[part(1)]}, {part(2), random_bytes(1000, 9)}});
    CHECK((read_files(fetch_beside().parent_path().parent_path()) == server.files));
    CHECK(server.take_download_offsets().size() == 2);

    remove_all(repository);
    CHECK((read_files(fetch().parent_path().parent_path()) == server.files));
    CHECK(server.take_download_offsets().size() == 1);
}

TEST_CASE_FIXTURE(OtherCaches, "safetensors in a snapshot are converted from there, with no network") {
    go_offline();
    checkpoint.sharded = true;
    add_snapshot("current", checkpoint.files());
    check_absent("owner/model:Q4_K_M");
    CHECK(hub::header_of_model("owner/model", options).is_header_only());
    const fs::path path = fetch_beside();
    CHECK(notes.find("of disk in") != std::string::npos);
    CHECK((read_file(path) == read_file(Converted(checkpoint, WeightType::f16).path())));
    remove_all(repository);
    CHECK(fetch("owner/model:F16") == path);
}

TEST_CASE_FIXTURE(OtherCaches, "of half a checkpoint, only the missing shard is downloaded") {
    checkpoint.sharded = true;
    Files half = server.files = checkpoint.files();
    half.erase("model-1.safetensors");
    add_snapshot("current", half);
    CHECK((read_file(fetch_beside()) == read_file(Converted(checkpoint, WeightType::f16).path())));
    for (const Query& query : server.take_queries()) {
        CHECK_FALSE(query.target.ends_with("model-0.safetensors"));
    }
}

}  // namespace
}  // namespace moe::test
