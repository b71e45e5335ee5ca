#include "placement/planner.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "moe-run/flags/flag_rules.h"
#include "tests/placement/examples.h"

namespace moe::test {
namespace {

/// A letter for each layer: c for the CPU, and a GPU's number where it has all the experts. With only the dense part
/// there it is d, and with some of the experts s.
std::string picture(const Plan& plan) {
    std::string letters;
    for (const LayerPlace& layer : plan.layers) {
        const size_t held = layer.gpu_experts.size();
        letters += layer.dense == on_cpu ? 'c'
                   : held == 0           ? 'd'
                   : held < 10           ? 's'
                                         : static_cast<char>('0' + layer.dense);
    }
    return letters;
}

Plan plan_for(const std::vector<size_t>& vram, PlanOptions options = {}, size_t ram_bytes = 100000) {
    options.gpu_reserve_bytes = 0;
    return make_plan(small_model(), machine_with({{2, ram_bytes}}, vram), options);
}

PlanOptions flags(std::optional<int> gpu_layers, std::optional<int> cpu_expert_layers) {
    PlanOptions options;
    options.rules = rules_of_flags({{}, cpu_expert_layers, gpu_layers}, 4, {}).rules;
    return options;
}

TEST_CASE("dense weights fill the GPU before any experts do") {
    CHECK(!plan_for({9}).gpus[0].in_use());
    CHECK(picture(plan_for({30})) == "ccdd");
    CHECK(picture(plan_for({59})) == "dddd");
    CHECK(picture(plan_for({449})) == "dddd");
    CHECK(picture(plan_for({450})) == "0000");
    CHECK(plan_for({450}).ram.contents.experts == 0);
}

TEST_CASE("each card in use keeps room for the page tables of all pinned experts") {
    constexpr size_t expert_bytes = 5120;
    const ModelSizer model = {
        4096, [](const Limits&, std::span<const CpuNode>) {
            return ModelSizes{std::vector<ModelSizes::Layer>(4, {10, 0, 10, 2, expert_bytes}), 5, 7, 7, 1, 2, 2};
        }};
    PlanOptions options;
    options.gpu_reserve_bytes = 0;
    const auto plan_with = [&](const std::vector<size_t>& vram) {
        return make_plan(model, machine_with({{2, 100 * expert_bytes}}, vram), options);
    };
    for (const Plan::Memory& gpu : plan_with({8 * expert_bytes, 8 * expert_bytes}).gpus) {
        CHECK(gpu.page_table_bytes == 40 * expert_bytes / 512);
        CHECK(gpu.contents.work == 3 + gpu.page_table_bytes);
        CHECK(gpu.contents.total() == gpu.budget_bytes);
    }
    CHECK(plan_with({50 * expert_bytes}).gpus[0].page_table_bytes == 0);
}

TEST_CASE("spare VRAM is a cache, which lends room for a layer to the staging") {
    const auto pool_for = [](size_t vram_bytes, const PlanOptions& options) {
        const ExpertPool pool = plan_for({vram_bytes}, options).gpus[0].pool;
        return std::vector{pool.size_bytes, pool.cache_bytes, pool.staging_bytes};
    };
    using Sizes = std::vector<size_t>;
    PlanOptions options;
    CHECK(pool_for(350, options) == Sizes{300, 300, 100});
    CHECK(pool_for(150, options) == Sizes{100, 100, 50});
    CHECK(pool_for(450, options) == Sizes{0, 0, 0});
    CHECK(pool_for(450, flags({}, 99)) == Sizes{400, 400, 0});
    options.reproducible = true;
    CHECK(pool_for(350, options) == Sizes{300, 225, 75});
    CHECK(plan_for({350}, options).gpus[0].pool.uploads_a_token == 0);
    options.expert_cache_bytes = 0;
    CHECK(pool_for(350, options) == Sizes{100, 0, 100});
    options.batch_tokens = 1;
    CHECK(pool_for(350, options) == Sizes{0, 0, 0});
}

TEST_CASE("an upload costs more by the share of it that comes from a far node") {
    const auto upload_seconds = [](std::optional<int> gpu_node) {
        Machine machine = machine_with({{3, 1000}, {1, 1000}}, {300});
        machine.gpus[0].node = gpu_node;
        machine.gpus[0].rates.link = 10;
        machine.gpus[0].rates.far_link = 5;
        return make_plan(small_model(), machine, {}).expert_costs[0].upload;
    };
    CHECK(upload_seconds({}) == doctest::Approx(1));
    CHECK(upload_seconds(0) == doctest::Approx(1.25));
    CHECK(upload_seconds(2) == doctest::Approx(1.75));
}

TEST_CASE("experts leave RAM for good only as far as RAM is short") {
    CHECK(picture(plan_for({250}, {}, 440)) == "dddd");
    CHECK(picture(plan_for({250}, {}, 400)) == "ssss");
    CHECK(plan_for({250}, {}, 400).gpus[0].pool.cache_bytes == 160);
    CHECK(plan_for({250}, {}, 210).gpus[0].contents.experts == 200);
}

TEST_CASE("several GPUs share the layers, unless one is enough") {
    CHECK(picture(plan_for({230, 230})) == "0011");
    CHECK(picture(plan_for({340, 125})) == "0001");
    CHECK(picture(plan_for({450, 500})) == "1111");
    CHECK(picture(plan_for({25, 30})) == "dddd");
    const Plan cached = plan_for({130, 130});
    CHECK((cached.layers_on(0) == 2 && cached.cached_share(0) > 0.5 && cached.cached_share(1) == 0.5));
    PlanOptions options;
    options.main_device = 0;
    CHECK(picture(plan_for({450, 500}, options)) == "0000");
    options.split = {1, 3};
    CHECK(picture(plan_for({450, 500}, options)) == "0011");
    options.devices = {1, 0};
    CHECK(picture(plan_for({450, 500}, options)) == "1100");
}

TEST_CASE("-ts shares out layers and the output head, whatever their sizes") {
    PlanOptions options = flags(99, 3);
    options.split = {4, 1};
    const Plan plan = plan_for({450, 450}, options);
    CHECK((plan.layers_on(0) == 4 && plan.output == 1));
    options = flags(3, {});
    options.split = {1, 1, 0};
    options.first_split_layer = 2;
    CHECK(picture(plan_for({450, 450}, options)) == "cc00");
    CHECK(plan_for({450, 450}, options).notes.empty());
    CHECK(picture(plan_for({150, 450}, options)) == "cc10");
    CHECK(plan_for({150, 450}, options).notes.size() == 1);
}

TEST_CASE("the flags mean what they do in llama.cpp") {
    CHECK(picture(plan_for({450}, flags(3, {}))) == "cc00");
    CHECK(picture(plan_for({450}, flags(99, 1))) == "d000");
    CHECK(picture(plan_for({450}, flags({}, 99))) == "dddd");
    CHECK(!plan_for({450}, flags(0, {})).gpus[0].in_use());
    CHECK(picture(plan_for({}, flags(99, 1))) == "cccc");
}

TEST_CASE("what cannot fit is refused, with what is needed, what there is, and what would fit") {
    CHECK_THROWS_WITH_AS(plan_for({150}, flags(99, {})),
                         "with a context of 2048 tokens this needs 450 B on GPU 0, 400 B of it for experts, and there "
                         "is 150 B to give; it fits with no placement flags or rules, which leaves 0 layers and 400 B "
                         "of experts to the CPU",
                         NoFit);
    CHECK(plan_for({150}, {}, 308).ram.contents.total() == 308);
    CHECK(refusal([] {
              plan_for({150}, {}, 300);
          }).ends_with("8 B more of RAM or VRAM, or from a file that much smaller"));
    PlanOptions options;
    options.context = 65536;
    CHECK(refusal([&] {
              make_plan(small_model(1), machine_with({{2, 600}}, {}), options);
          }).ends_with("`context` 32768"));
}

TEST_CASE("the context is 32k where that fits, and longer only where it costs nothing") {
    const auto context = [](size_t ram_bytes, const std::vector<size_t>& vram, int least = 0) {
        PlanOptions options;
        options.gpu_reserve_bytes = 0;
        options.least_context = least;
        return make_plan(small_model(1), machine_with({{2, ram_bytes}}, vram), options).limits.context;
    };
    CHECK(context(100000, {}) == 32768);
    CHECK(context(100000, {}, 50000) == 50000);
    CHECK(context(500, {}) == 8192);
    CHECK(context(100000, {500}) == 32768);
    CHECK(context(100000, {1000}) == 131072);
    CHECK(context(100000, {100000}) == 262144);
}

TEST_CASE("a node that is full leaves its experts to the others") {
    const auto plan_on = [](const std::vector<NodeShape>& nodes) {
        return make_plan(small_model(), machine_with(nodes, {}), {});
    };
    const Plan by_threads = plan_on({{3, 1000}, {1, 1000}});
    CHECK(by_threads.node_memory[0].contents.experts == 300);
    CHECK(by_threads.nodes[1].bound);
    const Plan by_room = plan_on({{2, 1000}, {2, 100}});
    CHECK(by_room.node_memory[1].contents.total() == 98);
    CHECK(by_room.nodes[0].expert_share == doctest::Approx(0.82).epsilon(0.01));

    PlanOptions options;
    options.nodes = {2};
    const Plan spilt = make_plan(small_model(), machine_with({{2, 1000}, {2, 100}}, {}), options);
    CHECK(!spilt.nodes[0].bound);
    CHECK(spilt.notes.size() == 1);
}

TEST_CASE("every plan of a random model and machine places each byte once, within the budgets, as the rules say") {
    Random random(1);
    int planned = 0;
    for (int round = 0; round < 1500; ++round) {
        const RandomCase problem(random);
        const std::optional<Plan> plan = problem.plan();
        if (!plan) {
            continue;
        }
        ++planned;
        const ModelSizes& sizes = plan->sizes;
        size_t dense_bytes = sizes.embedding_bytes + sizes.output_bytes_on_gpu;
        size_t expert_bytes = 0;
        for (size_t index = 0; index < sizes.layers.size(); ++index) {
            const std::vector<int>& held = plan->layers[index].gpu_experts;
            dense_bytes += sizes.layers[index].dense_bytes;
            expert_bytes += sizes.layers[index].experts * sizes.layers[index].expert_bytes;
            REQUIRE(std::ranges::adjacent_find(held, std::greater_equal()) == held.end());
            REQUIRE(
                (held.empty() || (plan->layers[index].dense != on_cpu && held.back() < sizes.layers[index].experts)));
        }
        Contents sum = plan->ram.contents;
        for (size_t place = 0; place < plan->gpus.size(); ++place) {
            const Plan::Memory& gpu = plan->gpus[place];
            REQUIRE(gpu.contents.total() <= gpu.budget_bytes);
            REQUIRE(std::max(gpu.pool.cache_bytes, gpu.pool.staging_bytes) <= gpu.contents.cache);
            REQUIRE(gpu.pool.cache_bytes <= plan->cacheable_bytes(static_cast<int>(place)));
            REQUIRE(gpu.budget_bytes <= problem.machine.gpus[place].free_bytes);
            sum = {sum.dense + gpu.contents.dense, sum.state + gpu.contents.state, 0,
                   sum.experts + gpu.contents.experts};
        }
        REQUIRE(sum.dense + sum.state == dense_bytes);
        REQUIRE(sum.experts == expert_bytes);
        REQUIRE(plan->ram.contents.total() <= problem.machine.free_ram_bytes);

        size_t on_nodes = 0;
        for (size_t node = 0; node < plan->nodes.size(); ++node) {
            const Plan::Memory& memory = plan->node_memory[node];
            on_nodes += memory.contents.experts;
            REQUIRE((!plan->nodes[node].bound || memory.contents.total() <= memory.budget_bytes));
        }
        REQUIRE(plan->ram.contents.experts - on_nodes <= plan->nodes.size());  // Each share is rounded down.

        // Nothing can overrule the first rule.
        if (!problem.options.rules.empty() && problem.options.rules[0].on.kind != DeviceName::Kind::any_gpu) {
            const Rule& rule = problem.options.rules[0];
            const int place = rule.on.kind == DeviceName::Kind::cpu ? on_cpu : rule.on.number;
            const LayerPlace& layer = plan->layers[rule.layers[0].last];
            if (rule.part != Rule::Part::experts) {
                REQUIRE(layer.dense == place);
            } else if (rule.ids[0].first < sizes.layers[rule.layers[0].last].experts) {
                REQUIRE((std::ranges::count(layer.gpu_experts, rule.ids[0].first) > 0 ? layer.dense : on_cpu) == place);
            }
        }
    }
    CHECK(planned > 700);
}

}  // namespace
}  // namespace moe::test
