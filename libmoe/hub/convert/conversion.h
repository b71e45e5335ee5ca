#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/progress.h"
#include "libmoe/gguf/gguf_writer.h"
#include "libmoe/hub/convert/blueprint.h"
#include "libmoe/hub/convert/generation_config.h"

namespace moe::hub {

// The files that a conversion is planned from.
inline const std::vector<std::string> required_description_files = {"config.json", "tokenizer.json"};
inline const std::vector<std::string> optional_description_files = {"tokenizer_config.json", "chat_template.jinja",
                                                                    generation_config_file};

class Gatherer;

/// The way from a safetensors checkpoint to a GGUF file.
class Conversion {
public:
    /// Plans the whole file from the configuration and the tokenizer. The weights need not be in `folder` yet.
    /// Without a `matrix_type`, it takes the usual one for the model.
    Conversion(std::filesystem::path folder, std::string model_name, std::optional<WeightType> matrix_type = {});

    /// Such as "NAME-Q8_0.gguf".
    std::string file_name() const { return model_name_ + "-" + type_name() + ".gguf"; }
    const GgufHeaderBuilder& outline() const { return outline_; }

    std::string type_name() const { return std::string(info_of(matrix_type_).name); }
    bool has_usual_type() const;

    /// Tells the user what disk the conversion takes in `destination`.
    std::string announcement(const std::filesystem::path& destination) const;

    /// Throws unless the headers of the weights have the very tensors that the configuration implies.
    void check_weights() const;

    /// Checks the weights, and then converts them.
    void write(const std::filesystem::path& output, const Progress& progress) const;

private:
    void plan_outline();
    void write_tensors(Gatherer& gatherer, const std::filesystem::path& output, const Progress& progress) const;
    WeightType type_of(const PlannedTensor& tensor) const;

    std::filesystem::path folder_;
    std::string model_name_;
    Blueprint blueprint_;
    WeightType matrix_type_;
    GgufHeaderBuilder outline_;
};

/// Whether `path` is a conversion from before those that read generation_config.json.
bool is_outdated_conversion(const std::filesystem::path& path);

}  // namespace moe::hub
