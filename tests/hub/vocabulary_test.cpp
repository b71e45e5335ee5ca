// From tokenizer.json to GGUF's keys.
#include <doctest/doctest.h>

#include "core/error.h"
#include "tests/hub/tiny_checkpoint.h"

namespace moe::test {
namespace {

struct Vocabulary : TinyCheckpoint {
    Vocabulary() : TinyCheckpoint("LlamaForCausalLM") {}

    Metadata convert() const { return Converted(*this).metadata(); }

    void split_before_bytes(std::string_view first_step) {
        const bool is_split = first_step.find("Split") != std::string_view::npos;
        tokenizer["pre_tokenizer"] = fmt::format(R"({{"type": "Sequence", "pretokenizers": [{},
            {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": {}}}]}})",
                                                 first_step, !is_split);
    }
};

constexpr std::string_view qwen_split =
    R"({"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex": )"
    R"("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|)"
    R"(\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}})";

TEST_CASE_FIXTURE(Vocabulary, "byte-level tokens keep their ids, and are padded to the model's size") {
    SUBCASE("merges as strings") {}
    SUBCASE("merges as pairs") {
        tokenizer_model["merges"] = R"([["a", "b"], ["Ġ", "ab"]])";
    }
    const Metadata metadata = convert();
    CHECK(metadata.string("tokenizer.ggml.model") == "gpt2");
    CHECK(metadata.strings("tokenizer.ggml.tokens") ==
          Metadata::Strings{"<end>", "a", "b", "Ġ", "ab", "Ġab", "<tool>", "[PAD7]", "[PAD8]", "[PAD9]"});
    CHECK(metadata.integers("tokenizer.ggml.token_type") == Metadata::Integers{3, 1, 1, 1, 1, 1, 4, 5, 5, 5});
    CHECK(metadata.strings("tokenizer.ggml.merges") == Metadata::Strings{"a b", "Ġ ab"});
    CHECK(metadata.integer("tokenizer.ggml.add_bos_token") == 0);
}

TEST_CASE_FIXTURE(Vocabulary, "the pre-tokenizer is known by its steps") {
    CHECK(convert().string("tokenizer.ggml.pre") == "gpt-2");
    split_before_bytes(R"({"type": "Digits", "individual_digits": true})");
    CHECK(convert().string("tokenizer.ggml.pre") == "smollm");
    split_before_bytes(R"({"type": "Digits", "individual_digits": false})");
    check_unconvertible(files(), "unknown pre-tokenizer (Digits, ByteLevel with regex)");

    std::string llama_split(qwen_split);
    split_before_bytes(llama_split.insert(llama_split.find("| ?"), "{1,3}"));
    CHECK(convert().string("tokenizer.ggml.pre") == "llama-bpe");
    split_before_bytes(qwen_split);
    tokenizer["normalizer"] = R"({"type": "NFC"})";
    CHECK(convert().string("tokenizer.ggml.pre") == "qwen2");

    std::string with_marks(qwen_split);
    with_marks.replace(with_marks.find(R"(\\p{L}+)"), 6, R"([\\p{L}\\p{M}])");
    split_before_bytes(with_marks.insert(with_marks.find(R"(\\p{N}]+)"), R"(\\p{M})"));
    CHECK(convert().string("tokenizer.ggml.pre") == "qwen35");
}

TEST_CASE_FIXTURE(Vocabulary, "a token that only the settings list is added too") {
    tokenizer_config["added_tokens_decoder"] = R"({"6": {"content": "<tool>"}, "8": {"content": "<think>"}})";
    const Metadata metadata = convert();
    CHECK(metadata.strings("tokenizer.ggml.tokens").at(8) == "<think>");
    CHECK(metadata.integers("tokenizer.ggml.token_type") == Metadata::Integers{3, 1, 1, 1, 1, 1, 4, 5, 4, 5});
}

TEST_CASE_FIXTURE(Vocabulary, "SentencePiece's scores follow the order of its merges") {
    tokenizer = {
        {"pre_tokenizer", R"({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false})"},
        {"added_tokens", R"([{"id": 0, "content": "<unk>", "special": true}])"},
        {"post_processor", R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {}}, {"Sequence": {}}]})"},
    };
    tokenizer_model = {
        {"vocab", R"({"<unk>": 0, "<0x0A>": 1, "▁": 2, "a": 3, "b": 4, "▁a": 5, "ab": 6, "▁ab": 7})"},
        {"merges", R"(["a b", "▁ ab", "▁a b", "▁ a"])"},
        {"byte_fallback", "true"},
        {"unk_token", R"("<unk>")"},
    };
    const Metadata metadata = convert();
    CHECK(metadata.string("tokenizer.ggml.model") == "llama");
    CHECK(metadata.integers("tokenizer.ggml.token_type") == Metadata::Integers{2, 6, 1, 1, 1, 1, 1, 1, 5, 5});
    CHECK(metadata.integer("tokenizer.ggml.add_bos_token") == 1);
    const Metadata::Reals& scores = metadata.reals("tokenizer.ggml.scores");
    CHECK(scores.at(6) > scores.at(7));
    CHECK(scores.at(7) > scores.at(5));

    constexpr std::string_view scheme = "tokenizer.ggml.metaspace.prepend_scheme";
    CHECK(metadata.string(scheme) == "first");
    tokenizer_config.insert({{"tokenizer_class", R"("LlamaTokenizerFast")"}, {"legacy", "true"}});
    CHECK(convert().string(scheme) == "always");
    tokenizer_config["add_prefix_space"] = "false";
    CHECK(convert().string(scheme) == "never");
}

TEST_CASE_FIXTURE(Vocabulary, "settings that change the tokens are kept or refused") {
    CHECK(convert().integer("moe.ignore_merges") == 0);
    tokenizer_model["ignore_merges"] = "true";
    tokenizer["added_tokens"] =
        R"([{"id": 0, "content": "<end>", "rstrip": true}, {"id": 6, "content": "<tool>", "lstrip": true}])";
    const Metadata metadata = convert();
    CHECK(metadata.integer("moe.ignore_merges") == 1);
    CHECK(metadata.integers("moe.rstrip_token_ids") == Metadata::Integers{0});
    CHECK(metadata.integers("moe.lstrip_token_ids") == Metadata::Integers{6});
    tokenizer["added_tokens"] = R"([{"id": 0, "content": "<end>", "single_word": true}])";
    check_unconvertible(files(), "single_word");
}

TEST_CASE_FIXTURE(Vocabulary, "the tokenizer names the special tokens, or else the model does") {
    config.insert({{"eos_token_id", "1"}, {"bos_token_id", "[2, 3]"}});
    tokenizer_config["pad_token"] = R"({"content": "<tool>"})";
    const Metadata metadata = convert();
    CHECK(metadata.integer("tokenizer.ggml.eos_token_id") == 0);
    CHECK(metadata.integer("tokenizer.ggml.bos_token_id") == 2);
    CHECK(metadata.integer("tokenizer.ggml.padding_token_id") == 6);
    CHECK_FALSE(metadata.contains("tokenizer.ggml.unknown_token_id"));
}

TEST_CASE_FIXTURE(Vocabulary, "the chat template is found in any of its three places") {
    CHECK(convert().string("tokenizer.chat_template") == "{{ messages }}");
    tokenizer_config["chat_template"] = R"([{"name": "rag", "template": "x"}, {"name": "default", "template": "y"}])";
    CHECK(convert().string("tokenizer.chat_template") == "y");
    Files with_own_file = files();
    with_own_file["chat_template.jinja"] = "z";
    CHECK(Converted(with_own_file).metadata().string("tokenizer.chat_template") == "z");
}

TEST_CASE("a corrupt or foreign tokenizer is refused") {
    const auto check = [](const char* key, const char* value, const std::string& words) {
        Vocabulary vocabulary;
        vocabulary.tokenizer_model[key] = value;
        check_unconvertible(vocabulary.files(), words);
    };
    check("type", R"("Unigram")", R"(type is "Unigram"; expected "BPE")");
    check("vocab", R"({"a": 10})", "vocab.a is 10; expected a whole number from 0 to 9");
    check("vocab", R"({"a": 1, "b": 1})", "one id for each token");
    check("vocab", R"({"": 1})", "not empty");
    check("merges", R"(["a b c"])", "two tokens without spaces");
    check("end_of_word_suffix", R"("</w>")", "end_of_word_suffix");
    check("merges", "7", "merges is 7; expected an array");
}

}  // namespace
}  // namespace moe::test
