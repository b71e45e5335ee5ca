// The fields are those of OpenAI's API, llama.cpp, vLLM, SGLang and OpenRouter.
#include "libmoe/serving/unsupported_fields.h"

#include "libmoe/json/json.h"

namespace moe {
namespace {

struct Unsupported {
    std::vector<const char*> names;
    const char* neutral;  ///< a JSON array of the values that change nothing, beside null, "", [] and {}
    const char* way_out;
};

const std::vector<Unsupported>& unsupported_fields() {
    constexpr const char* unstructured = "give a JSON Schema as response_format";
    constexpr const char* no_sampler = "sample with temperature, top_k, top_p, min_p and the penalties";
    static const std::vector<Unsupported> fields = {
        {{"grammar", "regex", "ebnf", "structural_tag", "guided_regex", "guided_choice", "guided_grammar"},
         "[false]",
         unstructured},
        {{"best_of"}, "[1]", "use n, and choose among the answers in the client"},
        {{"functions"}, "[]", "use tools"},
        {{"function_call"}, R"(["auto", "none"])", "use tool_choice"},
        {{"typical_p", "typ_p", "tfs_z", "length_penalty", "guidance_scale"}, "[1]", no_sampler},
        {{"dry_multiplier", "mirostat", "mirostat_mode", "xtc_probability", "dynatemp_range", "top_a",
          "smoothing_factor", "no_repeat_ngram_size"},
         "[0]",
         no_sampler},
        {{"top_n_sigma", "adaptive_target"}, "[-1, 0]", no_sampler},
        {{"min_keep"}, "[0, 1]", no_sampler},
        {{"use_beam_search", "logits_processors", "custom_logit_processor"}, "[false]", no_sampler},
        {{"bad_words", "banned_strings"}, "[]", "use logit_bias"},
        {{"n_probs", "prompt_logprobs"}, "[0]", "use logprobs, which covers the answer's tokens"},
        {{"reasoning_format"}, R"(["auto", "deepseek"])", "reasoning always comes as reasoning_content"},
        {{"separate_reasoning", "parse_tool_calls", "skip_special_tokens"}, "[true]", "the answer is always parsed"},
        {{"truncate_prompt_tokens"}, "[]", "shorten the prompt in the client"},
        {{"t_max_predict_ms", "n_indent"}, "[-1, 0]", "use max_tokens or stop"},
        {{"stop_regex", "stop_sequences"}, "[]", "use stop"},
        {{"include_stop_str_in_output", "no_stop_trim"}, "[false]", "the answer ends before its stop string"},
        {{"chat_template"}, "[]", "set `template` when the model is loaded"},
        {{"documents"}, "[]", "pass them in chat_template_kwargs"},
        {{"verbosity"}, R"(["medium"])", "ask for it in the system message"},
        {{"modalities"}, R"([["text"]])", "the model reads and writes only text"},
        {{"audio", "image_data", "prompt_embeds"}, "[false]", "the model reads and writes only text"},
        {{"echo", "suffix", "lora", "lora_path"}, "[false]", "leave it out"},
    };
    return fields;
}

void refuse(const char* name, const Json& value, std::string_view way_out) {
    throw BadField(name, fmt::format("{} is not supported when it is {}; {}", name, describe_json(value), way_out),
                   "unsupported_parameter");
}

/// The other samplers that it may list are neutral, or have been refused.
void check_sampler_order(const Json& samplers) {
    const Json ours = {"penalties", "top_k", "top_p", "min_p", "temperature"};
    Json listed = Json::array();
    std::copy_if(samplers.begin(), samplers.end(), std::back_inserter(listed),
                 [&](const Json& name) { return std::count(ours.begin(), ours.end(), name) > 0; });
    if (!samplers.empty() && listed != ours) {
        refuse("samplers", samplers, "the order is always " + json_text(ours));
    }
}

}  // namespace

void refuse_unsupported(const Field& body) {
    for (const auto& [names, neutral, way_out] : unsupported_fields()) {
        for (const char* name : names) {
            if (const Json& value = member_of(body.json(), name); !value.empty() && value != "") {
                const Json values = Json::parse(neutral);
                if (std::count(values.begin(), values.end(), value) == 0) {
                    refuse(name, value, way_out);
                }
            }
        }
    }
    for (const char* name : {"regex", "choice", "grammar", "structural_tag", "json_object"}) {
        if (const Json& value = member_of(member_of(body.json(), "structured_outputs"), name); !value.is_null()) {
            refuse("structured_outputs", name, "give a JSON Schema as response_format");
        }
    }
    check_sampler_order(member_of(body.json(), "samplers"));
}

}  // namespace moe
