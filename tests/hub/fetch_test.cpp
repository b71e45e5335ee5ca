// The cache over several runs, and repositories that need converting.
#include <cstdlib>

#include "libmoe/gguf/gguf_writer.h"
#include "tests/hub/errors.h"
#include "tests/hub/mock_hub.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

struct SplitModel : HubUser {
    SplitModel() {
        first = random_bytes(1000, 1);
        second = random_bytes(1000, 2);
    }

    void go_offline() { options.endpoint = closed_port.url(); }

    void refuse_second_part() {
        server.tamper = [](const Query& query, Reply& reply) {
            if (query.target.ends_with("00002-of-00002.gguf")) {
                reply = {500};
            }
        };
    }

    std::string& first = server.files["m-Q8_0-00001-of-00002.gguf"];
    std::string& second = server.files["m-Q8_0-00002-of-00002.gguf"];
    Port closed_port;
};

struct Safetensors : HubUser {
    void check_refused_before_weights(const std::string& words, std::string_view name = "owner/model") {
        check_error(Error::Kind::bad_input, words, [&] { fetch(name); });
        for (const Query& query : server.take_queries()) {
            CHECK_FALSE(query.target.ends_with(".safetensors"));
        }
    }

    TinyCheckpoint checkpoint{"GraniteMoeForCausalLM"};
};

TEST_CASE_FIXTURE(SplitModel, "a cached model needs no network, under any of its names") {
    const auto path = fetch();
    server.take_queries();
    CHECK(fetch() == path);
    CHECK(server.take_queries().empty());
    go_offline();
    CHECK(fetch() == path);
    CHECK(fetch("owner/model:q8_0") == path);
    check_error(Error::Kind::failure, "`hub_name` with one of owner/model, owner/model:Q8_0",
                [&] { fetch("owner/model:Q6_K"); });
}

TEST_CASE_FIXTURE(SplitModel, "with no network and no cache, the message says so at once and shows -m") {
    go_offline();
    check_error(Error::Kind::failure, "owner/model is not in the cache, and there is no network", [&] { fetch(); });
    check_error(Error::Kind::failure, "`path` MODEL.gguf", [&] { fetch(); });
    CHECK(notes.empty());
}

TEST_CASE_FIXTURE(SplitModel, "in offline mode there is no request") {
    options.offline = true;
    check_error(Error::Kind::failure, "HF_HUB_OFFLINE", [&] { fetch(); });
    CHECK(server.take_queries().empty());
}

TEST_CASE_FIXTURE(SplitModel, "half of a split model is not a cached model, but is kept") {
    refuse_second_part();
    check_error(Error::Kind::failure, "HTTP 500", [&] { fetch(); });
    go_offline();
    check_error(Error::Kind::failure, "not in the cache", [&] { fetch(); });

    options.endpoint = server.url() + "/";
    server.tamper = {};
    server.take_queries();
    CHECK((read_file(fetch()) == first));
    CHECK(server.take_download_offsets().size() == 1);
}

TEST_CASE_FIXTURE(SplitModel, "a cached part that has lost its end is fetched again") {
    const auto second_path = fetch().parent_path() / "m-Q8_0-00002-of-00002.gguf";
    resize_file(second_path, 999);
    server.take_queries();
    fetch();
    CHECK((read_file(second_path) == second));
    CHECK(server.take_download_offsets().size() == 1);
}

TEST_CASE_FIXTURE(SplitModel, "the parts of two versions never pass for one model") {
    fetch();
    first = random_bytes(1000, 3);
    second = random_bytes(1000, 4);
    refuse_second_part();
    check_error(Error::Kind::failure, "HTTP 500", [&] { fetch("owner/model:m-Q8_0"); });
    go_offline();
    check_error(Error::Kind::failure, "not in the cache", [&] { fetch(); });
}

TEST_CASE_FIXTURE(Safetensors, "safetensors are converted once, and then removed") {
    checkpoint.sharded = true;
    server.files = checkpoint.files();
    server.files["consolidated.safetensors"] = "the same weights for another program";
    const auto path = fetch();
    CHECK(path.filename() == "model-F16.gguf");
    CHECK(notes.find("converted once to F16") != std::string::npos);
    CHECK(files_ending(".safetensors").empty());
    CHECK(server.take_download_offsets().size() == checkpoint.files().size());

    const Converted direct(checkpoint, WeightType::f16);
    CHECK((read_file(path) == read_file(direct.path())));
    CHECK(fetch("owner/model:F16") == path);
    CHECK(fetch() == path);
    CHECK(server.take_queries().empty());
}

TEST_CASE_FIXTURE(Safetensors, "a conversion to a type that was asked for does not become the default") {
    server.files = checkpoint.files();
    CHECK((read_file(fetch("owner/model:q8_0")) == read_file(Converted(checkpoint, WeightType::q8_0).path())));
    CHECK(fetch().filename() == "model-F16.gguf");
}

TEST_CASE_FIXTURE(Safetensors, "an interrupted conversion keeps the weights and leaves no model") {
    server.files = checkpoint.files();
    options.progress = [](std::string_view activity, uint64_t done_bytes, uint64_t total_bytes) {
        if (activity == "converting" && done_bytes > total_bytes / 2) {
            throw Interruption();
        }
    };
    CHECK_THROWS_AS(fetch(), Interruption);
    CHECK(files_ending(".gguf").empty());
    CHECK(files_ending(".partial").empty());

    options.progress = {};
    server.take_queries();
    CHECK(GgufFile(fetch()).metadata().string("general.architecture") == "granitemoe");
    for (const Query& query : server.take_queries()) {
        CHECK_FALSE(query.target.ends_with(".safetensors"));
    }
}

TEST_CASE_FIXTURE(Safetensors, "what cannot be converted is refused before its weights are downloaded") {
    server.files = checkpoint.files();
    check_refused_before_weights("has no Q4_K_M; it has only safetensors, which convert to Q8_0", "owner/model:Q4_K_M");
    server.files["model.safetensors.index.json"] = R"({"weight_map": {"a": "absent.safetensors"}})";
    check_refused_before_weights("lacks the absent.safetensors");
    server.files.erase("tokenizer.json");
    check_refused_before_weights("lacks the tokenizer.json");
    server.files["config.json"] = R"({"architectures": ["BertModel"]})";
    check_refused_before_weights("a BertModel checkpoint cannot be converted");
}

TEST_CASE_FIXTURE(Safetensors, "an earlier release's conversion runs until it can be made again, and is kept") {
    GgufHeaderBuilder earlier;
    earlier.add_key("general.architecture", std::string("granitemoe"));
    earlier.add_key("granitemoe.vocab_size", 10U);
    const auto earlier_path = remember("default", "model-Q8_0.gguf", earlier.header());
    server.files = checkpoint.files();
    server.files["generation_config.json"] = R"({"top_k": 7})";

    options.offline = true;
    CHECK(fetch() == earlier_path);
    options.offline = false;
    const auto path = fetch();
    CHECK(GgufFile(path).metadata().integer("general.sampling.top_k") == 7);
    CHECK((read_file(earlier_path) == earlier.header()));
    server.take_queries();
    CHECK(fetch() == path);
    CHECK(server.take_queries().empty());
}

TEST_CASE("the token of `hf auth login` counts unless the environment has one") {
    const TemporaryFolder home;
    const auto token = [] { return hub::Options::from_environment().token; };
    for (const char* variable :
         {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
        unsetenv(variable);
    }
    setenv("HF_HOME", home.path().c_str(), 1);
    CHECK(token().empty());
    write_files(home.path(), {{"token", "hf_stored"}, {"other", "\uFEFFhf_edited\r\n"}});
    CHECK(token() == "hf_stored");
    setenv("HF_TOKEN_PATH", (home / "other").c_str(), 1);
    CHECK(token() == "hf_edited");
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true", 1);
    CHECK(token().empty());
    setenv("HF_TOKEN", "hf_given\n", 1);
    CHECK(token() == "hf_given");
    for (const char* variable : {"HF_HOME", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
        unsetenv(variable);
    }
}

TEST_CASE("the environment chooses the endpoint, the token and the caches") {
    setenv("HF_ENDPOINT", "https://mirror.invalid", 1);
    setenv("HF_TOKEN", "hf_test", 1);
    setenv("MOE_CACHE", "/chosen", 1);
    setenv("HF_HUB_OFFLINE", "Yes", 1);
    setenv("XDG_CACHE_HOME", "/caches", 1);
    const hub::Options options = hub::Options::from_environment();
    CHECK(options.endpoint == "https://mirror.invalid");
    CHECK(options.token == "hf_test");
    CHECK(options.cache == "/chosen");
    CHECK(options.offline);
    unsetenv("HF_HUB_OFFLINE");
    unsetenv("MOE_CACHE");
    CHECK(hub::Options::from_environment().cache == "/caches/libmoe");

    using Paths = std::vector<std::filesystem::path>;
    const auto other_caches = [] { return hub::Options::from_environment().other_caches; };
    for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "LLAMA_CACHE"}) {
        unsetenv(variable);
    }
    CHECK(other_caches() == Paths{"/caches/huggingface/hub", "/caches/llama.cpp"});
    setenv("HF_HOME", "/face", 1);
    setenv("LLAMA_CACHE", "/llama", 1);
    CHECK(other_caches() == Paths{"/face/hub", "/llama"});
    setenv("HF_HUB_CACHE", "/hub", 1);
    CHECK(other_caches() == Paths{"/hub", "/llama"});
    for (const char* variable :
         {"HF_ENDPOINT", "HF_TOKEN", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "LLAMA_CACHE"}) {
        unsetenv(variable);
    }
}

}  // namespace
}  // namespace moe::test
