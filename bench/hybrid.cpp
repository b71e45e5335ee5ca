// Loads a model with a limit on the first GPU's VRAM, and shows what only a large model brings out: what pinning
// costs, how long the driver takes over a long graph, and how long the host takes to queue a layer's uploads.
#include <fmt/format.h>

#include "core/stopwatch.h"
#include "libmoe/hardware/gpus.h"
#include "libmoe/model/decoder.h"
#include "libmoe/model/footprint.h"
#include "placement/notation.h"

using namespace moe;

namespace {

constexpr int decode_steps = 32;

/// Returns the seconds that it took.
double feed(Decoder& decoder, int tokens) {
    std::vector<BatchToken> batch;
    for (int position = decoder.length(0); std::ssize(batch) < tokens; ++position) {
        batch.push_back({0, position, position % decoder.vocabulary(), std::ssize(batch) + 1 == tokens});
    }
    std::vector<float> logits(decoder.vocabulary());
    const Stopwatch stopwatch;
    decoder.decode(batch, logits);
    return stopwatch.seconds();
}

void run(const char* path, size_t budget_bytes, int prompt_tokens) {
    const GgufFile file(path);
    const Description model = describe(file);
    Machine machine = this_machine();
    add_real_gpus(machine, 0);
    examine_all_gpus(machine);
    if (machine.gpus.empty()) {
        throw failure("there is no GPU: {}", machine.why_no_gpu);
    }
    PlanOptions plan_options;
    plan_options.gpus[0].budget_bytes = budget_bytes;
    plan_options.context = prompt_tokens + decode_steps;
    const Plan plan = make_plan(sizer_of(model, gpu::scratch_bytes), machine, plan_options);
    if (!plan.gpus[0].in_use()) {
        throw failure("no part of the model fits in {} of VRAM", format_bytes(budget_bytes));
    }
    cpu::Processor processor(plan.nodes);
    const std::unique_ptr<Backend> gpu = gpu::open_backend(0, workload_of(model, plan.limits));
    processor.workers.pin_caller();
    fmt::print("Planned: {} of VRAM, of which {} for page tables; {} of experts in RAM\n",
               format_bytes(plan.gpus[0].contents.total()), format_bytes(plan.gpus[0].page_table_bytes),
               format_bytes(plan.ram.contents.experts));

    const Stopwatch clock;
    const auto print_vram = [&](std::string_view when) {
        fmt::print("After {}, at {:.1f} s: {} KiB of VRAM free\n", when, clock.seconds(),
                   gpu::free_bytes(0) / kibibyte);
    };
    const auto progress = [&](std::string_view activity, uint64_t done_bytes, uint64_t total_bytes) {
        if (done_bytes == total_bytes) {
            print_vram(activity);
        }
    };
    Decoder decoder(model, plan, processor, std::array{gpu.get()},
                    {.progress = progress, .warn = [](std::string_view text) { fmt::print("warning: {}\n", text); }});
    print_vram("the graphs");

    const ExpertCounts& counts = decoder.expert_counts();
    const double prompt_seconds = feed(decoder, prompt_tokens);
    const int passes = divide_up(prompt_tokens, plan.limits.batch_tokens) * static_cast<int>(plan.layers.size());
    fmt::print("Prompt: {:.0f} tokens/s. For each layer, {} uploads took {:.2f} ms to queue\n",
               prompt_tokens / prompt_seconds, counts.streamed / passes, 1e3 * counts.queueing_seconds / passes);
    const double launch_seconds = counts.launch_seconds;
    double decode_seconds = 0;
    for (int step = 0; step < decode_steps; ++step) {
        decode_seconds += feed(decoder, 1);
    }
    fmt::print("Decoding: {:.2f} ms a token, {:.2f} ms in cudaGraphLaunch; {:.0f} % cache hits\n",
               1e3 * decode_seconds / decode_steps, 1e3 * (counts.launch_seconds - launch_seconds) / decode_steps,
               100 * counts.hit_rate_since({}).value_or(0));
    print_vram("decoding");
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4 || std::atoi(argv[3]) <= 0) {
        fmt::print(stderr, "usage: bench-hybrid MODEL.gguf VRAM PROMPT_TOKENS, as in: model.gguf 24GiB 4096\n");
        return 2;
    }
    try {
        run(argv[1], parse_size("VRAM", argv[2]), std::atoi(argv[3]));
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}\n", error.what());
        return 1;
    }
    return 0;
}
