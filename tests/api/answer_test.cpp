// Answers through the C API.
#include <thread>

#include "tests/api/layers.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

Model tiny_model() {
    auto wishes = sized<moe_wishes>();
    wishes.context = 128;
    wishes.sequences = 3;
    wishes.cpu_only = 1;
    return Model(MOE_TINY_MODEL, wishes);
}

std::string question(int number) {
    return R"({"temperature": 0, "max_tokens": 8, "ignore_eos": true, "prompt": "Question )" +
           std::string(number + 1, static_cast<char>('a' + number)) + "\"}";
}

std::string content_of(Model& model, const std::string& request) {
    AnswerStream answer(model, request);
    std::string content;
    for (moe_part part = answer.next(); part.kind != MOE_PART_END; part = answer.next()) {
        content.append(part.text, part.length);
    }
    return content;
}

TEST_CASE("more threads than sequences get the answers that one thread gets, while another decodes by hand") {
    constexpr int count = 6;
    Model model = tiny_model();
    std::vector<std::string> alone(count);
    std::vector<std::string> together(count);
    for (int number = 0; number < count; ++number) {
        alone[number] = content_of(model, question(number));
    }
    CHECK(alone[0] != alone[1]);
    model.clear(0);
    model.decode({{0, 5, 1}});
    {
        std::vector<std::jthread> threads(count);
        for (int number = 0; number < count; ++number) {
            threads[number] = std::jthread([&, number] { together[number] = content_of(model, question(number)); });
        }
        for (int step = 0; step < 9; ++step) {
            model.decode({{0, 5, 1}});
        }
    }
    CHECK(together == alone);
    CHECK(model.length(0) == 10);
}

TEST_CASE("an answer that outlives its model says so") {
    std::optional<Model> model = tiny_model();
    AnswerStream answer(*model, question(0));
    model.reset();
    auto part = sized<moe_part>();
    check_refusal(moe_answer_next(answer.get(), &part), "closed", MOE_OUT_OF_TURN);
}

TEST_CASE("a bad request or source is refused") {
    Model model = tiny_model();
    const auto ask = [&](const char* json, int32_t flags = 0, int32_t sequence = 0) {
        const moe_request request = {sizeof request, json, nullptr, flags, sequence};
        moe_answer* answer = nullptr;
        return moe_answer_create(model.get(), &request, &answer);
    };
    check_refusal(ask(nullptr), "null");
    check_refusal(ask("{"), "JSON");
    check_refusal(ask("[]"), "an object");
    check_refusal(ask("{}"), "messages");
    check_refusal(ask(R"({"prompt": [99999]})"), "tokens from 0 to");
    check_refusal(ask(R"({"prompt": "a"})", 8), "flags");
    check_refusal(ask(R"({"prompt": "a"})", MOE_REQUEST_SEQUENCE, 3), "sequence");

    const moe_source both = {sizeof both, MOE_TINY_MODEL, "owner/name", nullptr, 0};
    moe_model* none = nullptr;
    check_refusal(moe_model_open(&both, nullptr, nullptr, &none), "just one");
}

}  // namespace
}  // namespace moe::test
