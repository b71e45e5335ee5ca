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
WeightType usual_type(const Blueprint& blueprint) {
    int64_t expert_weights = 0;
    for (const PlannedTensor& tensor : blueprint.tensors) {
        const int64_t count = tensor.name.ends_with("_exps.weight") ? value_count(tensor.shape) : 0;
        expert_weights = std::min(expert_weights + count, small_model_weights);
    }
    return expert_weights > 0 && expert_weights < small_model_weights ? WeightType::f16 : WeightType::q8_0;
}

/// Checkpoints declare a head that they lack, and have one that they do not declare. So the tensors decide.
Blueprint with_mtp_head_if_there(const std::filesystem::path& folder, const Blueprint& without) try {
    Blueprint with = Blueprint::read(folder, true);
    const Gatherer whole(folder, with);
    return with;
} catch (const Error&) {
    return without;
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
      blueprint_(Blueprint::read(folder_)),
      matrix_type_(matrix_type.value_or(usual_type(blueprint_))) {
    plan_outline();
}

void Conversion::plan_outline() {
    outline_ = {};
    outline_.add_key("general.architecture", blueprint_.architecture);
    outline_.add_key("moe.conversion_version", conversion_version);
    for (const PlannedKey& key : blueprint_.keys) {
        outline_.add_key(blueprint_.architecture + "." + key.name, key.value);
    }
    outline_.add_key("general.name", model_name_);
    outline_.add_key("general.file_type", file_type_of(matrix_type_));
    outline_.add_key("general.quantization_version", quantization_version);
    add_vocabulary(folder_, blueprint_.vocabulary, outline_);
    add_generation_settings(folder_, blueprint_.vocabulary, outline_);

    for (const PlannedTensor& tensor : blueprint_.tensors) {
        if (tensor.treatment == Treatment::integers) {
            outline_.add_integer_tensor(tensor.name, tensor.shape);
        } else {
            outline_.add_tensor(tensor.name, tensor.shape, type_of(tensor));
        }
    }
    if (!blueprint_.rope_divisors.empty()) {
        outline_.add_tensor("rope_freqs.weight", {std::ssize(blueprint_.rope_divisors)}, WeightType::f32);
    }
}

bool Conversion::has_usual_type() const {
    return matrix_type_ == usual_type(blueprint_);
}

WeightType Conversion::type_of(const PlannedTensor& tensor) const {
    const WeightType type = tensor.treatment == Treatment::mxfp4 ? WeightType::mxfp4 : matrix_type_;
    const bool fills_blocks = tensor.shape.back() % info_of(type).block_values == 0;
    return tensor.shape.size() > 1 && tensor.treatment < Treatment::exact && fills_blocks ? type : WeightType::f32;
}

std::string Conversion::announcement(const std::filesystem::path& destination) const {
    return fmt::format("the safetensors in {} are converted once to {}, which takes {} of disk in {}", folder_.native(),
                       type_name(), format_bytes(outline_.file_bytes()), destination.native());
}

void Conversion::check_weights() const {
    const Gatherer gatherer(folder_, blueprint_);
}

void Conversion::write(const std::filesystem::path& output, const Progress& progress) const {
    Conversion settled = *this;
    settled.blueprint_ = with_mtp_head_if_there(folder_, blueprint_);
    Gatherer gatherer(folder_, settled.blueprint_);
    // Fine-tuning can part the two and leave the configuration as it was. transformers then goes by the weights.
    if (blueprint_.tied_embeddings && gatherer.has_own_output()) {
        settled.blueprint_.untie();
    }
    for (PlannedKey& key : settled.blueprint_.keys) {
        key.value = key.origin.empty() ? key.value : gatherer.value_of(key);
    }
    if (settled.blueprint_.tensors.size() > blueprint_.tensors.size() ||
        std::ranges::any_of(blueprint_.keys, [](const PlannedKey& key) { return !key.origin.empty(); })) {
        settled.plan_outline();
    }
    settled.write_tensors(gatherer, output, progress);
}

void Conversion::write_tensors(Gatherer& gatherer, const std::filesystem::path& output,
                               const Progress& progress) const {
    const uint64_t total_bytes = outline_.file_bytes();
    GgufWriter writer(output, outline_);
    require_free_space(std::filesystem::absolute(output).parent_path(), total_bytes);
    const auto report = [&](uint64_t written_bytes) {
        if (progress) {
            progress("converting", written_bytes, total_bytes);
        }
    };
    std::vector<TensorJob> jobs;
    for (const PlannedTensor& tensor : blueprint_.tensors) {
        jobs.push_back({gatherer.pieces_of(tensor), type_of(tensor), tensor});
    }
    convert_tensors(jobs, writer, report);
    writer.append(encoded(blueprint_.rope_divisors, WeightType::f32));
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
