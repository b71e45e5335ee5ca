#pragma once

#include <set>
#include <unordered_set>

#include "libmoe/model/description.h"

namespace moe {

/// An architecture's view of a file: keys without their prefix, and tensors whose shapes are checked on the way.
class Reader {
public:
    static constexpr int largest_count = 1 << 24;

    /// With `drafted`, it reads the MTP head of that model, which is the block after its layers.
    explicit Reader(const GgufFile& file, const Description* drafted = nullptr);

    const Description* drafted() const { return drafted_; }
    bool reads_mtp_head() const { return drafted_ != nullptr; }
    /// An architecture's function leaves the layers before this one empty.
    int first_layer() const { return reads_mtp_head() ? static_cast<int>(drafted_->layers.size()) : 0; }

    const std::string& architecture() const { return architecture_; }
    const Metadata& metadata() const { return file_.metadata(); }
    std::string key(std::string_view name) const { return architecture_ + "." + std::string(name); }
    bool has_key(std::string_view name) const { return metadata().contains(key(name)); }

    /// An integer from `least` to `most`.
    int count(std::string_view name, std::optional<int> fallback = {}, int least = 1, int most = largest_count) const;
    /// A count of whole panels' rows.
    int panels(std::string_view name, int most) const;
    /// A count that divides `whole`, which is a number of `things`.
    int divisor(std::string_view name, std::optional<int> fallback, int whole, std::string_view things) const;
    const Metadata::Integers& integers(std::string_view name, int size) const;
    /// A finite number that is stored either once or for each layer.
    double layer_number(std::string_view name, int layer, std::optional<double> fallback = {}) const;
    /// A count that is stored either once or for each layer.
    int layer_count(std::string_view name, int layer, std::optional<int> fallback, int most) const;
    /// A finite number above zero. Writers store 0 for "not set", so that gives the fallback too.
    float positive(std::string_view name, std::optional<float> fallback = {}) const;

    bool has_tensor(const std::string& name) const { return file_.find(name) != nullptr; }
    /// Whether a block has the tensors that only one for multi-token prediction has.
    bool is_prediction_block(int block) const;
    /// The number of rows that a tensor has, where no key tells.
    int rows_of(const std::string& name) const;

    /// `stacked` matrices lie one after another.
    MatrixSource matrix(const std::string& name, int columns, int rows, int stacked = 1);
    VectorSource vector(const std::string& name, int size, int rows = 1);
    /// So many values, in any shape.
    VectorSource values(const std::string& name, int64_t count);
    /// `stacked` vectors of floats, as a matrix of one column.
    MatrixSource column(const std::string& name, int size, int stacked);
    VectorSource optional_vector(const std::string& name, int size);
    /// Any number of rows, which are read one at a time.
    const TensorInfo* table(const std::string& name, int columns);
    const TensorInfo* integer_table(const std::string& name, int columns, int rows);
    /// The tensors whose names start so do nothing for text.
    void pass_over(std::string_view start);

    /// Running without a tensor that the model was trained with would give wrong text and no error.
    void refuse_unused_tensors(int layers) const;
    /// So would running without a setting. This knows those that change the arithmetic in some architecture.
    void refuse_unread_settings() const;

private:
    const TensorInfo& find(const std::string& name) const;
    std::string key_to_read(std::string_view name) const;
    const TensorInfo& use(const std::string& name, const std::vector<int64_t>& shape);
    VectorSource scales_of(const std::string& name, int stacked);
    int checked(std::string_view name, int64_t value, int least, int most) const;

    const GgufFile& file_;
    const Description* drafted_;
    std::string architecture_;
    std::unordered_set<const TensorInfo*> used_;
    std::set<int> prediction_blocks_;
    mutable std::set<std::string> read_keys_;
};

/// "blk.3.attn_q.weight" for layer 3 and "attn_q".
std::string in_layer(int layer, std::string_view name, std::string_view suffix = ".weight");

}  // namespace moe
