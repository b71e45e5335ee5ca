// The part of `moe/model.h` that loads and decodes.
#include "gpu/gpu.h"
#include "gpu/interop.h"
#include "libmoe/api/model_handle.h"
#include "libmoe/api/saved_sequence.h"
#include "libmoe/hardware/gpus.h"
#include "libmoe/model/footprint.h"
#include "libmoe/model/shapes.h"

using namespace moe;
using namespace moe::api;

namespace {

template <class Body>
moe_status with_decoder(moe_model* model, const Body& body) {
    return with_turn(model, [&] {
        const gpu::KeptDevice kept(!model->gpus.empty());
        body(*model->decoder);
    });
}

/// Checks each GPU of a plan that is not among the checked ones yet.
void check_gpus(const Description& model, const Plan& plan, Machine& machine,
                std::map<int, selftest::ChosenVariants>& checked) {
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        if (Machine::Gpu& gpu = machine.gpus[place]; plan.gpus[place].in_use() && !checked.contains(gpu.device)) {
            selftest::VariantOptions options;
            if (!plan.is_reproducible) {
                options.timing = timing_room_of(gpu);
                options.timing->spare_bytes = std::min(options.timing->spare_bytes, plan.gpus[place].budget_bytes / 2);
            }
            checked[gpu.device] = selftest::check_gpu(opener_of(gpu.device), shapes_of(model, plan.limits), options);
            gpu.decode_times = checked[gpu.device].times;
        }
    }
}

}  // namespace

moe_model::moe_model(const GgufFile& file, const Description& description, const moe_wishes& wishes,
                     const moe_listener& listener)
    : metadata(file.metadata()),
      tokenizer(metadata),
      architecture(description.architecture),
      trained_context(description.trained_context),
      fingerprint(fingerprint_of(file)),
      placement(
          plan_for(sizer_of(description, gpu::scratch_bytes), {}, wishes, Rates::measured_if_they_decide,
                   [&](const Plan& plan, Machine& machine) { check_gpus(description, plan, machine, checked_gpus); })),
      processor(placement.plan.nodes) {
    auto& [machine, plan, text] = placement;
    check_gpus(description, plan, machine, checked_gpus);  // The measured rates may have brought in another.
    const auto warn = [listener](std::string_view line) { log(listener, MOE_LOG_WARNING, std::string(line)); };
    std::ranges::for_each(machine.warnings, warn);
    std::ranges::for_each(plan.warnings, warn);
    std::ranges::for_each(plan.notes, warn);
    std::vector<Backend*> backends(plan.gpus.size());
    for (size_t place = 0; place < backends.size(); ++place) {
        if (plan.gpus[place].in_use()) {
            const int device = machine.gpus[place].device;
            for (const std::string& warning : checked_gpus.at(device).warnings()) {
                warn(fmt::format("CUDA{}: {}", device, warning));
            }
            std::unique_ptr<Accelerator> backend = gpu::open_backend(device, workload_of(description, plan.limits));
            backend->use_variants(checked_gpus.at(device).choice);
            backends[place] = gpus.emplace_back(std::move(backend)).get();
        }
    }
    decoder = std::make_unique<Decoder>(description, plan, processor, backends,
                                        RunOptions{.progress = progress_for(listener), .warn = warn});
    log(listener, MOE_LOG_INFO,
        fmt::format("the model runs on {} GPUs and {} threads, with {} of RAM for a context of {} tokens", gpus.size(),
                    plan.threads(), format_bytes(plan.ram.contents.total()), plan.limits.context));
}

moe_model::~moe_model() {
    const gpu::KeptDevice kept(!gpus.empty());
    decoder.reset();
    gpus.clear();
}

moe_status moe_model_load(const char* path, const moe_wishes* wishes, const moe_listener* listener, moe_model** model) {
    return create(model, [&] {
        const moe_wishes given = read_options(wishes, "the wishes");
        const GgufFile file(not_null(path, "the path"));
        const gpu::KeptDevice kept(given.cpu_only == 0);
        return std::make_unique<moe_model>(file, describe(file), given,
                                           listener != nullptr ? *listener : moe_listener{});
    });
}

moe_status moe_model_destroy(moe_model* model) {
    return destroy(model);
}

moe_status moe_model_describe(const moe_model* model, moe_model_info* info) {
    return guarded([&] {
        not_null(model, "the model");
        write_struct(
            {0, model->architecture.c_str(), &model->placement, model->decoder->vocabulary(), model->trained_context},
            info, "the info");
    });
}

moe_status moe_model_decode(moe_model* model, const moe_token* tokens, size_t count, float* logits, size_t capacity) {
    return with_decoder(model, [&](Decoder& decoder) {
        std::vector<BatchToken> batch;
        std::vector<int> added(decoder.limits().sequences);
        for (const moe_token& token : array_of(tokens, count, "tokens")) {
            const int length = decoder.length(token.sequence);
            batch.push_back({token.sequence, length + added[token.sequence]++, token.id, token.wants_logits != 0});
        }
        decoder.decode(batch, array_of(logits, capacity, "logits"));
    });
}

moe_status moe_sequence_length(moe_model* model, int32_t sequence, int32_t* length) {
    return with_turn(model, [&] { *not_null(length, "the place for the length") = model->decoder->length(sequence); });
}

moe_status moe_sequence_clear(moe_model* model, int32_t sequence) {
    return with_decoder(model, [&](Decoder& decoder) { decoder.clear(sequence); });
}

moe_status moe_sequence_save(moe_model* model, int32_t sequence, void* bytes, size_t capacity, size_t* size_bytes) {
    return with_decoder(model, [&](Decoder& decoder) {
        require_room(encoded_bytes(decoder.state_bytes(sequence)), capacity, size_bytes);
        const std::span target = array_of(static_cast<std::byte*>(bytes), capacity, "bytes");
        encode(decoder.save(sequence), model->fingerprint, target);
    });
}

moe_status moe_sequence_restore(moe_model* model, int32_t sequence, const void* bytes, size_t size_bytes) {
    return with_decoder(model, [&](Decoder& decoder) {
        const std::span source = array_of(static_cast<const std::byte*>(bytes), size_bytes, "bytes");
        decoder.restore(sequence, decode_sequence(source, model->fingerprint));
    });
}
