#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace moe {

/// Each falls back to the model's own advice, and then to the sampler's default.
struct SamplingOptions {
    std::optional<float> temperature, top_p, min_p, presence_penalty, frequency_penalty, repeat_penalty;
    std::optional<int> top_k, repeat_last_n;
    std::optional<int64_t> seed;  ///< negative for a random one
};

/// What holds for every answer, unless its request says otherwise.
struct AssistantOptions {
    SamplingOptions sampling;
    std::optional<std::string> system_prompt;
    std::optional<std::string> chat_template;  ///< in place of the model's
    std::string template_variables;            ///< a JSON object, or nothing
    std::optional<std::string> schema;         ///< a JSON Schema, which every answer's content meets
    std::optional<bool> reasons;
    int reasoning_budget = -1;  ///< in tokens; negative for no limit
    std::optional<std::string> effort;
    std::vector<std::string> stops;
    std::vector<std::pair<int, float>> biases;  ///< by token
    std::optional<int> max_tokens;              ///< negative for no limit
    bool ignore_end = false;
    bool reuses_prefix = true;
};

}  // namespace moe
