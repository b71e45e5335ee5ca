// Bad input to the expert engine gives a status and a reason, and leaves the engine as it was.
#include <functional>

#include "tests/api/layers.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

struct Ready {
    Ready() { engine.add(layer_of(experts)); }

    void check_still_works() { CHECK(error_of(engine, {random, experts, 4}) < 1e-4); }

    Random random{1};
    ReferenceExperts experts{random, plain_layout(), 5};
    Experts engine;
    RandomBatch batch{random, experts, 4};
};

template <class Struct>
using Faults = std::vector<std::pair<const char*, std::function<void(Struct&)>>>;

TEST_CASE_FIXTURE(Ready, "null pointers") {
    check_refusal(moe_experts_create(nullptr, nullptr), "null");
    check_refusal(moe_experts_add(nullptr, nullptr), "null");
    check_refusal(moe_experts_add(engine.get(), nullptr), "null");
    check_refusal(moe_experts_add_gguf(engine.get(), nullptr, 0), "null");
    check_refusal(moe_experts_describe(engine.get(), 0, nullptr), "null");
    check_refusal(moe_experts_read(engine.get(), 0, MOE_ROLE_UP, nullptr, 100, 0), "null");
    check_refusal(moe_experts_submit(engine.get(), nullptr), "null");
    check_refusal(moe_experts_wait(nullptr), "null");
    check_refusal(moe_experts_statistics(engine.get(), nullptr), "null");
    CHECK(moe_experts_destroy(nullptr) == MOE_OK);
    check_still_works();
}

TEST_CASE_FIXTURE(Ready, "wrong layers") {
    const Faults<moe_layer> faults = {
        {"size", [](moe_layer& layer) { layer.size = 0; }},
        {"index", [](moe_layer& layer) { layer.index = -1; }},
        {"index", [](moe_layer& layer) { layer.index = MOE_MAX_LAYERS; }},
        {"experts", [](moe_layer& layer) { layer.experts = 0; }},
        {"too few", [](moe_layer& layer) { ++layer.experts; }},
        {"experts_used", [](moe_layer& layer) { layer.experts_used = 6; }},
        {"hidden", [](moe_layer& layer) { layer.hidden = INT32_MAX; }},
        {"width", [](moe_layer& layer) { layer.width = -288; }},
        {"activation", [](moe_layer& layer) { layer.activation = 3; }},
        {"up is null", [](moe_layer& layer) { layer.up.data = nullptr; }},
        {"gate", [](moe_layer& layer) { layer.gate.type = 4; }},
        {"down", [](moe_layer& layer) { layer.down.type = MOE_TYPE_Q4_K; }},
        {"too few", [](moe_layer& layer) { --layer.down.size_bytes; }},
        {"overlap", [](moe_layer& layer) { layer.gate.row_stride = 4; }},
        {"too few", [](moe_layer& layer) { layer.gate.expert_stride = SIZE_MAX / 2; }},
        {"up", [](moe_layer& layer) { layer.up.row_stride = SIZE_MAX / 2 + 1; }},
    };
    for (const auto& [words, spoil] : faults) {
        moe_layer layer = layer_of(experts);
        spoil(layer);
        check_refusal(moe_experts_add(engine.get(), &layer), words);
    }
    check_refusal(moe_experts_add_gguf(engine.get(), "missing.gguf", 0), "missing.gguf");
    check_refusal(moe_experts_add_gguf(engine.get(), MOE_TINY_MODEL, 4), "layer");
    check_still_works();
}

TEST_CASE_FIXTURE(Ready, "wrong batches") {
    const Faults<moe_batch> faults = {
        {"has not been added", [](moe_batch& call) { call.layer = 1; }},
        {"has not been added", [](moe_batch& call) { call.layer = -1; }},
        {"tokens", [](moe_batch& call) { call.tokens = -1; }},
        {"tokens", [](moe_batch& call) { call.tokens = 513; }},
        {"experts_used", [](moe_batch& call) { call.experts_used = 4; }},
        {"memory", [](moe_batch& call) { call.memory = 2; }},
        {"no GPU", [](moe_batch& call) { call.memory = MOE_MEMORY_CUDA; }},
        {"input is null", [](moe_batch& call) { call.input = nullptr; }},
        {"ids is null", [](moe_batch& call) { call.ids = nullptr; }},
        {"weights is null", [](moe_batch& call) { call.weights = nullptr; }},
        {"output is null", [](moe_batch& call) { call.output = nullptr; }},
        {"overlaps", [](moe_batch& call) { call.input = call.output; }},
    };
    for (const auto& [words, spoil] : faults) {
        moe_batch call = batch.call();
        spoil(call);
        check_refusal(moe_experts_submit(engine.get(), &call), words);
    }
    for (const int id : {-2, 5, INT32_MAX}) {
        batch.ids.back() = id;
        const moe_batch call = batch.call();
        check_refusal(moe_experts_submit(engine.get(), &call), "token 3 visits expert " + std::to_string(id));
    }
    check_still_works();
}

TEST_CASE_FIXTURE(Ready, "calls out of turn") {
    check_refusal(moe_experts_wait(engine.get()), "submit one first", MOE_OUT_OF_TURN);
    const moe_batch call = batch.call();
    const moe_layer layer = layer_of(experts);
    engine.submit(call);
    check_refusal(moe_experts_submit(engine.get(), &call), "in flight", MOE_OUT_OF_TURN);
    check_refusal(moe_experts_add(engine.get(), &layer), "in flight", MOE_OUT_OF_TURN);
    check_refusal(moe_experts_set_max_tokens(engine.get(), 1), "in flight", MOE_OUT_OF_TURN);
    engine.wait();
    CHECK(batch.error() < 1e-4);
    check_refusal(moe_experts_wait(engine.get()), "submit one first", MOE_OUT_OF_TURN);
}

TEST_CASE_FIXTURE(Ready, "destruction with a batch in flight") {
    moe_experts* doomed = nullptr;
    const moe_layer layer = layer_of(experts);
    const moe_batch call = batch.call();
    check(moe_experts_create(nullptr, &doomed));
    check(moe_experts_add(doomed, &layer));
    check(moe_experts_submit(doomed, &call));
    check_refusal(moe_experts_destroy(doomed), "in flight", MOE_CANCELLED);
    CHECK(std::isnan(batch.output.front()));
}

TEST_CASE("an engine is not entered or destroyed from within one of its own calls") {
    moe_experts* engine = nullptr;
    auto options = sized<moe_experts_options>();
    options.listener.context = static_cast<void*>(&engine);
    options.listener.progress = [](void* context, uint64_t, uint64_t) {
        CHECK(moe_experts_start(*static_cast<moe_experts**>(context)) == MOE_OUT_OF_TURN);
        CHECK(moe_experts_destroy(*static_cast<moe_experts**>(context)) == MOE_OUT_OF_TURN);
        return 1;
    };
    check(moe_experts_create(&options, &engine));
    CHECK(moe_experts_add_gguf(engine, MOE_TINY_MODEL, 0) == MOE_CANCELLED);
    CHECK(moe_experts_destroy(engine) == MOE_OK);
}

TEST_CASE("wrong options") {
    const TemporaryFolder folder;
    const std::string file = folder / "placement.toml";
    write_file(file, "version = 1\nthraeds = 2\n");
    const Faults<moe_experts_options> faults = {
        {"threads", [](moe_experts_options& options) { options.threads = -1; }},
        {"max_tokens", [](moe_experts_options& options) { options.max_tokens = MOE_MAX_TOKENS + 1; }},
        {"thraeds", [&](moe_experts_options& options) { options.placement_file = file.c_str(); }},
        {"no GPU 99", [](moe_experts_options& options) { options.vram_bytes = options.device = 99; }},
    };
    for (const auto& [words, spoil] : faults) {
        auto options = sized<moe_experts_options>();
        spoil(options);
        moe_experts* engine = nullptr;
        check_refusal(moe_experts_create(&options, &engine), words);
        CHECK(engine == nullptr);
    }
}

TEST_CASE_FIXTURE(Ready, "a struct may be of an earlier or a later version") {
    moe_statistics earlier = {};
    earlier.size = offsetof(moe_statistics, threads);
    check(moe_experts_statistics(engine.get(), &earlier));
    CHECK(earlier.layers == 1);
    CHECK(earlier.threads == 0);

    struct {
        moe_batch known;
        uint64_t unknown;
    } later = {batch.call(), 1};
    later.known.size = sizeof later;
    CHECK(moe_experts_submit(engine.get(), &later.known) == MOE_BAD_INPUT);
    later.unknown = 0;
    CHECK(moe_experts_submit(engine.get(), &later.known) == MOE_OK);
    engine.wait();
    CHECK(batch.error() < 1e-4);
}

}  // namespace
}  // namespace moe::test
