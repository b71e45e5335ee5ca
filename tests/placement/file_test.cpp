#include <doctest/doctest.h>

#include "core/units.h"
#include "moe-run/flags/flag_rules.h"
#include "placement/notation.h"
#include "placement/placement_file.h"
#include "tests/placement/examples.h"

namespace moe::test {
namespace {

Plan plan_of(const std::string& text) {
    return make_plan(small_model(), machine_with({{4, 1000}, {4, 1000}}, {300}), read_placement(text, "my.toml"));
}

TEST_CASE("sizes, devices and lists are read however people write them") {
    for (const char* text : {"22GB", "22 GiB", "22g", " 22 gb ", "22528 MiB", "22.0G", "22\u00a0GiB"}) {
        CHECK(parse_size("", text) == 22 * gibibyte);
    }
    for (const char* text : {"22", "", "GiB", "-1 GiB", "22,5 GiB", "22 GiBs", "1e99 g", "nan g", "22 GiB 5"}) {
        CHECK_THROWS_AS(parse_size("", text), Error);
    }
    for (const char* text : {"gpu.1", "GPU1", "CUDA1", "cuda:1", "gpu 1"}) {
        CHECK(parse_device("", text).number == 1);
    }
    CHECK(parse_intervals("", " 0 - 7,9")[0].last == 7);
    for (const char* text : {"", "7-0", "-3", "3-", "1,,2", "1 2", "99999999999"}) {
        CHECK_THROWS_AS(parse_intervals("", text), Error);
    }
    CHECK(format_intervals(std::vector{0, 1, 2, 5, 7, 8}) == "0-2, 5, 7-8");
}

TEST_CASE("a partial file is completed, whatever its line ends, byte-order mark and letter case") {
    const Plan plan = plan_of(
        "\xef\xbb\xbfVersion = 1\r\nContext = 4096\r\nCache-Type-V = 'Q5_1'\r\n[GPU.0]\r\nBudget = '200 "
        "b'\r\nExpert-Cache = \"20 B\"\r\n"
        "[CPU]\r\nnodes = [2]\r\nThreads_Per_Node = 3\r\n"
        "[[Place]]\r\nlayers = 0\r\non = 'CPU'\r\n"
        "[[Place]]\r\nLayers = '0-1'\r\nPart = 'Experts'\r\nids = [3, '7-8']\r\non = 'CUDA0'\r\n"
        "[[Preload]]\r\nlayers = '0, 3'\r\nids = '4-5'\r\n");
    CHECK(plan.limits.context == 4096);
    CHECK(plan.gpus[0].budget_bytes == 200);
    CHECK(plan.nodes[0].os_index == 2);
    CHECK(plan.threads() == 3);
    CHECK(plan.layers == std::vector<LayerPlace>{{on_cpu}, {0, {3, 7, 8}}, {0}, {0, {}, {4, 5}}});
    CHECK(plan.gpus[0].pool.cache_bytes == 20);
    CHECK(plan.limits.cache_types == CacheTypes{CacheType::f16, CacheType::q5_1});
}

TEST_CASE("a fault in a file gets its line and cause") {
    const std::pair<const char*, const char*> faults[] = {
        {"context = 1", "my.toml:1: the file must begin with: version = 1"},
        {"novelty = 1\nversion = 2", "my.toml:2: version is 2, and this release reads up to 1"},
        {"version = 1\n\ncontxt = 1", "my.toml:3: unknown key \"contxt\""},
        {"version = 1\ncontext = 1\nContext = 2", "my.toml:2: context is given twice"},
        {"version = 1\ncontext = -1", "my.toml:2: context is \"-1\""},
        {"version = 1\ncontext = true", "my.toml:2: context must be"},
        {"version = 1\n[gpu.0]\nbudget = 22 GiB", "my.toml:3: "},
        {"version = 1\n[gpu.0]\nbudget = 22", "my.toml:3: budget is \"22\"; expected a size with its unit"},
        {"version = 1\n[gpu]\nbudget = '1g'", "my.toml:3: budget must stand under a card's number"},
        {"version = 1\ncache_type_k = 'q3'", "my.toml:2: cache_type_k is \"q3\"; expected one of f16, q8_0"},
        {"version = 1\n[[preload]]\nids = 10", "my.toml:3: there is no expert 10"},
        {"version = 1\ntensor_parallel = [0, 0]", "my.toml:2: tensor_parallel names GPU 0 twice"},
        {"version = 1\ntensor_parallel = 'both'", "my.toml:2: tensor_parallel is \"both\""},
        {"version = 1\n[gpu.1]", "my.toml:2: there is no GPU 1"},
        {"version = 1\n[cpu]\nnodes = [0, 1]", "my.toml:3: there is no node 1 that this process may use; it has 0, 2"},
        {"version = 1\n[cpu]\nnodes = []", "my.toml:3: nodes is \"\""},
        {"version = 1\n[[place]]\non = 'tpu'", "my.toml:3: on is \"tpu\""},
        {"version = 1\n[[place]]\nlayers = 1", "my.toml:2: the rule needs a device"},
        {"version = 1\n[[place]]\nlayers = '2-4'\non = 'cpu'", "my.toml:3: there is no layer 4; the model has 4"},
        {"version = 1\n[[place]]\nids = [10]\non = 'cpu'", "my.toml:3: there is no expert 10"},
        {"version = 1\n[[place]]\nlayers = 1\non = 'gpu.3'", "my.toml:4: there is no GPU 3"},
        {"version = 1\n[[place]]\npart = 'dense'\non = 'cpu'\n[[place]]\npart = 'experts'\non = 'gpu'",
         "my.toml:7: experts run on"},
    };
    for (const auto& fault : faults) {
        const std::string message = refusal([&] { plan_of(fault.first); });
        CHECK_MESSAGE(message.starts_with(fault.second), message);
    }
}

TEST_CASE("a written plan reads back as the same plan") {
    Random random(2);
    for (int round = 0; round < 400; ++round) {
        const RandomCase problem(random);
        if (const std::optional<Plan> plan = problem.plan()) {
            const std::string text = write_placement(*plan, problem.machine, "a\ntitle");
            INFO(text);
            const Plan again = make_plan(problem.model, problem.machine, read_placement(text, ""));
            REQUIRE(again.layers == plan->layers);
            for (size_t gpu = 0; gpu < again.gpus.size(); ++gpu) {
                REQUIRE(again.gpus[gpu].pool.cache_bytes == plan->gpus[gpu].pool.cache_bytes);
            }
            REQUIRE(again.warnings.empty());
            REQUIRE(again.output == plan->output);
            REQUIRE(std::ranges::equal(again.nodes, plan->nodes, {}, &CpuNode::threads, &CpuNode::threads));
        }
    }
}

/// Twelve layers and an MTP block. An expert's down matrix is as large as its other two.
FlagRules rules_of(const std::vector<std::string>& overrides) {
    std::vector<TensorSize> tensors = {{"token_embd.weight"}, {"output.weight"}};
    for (int layer = 0; layer < 13; ++layer) {
        for (const std::string_view name :
             {"attn_q", "ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"}) {
            tensors.push_back({fmt::format("blk.{}.{}.weight", layer, name), name == "ffn_down_exps" ? 200U : 100U, 8});
        }
    }
    return rules_of_flags({overrides, {}, {}}, 12, tensors);
}

TEST_CASE("a pattern for some of an expert's matrices gets whole experts of the same size") {
    const auto ids_of = [](const std::vector<std::string>& overrides) {
        std::string text;
        for (const Rule& rule : rules_of(overrides).rules) {
            text += fmt::format("{}-{} ", rule.ids.at(0).first, rule.ids.at(0).last);
        }
        return text;
    };
    CHECK(ids_of({".ffn_(up|down)_exps.=CPU"}) == "2-7 ");
    CHECK(ids_of({".ffn_(up)_exps.=CPU"}) == "6-7 ");
    CHECK(ids_of({"up_exps=CUDA0", "exps=CPU"}) == "6-7 0-5 ");
    CHECK(ids_of({"(up|gate)_exps=CPU", "down_exps=CPU"}) == "4-7 0-3 ");
    CHECK(rules_of({R"(\.(6|7|[0-9][0-9])\.ffn_(up|down)_exps.=CPU)"})
              .notes[0]
              .find("places experts 2-7 of layers 6-7, 10-11; an expert's matrices stay together") !=
          std::string::npos);
}

TEST_CASE("a rule that can never match gets a warning") {
    const std::string first = "version = 1\n[[place]]\nlayers = '0-2'\non = 'cpu'\n[[place]]\n";
    CHECK(plan_of(first + "layers = '2-3'\non = 'cpu'").warnings.empty());
    CHECK(plan_of(first + "part = 'output'\non = 'gpu'").warnings.empty());
    for (const char* hidden : {"layers = 1\non = 'gpu'", "layers = '0-2'\nids = 3\non = 'cpu'"}) {
        const std::vector<std::string> warnings = plan_of(first + hidden).warnings;
        REQUIRE(warnings.size() == 1);
        CHECK(warnings[0].find("the rule never matches, because flags or earlier rules") != std::string::npos);
    }
    CHECK(
        rules_of({"nonesuch=CPU"}).notes[0].starts_with("warning: -ot nonesuch=CPU never matches, because no tensor"));
    CHECK(rules_of({"exps=CPU", "up_exps=CUDA0"}).notes[1].find("never matches, because earlier") != std::string::npos);
}

TEST_CASE("-ot says what it matched") {
    const auto notes = [&](const std::vector<std::string>& overrides) { return rules_of(overrides).notes; };
    CHECK(notes({"blk.1.*=CUDA0", "exps=CPU", "^output=CPU", "embd=CPU"}) ==
          std::vector<std::string>{
              "-ot blk.1.*=CUDA0 places the dense part of layers 1, 10-11 and the experts of layers 1, 10-11",
              "-ot exps=CPU places the experts of layers 0, 2-9", "-ot ^output=CPU places the output head",
              "-ot embd=CPU places nothing"});
    CHECK(
        notes({"blk\\.2\\.ffn_=CUDA0"})[0].ends_with("layers 2 moves only as a whole, so the pattern leaves it alone"));
    CHECK(refusal([&] { notes({"(=CPU"}); }).starts_with("-ot (=CPU: the pattern is malformed"));
    CHECK(refusal([&] { notes({"exps"}); }).starts_with("-ot exps: expected REGEX=DEVICE"));
}

}  // namespace
}  // namespace moe::test
