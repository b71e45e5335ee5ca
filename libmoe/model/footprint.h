// What a model asks of its devices, found from its description alone.
#pragma once

#include "libmoe/model/layer.h"

namespace moe {

/// The buffers that a batch needs on each device that runs a layer or the output head.
struct Workspace {
    Workspace(const Description& model, const Limits& limits, DeviceMemory& memory);

    TokenSlot* slots;
    Activations activations;  ///< with room for the largest batch
    int scratch_floats = 0;   ///< for each token
    Rows logits;              ///< of a GPU, which computes them a few rows at a time
    Rows parts;               ///< of a shard, for `AllReduce`
};

/// What passes between the host and the GPUs, in one block of pinned memory.
struct HostBatch {
    /// With no memory, it only measures.
    HostBatch(const Description& model, const Limits& limits, std::byte* memory);

    size_t size_bytes = 0;
    TokenSlot* slots;
    Rows residual;
    Rows logits;  ///< of a decode step
};

/// The last reading of the residual, and the matrix that gives the logits.
struct OutputHead {
    /// If the device has its matrix already, that is `lent`, and takes no more memory.
    OutputHead(const Description& model, const Matrix* lent, DeviceMemory& memory);

    /// Into as many rows as the input has.
    void project(Backend& backend, const BlockInput& input, Rows logits) const;

    std::unique_ptr<Connection> connection;
    Matrix weights;
    float cap;
};

/// The size of anything that lays itself out in a `DeviceMemory`, its constructor's last argument.
template <class Part, class... Arguments>
size_t bytes_of(const Arguments&... arguments) {
    DeviceMemory counter;
    const Part part(arguments..., counter);
    return counter.used_bytes();
}

/// Adds what the expert engine takes besides weights, once all the layers are there.
void add_engine(ModelSizes& sizes, const Workload& workload, int nodes);

/// What a GPU's backend is opened for. It serves the model's drafter too.
Workload workload_of(const Description& model, const Limits& limits);
/// What the model's own expert engine is opened for.
Workload own_workload_of(const Description& model, const Limits& limits);

/// The same without routed experts, for the CPU backend: the engine runs those.
Workload dense_workload_of(const Description& model, const Limits& limits);

/// Of `ModelSizes::gpu_backend_bytes` it lacks the backend's scratch memory, which only that can tell.
ModelSizes sizes_of(const Description& model, const Limits& limits, std::span<const CpuNode> nodes);

/// The same with the model's drafter.
ModelSizes sizes_with_drafter_of(const Description& model, const Limits& limits, std::span<const CpuNode> nodes);

/// Whether a drafter uses the model's matrices, which then lie on its devices.
bool borrows_embedding(const Description& drafter, const Description& model);
bool borrows_output(const Description& drafter, const Description& model, const Limits& limits);

/// What the planner takes. The description must outlive it.
ModelSizer sizer_of(const Description& model, size_t (*gpu_scratch_bytes)(const Workload&));

}  // namespace moe
