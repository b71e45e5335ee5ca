// FP8, and files that are not what they should be.
#include <doctest/doctest.h>
#include <sys/stat.h>

#include "libmoe/hub/hub.h"
#include "tests/hub/errors.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

Files with_file(const std::string& name, const std::string& bytes) {
    Files files = TinyCheckpoint("LlamaForCausalLM").files();
    files[name] = bytes;
    return files;
}

Files with_weights(const std::string& bytes) {
    return with_file("model.safetensors", bytes);
}

/// Granite with one FP8 tensor among BF16 ones: three matrices of 64 by 96, in blocks of 24 by 40.
struct Fp8 : TinyCheckpoint {
    Fp8() : TinyCheckpoint("GraniteMoeForCausalLM") {
        config["quantization_config"] = R"({"quant_method": "fp8", "weight_block_size": [24, 40]})";
        tensors[name].is_fp8 = true;
        codes.assign(codes.size(), 0x38);  // 1
        add_tensor(scales_name, {experts, 3, 3});
    }

    std::vector<float> convert() const { return Converted(*this).values("blk.0.ffn_down_exps.weight"); }

    const std::string name = "model.layers.0.block_sparse_moe.output_linear.weight";
    const std::string scales_name = name + "_scale_inv";
    std::vector<float>& codes = tensors[name].values;
};

TEST_CASE_FIXTURE(Fp8, "FP8 codes have their values, from the subnormal ones to the largest") {
    const std::vector<float> samples = {0x00, 0x01, 0x07, 0x08, 0x38, 0x3D, 0x78, 0x7E, 0x81, 0xFE};
    std::ranges::copy(samples, codes.begin());
    tensors[scales_name].values[0] = 1;
    std::vector<float> values = convert();
    values.resize(samples.size());
    CHECK(values == std::vector<float>{0, 0x1p-9, 0x7p-9, 0x1p-6, 1, 1.625, 256, 448, -0x1p-9, -448});
}

TEST_CASE_FIXTURE(Fp8, "each FP8 block takes its own scale, also where the edge cuts it short") {
    std::vector<float> expected;
    for (int expert = 0; expert < experts; ++expert) {
        for (int row = 0; row < hidden; ++row) {
            for (int column = 0; column < width; ++column) {
                expected.push_back(tensors[scales_name].values.at(expert * 9 + row / 24 * 3 + column / 40));
            }
        }
    }
    CHECK(convert() == expected);
}

TEST_CASE_FIXTURE(Fp8, "FP8 that cannot be scaled is refused") {
    std::string words;
    SUBCASE("no scales") {
        tensors.erase(scales_name);
        words = "lacks the tensor " + scales_name;
    }
    SUBCASE("too few scales") {
        add_tensor(scales_name, {experts, 2, 2});
        words = "has the shape [3, 2, 2], expected [3, 3, 3]";
    }
    SUBCASE("no block size") {
        config.erase("quantization_config");
        words = "is FP8, but config.json has no quantization_config";
    }
    SUBCASE("a vector") {
        tensors["model.norm.weight"] = {{hidden}, std::vector<float>(hidden), /*is_fp8=*/true};
        words = "the vector model.norm.weight is FP8";
    }
    SUBCASE("not a number") {
        codes.back() = 0xFF;
        words = name + " is damaged";
    }
    check_unconvertible(files(), words);
}

TEST_CASE("what a failed download leaves is named, with what to do") {
    for (const std::string name : {"model.safetensors", "model.safetensors.index.json", "tokenizer.json"}) {
        check_unconvertible(with_file(name, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n"),
                            name + " is a Git LFS pointer: run `git lfs pull`");
        check_unconvertible(with_file(name, "\n<!DOCTYPE html><title>403</title>"),
                            name + " is a web page, which a failed download can leave: download the file again");
    }
    const std::string whole = TinyCheckpoint("LlamaForCausalLM").files().at("model.safetensors");
    for (const size_t size : {size_t{0}, size_t{5}, size_t{100}, whole.size() / 2, whole.size() - 1}) {
        check_unconvertible(with_weights(whole.substr(0, size)), fmt::format("is truncated: it has {} bytes", size));
    }
    check_unconvertible(with_weights(whole.substr(0, whole.size() / 2)),
                        fmt::format("expected at least {}; download it again", whole.size()));
}

TEST_CASE("a header that is no JSON object of modest parts is refused") {
    const auto check = [](const std::string& header, const std::string& words) {
        check_unconvertible(with_weights(safetensors_file(header, "")), words);
    };
    check_unconvertible(with_weights("PK\x03\x04 is how a zip file begins"), "not a safetensors file");
    for (const char* header : {"", "{oops", "{oops}", "{} {}", R"({"__metadata__": {}])", R"({"a)"}) {
        check(header, "model.safetensors cannot be read as JSON");
    }
    check("[]", "expected an object");
    check(std::string(100'000, '[').append(100'000, ']'), "nested more than 64 deep");
    check(fmt::format(R"({{"{:201}": {{}}}})", ""), "a name of 201 bytes");
    check(R"({"__metadata__": {"a": "\"},{", "b": "\\"}}   )", "lacks the tensor");  // This one is sound.
}

TEST_CASE("a corrupt entry of a safetensors header is refused") {
    const auto check = [](const char* dtype, const char* shape, const char* offsets, const std::string& words) {
        const std::string header = fmt::format(R"({{"a": {{"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}},
                                                    "b": {{"dtype": "{}", "shape": {}, "data_offsets": {}}}}})",
                                               dtype, shape, offsets);
        check_unconvertible(with_weights(safetensors_file(header, std::string(16, '\0'))), words);
    };
    check("F8_E5M2", "[8]", "[8, 16]", R"(b.dtype is "F8_E5M2"; expected BF16, F16, F32, F8_E4M3, )");
    check("F32", "[-2]", "[8, 16]", "b.shape[0] is -2");
    check("F32", "[2, 2147483647, 2147483647, 4]", "[8, 16]", "b.shape[2] is 2147483647");
    check("F32", "[2, 1, 1, 1, 1, 1, 1, 1, 1]", "[8, 16]", "at most 8 axes");
    check("F32", "[2]", "[8]", "a beginning and an end");
    check("F32", "[2]", "[16, 8]", "8 bytes after the beginning");
    check("F32", "[2]", "[-8, 0]", "b.data_offsets[0] is -8");
    check("F32", "[2]", "[12, 20]", "is truncated");
    check("F32", "[2]", "[4, 12]", "tensors that overlap");
}

TEST_CASE("a corrupt set of shards is refused") {
    TinyCheckpoint checkpoint("LlamaForCausalLM");
    checkpoint.sharded = true;
    Files files = checkpoint.files();
    files["model-1.safetensors"] = files["model-0.safetensors"];
    check_unconvertible(files, "model-1.safetensors repeats the tensor");
    files.erase("model-1.safetensors");
    check_unconvertible(files, "the shard model-1.safetensors is missing");
    files["model.safetensors.index.json"] = R"({"weight_map": {"a": "../model-0.safetensors"}})";
    check_unconvertible(files, "expected a file inside the checkpoint's folder");
    files.erase("model.safetensors.index.json");
    check_unconvertible(files, "nor the model.safetensors.index.json that lists the shards");
}

TEST_CASE("a pipe in place of a file is refused, not waited for") {
    const TemporaryFolder folder;
    REQUIRE(mkfifo((folder / "config.json").c_str(), 0600) == 0);
    check_error(Error::Kind::bad_input, "config.json is a pipe or device",
                [&] { hub::convert_checkpoint(folder.path(), folder / "out.gguf", WeightType::q8_0); });
}

}  // namespace
}  // namespace moe::test
