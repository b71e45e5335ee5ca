// A checkpoint in a folder of the user's.
#include <sys/wait.h>

#include <csignal>

#include "tests/hub/errors.h"
#include "tests/hub/mock_hub.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

namespace fs = std::filesystem;

struct Folder : HubUser {
    Folder() {
        checkpoint.sharded = true;
        write_files(source, checkpoint.files());
    }

    fs::path convert() const { return hub::converted_model(source, options); }

    void check_converts() const {
        CHECK((read_file(convert()) == read_file(Converted(checkpoint, WeightType::f16).path())));
        CHECK((read_files(source) == checkpoint.files()));
        CHECK(files_ending(".gguf").size() == 1);
        CHECK(files_ending(".partial").empty());
    }

    TinyCheckpoint checkpoint{"Qwen3_5MoeForCausalLM"};
    fs::path source = folder / "model";
};

TEST_CASE_FIXTURE(Folder, "a checkpoint is a folder with safetensors, or with their index") {
    CHECK(hub::is_checkpoint(source));
    CHECK_FALSE(hub::is_checkpoint(source / "model-0.safetensors"));
    CHECK_FALSE(hub::is_checkpoint(folder / "absent"));
    write_files(folder / "other", {{"config.json", "{}"}, {"m.gguf", ""}});
    CHECK_FALSE(hub::is_checkpoint(folder / "other"));
    write_files(folder / "other", {{"model.safetensors.index.json", "{}"}});
    CHECK(hub::is_checkpoint(folder / "other"));
}

TEST_CASE_FIXTURE(Folder, "a folder is converted once, into the cache, after a word on the disk") {
    options.progress = [&](std::string_view, uint64_t, uint64_t) { REQUIRE(notes.find("of disk in") != notes.npos); };
    check_converts();
    const fs::path path = convert();
    CHECK(path.filename() == "model-F16.gguf");
    CHECK(path.native().starts_with(options.cache.native()));

    notes.clear();
    fs::create_directory_symlink(source, folder / "link");
    CHECK(hub::converted_model(folder / "link/", options) == path);
    CHECK(notes.empty());
}

TEST_CASE_FIXTURE(Folder, "two folders of one name do not share a model") {
    write_files(folder / "other/model", TinyCheckpoint("LlamaForCausalLM").files());
    const fs::path first = convert();
    CHECK(GgufFile(hub::converted_model(folder / "other/model", options)).metadata().contains("llama.block_count"));
    CHECK(GgufFile(first).metadata().contains("qwen35moe.block_count"));
}

TEST_CASE_FIXTURE(Folder, "a changed checkpoint is converted again, in place of the old") {
    convert();
    std::string changed;
    SUBCASE("a weight") {
        checkpoint.tensors.at("lm_head.weight").values[0] += 1;
        changed = "model-0.safetensors";
    }
    SUBCASE("the template") {
        checkpoint.tokenizer_config["chat_template"] = R"("{{ messagez }}")";
        changed = "tokenizer_config.json";
    }
    const auto later = last_write_time(source / changed) + std::chrono::milliseconds(1);
    write_file(source / changed, checkpoint.files().at(changed));
    last_write_time(source / changed, later);
    check_converts();
}

TEST_CASE_FIXTURE(Folder, "a killed conversion leaves nothing that looks finished") {
    FILE* child = start_tool(fmt::format("fetch '{}' 100000", source.native()));
    while (!read_line(child).empty()) {
    }
    const int status = pclose(child);
    REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    CHECK(files_ending(".gguf").empty());
    check_error(Error::Kind::bad_input, "not a GGUF file", [&] { GgufFile(files_ending(".partial").at(0)); });
    CHECK(hub::header_of_checkpoint(source, options).is_header_only());
    check_converts();
}

TEST_CASE_FIXTURE(Folder, "a second process waits for the first, and converts nothing") {
    FILE* second = nullptr;
    options.progress = [&](std::string_view, uint64_t, uint64_t) {
        if (second == nullptr) {
            second = start_tool(fmt::format("fetch '{}'", source.native()));
            CHECK(read_line(second).starts_with("waiting for another process"));
        }
    };
    const std::string path = convert();
    REQUIRE(second != nullptr);
    CHECK(read_line(second) == path + '\n');
    CHECK(pclose(second) == 0);
}

TEST_CASE_FIXTURE(Folder, "a checkpoint that has lost a shard is refused, and its last conversion kept") {
    const fs::path path = convert();
    notes.clear();
    fs::remove(source / "model-1.safetensors");
    check_error(Error::Kind::bad_input, "the shard model-1.safetensors is missing", [&] { convert(); });
    CHECK(notes.empty());
    CHECK(exists(path));
}

TEST_CASE_FIXTURE(Folder, "a cache inside the checkpoint is refused") {
    options.cache = source / "cache";
    check_error(Error::Kind::bad_input, "lies inside the checkpoint", [&] { convert(); });
    CHECK_FALSE(exists(options.cache));
}

}  // namespace
}  // namespace moe::test
