#include "gpu/graphs.h"

#include <cudaTypedefs.h>

#include "core/error.h"

namespace moe::gpu {
namespace {

using Graph = std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)>;

class GraphRecording final : public Recording {
public:
    GraphRecording(Launcher& launcher, const Graph& graph) : launcher_(launcher) {
        launcher_.stream().check(cudaGraphInstantiateWithFlags(&handle_, graph.get(), 0),
                                 "cudaGraphInstantiateWithFlags");
    }
    GraphRecording(const GraphRecording&) = delete;
    GraphRecording& operator=(const GraphRecording&) = delete;
    ~GraphRecording() override { cudaGraphExecDestroy(handle_); }

    void launch() override { launcher_.launch(handle_); }
    void start() override { launcher_.start(handle_); }
    bool poll() override { return launcher_.poll(); }
    double join() override { return launcher_.join(); }

private:
    Launcher& launcher_;
    cudaGraphExec_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Recording> capture(Launcher& launcher, const std::function<void()>& queue_work) {
    const Stream& stream = launcher.stream();
    cudaStream_t queue = stream.select();
    // Other threads of the program remain free to use CUDA.
    stream.check(cudaStreamBeginCapture(queue, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
    std::exception_ptr error;
    try {
        queue_work();
    } catch (...) {
        error = std::current_exception();
    }
    cudaGraph_t handle = nullptr;
    const cudaError_t status = cudaStreamEndCapture(queue, &handle);
    const Graph graph(handle, cudaGraphDestroy);
    if (error) {
        cudaGetLastError();
        std::rethrow_exception(error);
    }
    stream.check(status, "cudaStreamEndCapture");
    return std::make_unique<GraphRecording>(launcher, graph);
}

StreamFlags::StreamFlags(const Stream& stream)
    : stream_(stream), write_(find("cuStreamWriteValue32")), wait_(find("cuStreamWaitValue32")) {}

StreamFlags::Call StreamFlags::find(const char* name) {
    void* address = nullptr;
#if CUDART_VERSION >= 12050
    const cudaError_t status = cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
#else
    const cudaError_t status = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
    if (status != cudaSuccess) {
        cudaGetLastError();
        address = nullptr;
    }
    return {name, address};
}

void StreamFlags::queue(const Call& call, const uint32_t* flag, uint32_t value) const {
    if (call.address == nullptr) {
        throw failure("{}: the driver lacks {}", stream_.device_name(), call.name);
    }
    // The two calls have one signature. With no options a write follows a fence, and a wait is for "at least".
    static_assert(std::is_same_v<PFN_cuStreamWaitValue32_v11070, PFN_cuStreamWriteValue32_v11070>);
    const CUresult status = reinterpret_cast<PFN_cuStreamWaitValue32_v11070>(call.address)(
        stream_.select(), reinterpret_cast<CUdeviceptr>(flag), value, 0);
    if (status != CUDA_SUCCESS) {
        throw failure("{}: {} failed with the driver's error {}", stream_.device_name(), call.name,
                      static_cast<int>(status));
    }
}

}  // namespace moe::gpu
