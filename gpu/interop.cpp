#include "gpu/interop.h"

#include "core/error.h"
#include "gpu/stream.h"

namespace moe::gpu {
namespace {

void check_argument(cudaError_t status, const char* name) {
    if (status != cudaSuccess) {
        cudaGetLastError();
        throw bad_input("CUDA refuses {}: {}", name, cudaGetErrorString(status));
    }
}

class EventBridge final : public Bridge {
public:
    explicit EventBridge(const Stream& ours) : ours_(ours) {
        ours_.select();
        ours_.check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    }
    EventBridge(const EventBridge&) = delete;
    EventBridge& operator=(const EventBridge&) = delete;
    ~EventBridge() override { cudaEventDestroy(event_); }

    void follow(void* stream) override { order(static_cast<cudaStream_t>(stream), ours_.select()); }
    void lead(void* stream) override { order(ours_.select(), static_cast<cudaStream_t>(stream)); }

private:
    void order(cudaStream_t first, cudaStream_t second) const {
        ours_.check(cudaEventRecord(event_, first), "cudaEventRecord");
        ours_.check(cudaStreamWaitEvent(second, event_), "cudaStreamWaitEvent");
    }

    const Stream& ours_;
    cudaEvent_t event_ = nullptr;
};

}  // namespace

KeptDevice::KeptDevice(bool is_needed) {
    if (is_needed && cudaGetDevice(&device_) != cudaSuccess) {
        device_ = -1;
    }
}

KeptDevice::~KeptDevice() {
    if (int current = device_; device_ >= 0 && cudaGetDevice(&current) == cudaSuccess && current != device_) {
        cudaSetDevice(device_);
    }
}

void refuse_capture(int device, void* stream) {
    check_argument(cudaSetDevice(device), "the device");
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check_argument(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status), "the stream");
    if (status != cudaStreamCaptureStatusNone) {
        throw bad_input("the stream is being captured, and a graph cannot hold the CPU's work; end the capture first");
    }
}

void require_device_memory(int device, const void* pointer, const char* name) {
    cudaPointerAttributes memory{};
    check_argument(cudaPointerGetAttributes(&memory, pointer), name);
    if (memory.devicePointer != pointer || (memory.type == cudaMemoryTypeDevice && memory.device != device)) {
        throw bad_input("{} is not memory that GPU {} can use", name, device);
    }
}

std::unique_ptr<Bridge> open_bridge(Accelerator& backend) {
    return std::make_unique<EventBridge>(static_cast<const Stream&>(backend.work()));
}

}  // namespace moe::gpu
