// The planner and whole models through the C API. The Python package's tests hold the logits against llama.cpp's.
#include "tests/api/layers.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

moe_wishes two_sequences() {
    auto wishes = sized<moe_wishes>();
    wishes.context = 64;
    wishes.sequences = 2;
    wishes.batch_tokens = 16;
    wishes.cpu_only = 1;
    return wishes;
}

std::vector<float> last_logits(Model& model, const std::vector<int32_t>& ids, int sequence = 0) {
    std::vector<moe_token> tokens(ids.size());
    std::ranges::transform(ids, tokens.begin(), [&](int32_t id) { return moe_token{sequence, id, 0}; });
    tokens.back().wants_logits = 1;
    return model.decode(tokens);
}

TEST_CASE("a shape is planned for a machine that is elsewhere, and the plan's text gives it again") {
    const moe_shape shape = {sizeof shape,  48,     3072,       256, 8, 1024, MOE_TYPE_Q4_K,
                             MOE_TYPE_Q8_0, 248320, 90'000'000, 512};
    const moe_machine machine = {sizeof machine, "pack:2 [numa(memory=128GB)] core:22 pu:2", "3090"};
    const Placement plan(shape, machine);
    CHECK(plan.summary().threads == 44);
    CHECK(plan.summary().decode_tokens_per_second > 0);
    CHECK(plan.layer(47).device == 0);
    CHECK(plan.gpu(0).cache_bytes > 0);
    CHECK(plan.gpu(0).planned_bytes <= plan.gpu(0).budget_bytes);
    const uint64_t expert_bytes = uint64_t{48} * 256 * 3 * 3072 * 1024 * 9 / 16;
    CHECK(plan.node(0).expert_bytes + plan.node(1).expert_bytes + plan.gpu(0).expert_bytes == expert_bytes);
    CHECK_THROWS_AS(plan.layer(48), Exception);

    const TemporaryFolder folder;
    const std::string file = folder / "plan.toml";
    write_file(file, plan.text());
    auto wishes = sized<moe_wishes>();
    wishes.placement_file = file.c_str();
    CHECK(Placement(shape, machine, wishes).text() == plan.text());

    const moe_machine small = {sizeof small, "[numa(memory=16GB)] core:4 pu:1", ""};
    moe_plan* none = nullptr;
    check_refusal(moe_plan_shape(&shape, &small, nullptr, &none), "RAM", MOE_NO_FIT);
    check_refusal(moe_plan_shape(nullptr, &small, nullptr, &none), "null");
    check_refusal(moe_plan_gguf("missing.gguf", &small, nullptr, &none), "missing.gguf");
}

TEST_CASE("a saved sequence goes on in another model's other sequence, and damage is refused") {
    Model first(MOE_TINY_MODEL, two_sequences());
    last_logits(first, first.tokenize("A text that takes more than one batch"));
    const std::string saved = first.save();
    const std::vector<float> expected = last_logits(first, {7, 8});

    Model second(MOE_TINY_MODEL, two_sequences());
    second.restore(saved, 1);
    std::string flipped = saved;
    flipped[saved.size() / 2] ^= 1;
    for (const std::string& damaged : {flipped, saved.substr(0, saved.size() - 1), saved + "x", std::string("MOES")}) {
        check_refusal(moe_sequence_restore(second.get(), 1, damaged.data(), damaged.size()), "saved sequence");
    }
    CHECK(second.length(0) == 0);
    CHECK(last_logits(second, {7, 8}, 1) == expected);
    CHECK(last_logits(second, {7, 8}, 0) != expected);
}

TEST_CASE("a bad batch changes no sequence") {
    Model model(MOE_TINY_MODEL, two_sequences());
    last_logits(model, {1, 2, 3});
    std::vector<float> logits(model.info().vocabulary);
    for (const moe_token wrong :
         {moe_token{2, 1, 0}, {-1, 1, 0}, {0, -1, 0}, {0, model.info().vocabulary, 0}, {0, 1, 1}}) {
        std::vector<moe_token> tokens(40, {0, 5, 0});
        tokens[20].wants_logits = 1;
        tokens.back() = wrong;
        CHECK(moe_model_decode(model.get(), tokens.data(), tokens.size(), logits.data(), logits.size()) ==
              MOE_BAD_INPUT);
    }
    CHECK_THROWS_AS(last_logits(model, std::vector<int32_t>(62)), Exception);
    check_refusal(moe_model_decode(model.get(), nullptr, 1, nullptr, 0), "null");
    CHECK(model.decode({}).empty());
    CHECK(model.length() == 3);
}

TEST_CASE("a chat becomes tokens, and tokens become whole characters up to a stop string") {
    const Model model(MOE_TINY_MODEL, two_sequences());
    const std::string prompt = model.chat(R"([{"role": "user", "content": "Hi"}])");
    CHECK(prompt == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
    CHECK(model.piece(model.tokenize(prompt).front()) == "<|im_start|>");
    CHECK(model.piece(model.tokenize(prompt, 0).front()) == "<");
    CHECK_THROWS_AS(model.chat("[{"), Exception);
    CHECK_THROWS_AS(model.chat(std::string(100'000, '[') + std::string(100'000, ']')), Exception);
    CHECK_THROWS_AS(model.piece(-1), Exception);

    size_t count = 0;
    CHECK(moe_model_tokenize(model.get(), "xyz", 3, 0, nullptr, 0, &count) == MOE_TOO_SMALL);
    CHECK(count == 3);

    ReplyText reply(model, {"!?"}, false);
    std::vector<std::string> pieces;
    for (const int32_t token : model.tokenize("é!x!?")) {
        pieces.push_back(reply.push(token));
    }
    CHECK(pieces == std::vector<std::string>{"", "é", "", "!x", "", ""});
    CHECK(reply.has_ended());
}

TEST_CASE("a sampler is greedy by default, and its penalties see what it is shown") {
    const float logits[] = {1, 3, 2.5F};
    auto sampling = sized<moe_sampling>();
    sampling.presence_penalty = 1;
    sampling.repeat_last_n = -1;
    TokenSampler sampler(sampling);
    CHECK(sampler.sample(logits, 3) == 1);
    sampler.accept({1});
    CHECK(sampler.sample(logits, 3) == 2);
    sampling.temperature = NAN;
    CHECK_THROWS_AS(TokenSampler{sampling}, Exception);
}

}  // namespace
}  // namespace moe::test
