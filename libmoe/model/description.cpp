#include "libmoe/model/description.h"

#include <algorithm>

#include "core/error.h"
#include "libmoe/model/architectures/blocks.h"

namespace moe {
namespace {

struct Architecture {
    std::string_view name;
    Description (*describe)(Reader&);
    bool reads_mtp_head = false;
};

constexpr Architecture architectures[] = {
    {"qwen35moe", describe_qwen35, true},
    {"qwen3next", describe_qwen35, true},
    {"qwen3moe", describe_qwen3},
    {"granitemoe", describe_granite},
    {"qwen35", describe_qwen35, true},
    {"qwen3", describe_qwen3},
    {"qwen2", describe_qwen2},
    {"llama", describe_llama},
    {"gpt-oss", describe_gpt_oss},
    {"gptoss", describe_gpt_oss},
    {"glm4moe", describe_glm4, true},
    {"minimax-m2", describe_minimax},
    {"qwen4exp", describe_qwen4exp, true},
    {"gemma4", describe_gemma4},
    {"step35", describe_step35, true},
    {"deepseek2", describe_deepseek2, true},
    {"deepseek32", describe_deepseek32, true},
    {"glm-dsa", describe_deepseek32, true},
    {"deepseek4", describe_deepseek4, true},
    {"glm5-next", describe_glm5_next, true},
    {"glm5next", describe_glm5_next, true},
};

/// Publishers put other GGUF files beside their models.
void refuse_companion(const GgufFile& file) {
    const Metadata& metadata = file.metadata();
    const std::string_view type = metadata.string("general.type", "model");
    const std::string_view architecture = metadata.string("general.architecture", "");
    std::string_view kind;
    if (architecture == "clip") {
        kind = "a vision projector";
    } else if (architecture == "eagle3" || architecture == "dflash" || architecture == "dspark" ||
               architecture == "gemma4-assistant" || architecture == "gemma4_mtp") {
        kind = "a draft head for speculative decoding";
    } else if (type == "adapter") {
        kind = "a LoRA adapter";
    } else if (type == "imatrix") {
        kind = "an importance matrix";
    } else if (file.tensors().empty()) {
        kind = "a file with no tensors";
    } else if (!has_first_layer(file) && has_mtp_head(file)) {
        kind = "a block for multi-token prediction";
    } else {
        return;
    }
    throw bad_input("{} is {}, not a language model; name the model's main GGUF file",
                    file.parts().front().path().string(), kind);
}

const Architecture& architecture_named(std::string_view name) {
    std::string names;
    for (const Architecture& architecture : architectures) {
        if (architecture.name == name) {
            return architecture;
        }
        names += fmt::format("{}{}", names.empty() ? "" : ", ", architecture.name);
    }
    refuse_model(fmt::format("the architecture \"{:.64}\", which is none of {},", name, names));
}

}  // namespace

Description describe(const GgufFile& file) {
    refuse_companion(file);
    Reader reader(file);
    Description model = architecture_named(reader.architecture()).describe(reader);
    reader.refuse_unused_tensors(static_cast<int>(model.layers.size()));
    reader.refuse_unread_settings();
    return model;
}

bool has_first_layer(const GgufFile& file) {
    return file.find("blk.0.attn_norm.weight") != nullptr || file.find("blk.0.hc_attn_norm.weight") != nullptr;
}

bool has_mtp_head(const GgufFile& file) {
    return std::ranges::any_of(
        file.tensors(), [](const TensorInfo& tensor) { return tensor.name.find(".nextn.") != std::string::npos; });
}

Description describe_mtp_head(const GgufFile& file, const Description& model) {
    Reader reader(file, &model);
    const Architecture& architecture = architecture_named(model.architecture);
    if (!architecture.reads_mtp_head) {
        throw bad_input("the MTP head of a {} model is not supported", model.architecture);
    }
    if (architecture_named(reader.architecture()).describe != architecture.describe) {
        throw bad_input("the MTP head is of a {} model, and this is a {} one", reader.architecture(),
                        model.architecture);
    }
    if (!reader.is_prediction_block(reader.first_layer())) {
        throw bad_input("the MTP head is not that of a model with {} layers", model.layers.size());
    }
    Description head = architecture.describe(reader);
    head.layers.erase(head.layers.begin(), head.layers.end() - 1);
    read_mtp_parts(reader, head);
    return head;
}

}  // namespace moe
