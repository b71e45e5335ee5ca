#include "libmoe/hub/convert/conversion.h"

#include <fstream>

#include "core/error.h"
#include "core/units.h"
#include "libmoe/hub/convert/pipeline.h"
#include "libmoe/hub/convert/vocabulary.h"
#include "libmoe/hub/files.h"

namespace moe::hub {
namespace {

constexpr uint32_t quantization_version = 2;
constexpr uint32_t conversion_version = 2;
constexpr int64_t small_model_weights = 4'000'000'000;

/// In a small model with experts, a rounding error makes a router pick another expert, and each later layer enlarges
/// the difference. Q8_0 even in Granite 1B's late experts alone can move a chat by a KL of more than 0.01.
WeightType usual_type(const ModelConfig& config) {
    const Sizes& sizes = config.sizes;
    const double expert_weights = 3.0 * config.layers * sizes.experts * sizes.width * sizes.hidden;
    return sizes.experts > 0 && expert_weights < small_model_weights ? WeightType::f16 : WeightType::q8_0;
}

/// The value of `general.file_type`.
uint32_t file_type_of(WeightType type) {
    switch (type) {
        case WeightType::f32:
            return 0;
        case WeightType::f16:
            return 1;
        case WeightType::q8_0:
            return 7;
        case WeightType::bf16:
            return 32;
        default:
            throw bad_input("cannot convert to {}, only to Q8_0, F16, BF16 or F32", info_of(type).name);
    }
}

}  // namespace

Conversion::Conversion(std::filesystem::path folder, std::string model_name, std::optional<WeightType> matrix_type)
    : folder_(std::move(folder)),
      model_name_(std::move(model_name)),
      config_(ModelConfig::read(folder_)),
      matrix_type_(matrix_type.value_or(usual_type(config_))) {
    plan_outline();
}

void Conversion::plan_outline() {
    outline_ = {};
    outline_.add_key("general.architecture", std::string(config_.architecture->gguf_name));
    outline_.add_key("moe.conversion_version", conversion_version);
    config_.add_keys_to(outline_);
    outline_.add_key("general.name", model_name_);
    outline_.add_key("general.file_type", file_type_of(matrix_type_));
    outline_.add_key("general.quantization_version", quantization_version);
    add_vocabulary(folder_, config_.sizes.vocabulary, outline_);
    add_generation_settings(folder_, config_.sizes.vocabulary, outline_);

    for (const auto& [rule, layer] : config_.tensors()) {
        const std::string name =
            layer ? fmt::format("blk.{}.{}", *layer, rule->gguf_name) : std::string(rule->gguf_name);
        outline_.add_tensor(name, config_.shape_of(rule->axes), type_of(*rule));
    }
    if (!config_.rope_divisors.empty()) {
        outline_.add_tensor("rope_freqs.weight", {std::ssize(config_.rope_divisors)}, WeightType::f32);
    }
}

bool Conversion::has_usual_type() const {
    return matrix_type_ == usual_type(config_);
}

WeightType Conversion::type_of(const TensorRule& rule) const {
    const Shape shape = config_.shape_of(rule.axes);
    const bool fills_blocks = shape.back() % info_of(matrix_type_).block_values == 0;
    return shape.size() > 1 && rule.treatment == Treatment::rounded && fills_blocks ? matrix_type_ : WeightType::f32;
}

std::string Conversion::announcement(const std::filesystem::path& destination) const {
    return fmt::format("the safetensors in {} are converted once to {}, which takes {} of disk in {}", folder_.native(),
                       type_name(), format_bytes(outline_.file_bytes()), destination.native());
}

void Conversion::check_weights() const {
    const Gatherer gatherer(folder_, config_);
}

void Conversion::write(const std::filesystem::path& output, const Progress& progress) const {
    Gatherer gatherer(folder_, config_);
    // Fine-tuning can part the two and leave the configuration as it was. transformers then goes by the weights.
    if (config_.tied_embeddings && gatherer.has_own_output()) {
        Conversion untied = *this;
        untied.config_.tied_embeddings = false;
        untied.plan_outline();
        return untied.write(output, progress);
    }
    const uint64_t total_bytes = outline_.file_bytes();
    GgufWriter writer(output, outline_);
    require_free_space(std::filesystem::absolute(output).parent_path(), total_bytes);
    const auto report = [&](uint64_t written_bytes) {
        if (progress) {
            progress("converting", written_bytes, total_bytes);
        }
    };
    std::vector<TensorJob> jobs;
    for (const ModelTensor& tensor : config_.tensors()) {
        jobs.push_back({gatherer.pieces_of(tensor), type_of(*tensor.rule), tensor.rule->treatment});
    }
    convert_tensors(jobs, config_, writer, report);
    writer.append(encoded(config_.rope_divisors, WeightType::f32));
    writer.end_tensor();
    report(writer.written_bytes());
    writer.finish();
}

/// The first key of a conversion is the architecture. The second is now the version, and was the vocabulary's size.
bool is_outdated_conversion(const std::filesystem::path& path) {
    std::string start(128, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    return start.find(".vocab_size") != std::string::npos && start.find("moe.conversion_version") == std::string::npos;
}

}  // namespace moe::hub
