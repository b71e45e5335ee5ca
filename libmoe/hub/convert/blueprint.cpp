#include "libmoe/hub/convert/blueprint.h"

#include "libmoe/hub/convert/families/parts.h"
#include "libmoe/hub/files.h"
#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

struct Family {
    std::vector<std::string_view> class_names;  ///< As in config.json.
    std::string_view architecture;
    void (*sketch)(Sketch&);
};

const std::vector<Family> families = {
    {{"GraniteMoeForCausalLM"}, "granitemoe", sketch_granite},
    {{"LlamaForCausalLM"}, "llama", sketch_llama},
    {{"MixtralForCausalLM"}, "llama", sketch_mixtral},
    {{"Qwen2ForCausalLM"}, "qwen2", sketch_qwen},
    {{"Qwen3ForCausalLM"}, "qwen3", sketch_qwen},
    {{"Qwen3MoeForCausalLM"}, "qwen3moe", sketch_qwen},
    {{"Qwen3NextForCausalLM"}, "qwen3next", sketch_qwen_hybrid},
    {{"Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"}, "qwen35", sketch_qwen_hybrid},
    {{"Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"}, "qwen35moe", sketch_qwen_hybrid},
    {{"Qwen4ExpForCausalLM", "Qwen4ExpForConditionalGeneration"}, "qwen4exp", sketch_qwen4exp},
    {{"Gemma4ForCausalLM", "Gemma4ForConditionalGeneration"}, "gemma4", sketch_gemma4},
    {{"Step3p5ForCausalLM", "Step3p7ForConditionalGeneration"}, "step35", sketch_step35},
    {{"DeepseekV3ForCausalLM", "Glm4MoeLiteForCausalLM"}, "deepseek2", sketch_deepseek2},
    {{"DeepseekV32ForCausalLM"}, "deepseek32", sketch_deepseek2},
    {{"GlmMoeDsaForCausalLM"}, "glm-dsa", sketch_deepseek2},
    {{"DeepseekV4ForCausalLM"}, "deepseek4", sketch_deepseek4},
    {{"Glm5NextForConditionalGeneration"}, "glm5-next", sketch_glm5_next},
};

const Family& find_family(const Field& config) {
    const std::vector<Field> classes = config["architectures"].items();
    if (classes.empty()) {
        config["architectures"].reject("the name of a model class");
    }
    std::vector<std::string_view> known;
    for (const Family& family : families) {
        if (std::ranges::count(family.class_names, classes.front().string()) > 0) {
            return family;
        }
        known.insert(known.end(), family.class_names.begin(), family.class_names.end());
    }
    throw bad_input(
        "a {:.100} checkpoint cannot be converted: look for a repository that has the model as GGUF. "
        "Conversion knows {}",
        classes.front().string(), comma_separated(known));
}

ScaleBlock read_scale_block(const Field& quantisation) {
    if (quantisation.is_null()) {
        return {};
    }
    if (const std::string method = quantisation["quant_method"].string("another method"); method != "fp8") {
        throw bad_input(
            "a checkpoint quantised with {:.100} cannot be converted: use the BF16 or FP8 original, or a GGUF file",
            upper_case(method));
    }
    const Field block = quantisation["weight_block_size"];
    if (!block.is_array() || block.items().size() != 2) {
        block.reject("the rows and columns of a block: other FP8 checkpoints cannot be converted");
    }
    return {block.items()[0].integer(1, max_width), block.items()[1].integer(1, max_width)};
}

}  // namespace

Blueprint Blueprint::read(const std::filesystem::path& folder, bool with_mtp_head) {
    const Field whole = read_json(folder / "config.json");
    const Family& family = find_family(whole);
    Sketch sketch(whole["text_config"].or_else(whole), family.architecture);
    sketch.class_name = family.class_names.front();
    sketch.scale_block = read_scale_block(whole["quantization_config"].or_else(sketch["quantization_config"]));
    sketch.wants_mtp_head = with_mtp_head;
    family.sketch(sketch);
    if (!whole["tie_word_embeddings"].or_else(sketch["tie_word_embeddings"]).boolean(family.architecture == "gemma4")) {
        sketch.untie();
    }
    return sketch;
}

PlannedTensor Blueprint::output_tensor() const {
    return {"output.weight", {vocabulary, hidden}, {{"/lm_head.weight"}, {"/head.weight"}}};
}

void Blueprint::untie() {
    tied_embeddings = false;
    const auto is_in_layer = [](const PlannedTensor& tensor) { return tensor.name.starts_with("blk."); };
    tensors.insert(std::ranges::find_if(tensors, is_in_layer), output_tensor());
}

}  // namespace moe::hub
