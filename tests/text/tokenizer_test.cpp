#include "libmoe/text/tokenizer.h"

#include <functional>

#include "tests/text/checks.h"
#include "tests/text/random_text.h"
#include "tests/text/toy.h"

namespace moe::test {
namespace {

constexpr std::array families = {"default",   "gpt-2", "olmo",   "refact", "smollm",      "qwen2",
                                 "llama-bpe", "glm4",  "qwen35", "gpt-4o", "deepseek-v3", "falcon"};

/// The pieces with a bar after each.
std::string pieces(const Toy& toy, std::string_view text, bool parse_special = false) {
    const Tokenizer tokenizer = toy.load();
    std::string joined;
    for (const Token token : tokenizer.encode(text, parse_special)) {
        joined.append(tokenizer.piece(token)) += '|';
    }
    return joined;
}

}  // namespace

TEST_CASE("BPE applies the earliest merge, leftmost first, within each word") {
    CHECK(pieces(byte_pair(), "").empty());
    CHECK(pieces(byte_pair(), "abc") == "a|bc|");
    CHECK(pieces(byte_pair(), "aaaaaaa") == "aaaa|aa|a|");
    CHECK(pieces(byte_pair(), "aab  ab") == "a|ab| | ab|");
    CHECK(byte_pair().load().encode("\n\xAD", false) == std::vector<Token>{'\n', 0xAD});
}

TEST_CASE("Llama 3 and its kin take a word whole when it is a token") {
    for (const char* family : {"llama-bpe", "glm4", "gpt-4o"}) {
        CHECK(pieces(byte_pair(family), "abc") == "abc|");
    }
    Toy toy = byte_pair("qwen2");
    CHECK(pieces(toy, "abc") == "a|bc|");
    toy.settings.set("moe.ignore_merges", int64_t{1});
    CHECK(pieces(toy, "abc") == "abc|");
}

TEST_CASE("a file that names no pre-tokenizer is known by its tokens, or else by its architecture") {
    const auto check = [](const char* named, const char* architecture, const char* token, std::string_view expected) {
        Toy toy = byte_pair();
        toy.settings = {};
        toy.settings.set("tokenizer.ggml.model", "gpt2");
        toy.settings.set("general.architecture", architecture);
        if (named != nullptr) {
            toy.settings.set("tokenizer.ggml.pre", named);
        }
        toy.merge("(", "x");
        toy.merge("1", "2");
        toy.add(token, control);
        CHECK(pieces(toy, "abc(x12") == expected);
    };
    check(nullptr, "llama", "<s>", "abc|(x|12|");
    check("default", "llama", "<|start_header_id|>", "abc|(x|12|");
    check("default", "llama", "<s>", "a|bc|(|x|12|");
    check(nullptr, "llama", "<gh_stars>", "a|bc|(|x|1|2|");
    check("default", "qwen3moe", "<s>", "a|bc|(x|1|2|");
}

TEST_CASE("Qwen's tokenizer composes accents and Hangul, wherever they stand in a text") {
    Toy toy = byte_pair("qwen2");
    const Tokenizer tokenizer = toy.load();
    for (size_t length = 0; length < 200; ++length) {
        const std::string lead(length, 'x');
        const std::string text = lead +
                                 "e\u0301\u1112\u1161\u11AB\xFF"
                                 "a\u0302\u0323\u212B";
        const std::vector<Token> tokens = tokenizer.encode(text, false);
        REQUIRE(decode(tokenizer, tokens) == lead + "\u00E9\uD55C\xFF\u1EAD\u00C5");
        REQUIRE(tokenizer.encode_within(text, false, tokens.size()) == tokens);
    }
    toy.settings.set("tokenizer.ggml.normalizer.nfc", int64_t{0});
    CHECK(pieces(toy, "e\u0301") == "e|\xCC|\x81|");
}

TEST_CASE("Metaspace adds a space to the first stretch, to all or to none, and never a second one") {
    Toy toy = sentence_piece();
    const auto under = [&](const char* scheme, std::string_view text) {
        toy.settings.set("tokenizer.ggml.metaspace.prepend_scheme", scheme);
        return pieces(toy, text, true);
    };
    CHECK(under("first", "ab</s>ab") == " ab|</s>|ab|");
    CHECK(under("first", "<s>ab") == "<s>|ab|");
    CHECK(under("always", " ab</s>ab") == " ab|</s>| ab|");
    CHECK(under("never", "ab") == "ab|");
    check_bad_input("'last'", [&] { under("last", "ab"); });
}

TEST_CASE("a special token may take in the white space beside it") {
    Toy toy = byte_pair();
    toy.settings.set("moe.lstrip_token_ids", Metadata::Integers{toy.add("<l>", control)});
    toy.settings.set("moe.rstrip_token_ids", Metadata::Integers{toy.add("<r>", control)});
    CHECK(pieces(toy, "x \n<l> x <r>\n x", true) == "x|<l>| |x| |<r>|x|");
    CHECK(toy.load().encode_within("<r>" + std::string(100, ' '), true, 1));
}

TEST_CASE("SentencePiece merges by score, adds a space and falls back on bytes") {
    Toy toy = sentence_piece();
    CHECK(pieces(toy, "abc ab") == " |a|bc| ab|");
    CHECK(pieces(toy, "é") == " |\xC3|\xA9|");
    CHECK(pieces(toy, "<s>ab</s>ab", true) == "<s>| ab|</s>| ab|");
    toy.settings.set("tokenizer.ggml.add_space_prefix", int64_t{0});
    CHECK(pieces(toy, "ab") == "ab|");
}

TEST_CASE("control tokens match only on request, and user-defined tokens always") {
    CHECK(pieces(byte_pair(), "a<|im_end|><think>", true) == "a|<|im_end|>|<think>|");
    CHECK(pieces(byte_pair(), "<|im_end|><think>", false) == "<|||i|m|_|e|n|d|||>|<think>|");
}

TEST_CASE("the longest special token wins") {
    Toy toy = byte_pair();
    for (const char* spelling : {"<x", "<xyz>", "<xy é"}) {
        toy.add(spelling, user_defined);
    }
    CHECK(pieces(toy, "<xyz><xyz<xy é") == "<xyz>|<x|y|z|<xy é|");
}

TEST_CASE("shielded text gives the tokens of a vocabulary without the added ones") {
    for (Toy toy : {byte_pair(), sentence_piece()}) {
        toy.tokens.resize(toy.tokens.size() - 2);  // Drops the toy's special tokens.
        toy.types.resize(toy.tokens.size());
        toy.scores.resize(toy.tokens.size());
        const Tokenizer plain = toy.load();
        toy.add("<|im_end|>", control);
        toy.add("<think>", user_defined);
        toy.add("日", user_defined);
        toy.add("🙂", control);
        toy.merge("b", "a");
        toy.types.back() = user_defined;
        const Tokenizer tokenizer = toy.load();
        std::mt19937 random(5);
        for (int round = 0; round < 1000; ++round) {
            const std::string text = random_text(random) + (round % 2 == 0 ? "\uFDD0" : "") + random_text(random);
            CAPTURE(text);
            REQUIRE(tokenizer.encode_shielded(tokenizer.shield(text, Shield::added_tokens)) ==
                    plain.encode(text, false));
        }
    }
}

TEST_CASE("a shield leaves tokens of white space alone, and user-defined ones unless it is asked") {
    Toy toy = byte_pair();
    const Token blank = toy.add("\n\n", user_defined);
    const Tokenizer tokenizer = toy.load();
    CHECK(tokenizer.encode_shielded(tokenizer.shield("\n\n", Shield::added_tokens)) == std::vector{blank});
    CHECK(tokenizer.encode_shielded(tokenizer.shield("<think>")) == std::vector{*tokenizer.special("<think>")});
}

TEST_CASE("a limit gives all the tokens or none") {
    std::mt19937 random(7);
    for (const Tokenizer& tokenizer : {byte_pair().load(), sentence_piece().load()}) {
        for (int round = 0; round < 1000; ++round) {
            const std::string text = random_text(random) + std::string(random() % 40 + 1, 'a');
            const std::vector<Token> tokens = tokenizer.encode(text, true);
            REQUIRE(tokenizer.encode_within(text, true, tokens.size()) == tokens);
            REQUIRE_FALSE(tokenizer.encode_within(text, true, tokens.size() - 1));
            const std::string marked = tokenizer.shield(text, Shield::added_tokens);
            const std::vector<Token> plain = tokenizer.encode_shielded(marked);
            REQUIRE(tokenizer.encode_shielded_within(marked, plain.size()) == plain);
            REQUIRE_FALSE(tokenizer.encode_shielded_within(marked, plain.size() - 1));
        }
    }
}

TEST_CASE("a word longer than a window has the tokens of its parts") {
    std::mt19937 random(9);
    const Tokenizer tokenizer = byte_pair().load();
    std::string word;
    std::vector<Token> expected;
    while (word.size() < 100'000) {  // No merge has a "z".
        const std::string part = std::string(random() % 3000, 'a') + "bcabz";
        word += part;
        std::ranges::copy(tokenizer.encode(part, false), std::back_inserter(expected));
    }
    CHECK((tokenizer.encode(word, false) == expected));
}

TEST_CASE("the end of a long word can change its first token") {
    // Each character joins the next, and later pairs go first, so the pairs are counted off from the end.
    Toy toy = sentence_piece();
    toy.settings.set("tokenizer.ggml.add_space_prefix", int64_t{0});
    constexpr size_t characters = 12'001;
    std::string word;
    for (char32_t index = 0; index < characters; ++index) {
        append_utf8(word, 0x4E00 + index);
        toy.add(word.substr(word.size() - 3));
        if (index > 0) {
            toy.add(word.substr(word.size() - 6), normal, index);
        }
    }
    const Tokenizer tokenizer = toy.load();
    for (const size_t count : {characters, characters - 1}) {
        const std::vector<Token> tokens = tokenizer.encode(word.substr(0, 3 * count), false);
        CHECK(tokens.size() == (count + 1) / 2);
        CHECK(tokenizer.piece(tokens.front()).size() == (count % 2 == 0 ? 6 : 3));
    }
}

TEST_CASE("generation ends at the named token and at the usual spellings") {
    Toy toy = byte_pair();
    const Token named = toy.add("<stop>", control);
    const Token usual = toy.add("<|endoftext|>", control);
    const Token inner = toy.add("<|end|>", control);
    const Token opening = toy.add("<|im_start|>", control);
    const Token html = toy.add("</s>");
    toy.settings.set("tokenizer.ggml.eos_token_id", int64_t{named});
    const Tokenizer tokenizer = toy.load();
    CHECK(tokenizer.eos() == named);
    CHECK(tokenizer.ends_generation(named));
    CHECK(tokenizer.ends_generation(usual));
    CHECK(tokenizer.ends_generation(inner));
    CHECK(tokenizer.is_control(opening));
    CHECK_FALSE(tokenizer.ends_generation(opening));
    CHECK_FALSE(tokenizer.ends_generation(html));
    toy.add("<|return|>", control);
    CHECK_FALSE(toy.load().ends_generation(inner));
}

TEST_CASE("Ollama's gpt-oss files name the wrong pre-tokenizer, and list their end tokens") {
    Toy toy = byte_pair("default");
    toy.merge("a", "B");
    CHECK(pieces(toy, "aB") == "aB|");
    toy.settings.set("general.architecture", "gptoss");
    toy.settings.set("tokenizer.ggml.eos_token_ids", Metadata::Integers{7, 9});
    CHECK(pieces(toy, "aB") == "a|B|");
    CHECK(toy.load().ends_generation(9));
    CHECK_FALSE(toy.load().ends_generation(8));
}

TEST_CASE("BOS follows the file, or else the family") {
    CHECK(sentence_piece().load().adds_bos());
    for (const std::string family : {"qwen2", "llama-bpe"}) {
        Toy toy = byte_pair(family);
        CHECK_FALSE(toy.load().adds_bos());
        toy.settings.set("tokenizer.ggml.bos_token_id", int64_t{1});
        CHECK(toy.load().adds_bos() == (family == "llama-bpe"));
        toy.settings.set("tokenizer.ggml.add_bos_token", int64_t{0});
        CHECK_FALSE(toy.load().adds_bos());
    }
}

TEST_CASE("any bytes survive the round trip") {
    std::mt19937 random(3);
    for (const char* family : families) {
        Toy toy = byte_pair(family);
        toy.settings.set("tokenizer.ggml.normalizer.nfc", int64_t{0});
        const Tokenizer tokenizer = toy.load();
        for (int round = 0; round < 300; ++round) {
            const std::string text = random_text(random);
            REQUIRE(decode(tokenizer, tokenizer.encode(text, round % 2 == 0)) == text);
        }
    }
    const Tokenizer tokenizer = sentence_piece().load();
    for (int round = 0; round < 1000; ++round) {
        const std::string text = random_text(random) + ".";
        REQUIRE(decode(tokenizer, tokenizer.encode(text, false)) == " " + text);
    }
}

TEST_CASE("very long runs of one thing survive the round trip") {
    constexpr size_t length = 200'000;
    for (const std::string unit : {"a", "A", " ", " \n", "7", "日", "\u0301", "<", "\xFF"}) {
        std::string text;
        while (text.size() < length) {
            text += unit;
        }
        text += 'x';
        for (const char* family : {"refact", "qwen35", "gpt-4o", "deepseek-v3"}) {
            const Tokenizer tokenizer = byte_pair(family).load();
            CHECK((decode(tokenizer, tokenizer.encode(text, true)) == text));
        }
        const Tokenizer tokenizer = sentence_piece().load();
        CHECK((decode(tokenizer, tokenizer.encode(text, true)) == " " + text));
    }
}

TEST_CASE("a faulty vocabulary is refused") {
    const auto check = [](std::string_view words, const std::function<void(Toy&)>& spoil) {
        Toy toy = byte_pair();
        spoil(toy);
        check_bad_input(words, [&] { toy.load(); });
    };
    check("'bert'", [](Toy& toy) { toy.settings.set("tokenizer.ggml.model", "bert"); });
    check("lowercase", [](Toy& toy) { toy.settings.set("tokenizer.ggml.normalizer.lowercase", int64_t{1}); });
    check("0 tokens", [](Toy& toy) { toy.tokens.clear(); });
    check("token_type has 3 entries", [](Toy& toy) { toy.types.resize(3); });
    check("token 2 has type 9", [](Toy& toy) { toy.types[2] = 9; });
    check("merge 0 is 'ab'", [](Toy& toy) { toy.merges[0] = "ab"; });
    check("merge 0 is 'x y'", [](Toy& toy) { toy.merges[0] = "x y"; });
    check("'<0xZZ>'", [](Toy& toy) { toy.add("<0xZZ>", byte); });
    check("eos_token_id is 999", [](Toy& toy) { toy.settings.set("tokenizer.ggml.eos_token_id", int64_t{999}); });
    check_bad_input("no token -1", [] { byte_pair().load().piece(-1); });
}

}  // namespace moe::test
