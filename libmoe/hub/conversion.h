#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "libmoe/core/progress.h"
#include "libmoe/hub/gguf_writer.h"
#include "libmoe/hub/model_config.h"

namespace moe::hub {

// The files that a conversion is planned from.
inline const std::vector<std::string> required_description_files = {"config.json", "tokenizer.json"};
inline const std::vector<std::string> optional_description_files = {"tokenizer_config.json", "chat_template.jinja"};

/// The way from a safetensors checkpoint to a GGUF file.
class Conversion {
public:
    /// Plans the whole file from the configuration and the tokenizer. The weights need not be in `folder` yet.
    Conversion(std::filesystem::path folder, const std::string& model_name, WeightType matrix_type = WeightType::q8_0);

    /// Such as "NAME-Q8_0.gguf".
    const std::string& file_name() const { return file_name_; }
    const GgufOutline& outline() const { return outline_; }

    /// Tells the user what disk the conversion takes in `destination`.
    std::string announcement(const std::filesystem::path& destination) const;

    /// Throws unless the headers of the weights have the very tensors that the configuration implies.
    void check_weights() const;

    /// Checks the weights, then streams their values through a small buffer.
    void write(const std::filesystem::path& output, const Progress& progress) const;

private:
    WeightType type_of(const TensorRule& rule) const;

    std::filesystem::path folder_;
    std::string file_name_;
    WeightType matrix_type_;
    ModelConfig config_;
    GgufOutline outline_;
};

}  // namespace moe::hub
