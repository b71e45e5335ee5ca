// The expert engine as a guest on the emulated GPU of another engine.
#include <cuda_runtime_api.h>

#include "tests/api/layers.h"
#include "tests/emulator/emulator.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

constexpr size_t budget_bytes = 48 * mebibyte;

void succeed(cudaError_t status) {
    REQUIRE(status == cudaSuccess);
}

/// A host's stream, on which it makes a batch's arrays and reads the output, with no wait of its own in between.
class Host {
public:
    Host() {
        succeed(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        succeed(cudaMalloc(&device_, 4 * part_bytes));
        succeed(cudaHostAlloc(&pinned_, 4 * part_bytes, 0));
    }
    Host(const Host&) = delete;
    Host& operator=(const Host&) = delete;
    ~Host() {
        cudaStreamSynchronize(stream);
        cudaFreeHost(pinned_);
        cudaFree(device_);
        cudaStreamDestroy(stream);
    }

    moe_batch upload(RandomBatch& batch, int layer = 0) {
        return {sizeof(moe_batch),     layer,
                batch.tokens,          batch.used,
                MOE_MEMORY_CUDA,       send(batch.input, 0),
                send(batch.ids, 1),    send(batch.weights, 2),
                send(batch.output, 3), stream};
    }

    double error_of(Experts& engine, RandomBatch batch, int layer = 0) {
        const moe_batch call = upload(batch, layer);
        engine.run(call);
        const size_t size_bytes = sizeof(float) * batch.output.size();
        succeed(cudaMemcpyAsync(pinned_, call.output, size_bytes, cudaMemcpyDefault, stream));
        succeed(cudaStreamSynchronize(stream));
        std::memcpy(batch.output.data(), pinned_, size_bytes);
        return batch.error();
    }

    static constexpr size_t part_bytes = 64 * kibibyte;
    cudaStream_t stream = nullptr;

private:
    template <class T>
    T* send(const std::vector<T>& values, int part) {
        void* staged = static_cast<char*>(pinned_) + part * part_bytes;
        void* target = static_cast<char*>(device_) + part * part_bytes;
        std::memcpy(staged, values.data(), sizeof(T) * values.size());
        succeed(cudaMemcpyAsync(target, staged, sizeof(T) * values.size(), cudaMemcpyDefault, stream));
        return static_cast<T*>(target);
    }

    void* device_ = nullptr;
    void* pinned_ = nullptr;
};

/// Three layers, numbered 0, 2 and 4, with a placement file that leaves most experts outside the cache.
struct Guest {
    explicit Guest(uint32_t seed = 1, const std::string& rules = "") : random(seed) {
        emulator::reset({.gpu_bytes = {256 * mebibyte, 256 * mebibyte}, .seed = seed});
        const std::string file = folder / "placement.toml";
        write_file(file, "version = 1\n[gpu.0]\nexpert_cache = \"256 KiB\"\n" + rules);
        auto options = sized<moe_experts_options>();
        options.placement_file = file.c_str();
        options.vram_bytes = budget_bytes;
        options.max_tokens = 128;
        options.reproducible = 1;
        engine = std::make_unique<Experts>(options);
        for (int index = 0; index < 3; ++index) {
            engine->add(layer_of(layers.emplace_back(random, plain_layout(WeightType::f32, 64, 64), 8), 2 * index));
        }
    }

    Random random;
    TemporaryFolder folder;
    std::vector<ReferenceExperts> layers;
    std::unique_ptr<Experts> engine;
};

/// Large batches go through FP16.
constexpr double tolerance = 2e-3;

TEST_CASE("an id of -1 skips a visit, in either memory") {
    Guest guest;
    Host host;
    int visits = 0;
    for (const int tokens : {1, 2, 8, 100}) {
        RandomBatch batch(guest.random, guest.layers[0], tokens);
        visits += 2 * batch.skip_some(guest.random);
        CHECK(host.error_of(*guest.engine, batch) < tolerance);
        CHECK(error_of(*guest.engine, batch) < tolerance);
    }
    CHECK(guest.engine->statistics().visits == visits);
}

TEST_CASE("batches of any size, in any order of layers, are right in either memory") {
    for (uint32_t seed = 1; seed <= 4; ++seed) {
        CAPTURE(seed);
        Guest guest(seed, seed % 2 == 0 ? "[[place]]\npart = \"experts\"\nlayers = \"2\"\non = \"gpu.0\"\n" : "");
        {
            Host host;
            int index = 0;
            int tokens = 128;
            for (int step = 0; step < 24; ++step) {
                const RandomBatch batch(guest.random, guest.layers[index], tokens, 1 + step % 3);
                CHECK((guest.random() % 3 == 0 ? error_of(*guest.engine, batch, 2 * index)
                                               : host.error_of(*guest.engine, batch, 2 * index)) < tolerance);
                const bool strays = step > 2 && guest.random() % 4 == 0;
                index = static_cast<int>((strays ? guest.random() : index + 1) % 3);
                tokens = strays || index == 0 ? std::array{1, 1, 2, 8, 9, 100}[guest.random() % 6] : tokens;
            }
        }
        const moe_statistics done = guest.engine->statistics();
        CHECK(done.gpu_batches > 0);
        CHECK(done.streamed > 0);
        CHECK(done.cache_hits > 0);
        CHECK(done.cache_hits < done.cache_visits);
        CHECK(emulator::peak_bytes(0) <= budget_bytes + 4 * Host::part_bytes);
        guest.engine.reset();
        CHECK(emulator::counts().live == 0);
    }
}

TEST_CASE("a card that gets the experts' type wrong is refused before it computes any") {
    Guest guest;
    guest.engine.reset();
    emulator::reset({.idle_kernel = "narrow_kernel"});
    auto options = sized<moe_experts_options>();
    options.vram_bytes = budget_bytes;
    Experts engine(options);
    engine.add(layer_of(guest.layers[0], 0));
    check_refusal(moe_experts_start(engine.get()), "CUDA0 fails its self-test", MOE_FAILED);
}

TEST_CASE("wrong memory, wrong ids and a capture are refused, and the host's device is kept") {
    Guest guest;
    Host host;
    Experts& engine = *guest.engine;
    RandomBatch batch(guest.random, guest.layers[0], 2);
    moe_batch call = host.upload(batch);
    succeed(cudaStreamSynchronize(host.stream));

    succeed(cudaStreamBeginCapture(host.stream, cudaStreamCaptureModeThreadLocal));
    check_refusal(moe_experts_submit(engine.get(), &call), "captured");
    cudaGraph_t graph = nullptr;
    succeed(cudaStreamEndCapture(host.stream, &graph));
    succeed(cudaGraphDestroy(graph));

    call.input = batch.input.data();
    check_refusal(moe_experts_submit(engine.get(), &call), "input is not memory that GPU 0 can use");

    batch.ids[0] = 8;
    call = host.upload(batch);
    succeed(cudaSetDevice(1));
    engine.submit(call);
    check_refusal(moe_experts_wait(engine.get()), "visits expert 8");
    int device = 0;
    succeed(cudaGetDevice(&device));
    CHECK(device == 1);
    succeed(cudaSetDevice(0));
    CHECK(host.error_of(engine, {guest.random, guest.layers[0], 2}) < tolerance);
}

TEST_CASE("the budget can change, and an engine can go with a batch in flight") {
    Guest guest;
    Experts& engine = *guest.engine;
    engine.set_vram(1024);
    check_refusal(moe_experts_start(engine.get()), "the budget is", MOE_NO_FIT);
    engine.set_vram(0);
    CHECK(error_of(engine, {guest.random, guest.layers[0], 2}) < 1e-4);
    CHECK(engine.statistics().vram_bytes == 0);
    engine.set_vram(budget_bytes);
    {
        Host host;
        CHECK(host.error_of(engine, {guest.random, guest.layers[0], 100}) < tolerance);
        CHECK(engine.statistics().vram_bytes > 0);
        RandomBatch batch(guest.random, guest.layers[1], 100);
        engine.submit(host.upload(batch, 2));
        guest.engine.reset();
    }
    CHECK(emulator::counts().live == 0);
}

}  // namespace
}  // namespace moe::test
