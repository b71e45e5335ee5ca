// Small random checkpoints as transformers lays them out, and what they convert to.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "libmoe/gguf/gguf.h"
#include "tests/support/support.h"

namespace moe::test {

/// The members of a JSON object, each value as JSON text.
using Members = std::map<std::string, std::string>;
/// Contents by file name.
using Files = std::map<std::string, std::string>;

struct TinyCheckpoint {
    static constexpr int64_t vocabulary = 10;
    static constexpr int64_t hidden = 64;
    static constexpr int64_t head_size = 16;
    static constexpr int64_t width = 96;
    static constexpr int64_t experts = 3;

    struct Tensor {
        std::vector<int64_t> shape;
        std::vector<float> values;  ///< Exact in BF16 and F16.
        bool is_fp8 = false;        ///< If so, the values are the codes.
    };

    /// Two layers of the architecture with this class name, with four query heads and two key heads.
    /// In a hybrid, the first layer is recurrent, with two key heads and six value heads.
    explicit TinyCheckpoint(const std::string& class_name, int64_t feed_forward_width = width);

    void add_tensor(const std::string& name, const std::vector<int64_t>& shape);
    Files files() const;

    Members config;
    Members tokenizer;
    Members tokenizer_model;
    Members tokenizer_config;
    std::map<std::string, Tensor> tensors;
    std::string dtype = "BF16";
    bool sharded = false;
};

std::string json_object(const Members& members);

/// Makes the folders too.
void write_files(const std::filesystem::path& folder, const Files& files);
/// Of every file in and below `folder`, through links.
Files read_files(const std::filesystem::path& folder);

/// A safetensors file with this header.
std::string safetensors_file(const std::string& header, const std::string& data);

/// A converted checkpoint, read back by the library's own GGUF reader.
class Converted {
public:
    explicit Converted(const Files& files, WeightType type = WeightType::f32);
    explicit Converted(const TinyCheckpoint& checkpoint, WeightType type = WeightType::f32)
        : Converted(checkpoint.files(), type) {}

    std::filesystem::path path() const { return folder_ / "out.gguf"; }
    const GgufFile& file() const { return file_; }
    const Metadata& metadata() const { return file_.metadata(); }
    const TensorInfo& tensor(const std::string& name) const;
    std::vector<float> values(const std::string& name) const;

private:
    std::filesystem::path convert(const Files& files, WeightType type) const;

    TemporaryFolder folder_;
    GgufFile file_;
};

/// Checks that conversion refuses these files as bad input, with `words` in its message.
void check_unconvertible(const Files& files, const std::string& words);

}  // namespace moe::test
