#include "libmoe/hub/conversion.h"

#include <algorithm>
#include <cmath>

#include "libmoe/core/error.h"
#include "libmoe/core/units.h"
#include "libmoe/hub/gatherer.h"
#include "libmoe/hub/vocabulary.h"

namespace moe::hub {
namespace {

constexpr int64_t chunk_values = 1 << 16;  ///< Whole blocks, and few enough to stay in the processor's cache.
constexpr uint32_t file_type_f32 = 0;
constexpr uint32_t file_type_q8_0 = 7;
constexpr uint32_t quantization_version = 2;

void apply(Treatment treatment, std::span<float> values) {
    if (treatment == Treatment::plus_one) {
        std::ranges::transform(values, values.begin(), [](float value) { return value + 1; });
    } else if (treatment == Treatment::decay) {
        std::ranges::transform(values, values.begin(), [](float value) { return -std::exp(value); });
    }
}

/// Collects runs of any length into chunks, and writes those as the present tensor.
class TensorStream {
public:
    TensorStream(GgufWriter& writer, WeightType type, Treatment treatment, std::function<void()> report)
        : writer_(writer), type_(type), treatment_(treatment), report_(std::move(report)) {}

    void add(const Piece& piece, const ModelConfig& config) {
        const ScaledTensor source(*piece.tensor, piece.scales, config.scale_block);
        piece.order(piece.tensor->shape, config.sizes, [&](int64_t first, int64_t count) {
            for (const int64_t end = first + count; first < end;) {
                const auto values = std::span(chunk_).subspan(filled_, std::min(end - first, chunk_values - filled_));
                source.read(first, values);
                apply(treatment_, values);
                if (!is_storable(values)) {
                    throw bad_input("the tensor {} is damaged: it holds a NaN, an infinity or an absurdly large value",
                                    piece.name);
                }
                first += std::ssize(values);
                filled_ += std::ssize(values);
                if (filled_ == chunk_values) {
                    flush();
                }
            }
        });
    }

    void finish() {
        flush();
        writer_.end_tensor();
    }

private:
    void flush() {
        writer_.append(std::span(chunk_).first(filled_), type_);
        filled_ = 0;
        report_();
    }

    GgufWriter& writer_;
    WeightType type_;
    Treatment treatment_;
    std::function<void()> report_;
    std::vector<float> chunk_ = std::vector<float>(chunk_values);
    int64_t filled_ = 0;
};

}  // namespace

Conversion::Conversion(std::filesystem::path folder, const std::string& model_name, WeightType matrix_type)
    : folder_(std::move(folder)),
      file_name_(fmt::format("{}-{}.gguf", model_name, info_of(matrix_type).name)),
      matrix_type_(matrix_type),
      config_(ModelConfig::read(folder_)) {
    if (matrix_type != WeightType::q8_0 && matrix_type != WeightType::f32) {
        throw bad_input("cannot convert to {}, only to Q8_0 or F32", info_of(matrix_type).name);
    }
    config_.add_keys_to(outline_);
    outline_.add_key("general.name", model_name);
    outline_.add_key("general.file_type", matrix_type == WeightType::f32 ? file_type_f32 : file_type_q8_0);
    outline_.add_key("general.quantization_version", quantization_version);
    add_vocabulary(folder_, config_.sizes.vocabulary, outline_);

    for (const auto& [rule, layer] : config_.tensors()) {
        const std::string name =
            layer ? fmt::format("blk.{}.{}", *layer, rule->gguf_name) : std::string(rule->gguf_name);
        outline_.add_tensor(name, config_.shape_of(rule->axes), type_of(*rule));
    }
    if (!config_.rope_divisors.empty()) {
        outline_.add_tensor("rope_freqs.weight", {std::ssize(config_.rope_divisors)}, WeightType::f32);
    }
}

WeightType Conversion::type_of(const TensorRule& rule) const {
    const Shape shape = config_.shape_of(rule.axes);
    const bool fills_blocks = shape.back() % info_of(matrix_type_).block_values == 0;
    return shape.size() > 1 && rule.treatment == Treatment::rounded && fills_blocks ? matrix_type_ : WeightType::f32;
}

std::string Conversion::announcement(const std::filesystem::path& destination) const {
    return fmt::format("the safetensors in {} are converted once to {}, which takes {} of disk in {}", folder_.native(),
                       info_of(matrix_type_).name, format_bytes(outline_.file_bytes()), destination.native());
}

void Conversion::check_weights() const {
    const Gatherer gatherer(folder_, config_);
}

void Conversion::write(const std::filesystem::path& output, const Progress& progress) const {
    Gatherer gatherer(folder_, config_);
    const uint64_t total_bytes = outline_.file_bytes();
    GgufWriter writer(output, outline_);
    require_free_space(std::filesystem::absolute(output).parent_path(), total_bytes);
    const auto report = [&] {
        if (progress) {
            progress("converting", writer.written_bytes(), total_bytes);
        }
    };
    for (const ModelTensor& tensor : config_.tensors()) {
        TensorStream stream(writer, type_of(*tensor.rule), tensor.rule->treatment, report);
        for (const Piece& piece : gatherer.pieces_of(tensor)) {
            stream.add(piece, config_);
        }
        stream.finish();
    }
    writer.append(config_.rope_divisors, WeightType::f32);
    writer.end_tensor();
    report();
    writer.finish();
}

}  // namespace moe::hub
