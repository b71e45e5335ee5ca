#include "libmoe/model/description.h"

#include <algorithm>

#include "core/error.h"
#include "libmoe/model/architectures/blocks.h"

namespace moe {
namespace {

struct Architecture {
    std::string_view name;
    Description (*describe)(Reader&);
};

constexpr Architecture architectures[] = {
    {"qwen35moe", describe_qwen35},    {"qwen3next", describe_qwen35},      {"qwen3moe", describe_qwen3},
    {"granitemoe", describe_granite},  {"qwen35", describe_qwen35},         {"qwen3", describe_qwen3},
    {"qwen2", describe_qwen2},         {"llama", describe_llama},           {"gpt-oss", describe_gpt_oss},
    {"gptoss", describe_gpt_oss},      {"glm4moe", describe_glm4},          {"minimax-m2", describe_minimax},
    {"qwen4exp", describe_qwen4exp},   {"gemma4", describe_gemma4},         {"step35", describe_step35},
    {"deepseek2", describe_deepseek2}, {"deepseek32", describe_deepseek32}, {"glm-dsa", describe_deepseek32},
    {"deepseek4", describe_deepseek4}, {"glm5-next", describe_glm5_next},   {"glm5next", describe_glm5_next},
};

/// Publishers put other GGUF files beside their models.
void refuse_companion(const GgufFile& file) {
    const Metadata& metadata = file.metadata();
    const std::string_view type = metadata.string("general.type", "model");
    const std::string_view architecture = metadata.string("general.architecture", "");
    std::string_view kind;
    if (architecture == "clip") {
        kind = "a vision projector";
    } else if (architecture == "eagle3" || architecture == "dflash" || architecture == "dspark") {
        kind = "a draft head for speculative decoding";
    } else if (type == "adapter") {
        kind = "a LoRA adapter";
    } else if (type == "imatrix") {
        kind = "an importance matrix";
    } else if (file.tensors().empty()) {
        kind = "a file with no tensors";
    } else if (file.find("blk.0.attn_norm.weight") == nullptr && file.find("blk.0.hc_attn_norm.weight") == nullptr &&
               std::ranges::any_of(file.tensors(), [](const TensorInfo& tensor) {
                   return tensor.name.find(".nextn.") != std::string::npos;
               })) {
        kind = "a block for multi-token prediction";
    } else {
        return;
    }
    throw bad_input("{} is {}, not a language model; name the model's main GGUF file",
                    file.parts().front().path().string(), kind);
}

}  // namespace

Description describe(const GgufFile& file) {
    refuse_companion(file);
    Reader reader(file);
    std::string names;
    for (const Architecture& architecture : architectures) {
        if (architecture.name == reader.architecture()) {
            Description model = architecture.describe(reader);
            reader.refuse_unused_tensors(static_cast<int>(model.layers.size()));
            reader.refuse_unread_settings();
            return model;
        }
        names += fmt::format("{}{}", names.empty() ? "" : ", ", architecture.name);
    }
    refuse_model(fmt::format("the architecture \"{:.64}\", which is none of {},", reader.architecture(), names));
}

}  // namespace moe
