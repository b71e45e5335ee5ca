#include "libmoe/text/tokenizer/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <limits>
#include <span>
#include <string>

#include "core/error.h"
#include "libmoe/text/utf8.h"

namespace moe::tokenizer {
namespace {

struct Family {
    std::vector<std::string_view> names;
    std::vector<std::string> passes;  ///< Each divides the pieces of the last into matches and the gaps between.
    Habits habits = {};
};

/// The patterns are part of each model's definition. None can match the empty string.
std::vector<Family> families() {
    const std::string contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
    const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    const std::string spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

    const std::string gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S))";
    const auto qwen2 = contraction + "|" + lead + R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)" + spaces;
    const auto qwen35 = contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)" + spaces;
    const auto llama3 = contraction + "|" + lead + R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)" + spaces;
    const auto cased_word = [&](std::string_view capital, std::string_view small) {
        return fmt::format("{0}{1}*{2}+{3}?|{0}{1}+{2}*{3}?", lead, capital, small, contraction);
    };
    // Kimi's letters are the same less those of Han, which a class can say only by what it leaves out.
    const auto kimi = R"(\p{sc=Han}+|)" +
                      cased_word(R"([^\p{sc=Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])",
                                 R"([^\p{sc=Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])") +
                      R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)" + spaces;
    const auto gpt4o = cased_word(upper, lower) + R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|)" + spaces;
    const auto deepseek3 =
        R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" + spaces;

    return {
        {{"default"}, {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
        {{"gpt-2", "phi-2"}, {gpt2}},
        {{"mpt", "olmo"}, {gpt2}, {.composes = true}},
        {{"refact", "starcoder", "smollm", "command-r"}, {R"(\p{N})", gpt2}},
        {{"falcon"}, {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
        {{"qwen2", "deepseek-r1-qwen"}, {qwen2}, {.composes = true}},
        {{"hunyuan"}, {qwen2}},
        {{"qwen35"}, {qwen35}, {.composes = true}},
        {{"llama-bpe", "llama3", "llama-v3"}, {llama3}, {.ignores_merges = true, .adds_bos = true}},
        {{"glm4", "glm5", "chatglm-bpe"}, {llama3}, {.ignores_merges = true}},
        {{"dbrx", "smaug-bpe"}, {llama3}},
        {{"gpt-4o", "llama4"}, {gpt4o}, {.ignores_merges = true}},
        {{"kimi-k2"}, {kimi}, {.ignores_merges = true}},
        {{"minimax-m2"}, {gpt4o}},
        {{"deepseek-v3"}, {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", deepseek3}},
    };
}

Family family_of(std::string_view name) {
    std::string known;
    for (const Family& family : families()) {
        for (const std::string_view candidate : family.names) {
            if (candidate == name) {
                return family;
            }
            known += fmt::format(" {}", candidate);
        }
    }
    throw bad_input("the model's pre-tokenizer is '{:.64}'; expected one of:{}", name, known);
}

Error regex_failure(int status) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(status, message.data(), message.size());
    return failure("the pre-tokenizer failed: {}", reinterpret_cast<const char*>(message.data()));
}

PreTokenizer::Pattern compile(const char* pattern) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern), PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_UCP, &status, &offset, nullptr);
    if (code == nullptr) {
        throw regex_failure(status);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets the pattern.
    return {code, pcre2_code_free};
}

/// The state of one call to `split`.
class Splitter {
public:
    explicit Splitter(const PreTokenizer::Visit& visit) : visit_(visit) {
        if (!match_ || !limits_) {
            throw regex_failure(PCRE2_ERROR_NOMEMORY);
        }
        // A long run of spaces is walked back once, which is linear but passes the default limit.
        pcre2_set_match_limit(limits_.get(), std::numeric_limits<uint32_t>::max());
    }

    /// `text` must be valid UTF-8.
    void split(std::string_view text, std::span<const PreTokenizer::Pattern> passes) {
        if (passes.empty() && !text.empty()) {
            visit_(text);
            return;
        }
        while (!text.empty()) {
            const auto [begin, end] = find(passes.front(), text);
            split(text.substr(0, begin), passes.subspan(1));
            split(text.substr(begin, end - begin), passes.subspan(1));
            text.remove_prefix(end);
        }
    }

private:
    /// The first match, or else an empty one at the end.
    std::pair<size_t, size_t> find(const PreTokenizer::Pattern& pattern, std::string_view text) {
        // Left to itself, PCRE2 would validate all the remaining text for every word.
        const int status = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                       PCRE2_NO_UTF_CHECK, match_.get(), limits_.get());
        if (status == PCRE2_ERROR_NOMATCH) {
            return {text.size(), text.size()};
        }
        if (status < 0) {
            throw regex_failure(status);
        }
        const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
        return {bounds[0], bounds[1]};
    }

    template <class T>
    using Owner = std::unique_ptr<T, void (*)(T*)>;

    const PreTokenizer::Visit& visit_;
    Owner<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
    Owner<pcre2_match_context> limits_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

PreTokenizer::PreTokenizer(std::string_view name) {
    const Family family = family_of(name);
    habits_ = family.habits;
    for (const std::string& pattern : family.passes) {
        passes_.push_back(compile(pattern.c_str()));
    }
}

void PreTokenizer::split(std::string_view text, const Visit& visit) const {
    Splitter splitter(visit);
    for (std::string_view rest = text; !rest.empty();) {
        const Character character = take_character(rest);
        if (!character.is_valid()) {
            splitter.split({text.data(), character.bytes.data()}, passes_);
            visit(character.bytes);
            text = rest;
        }
    }
    splitter.split(text, passes_);
}

}  // namespace moe::tokenizer
