#include "moe-run/flags/answer_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/units.h"
#include "libmoe/text/template_traits.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

std::string text_of(const Flags& flags, const std::string& value) {
    return flags.has("--escape") ? unescaped(value) : value;
}

/// A bare number is in MiB and -1 is no limit, as in llama.cpp.
size_t parse_cache_size(const std::string& text) {
    if (text.find_first_not_of("-0123456789") != std::string::npos) {
        return parse_size("--cache-ram", text);
    }
    const int64_t mebibytes = parse_integer("--cache-ram", text, -1, INT_MAX);
    return mebibytes < 0 ? SIZE_MAX : mebibytes * mebibyte;
}

/// Such as 15043+1 or 15043-inf.
std::pair<int, float> parse_bias(const std::string& text) {
    const size_t sign = text.find_first_of("+-");
    const float bias = sign == std::string::npos ? NAN : parse_real("the bias of -l", text.substr(sign));
    if (std::isnan(bias) || bias == INFINITY) {
        throw bad_input("-l is \"{}\"; expected a token and its bias, such as 15043+1 or 15043-inf", text);
    }
    return {parse_integer("the token of -l", text.substr(0, sign), 0, INT_MAX), bias};
}

/// `letters` name llama.cpp's samplers in the order in which to apply them. Those that we lack are off in any case.
/// Ours have one order, and those that are not named are turned off.
void choose_samplers(std::string letters, SamplingOptions& sampling) {
    constexpr std::string_view ours = "ekpmt";
    std::erase_if(letters, [&](char letter) { return ours.find(letter) == ours.npos; });
    if (!std::ranges::is_sorted(letters, {}, [&](char letter) { return ours.find(letter); })) {
        throw bad_input("another order of samplers is not supported; it is penalties;top_k;top_p;min_p;temperature");
    }
    const auto turn_off = [&](char letter, auto& setting, int neutral) {
        if (letters.find(letter) == std::string::npos) {
            setting = neutral;
        }
    };
    turn_off('e', sampling.repeat_last_n, 0);
    turn_off('k', sampling.top_k, 0);
    turn_off('p', sampling.top_p, 1);
    turn_off('m', sampling.min_p, 0);
    turn_off('t', sampling.temperature, 1);
}

std::string letters_of_samplers(const std::string& list) {
    constexpr std::pair<std::string_view, char> samplers[] = {
        {"penalties", 'e'},   {"topk", 'k'},      {"topp", 'p'},     {"nucleus", 'p'},   {"minp", 'm'},
        {"temperature", 't'}, {"temp", 't'},      {"dry", 'd'},      {"topnsigma", 's'}, {"typp", 'y'},
        {"typ", 'y'},         {"typical", 'y'},   {"typicalp", 'y'}, {"tfs", 'f'},       {"tfsz", 'f'},
        {"xtc", 'x'},         {"adaptivep", 'a'},
    };
    std::string letters;
    for (const std::string& item : split_list(list, ";,")) {
        std::string name = lower_case(item);
        std::erase_if(name, [](char letter) { return letter == '_' || letter == '-'; });
        const auto* found = std::ranges::find(samplers, name, &std::pair<std::string_view, char>::first);
        if (found != std::end(samplers)) {
            letters += found->second;
        } else if (!name.empty()) {
            throw bad_input("--samplers has \"{}\"; expected some of penalties;top_k;top_p;min_p;temperature", item);
        }
    }
    return letters;
}

void add_sampling(Flags& flags, AnswerOptions& options) {
    SamplingOptions& sampling = options.sampling;
    flags.heading("Sampling (the model's own advice overrides these defaults)");
    flags.real("--temp,--temperature", sampling.temperature, "0 always takes the likeliest token [0.8]");
    const auto set_top_k = [&](const std::string& text) {
        sampling.top_k = std::max<int>(parse_integer("--top-k", text, -1, INT_MAX), 0);
    };
    flags.add("--top-k", "N", set_top_k, "0 keeps all tokens [40]");
    flags.real("--top-p", sampling.top_p, "[0.95]");
    flags.real("--min-p", sampling.min_p, "[0.05]");
    flags.real("--presence-penalty", sampling.presence_penalty, "[0]");
    flags.real("--frequency-penalty", sampling.frequency_penalty, "[0]");
    flags.real("--repeat-penalty", sampling.repeat_penalty, "[1]");
    flags.integer("--repeat-last-n", sampling.repeat_last_n, -1, INT_MAX,
                  "tokens that the penalties see; -1 for all [64]");
    const auto by_names = [&](const std::string& list) { choose_samplers(letters_of_samplers(list), sampling); };
    flags.add("--samplers", "NAME;...", by_names, "those to use [penalties;top_k;top_p;min_p;temperature]");
    const auto by_letters = [&](const std::string& letters) { choose_samplers(letters, sampling); };
    flags.add("--sampler-seq,--sampling-seq", "LETTERS", by_letters, "the same, by letters [ekpmt]");
    const auto add_bias = [&](const std::string& text) { options.biases.push_back(parse_bias(text)); };
    flags.each("-l,--logit-bias", "TOKEN+X", add_bias, "add to a token's logit; 15043-inf forbids that token");
    flags.integer("-s,--seed", sampling.seed, -1, INT64_MAX, "implies --reproducible [random]");
}

void add_reasoning(Flags& flags, AnswerOptions& options) {
    const auto set_state = [&](const std::string& text) {
        options.reasons = switch_state(text);
        if (!options.reasons && lower_case(text) != "auto" && text != "-1") {
            throw bad_input("--reasoning is \"{}\"; expected on, off or auto", text);
        }
    };
    flags.add("-rea,--reasoning", "on|off", set_state, "whether the model thinks first [auto, as its template says]");
    const auto set_budget = [&](const std::string& text) {
        options.reasoning_budget = static_cast<int>(parse_integer("--reasoning-budget", text, -1, INT_MAX));
        options.reasons = options.reasoning_budget == 0 ? false : options.reasons;
    };
    flags.add("--reasoning-budget", "N", set_budget, "the most tokens of reasoning; 0 is --reasoning off [no limit]");
    const auto set_effort = [&](const std::string& text) {
        const std::string level = lower_case(text);
        if (level != "default" && std::ranges::count(effort_levels, level) == 0) {
            throw bad_input("--reasoning-effort is \"{}\"; expected one of {}", text, fmt::join(effort_levels, ", "));
        }
        options.effort = level == "default" ? std::nullopt : std::optional(level);
    };
    flags.add("--reasoning-effort", "LEVEL", set_effort, "such as low, medium or high; the template takes its nearest");
}

void add_template(Flags& flags, AnswerOptions& options) {
    flags.add("-sys,--system-prompt", "TEXT", escapable(flags, options.system_prompt), "a system message");
    flags.text("-sysf,-spf,--system-prompt-file", "FILE", options.system_prompt_file, "the same, from a file");
    flags.exclude("-sysf", "-sys");
    flags.text("--chat-template-file", "FILE", options.template_file, "a Jinja template in place of the model's");
    flags.text("--chat-template", "JINJA", options.template_text,
               "the same as text, or the name of the built-in one for the model's family, such as chatml");
    flags.exclude("--chat-template", "--chat-template-file");
    flags.text("--chat-template-kwargs", "JSON", options.template_variables,
               "variables for it, such as {\"enable_thinking\": false}");
}

}  // namespace

Flags::Setter escapable(const Flags& flags, std::optional<std::string>& target) {
    return [&](const std::string& value) { target = text_of(flags, value); };
}

void add_escape_flag(Flags& flags) {
    const auto leave_to_the_texts = [](bool) {};
    flags.toggle("-e,--escape", leave_to_the_texts, "read \\n, \\t and the like in the texts of flags as escapes");
}

void add_answer_flags(Flags& flags, AnswerOptions& options) {
    flags.integer("-n,--predict,--n-predict", options.max_tokens, -2, INT_MAX,
                  "the most tokens in an answer [no limit]");
    const auto add_stop = [&](const std::string& text) { options.stops.push_back(text_of(flags, text)); };
    flags.each("-r,--reverse-prompt", "TEXT", add_stop, "end an answer where this text would begin");
    flags.on("--ignore-eos", options.ignore_end, "never let the model end its answer");
    flags.text("-j,--json-schema", "JSON", options.schema, "answer with a value of this JSON Schema; {} is any");
    flags.text("-jf,--json-schema-file", "FILE", options.schema_file, "the same, from a file");
    flags.exclude("--json-schema", "--json-schema-file");
    add_template(flags, options);
    add_reasoning(flags, options);
    add_escape_flag(flags);
    const auto set_cache = [&](const std::string& text) { options.cache_bytes = parse_cache_size(text); };
    flags.add("-cram,--cache-ram", "SIZE", set_cache,
              "RAM that spares reading prompts again [half of what is free, up to 8 GiB]");
    const auto forgo_reuse = [&](bool is_on) { options.reuses_prefix = !is_on; };
    flags.toggle("--no-cache-prompt", forgo_reuse, "read each prompt from its start");
    flags.on("--cache-prompt", options.reuses_prefix, "reuse what was read before, as is the default");
    flags.exclude("--cache-prompt", "--no-cache-prompt");
    add_sampling(flags, options);
}

}  // namespace moe::program
