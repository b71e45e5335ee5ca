// How a block reads the residual, and how its result joins it.
#pragma once

#include "libmoe/model/blocks/activations.h"
#include "libmoe/model/blocks/block.h"

namespace moe {

/// The most that a token has: those that read the streams, those that write to them, and those that mix them.
constexpr int stream_gate_columns = (2 + residual_streams) * residual_streams;

class Connection : public Block {
public:
    explicit Connection(const Norm& norm) : norm_(norm) {}

    /// The last step of `read`, where that is a norm.
    const Norm& norm() const { return norm_; }

    /// Settles what is pending, and gives a block's input.
    virtual BlockInput read(Activations& activations) const = 0;
    /// Only for the connection that `read` has made the writer.
    virtual void write(const Activations& activations, const Branches& branches) const = 0;

private:
    Norm norm_;
};

/// The scale is folded into the norm.
std::unique_ptr<Connection> make_connection(const ConnectionDescription& source, const Description& model,
                                            DeviceMemory& memory, float scale = 1);

}  // namespace moe
