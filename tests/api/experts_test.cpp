// The expert engine through the C API, on the CPU.
#include <thread>

#include "tests/api/layers.h"

namespace moe::test {
namespace {

TEST_CASE("every type gives the reference's sums, and reads back as it was added") {
    Random random(1);
    Experts engine;
    for (const WeightType type : all_weight_types()) {
        CAPTURE(moe_type_name(static_cast<int>(type)));
        const ReferenceExperts experts(random, plain_layout(type, 256, 512), 3);
        engine.add(layer_of(experts));
        CHECK(error_of(engine, {random, experts, 3}) < tolerance_of(type));
        for (const auto& [role, added] :
             {std::pair(MOE_ROLE_GATE, &experts.gate), {MOE_ROLE_UP, &experts.up}, {MOE_ROLE_DOWN, &experts.down}}) {
            std::vector<std::byte> bytes(added->size());
            engine.read(0, role, bytes.data(), bytes.size());
            CHECK((bytes == *added));
        }
    }
}

TEST_CASE("layers of any shape, activation and number share an engine") {
    Random random(2);
    Experts engine;
    std::vector<ReferenceExperts> layers;
    for (int index = 0; index < 12; ++index) {
        ExpertLayout layout = plain_layout(WeightType::f32, 1 + random() % 150, 1 + random() % 600);
        layout.activation = std::array{Activation::silu, Activation::gelu, Activation::clamped_silu}[index % 3];
        layout.biased = index % 2 == 0;
        const ReferenceExperts freed = layers.emplace_back(random, layout, 4 + random() % 5);
        engine.add(layer_of(freed, 3 * index, 4));
    }
    for (int index = 11; index >= 0; --index) {
        CAPTURE(index);
        const int tokens = 1 + static_cast<int>(random() % 40);
        CHECK(error_of(engine, {random, layers[index], tokens, 1 + index % 4}, 3 * index) < 1e-4);
        CHECK(engine.describe(3 * index).width == layers[index].layout.width);
    }
    CHECK(engine.statistics().layers == 12);
}

TEST_CASE("a hint changes no result, whether it is right, wrong, or for weights that are then replaced") {
    Random random(8);
    const ReferenceExperts experts(random, plain_layout(WeightType::q4_k, 256, 512), 6);
    Experts engine;
    engine.add(layer_of(experts));
    RandomBatch batch(random, experts, 1);
    engine.run(batch.call());
    const std::vector<float> expected = batch.output;
    for (const std::vector<int32_t>& ids : {batch.ids, {5, 4, 4, MOE_SKIP_EXPERT, 3}, {}}) {
        engine.expect(0, ids.data(), static_cast<int32_t>(ids.size()));
        engine.run(batch.call());
        CHECK(batch.output == expected);
        engine.expect(0, ids.data(), static_cast<int32_t>(ids.size()));
        engine.add(layer_of(experts));
    }
    const int32_t missing = 6;
    CHECK(moe_experts_expect(engine.get(), 0, &missing, 1) == MOE_BAD_INPUT);
    CHECK(moe_experts_expect(engine.get(), 1, batch.ids.data(), 1) == MOE_BAD_INPUT);
    CHECK(moe_experts_expect(engine.get(), 0, nullptr, 1) == MOE_BAD_INPUT);
    CHECK(moe_experts_expect(engine.get(), 0, batch.ids.data(), -1) == MOE_BAD_INPUT);
}

TEST_CASE("an id of -1 skips a visit") {
    Random random(7);
    ExpertLayout layout = plain_layout();
    layout.biased = true;
    const ReferenceExperts experts(random, layout, 4);
    Experts engine;
    engine.add(layer_of(experts));
    int visits = 0;
    for (const int tokens : {1, 2, 40}) {
        RandomBatch batch(random, experts, tokens);
        visits += batch.skip_some(random);
        CHECK(error_of(engine, batch) < 1e-4);
    }
    CHECK(engine.statistics().visits == visits);
}

TEST_CASE("gates and values may alternate in one array, and the output need not be aligned") {
    Random random(3);
    const ReferenceExperts experts(random, plain_layout(), 4);
    const size_t row = sizeof(float) * experts.layout.hidden;
    std::vector<std::byte> both;
    for (size_t offset = 0; offset < experts.gate.size(); offset += row) {
        both.insert(both.end(), &experts.gate[offset], &experts.gate[offset] + row);
        both.insert(both.end(), &experts.up[offset], &experts.up[offset] + row);
    }
    moe_layer layer = layer_of(experts);
    layer.gate = {both.data(), both.size(), 2 * row, 0, nullptr, MOE_TYPE_F32, 0};
    layer.up = {&both[row], both.size() - row, 2 * row, 0, nullptr, MOE_TYPE_F32, 0};
    Experts engine;
    engine.add(layer);

    RandomBatch batch(random, experts, 20);
    std::vector<float> room(batch.output.size() + 2, -1);
    moe_batch call = batch.call();
    call.output = &room[1];
    engine.run(call);
    batch.output.assign(room.begin() + 1, room.end() - 1);
    CHECK(batch.error() < 1e-4);
    CHECK(room.front() == -1);
    CHECK(room.back() == -1);
}

TEST_CASE("an empty batch needs no arrays, and the statistics count the others") {
    Random random(4);
    const ReferenceExperts experts(random, plain_layout(), 4);
    Experts engine;
    engine.add(layer_of(experts));
    engine.run(sized<moe_batch>());
    error_of(engine, {random, experts, 5});
    error_of(engine, {random, experts, 2, 1});
    const moe_statistics done = engine.statistics();
    CHECK(done.batches == 2);
    CHECK(done.tokens == 7);
    CHECK(done.visits == 17);
    CHECK(done.ram_bytes >= 3 * experts.gate.size());
    CHECK(done.cpu_seconds > 0);
}

TEST_CASE("two engines run at once") {
    Random random(5);
    const ReferenceExperts experts[] = {{random, plain_layout(), 4},
                                        {random, plain_layout(WeightType::f32, 32, 96), 7}};
    double errors[2] = {};
    const auto work = [&](int which) {
        Random own(which);
        Experts engine;
        engine.add(layer_of(experts[which]));
        for (int tokens = 1; tokens < 20; ++tokens) {
            errors[which] = std::max(errors[which], error_of(engine, {own, experts[which], tokens}));
        }
    };
    std::thread other(work, 1);
    work(0);
    other.join();
    CHECK(std::max(errors[0], errors[1]) < 1e-4);
}

TEST_CASE("a host's pool does the work, with however many threads it sends") {
    Random random(6);
    const ReferenceExperts experts(random, plain_layout(), 4);
    struct Pool {
        int max_threads;
        int calls = 0;
    };
    auto options = sized<moe_experts_options>();
    options.thread_pool.run = [](void* context, int32_t threads, void (*work)(void*), void* argument) {
        Pool& pool = *static_cast<Pool*>(context);
        ++pool.calls;
        std::vector<std::jthread> team(std::min(threads, pool.max_threads));
        std::ranges::generate(team, [&] { return std::jthread(work, argument); });
    };
    for (const int max_threads : {0, 1, 64}) {
        Pool pool = {max_threads};
        options.thread_pool.context = &pool;
        Experts engine(options);
        engine.add(layer_of(experts));
        CHECK(error_of(engine, {random, experts, 30}) < 1e-4);
        CHECK((pool.calls > 0 || engine.statistics().threads == 1));
    }
}

TEST_CASE("a GGUF file's layers load one by one or all at once, and a load can be cancelled") {
    Experts one;
    Experts all;
    one.add_gguf(MOE_TINY_MODEL, 2);
    all.add_gguf(MOE_TINY_MODEL);
    CHECK(one.statistics().layers == 1);
    CHECK(all.statistics().layers == 4);
    std::vector<std::byte> first(one.describe(2).down.size_bytes);
    std::vector<std::byte> second(first.size());
    one.read(2, MOE_ROLE_DOWN, first.data(), first.size());
    all.read(2, MOE_ROLE_DOWN, second.data(), second.size());
    CHECK((first == second));
    all.read(1, MOE_ROLE_DOWN, second.data(), second.size());
    CHECK((first != second));

    auto options = sized<moe_experts_options>();
    options.listener.progress = [](void*, uint64_t, uint64_t) { return 1; };
    Experts cancelled(options);
    CHECK(moe_experts_add_gguf(cancelled.get(), MOE_TINY_MODEL, MOE_ALL_LAYERS) == MOE_CANCELLED);
    CHECK(cancelled.statistics().layers == 0);
}

}  // namespace
}  // namespace moe::test
