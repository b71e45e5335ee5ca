#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "gpu/operands.h"
#include "gpu/stream.h"

struct cublasContext;

namespace moe::gpu {

/// cuBLAS on one stream. The library is opened here rather than linked: it is large, and a machine may lack it.
class Cublas {
public:
    enum class Sums { replace, add };

    /// The workspace is device memory, aligned to 256 bytes.
    Cublas(const Stream& stream, std::span<std::byte> workspace);
    ~Cublas();

    /// output[token][row] = input[token] . weights[row], summed in single precision.
    /// The two operands have the same precision and pitch. The rows of all three are cut into `products` equal parts,
    /// which are multiplied apart.
    void multiply(const PlainRows& weights, const PlainRows& input, Rows output, int products = 1,
                  Sums sums = Sums::replace) const;
    /// The rows of the weights and the columns of the output are cut into heads. Each meets the input's next `columns`.
    void multiply_by_head(const PlainRows& weights, const PlainRows& input, int columns, Rows output, int heads) const;

private:
    struct Library;

    const Stream& stream_;
    std::unique_ptr<const Library> library_;
    std::unique_ptr<cublasContext, std::function<void(cublasContext*)>> handle_;
};

}  // namespace moe::gpu
