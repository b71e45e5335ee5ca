// Planning from headers alone.
#include <sys/stat.h>

#include "core/units.h"
#include "libmoe/gguf/gguf_writer.h"
#include "tests/hub/errors.h"
#include "tests/hub/mock_hub.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

namespace fs = std::filesystem;

constexpr int64_t weight_values = 1 << 20;

/// A split model whose first part has a header of several requests' length, and whose second has the weights.
struct RemoteModel : HubUser {
    RemoteModel() {
        GgufHeaderBuilder keys = part(0);
        keys.add_key("tokens", std::vector<std::string>(30'000, "a token"));
        keys.add_key("scores", std::vector<float>(30'000, 0.5F));
        keys.add_key("last", true);
        first = keys.header();
        GgufHeaderBuilder tensors = part(1);
        tensors.add_tensor("weights", {4, weight_values / 4}, WeightType::f32);
        second = tensors.header() + std::string(weight_values * sizeof(float), 'w');
    }

    static GgufHeaderBuilder part(uint32_t number) {
        GgufHeaderBuilder outline;
        outline.add_key("split.no", number);
        outline.add_key("split.count", 2U);
        outline.add_key("split.tensors.count", 1U);
        return outline;
    }

    hub::HeaderOnlyModel outline() const { return hub::header_of_model("owner/model", options); }

    void check_outline() const {
        const GgufFile file(outline().path());
        CHECK(file.parts().front().path().filename() == "m-Q8_0-00001-of-00002.gguf");
        CHECK(file.size_bytes() == first.size() + second.size());
        CHECK(file.metadata().strings("tokens").size() == 30'000);
        CHECK(file.metadata().reals("scores").back() == 0.5);
        CHECK(file.metadata().integer("last") == 1);
        const TensorInfo& weights = file.tensors().at(0);
        CHECK(weights.shape == std::vector<int64_t>{weight_values / 4, 4});
        std::byte first_weight{1};
        weights.file->read(weights.offset, {&first_weight, 1});
        CHECK(first_weight == std::byte{0});
    }

    std::string& first = server.files["Q8_0/m-Q8_0-00001-of-00002.gguf"];
    std::string& second = server.files["Q8_0/m-Q8_0-00002-of-00002.gguf"];
};

TEST_CASE_FIXTURE(RemoteModel, "an outline of a split model takes its headers, and little more") {
    check_outline();
    uint64_t asked_bytes = 0;
    for (const Query& query : server.take_queries()) {
        CHECK(query.is_download() == (query.last_byte > 0));
        asked_bytes += query.last_byte - query.first_byte;
    }
    CHECK(asked_bytes < first.size() + 100 * kibibyte);
    CHECK_FALSE(exists(options.cache));
}

TEST_CASE_FIXTURE(RemoteModel, "an outline outlasts a poor server") {
    SUBCASE("that ignores ranges") {
        server.tamper = [&](const Query& query, Reply& reply) {
            if (query.is_download()) {
                reply = {200, query.target.ends_with("00001-of-00002.gguf") ? first : second};
            }
        };
    }
    SUBCASE("that breaks connections") {
        server.tamper = [count = 0](const Query&, Reply& reply) mutable {
            reply.cut_after = count++ % 2 == 1 ? 1000 : std::string::npos;
        };
    }
    check_outline();
}

TEST_CASE_FIXTURE(RemoteModel,
                  "a hollow file takes no room, is no file to another process, and goes with its outline") {
    fs::path path;
    {
        const hub::HeaderOnlyModel hollow = outline();
        CHECK(hollow.is_header_only());
        path = hollow.path().parent_path() / "m-Q8_0-00002-of-00002.gguf";
        struct stat status = {};
        REQUIRE(stat(path.c_str(), &status) == 0);
        CHECK(status.st_blocks * 512 < status.st_size);
        CHECK(std::system(fmt::format("grep -qs GGUF '{}'", path.native()).c_str()) != 0);
    }
    CHECK_FALSE(exists(path.parent_path()));
}

TEST_CASE_FIXTURE(RemoteModel, "the outline of a cached model is the model") {
    const fs::path path = fetch();
    server.take_queries();
    CHECK(outline().path() == path);
    CHECK_FALSE(outline().is_header_only());
    CHECK(server.take_queries().empty());
    CHECK(exists(path));
}

TEST_CASE_FIXTURE(RemoteModel, "a remote header that lies is refused from its first piece") {
    const auto overwrite = [&](size_t offset, std::string_view bytes) { first.replace(offset, bytes.size(), bytes); };
    const std::string vast(8, '\x7f');
    const size_t tokens = first.find("tokens") + 6;
    std::string words = "it claims 9187201950435737471";
    SUBCASE("a web page") {
        overwrite(0, "<html>");
        words = "is not a GGUF file";
    }
    SUBCASE("the number of tensors") {
        overwrite(8, vast);
    }
    SUBCASE("the length of a name") {
        overwrite(24, vast);
    }
    SUBCASE("the length of a list") {
        overwrite(tokens + 8, vast);
    }
    SUBCASE("a list of lists") {
        overwrite(tokens + 4, "\x09");
        words = "unknown metadata type 9";
    }
    check_error(Error::Kind::bad_input, words, [&] { outline(); });
    CHECK(server.take_download_offsets().size() == 1);
}

TEST_CASE_FIXTURE(HubUser,
                  "the outline of a checkpoint has the header and size of its conversion, without its weights") {
    const TinyCheckpoint checkpoint("Qwen3NextForCausalLM");
    const Converted converted(checkpoint, WeightType::f16);
    std::string expected = read_file(converted.path());
    std::fill(expected.begin() + converted.file().tensors().front().offset, expected.end(), '\0');

    server.files = checkpoint.files();
    server.files["model.safetensors"] = "not needed";
    write_files(folder / "model", server.files);
    for (const hub::HeaderOnlyModel& outline :
         {hub::header_of_model("owner/model", options), hub::header_of_checkpoint(folder / "model", options)}) {
        CHECK(outline.path().filename() == "model-F16.gguf");
        CHECK((read_file(outline.path()) == expected));
    }
    CHECK(server.take_download_offsets().size() == 3);
    CHECK_FALSE(exists(options.cache));

    write_files(folder / "model", checkpoint.files());
    const fs::path path = hub::converted_model(folder / "model", options);
    CHECK(hub::header_of_checkpoint(folder / "model", options).path() == path);
}

}  // namespace
}  // namespace moe::test
