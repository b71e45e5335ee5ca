#include "tests/hub/tiny_checkpoint.h"

#include <bit>

#include "core/host_device.h"
#include "libmoe/hub/hub.h"
#include "tests/hub/errors.h"
#include "tests/support/numbers.h"

namespace moe::test {
namespace {

using Tensors = std::map<std::string, TinyCheckpoint::Tensor>;

constexpr int64_t hidden = TinyCheckpoint::hidden;
constexpr int64_t experts = TinyCheckpoint::experts;

template <class Number>
void append(std::string& bytes, Number number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string serialise(const Tensors& tensors, const std::string& dtype) {
    Members header = {{"__metadata__", R"({"format": "pt"})"}};
    std::string data;
    for (const auto& [name, tensor] : tensors) {
        const size_t begin = data.size();
        for (const float value : tensor.values) {
            if (tensor.is_fp8) {
                append(data, static_cast<uint8_t>(value));
            } else if (dtype == "F32") {
                append(data, value);
            } else {
                append<uint16_t>(data, dtype == "F16" ? float_to_half(value) : std::bit_cast<uint32_t>(value) >> 16);
            }
        }
        std::string shape;
        for (const int64_t size : tensor.shape) {
            shape += fmt::format("{}{}", shape.empty() ? "" : ", ", size);
        }
        header[name] = fmt::format(R"({{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})",
                                   tensor.is_fp8 ? "F8_E4M3" : dtype, shape, begin, data.size());
    }
    return safetensors_file(json_object(header), data);
}

bool is_hybrid(const std::string& class_name) {
    return class_name.starts_with("Qwen3_5") || class_name.starts_with("Qwen3Next");
}

bool is_qwen_moe(const std::string& class_name) {
    return class_name.starts_with("Qwen3Moe") || class_name.starts_with("Qwen3_5Moe") ||
           class_name.starts_with("Qwen3Next");
}

void add_delta_net(TinyCheckpoint& checkpoint, const std::string& stem, const std::string& class_name) {
    constexpr int64_t head = TinyCheckpoint::head_size;
    checkpoint.config.insert({{"layer_types", R"(["linear_attention", "full_attention"])"},
                              {"linear_num_key_heads", "2"},
                              {"linear_num_value_heads", "6"},
                              {"linear_key_head_dim", std::to_string(head)},
                              {"linear_value_head_dim", std::to_string(head)},
                              {"linear_conv_kernel_dim", "4"},
                              {"shared_expert_intermediate_size", std::to_string(TinyCheckpoint::width)}});
    if (class_name.starts_with("Qwen3Next")) {
        checkpoint.add_tensor(stem + "in_proj_qkvz.weight", {16 * head, hidden});
        checkpoint.add_tensor(stem + "in_proj_ba.weight", {12, hidden});
    } else {
        checkpoint.add_tensor(stem + "in_proj_qkv.weight", {10 * head, hidden});
        checkpoint.add_tensor(stem + "in_proj_z.weight", {6 * head, hidden});
        checkpoint.add_tensor(stem + "in_proj_a.weight", {6, hidden});
        checkpoint.add_tensor(stem + "in_proj_b.weight", {6, hidden});
    }
    checkpoint.add_tensor(stem + "conv1d.weight", {10 * head, 1, 4});
    checkpoint.add_tensor(stem + "A_log", {6});
    checkpoint.add_tensor(stem + "dt_bias", {6});
    checkpoint.add_tensor(stem + "norm.weight", {head});
    checkpoint.add_tensor(stem + "out_proj.weight", {hidden, 6 * head});
}

void add_attention(TinyCheckpoint& checkpoint, const std::string& layer, const std::string& class_name) {
    for (const auto& [part, heads] : {std::pair{"q", is_hybrid(class_name) ? 8 : 4}, {"k", 2}, {"v", 2}}) {
        const std::string stem = fmt::format("{}self_attn.{}", layer, part);
        const int64_t rows = heads * TinyCheckpoint::head_size;
        checkpoint.add_tensor(stem + "_proj.weight", {rows, hidden});
        if (class_name.starts_with("Qwen2")) {
            checkpoint.add_tensor(stem + "_proj.bias", {rows});
        } else if (class_name.starts_with("Qwen3") && !stem.ends_with('v')) {
            checkpoint.add_tensor(stem + "_norm.weight", {TinyCheckpoint::head_size});
        }
    }
    checkpoint.add_tensor(layer + "self_attn.o_proj.weight", {hidden, hidden});
}

void add_feed_forward(TinyCheckpoint& checkpoint, const std::string& layer, const std::string& class_name,
                      int64_t width) {
    const bool is_mixtral = class_name.starts_with("Mixtral");
    const auto add_network = [&](const std::string& stem) {
        checkpoint.add_tensor(stem + (is_mixtral ? "w1.weight" : "gate_proj.weight"), {width, hidden});
        checkpoint.add_tensor(stem + (is_mixtral ? "w3.weight" : "up_proj.weight"), {width, hidden});
        checkpoint.add_tensor(stem + (is_mixtral ? "w2.weight" : "down_proj.weight"), {hidden, width});
    };
    if (class_name.starts_with("GraniteMoe")) {
        checkpoint.add_tensor(layer + "block_sparse_moe.router.layer.weight", {experts, hidden});
        checkpoint.add_tensor(layer + "block_sparse_moe.input_linear.weight", {experts, 2 * width, hidden});
        checkpoint.add_tensor(layer + "block_sparse_moe.output_linear.weight", {experts, hidden, width});
    } else if (is_mixtral || is_qwen_moe(class_name)) {
        const std::string block = layer + (is_mixtral ? "block_sparse_moe." : "mlp.");
        checkpoint.add_tensor(block + "gate.weight", {experts, hidden});
        for (int expert = 0; expert < experts; ++expert) {
            add_network(fmt::format("{}experts.{}.", block, expert));
        }
        if (is_hybrid(class_name)) {
            add_network(block + "shared_expert.");
            checkpoint.add_tensor(block + "shared_expert_gate.weight", {1, hidden});
        }
    } else {
        add_network(layer + "mlp.");
    }
}

}  // namespace

TinyCheckpoint::TinyCheckpoint(const std::string& class_name, int64_t feed_forward_width) {
    config = {
        {"architectures", fmt::format(R"(["{}"])", class_name)},
        {"vocab_size", std::to_string(vocabulary)},
        {"hidden_size", std::to_string(hidden)},
        {is_qwen_moe(class_name) ? "moe_intermediate_size" : "intermediate_size", std::to_string(feed_forward_width)},
        {is_qwen_moe(class_name) ? "num_experts" : "num_local_experts", std::to_string(experts)},
        {"num_experts_per_tok", "2"},
        {"norm_topk_prob", "true"},
        {"num_hidden_layers", "2"},
        {"num_attention_heads", "4"},
        {"num_key_value_heads", "2"},
        {"max_position_embeddings", "512"},
        {"rms_norm_eps", "1e-05"},
        {"rope_theta", "50000.0"},
    };
    tokenizer = {
        {"pre_tokenizer", R"({"type": "ByteLevel", "add_prefix_space": false})"},
        {"added_tokens", R"([{"id": 0, "content": "<end>", "special": true}, {"id": 6, "content": "<tool>"}])"},
    };
    tokenizer_model = {
        {"type", R"("BPE")"},
        {"vocab", R"({"<end>": 0, "a": 1, "b": 2, "Ġ": 3, "ab": 4, "Ġab": 5})"},
        {"merges", R"(["a b", "Ġ ab"])"},
    };
    tokenizer_config = {{"eos_token", R"("<end>")"}, {"chat_template", R"("{{ messages }}")"}};

    add_tensor("model.embed_tokens.weight", {vocabulary, hidden});
    add_tensor("model.norm.weight", {hidden});
    add_tensor("lm_head.weight", {vocabulary, hidden});
    for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
        add_tensor(layer + "input_layernorm.weight", {hidden});
        add_tensor(layer + "post_attention_layernorm.weight", {hidden});
        if (is_hybrid(class_name) && layer.ends_with("0.")) {
            add_delta_net(*this, layer + "linear_attn.", class_name);
        } else {
            add_attention(*this, layer, class_name);
        }
        add_feed_forward(*this, layer, class_name, feed_forward_width);
    }
}

void TinyCheckpoint::add_tensor(const std::string& name, const std::vector<int64_t>& shape) {
    size_t count = 1;
    for (const int64_t size : shape) {
        count *= size;
    }
    Random random(tensors.size());
    std::vector<float> values(count);
    for (float& value : values) {
        value = (static_cast<float>(random() % 401) - 200) / 64;
    }
    tensors[name] = {shape, values};
}

Files TinyCheckpoint::files() const {
    Members whole_tokenizer = tokenizer;
    whole_tokenizer["model"] = json_object(tokenizer_model);
    Files result = {{"config.json", json_object(config)},
                    {"tokenizer.json", json_object(whole_tokenizer)},
                    {"tokenizer_config.json", json_object(tokenizer_config)}};
    std::map<std::string, Tensors> shards;
    Members weight_map;
    for (const auto& [name, tensor] : tensors) {
        const std::string file =
            sharded ? fmt::format("model-{}.safetensors", weight_map.size() % 2) : "model.safetensors";
        shards[file][name] = tensor;
        weight_map[name] = fmt::format(R"("{}")", file);
    }
    for (const auto& [file, shard] : shards) {
        result[file] = serialise(shard, dtype);
    }
    if (sharded) {
        result["model.safetensors.index.json"] = json_object({{"weight_map", json_object(weight_map)}});
    }
    return result;
}

std::string json_object(const Members& members) {
    std::string text;
    for (const auto& [key, value] : members) {
        text += fmt::format(R"({}"{}": {})", text.empty() ? "" : ", ", key, value);
    }
    return fmt::format("{{{}}}", text);
}

void write_files(const std::filesystem::path& folder, const Files& files) {
    for (const auto& [name, contents] : files) {
        create_directories((folder / name).parent_path());
        write_file(folder / name, contents);
    }
}

Files read_files(const std::filesystem::path& folder) {
    Files files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
        if (entry.is_regular_file()) {
            files[entry.path().lexically_relative(folder)] = read_file(entry.path());
        }
    }
    return files;
}

std::string safetensors_file(const std::string& header, const std::string& data) {
    std::string bytes;
    append<uint64_t>(bytes, header.size());
    return bytes.append(header).append(data);
}

Converted::Converted(const Files& files, WeightType type) : file_(convert(files, type)) {}

std::filesystem::path Converted::convert(const Files& files, WeightType type) const {
    write_files(folder_ / "model", files);
    hub::convert_checkpoint(folder_ / "model", path(), type);
    return path();
}

const TensorInfo& Converted::tensor(const std::string& name) const {
    const TensorInfo* found = file_.find(name);
    if (found == nullptr) {
        throw failure("the converted file has no {}", name);
    }
    return *found;
}

std::vector<float> Converted::values(const std::string& name) const {
    const TensorInfo& info = tensor(name);
    std::vector<std::byte> bytes(info.size_bytes);
    info.file->read(info.offset, bytes);
    const std::vector<double> decoded = decode_weights(static_cast<WeightType>(info.type_id), bytes);
    return {decoded.begin(), decoded.end()};
}

void check_unconvertible(const Files& files, const std::string& words) {
    const TemporaryFolder folder;
    const TemporaryFolder output;
    write_files(folder.path(), files);
    check_error(Error::Kind::bad_input, words,
                [&] { hub::convert_checkpoint(folder.path(), output / "out.gguf", WeightType::q8_0); });
    CHECK(is_empty(output.path()));
    CHECK((read_files(folder.path()) == files));
}

}  // namespace moe::test
