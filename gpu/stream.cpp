#include "gpu/stream.h"

#include "core/error.h"

namespace moe::gpu {
namespace {

class StreamEvent final : public Event {
public:
    StreamEvent(const Stream& stream, Kind kind) : stream_(stream) {
        stream_.select();
        const unsigned flags = kind == Kind::timed ? cudaEventDefault : cudaEventDisableTiming;
        stream_.check(cudaEventCreateWithFlags(&handle_, flags), "cudaEventCreateWithFlags");
    }
    StreamEvent(const StreamEvent&) = delete;
    StreamEvent& operator=(const StreamEvent&) = delete;
    ~StreamEvent() override { cudaEventDestroy(handle_); }

    void record() override { stream_.check(cudaEventRecord(handle_, stream_.select()), "cudaEventRecord"); }
    void wait() override { stream_.check(cudaEventSynchronize(handle_), "cudaEventSynchronize"); }
    bool passed() override { return stream_.is_done(cudaEventQuery(handle_), "cudaEventQuery"); }

    double seconds_since(const Event& earlier) const override {
        float milliseconds = 0;
        stream_.check(cudaEventElapsedTime(&milliseconds, handle_of(earlier), handle_), "cudaEventElapsedTime");
        return milliseconds / 1e3;
    }

    static cudaEvent_t handle_of(const Event& event) { return static_cast<const StreamEvent&>(event).handle_; }

private:
    const Stream& stream_;
    cudaEvent_t handle_ = nullptr;
};

}  // namespace

Stream::Stream(int device) : device_(device) {
    select();
    check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
}

Stream::~Stream() {
    drain();
    cudaStreamDestroy(handle_);
}

std::string Stream::device_name() const {
    return fmt::format("CUDA{}", device_);
}

cudaStream_t Stream::select() const {
    check(cudaSetDevice(device_), "cudaSetDevice");
    return handle_;
}

void Stream::check(cudaError_t status, const char* call) const {
    if (status != cudaSuccess) {
        cudaGetLastError();  // Or cuBLAS, or the program around us, would take it for a failure of its own.
        throw failure("{}: {} failed: {}", device_name(), call, cudaGetErrorString(status));
    }
}

bool Stream::is_done(cudaError_t status, const char* call) const {
    check(status == cudaErrorNotReady ? cudaSuccess : status, call);
    return status == cudaSuccess;
}

void Stream::copy(void* target, const void* source, size_t size_bytes) {
    if (size_bytes > 0) {
        check(cudaMemcpyAsync(target, source, size_bytes, cudaMemcpyDefault, select()), "cudaMemcpyAsync");
    }
}

void Stream::scatter(void* target, size_t pitch_bytes, const void* source, size_t piece_bytes, size_t count) {
    if (count == 1 || pitch_bytes == piece_bytes) {
        copy(target, source, count * piece_bytes);
        return;
    }
    check(cudaMemcpy2DAsync(target, pitch_bytes, source, piece_bytes, piece_bytes, count, cudaMemcpyDefault, select()),
          "cudaMemcpy2DAsync");
}

void Stream::zero(void* target, size_t size_bytes) const {
    if (size_bytes > 0) {
        check(cudaMemsetAsync(target, 0, size_bytes, select()), "cudaMemsetAsync");
    }
}

std::unique_ptr<Event> Stream::create_event(Event::Kind kind) {
    return std::make_unique<StreamEvent>(*this, kind);
}

void Stream::wait_for(const Event& event) {
    check(cudaStreamWaitEvent(select(), StreamEvent::handle_of(event)), "cudaStreamWaitEvent");
}

bool Stream::is_idle() {
    return is_done(cudaStreamQuery(select()), "cudaStreamQuery");
}

void Stream::synchronize() {
    check(cudaStreamSynchronize(select()), "cudaStreamSynchronize");
}

void Stream::drain() const noexcept {
    cudaSetDevice(device_);
    cudaStreamSynchronize(handle_);
}

}  // namespace moe::gpu
