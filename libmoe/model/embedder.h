#pragma once

#include "cpu/processor.h"
#include "libmoe/model/decoder.h"
#include "libmoe/model/device_memory.h"

namespace moe {

/// Makes the first residual of each token on the host, with whatever else depends on the tokens alone.
class Embedder {
public:
    /// The memory is the host's. If that has the embedding already, it is `lent`.
    Embedder(const Description& model, const Limits& limits, const Matrix* lent, DeviceMemory& memory);

    const Matrix& embedding() const { return embedding_; }

    void run(cpu::Processor& processor, std::span<const BatchToken> batch, Rows residual);
    /// The tokens of a sequence, if n-grams need them.
    std::span<std::byte> state(int sequence, int length) const;

private:
    struct GivenExperts {
        int carried;
        RowsOf<const int32_t> of_token;
    };

    /// Of the table's rows that a token reads.
    template <class Visit>
    void for_each_ngram_offset(const BatchToken& token, const Visit& visit) const;
    void read_ngram_row(uint64_t offset, float* values) const;

    Matrix embedding_;
    float scale_;
    int streams_;
    std::vector<GivenExperts> given_;
    std::optional<int> hidden_state_column_;  ///< of an MTP head, among the carried ones

    std::optional<NgramDescription> ngrams_;
    TensorInfo table_;
    std::optional<File> table_file_;  ///< since the model's own may be closed after loading
    float table_scale_ = 1;
    RowsOf<int32_t> tokens_;  ///< of each sequence
};

}  // namespace moe
