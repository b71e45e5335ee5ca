// The part of `moe/model.h` that loads and decodes.
#include "gpu/interop.h"
#include "libmoe/api/model_handle.h"
#include "libmoe/api/saved_sequence.h"
#include "libmoe/hub/model_source.h"
#include "libmoe/runtime/stored_measurements.h"

using namespace moe;
using namespace moe::api;

namespace {

/// The body may change those sequences, and no others.
template <class Body>
moe_status with_decoder(moe_model* model, const std::vector<int>& changed, const Body& body) {
    return with_turn(model, [&] { model->shared->use_decoder(changed, body); });
}

std::string text_or_empty(const char* text) {
    return text != nullptr ? text : "";
}

hub::Options hub_options_for(const moe_source& source, const moe_listener& listener) {
    hub::Options options = hub::Options::from_environment();
    options.cache = source.cache_folder != nullptr ? source.cache_folder : options.cache;
    options.progress = all_progress_for(listener);
    options.note = [listener](std::string_view line) { log(listener, MOE_LOG_INFO, std::string(line)); };
    return options;
}

}  // namespace

moe_model::moe_model(const GgufFile& file, const moe_source& source, const moe_wishes& wishes,
                     const moe_listener& listener)
    : metadata(file.metadata()), assistant(metadata, {}), fingerprint(fingerprint_of(file)) {
    const Description description = describe(file);
    architecture = description.architecture;
    trained_context = description.trained_context;

    const auto warn = [listener](std::string_view line) { log(listener, MOE_LOG_WARNING, std::string(line)); };
    const gpu::KeptDevice kept(wishes.cpu_only == 0);
    const Machine machine = machine_for({}, wishes);
    PlanInputs inputs = inputs_for(file, description, machine, options_for(wishes, machine));
    const auto open = [&](const char* path) { return hub::open_model({path, ""}, hub_options_for(source, listener)); };
    use_drafts(inputs, file, wishes, open, warn);
    StoredMeasurements measurements(text_or_empty(source.cache_folder), warn, all_progress_for(listener));
    const Plan plan = inputs.solve(measurements);
    for (const auto& lines : {inputs.machine.warnings, plan.warnings, plan.notes}) {
        std::ranges::for_each(lines, warn);
    }
    placement = described_plan(plan, inputs.machine);
    auto loaded = std::make_unique<LoadedModel>(inputs, plan, measurements,
                                                RunOptions{.progress = progress_for(listener), .warn = warn},
                                                LoadedModel::Caller::free);
    log(listener, MOE_LOG_INFO,
        fmt::format("the model runs on {} GPUs and {} threads, with {} of RAM for a context of {} tokens",
                    loaded->gpu_count(), plan.threads(), format_bytes(plan.ram.contents.total()), plan.limits.context));
    shared = std::make_shared<SharedModel>(std::move(loaded), assistant.tokenizer(),
                                           source.prefix_bytes > 0 ? source.prefix_bytes : usual_cache_bytes(plan));
}

moe_status moe_model_open(const moe_source* source, const moe_wishes* wishes, const moe_listener* listener,
                          moe_model** model) {
    return create(model, [&] {
        const moe_source named = read_struct(source, "the source");
        const moe_wishes given = read_options(wishes, "the wishes");
        const moe_listener hearer = listener != nullptr ? *listener : moe_listener{};
        if ((named.path == nullptr) == (named.hub_name == nullptr)) {
            throw bad_input("the path and the hub_name are both {}; expected just one",
                            named.path == nullptr ? "null" : "given");
        }
        const GgufFile file =
            hub::open_model({text_or_empty(named.path), text_or_empty(named.hub_name)}, hub_options_for(named, hearer));
        return std::make_unique<moe_model>(file, named, given, hearer);
    });
}

moe_status moe_model_load(const char* path, const moe_wishes* wishes, const moe_listener* listener, moe_model** model) {
    const moe_source source = {sizeof source, path, nullptr, nullptr, 0};
    return moe_model_open(&source, wishes, listener, model);
}

moe_status moe_model_destroy(moe_model* model) {
    return destroy(model);
}

moe_status moe_model_describe(const moe_model* model, moe_model_info* info) {
    return guarded([&] {
        not_null(model, "the model");
        write_struct(
            {0, model->architecture.c_str(), &model->placement, model->shared->vocabulary(), model->trained_context},
            info, "the info");
    });
}

moe_status moe_model_decode(moe_model* model, const moe_token* tokens, size_t count, float* logits, size_t capacity) {
    return with_turn(model, [&] {
        const std::span all = array_of(tokens, count, "tokens");
        std::vector<int> sequences;
        std::ranges::transform(all, std::back_inserter(sequences), &moe_token::sequence);
        model->shared->use_decoder(sequences, [&](Decoder& decoder) {
            std::vector<BatchToken> batch;
            std::vector<int> added(decoder.limits().sequences);
            for (const moe_token& token : all) {
                const int length = decoder.length(token.sequence);
                batch.push_back({token.sequence, length + added[token.sequence]++, token.id, token.wants_logits != 0});
            }
            decoder.decode(batch, array_of(logits, capacity, "logits"));
        });
    });
}

moe_status moe_sequence_length(moe_model* model, int32_t sequence, int32_t* length) {
    return with_decoder(
        model, {}, [&](Decoder& decoder) { *not_null(length, "the place for the length") = decoder.length(sequence); });
}

moe_status moe_sequence_clear(moe_model* model, int32_t sequence) {
    return with_decoder(model, {sequence}, [&](Decoder& decoder) { decoder.clear(sequence); });
}

moe_status moe_sequence_save(moe_model* model, int32_t sequence, void* bytes, size_t capacity, size_t* size_bytes) {
    return with_decoder(model, {}, [&](Decoder& decoder) {
        require_room(encoded_bytes(decoder.state_bytes(sequence)), capacity, size_bytes);
        const std::span target = array_of(static_cast<std::byte*>(bytes), capacity, "bytes");
        encode(decoder.save(sequence), model->fingerprint, target);
    });
}

moe_status moe_sequence_restore(moe_model* model, int32_t sequence, const void* bytes, size_t size_bytes) {
    return with_decoder(model, {sequence}, [&](Decoder& decoder) {
        const std::span source = array_of(static_cast<const std::byte*>(bytes), size_bytes, "bytes");
        decoder.restore(sequence, decode_sequence(source, model->fingerprint));
    });
}
