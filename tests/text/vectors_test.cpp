// Real vocabularies, with the tokens that their own tokenizers give.
#include <doctest/doctest.h>

#include <iterator>
#include <sstream>

#include "libmoe/gguf/gguf.h"
#include "tests/support/support.h"
#include "tests/text/random_text.h"

namespace moe::test {
namespace {

/// `NAME.inp` holds texts, each followed by a separator, and `NAME.out` a line of tokens for each.
void check_vectors(const Tokenizer& tokenizer, const std::string& name) {
    constexpr std::string_view separator = "\n__ggml_vocab_test__\n";
    const std::string texts = read_file(name + ".inp");
    std::istringstream lines(read_file(name + ".out"));
    size_t begin = 0;
    for (std::string line; std::getline(lines, line);) {
        const size_t end = texts.find(separator, begin);
        REQUIRE(end != std::string::npos);
        const std::string text = texts.substr(begin, end - begin);
        begin = end + separator.size();
        std::istringstream numbers(line);
        const std::vector<Token> expected(std::istream_iterator<Token>{numbers}, {});
        CAPTURE(text);
        CHECK(tokenizer.encode(text, false) == expected);
    }
    CHECK(begin == texts.size());
}

void check_vocabulary(const std::string& name, const std::string& added_prefix) {
    const auto path = shared_file("data/tokenizers/ggml-vocab-" + name + ".gguf");
    if (!path) {
        return;
    }
    const Tokenizer tokenizer(GgufFile(*path).metadata());
    check_vectors(tokenizer, *path);
    std::mt19937 random(1);
    for (int round = 0; round < 2000; ++round) {
        const std::string text = random_text(random) + ".";
        REQUIRE(decode(tokenizer, tokenizer.encode(text, false)) == added_prefix + text);
    }
}

}  // namespace

TEST_SUITE("vectors") {
    TEST_CASE("GPT-2's vocabulary gives the published tokens") {
        check_vocabulary("gpt-2", "");
    }
    TEST_CASE("Llama 2's vocabulary gives the published tokens") {
        check_vocabulary("llama-spm", " ");
    }
}

}  // namespace moe::test
