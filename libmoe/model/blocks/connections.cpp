#include "libmoe/model/blocks/connections.h"

namespace moe {
namespace {

/// One stream, to which the branches are added, perhaps through norms of their own.
class PlainConnection final : public Connection {
public:
    PlainConnection(const BranchNormsDescription& source, const Norm& norm, DeviceMemory& memory)
        : Connection(norm),
          norms_{memory.vector(source.dense), memory.vector(source.routed), memory.vector(source.sum),
                 memory.vector(source.residual_scale), norm.epsilon} {}

    int scratch_floats() const override { return 0; }

    BlockInput read(Activations& activations) const override {
        if (activations.writer != nullptr) {
            activations.settle();
        }
        activations.writer = norms_.sum != nullptr ? this : nullptr;
        return activations.backend->add_and_normalise(activations.streams(), std::exchange(activations.pending, {}),
                                                      norm(), activations.normalised);
    }

    void write(const Activations& activations, const Branches& branches) const override {
        activations.backend->add_normalised(activations.streams(), branches, norms_);
    }

private:
    BranchNorms norms_;
};

/// Every use of the normalised streams divides them by their number, so that is folded into their norm.
class GatedConnection final : public Connection {
public:
    GatedConnection(const GatedStreams& source, const Norm& norm, DeviceMemory& memory)
        : Connection(norm),
          stream_norm_{memory.scaled_vector(source.norm, 1.0F / residual_streams), norm.width, norm.epsilon,
                       norm.width},
          down_(memory.matrix(source.down)),
          up_(memory.matrix(source.up)),
          gains_(memory.matrix(source.gains)) {}

    int scratch_floats() const override { return Scratch::floats_for({up_.rows, down_.rows, up_.rows}); }

    BlockInput read(Activations& activations) const override {
        activations.settle();
        activations.writer = this;
        Backend& backend = *activations.backend;
        Scratch scratch(activations.scratch, activations.residual.count);
        const Rows streams = scratch.take(up_.rows);
        const Rows narrow = scratch.take(down_.rows);
        const Rows gates = scratch.take(up_.rows);
        backend.normalise(activations.streams(), stream_norm_, streams);
        const Projection projections[] = {{down_, narrow}, {gains_, activations.stream_gates.columns(0, gains_.rows)}};
        backend.matmul(streams, std::span(projections, gains_.rows > 0 ? 2 : 1));
        backend.gated_matmul(narrow, narrow, Activation::sigmoid, {up_, gates});
        backend.read_streams({streams, {gates}, 0, activations.normalised});
        return {activations.normalised};
    }

    void write(const Activations& activations, const Branches& branches) const override {
        activations.backend->write_streams({activations.streams(), branches, {activations.stream_gates}});
    }

private:
    Norm stream_norm_;
    Matrix down_, up_, gains_;
};

/// A matrix of a few long rows would keep only a thread or two busy. So its columns are cut into heads, and a second
/// product adds up what those give.
class ThinMatrix {
public:
    ThinMatrix(const MatrixSource& source, DeviceMemory& memory)
        : heads_(memory.matrix_in_heads(source, heads_for(source))),
          sum_(memory.float_matrix(source.rows, heads_.rows, [&](int row, int column) {
              return column % round_up(source.rows, tile_rows) == row ? 1.0F : 0.0F;
          })) {}

    int rows() const { return sum_.rows; }
    int scratch_floats() const { return Scratch::stride_for(heads_.rows); }

    void multiply(Backend& backend, ConstRows input, Scratch scratch, Rows output) const {
        const Rows parts = scratch.take(heads_.rows);
        backend.multiply_by_head(input, {heads_, parts});
        backend.matmul(parts, {{{sum_, output}}});
    }

private:
    static int heads_for(const MatrixSource& source) {
        constexpr int most = 16;
        const int unit = std::max(info_of(source.type).block_values, 32);
        return source.columns % unit == 0 ? std::gcd(source.columns / unit, most) : 1;
    }

    Matrix heads_;
    Matrix sum_;
};

class BalancedConnection final : public Connection {
public:
    BalancedConnection(const BalancedStreams& source, const Norm& norm, DeviceMemory& memory)
        : Connection(norm),
          whole_norm_{memory.ones(source.gates.columns), source.gates.columns, norm.epsilon},
          scales_(memory.floats(source.gates.rows, [&](std::vector<float>& values) { spread(source.scales, values); })),
          biases_(memory.vector(source.biases)),
          rounds_(source.rounds),
          epsilon_(source.epsilon) {
        if (source.gates) {
            gates_.emplace(source.gates, memory);
        }
    }

    int scratch_floats() const override {
        return Scratch::stride_for(whole_norm_.width) + (gates_ ? gates_->scratch_floats() : 0);
    }
    void widen(Workload& workload) const override { at_least(workload.head_columns, whole_norm_.width); }

    BlockInput read(Activations& activations) const override {
        activations.settle();
        activations.writer = this;
        Backend& backend = *activations.backend;
        StreamRead read = {activations.streams(), {}, 1.0F / residual_streams, activations.branch};
        if (gates_) {
            Scratch scratch(activations.scratch, activations.residual.count);
            const Rows streams = scratch.take(whole_norm_.width);
            backend.normalise(activations.streams(), whole_norm_, streams);
            gates_->multiply(backend, streams, scratch, activations.stream_gates.columns(0, gates_->rows()));
            read.gates = gates_from(0, activations);
            read.floor = epsilon_;
        }
        backend.read_streams(read);
        return backend.add_and_normalise(activations.branch, {}, norm(), activations.normalised);
    }

    void write(const Activations& activations, const Branches& branches) const override {
        activations.backend->write_streams(
            {activations.streams(), branches, gates_from(residual_streams, activations), rounds_, epsilon_});
    }

private:
    /// The file has one scale for each kind of gate.
    static void spread(VectorSource scales, std::vector<float>& values) {
        const std::vector<float> of_kind = read_floats(*scales);
        for (size_t gate = 0; gate < values.size(); ++gate) {
            values[gate] = of_kind[std::min<size_t>(gate / residual_streams, 2)];
        }
    }

    StreamGates gates_from(int first, const Activations& activations) const {
        const int count = first == 0 ? residual_streams : stream_gate_columns - first;
        return {activations.stream_gates.columns(first, count), scales_ + first, biases_ + first};
    }

    Norm whole_norm_;
    const float *scales_, *biases_;
    int rounds_;
    float epsilon_;
    std::optional<ThinMatrix> gates_;
};

}  // namespace

void Activations::settle() {
    if (const Connection* connection = std::exchange(writer, nullptr)) {
        connection->write(*this, std::exchange(pending, {}));
    } else {
        backend->add_branches(streams(), std::exchange(pending, {}));
    }
}

std::unique_ptr<Connection> make_connection(const ConnectionDescription& source, const Description& model,
                                            DeviceMemory& memory, float scale) {
    const Norm norm = {memory.scaled_vector(source.norm, scale), model.hidden, model.epsilon};
    if (const auto* gated = std::get_if<GatedStreams>(&source.form)) {
        return std::make_unique<GatedConnection>(*gated, norm, memory);
    }
    if (const auto* balanced = std::get_if<BalancedStreams>(&source.form)) {
        return std::make_unique<BalancedConnection>(*balanced, norm, memory);
    }
    return std::make_unique<PlainConnection>(std::get<BranchNormsDescription>(source.form), norm, memory);
}

}  // namespace moe
