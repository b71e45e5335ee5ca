#include "libmoe/text/reply.h"

#include <doctest/doctest.h>

#include <random>

#include "tests/text/toy.h"

namespace moe::test {
namespace {

std::string read_all(Reply& reply, const std::vector<Token>& tokens) {
    std::string shown;
    for (auto token = tokens.begin(); token != tokens.end() && !reply.has_ended(); ++token) {
        shown += reply.push(*token);
    }
    return shown + reply.flush();
}

TEST_CASE("a reply ends before the stop string that is first complete, and shows no part of it") {
    const Tokenizer tokenizer = byte_pair().load();
    const std::vector<std::string> stops = {"xyx", "zz", "yzy"};
    std::mt19937 random(1);
    for (int round = 0; round < 500; ++round) {
        std::string text;
        while (text.size() < 12) {
            text += "xyz"[random() % 3];
        }
        std::string expected = text;
        for (const std::string& stop : stops) {
            const size_t place = text.find(stop);
            if (place != std::string::npos) {
                expected = text.substr(0, place);
                text.resize(place + stop.size());
            }
        }
        Reply reply(tokenizer, stops, false);
        CAPTURE(text);
        REQUIRE(read_all(reply, tokenizer.encode(text + (text == expected ? "" : "xyz"), false)) == expected);
    }
}

TEST_CASE("a reply holds back only what may become a stop string or a character") {
    Reply reply(byte_pair().load(), {"xy"}, false);
    CHECK(reply.push('z') == "z");
    CHECK(reply.push('x').empty());
    CHECK(reply.push(0xC3).empty());
    CHECK(reply.push(0xA9) == "xé");
}

TEST_CASE("a control token is hidden, and may be a stop string") {
    Toy toy = byte_pair();
    toy.add("<|one|>", control);
    toy.add("<|two|>", control);
    Reply reply(toy.load(), {"<|two|>", ""}, false);
    CHECK(read_all(reply, toy.load().encode("x<|one|>y<|two|>z", true)) == "xy");
}

TEST_CASE("in a turn that comes as one text, stop strings wait for the end of the reasoning") {
    const Tokenizer tokenizer = byte_pair().load();
    Reply reply(tokenizer, {"\n"}, true);
    CHECK(read_all(reply, tokenizer.encode("<think>\nx\n</think>\n\ny\nz", true)) == "<think>\nx\n</think>\n\ny");
    AnswerParser parser = parser_of_turn(tokenizer, tokenizer.encode("x<think>\n", true));
    parser.stop_at({"y"});
    CHECK(parser.push("y</think>xyz").front().text == "y</think>x");
}

TEST_CASE("gpt-oss's analysis shows as reasoning") {
    Toy toy = byte_pair();
    for (const char* spelling : {"<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"}) {
        toy.add(spelling, control);
    }
    const Tokenizer tokenizer = toy.load();
    const std::string analysis = "<|channel|>analysis<|message|>Well.<|end|>";
    Reply whole(tokenizer, {}, true);
    CHECK(read_all(whole, tokenizer.encode(analysis + "<|start|>assistant<|channel|>final<|message|>Yes.<|return|>x",
                                           true)) == "<think>\nWell.\n</think>\n\nYes.");
}

}  // namespace
}  // namespace moe::test
