#include "libmoe/text/builtin_templates.h"

namespace moe {
namespace {

// Jinja drops a line break that follows a statement, so those that count are written as expressions.

constexpr std::string_view chatml = R"(
{%- for message in messages %}
    {%- set text = message.content.split('</think>')[-1].lstrip('\n') if message.role == 'assistant'
                   else message.content %}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ text ~ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' ~ ('<think>\n\n</think>\n\n' if enable_thinking is false else '') }}
{%- endif %})";

constexpr std::string_view qwen35 = R"(
{%- for message in messages %}
    {%- set text = message.content.split('</think>')[-1] if message.role == 'assistant' else message.content %}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ text | trim ~ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n<think>\n' ~ ('\n</think>\n\n' if enable_thinking is false else '') }}
{%- endif %})";

constexpr std::string_view harmony = R"(
{{- '<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n' }}
{{- 'Knowledge cutoff: 2024-06\nCurrent date: ' ~ strftime_now('%Y-%m-%d') ~ '\n\n' }}
{{- 'Reasoning: ' ~ reasoning_effort | default('medium') ~ '\n\n' }}
{{- '# Valid channels: analysis, commentary, final. Channel must be included for every message.<|end|>' }}
{%- if tools %}
    {{- '<|start|>developer<|message|># Tools\n\n## functions\n\n' }}
    {{- tools | map(attribute='function') | map('tojson') | join('\n') ~ '<|end|>' }}
{%- endif %}
{%- for message in messages %}
    {%- if message.role == 'system' %}
        {{- '<|start|>developer<|message|># Instructions\n\n' ~ message.content ~ '\n\n<|end|>' }}
    {%- elif message.tool_calls %}
        {%- set call = message.tool_calls[0].function %}
        {%- set thought = message.content or message.thinking %}
        {{- '<|start|>assistant<|channel|>analysis<|message|>' ~ thought ~ '<|end|>' if thought else '' }}
        {{- '<|start|>assistant to=functions.' ~ call.name ~ '<|channel|>commentary json<|message|>' }}
        {{- call.arguments | tojson ~ '<|call|>' }}
    {%- elif message.role == 'tool' and loop.previtem and loop.previtem.tool_calls %}
        {{- '<|start|>functions.' ~ loop.previtem.tool_calls[0].function.name ~ ' to=assistant<|channel|>commentary' }}
        {{- '<|message|>' ~ message.content ~ '<|end|>' }}
    {%- else %}
        {%- set channel = '<|channel|>final' if message.role == 'assistant' else '' %}
        {{- '<|start|>' ~ message.role ~ channel ~ '<|message|>' ~ message.content ~ '<|end|>' }}
    {%- endif %}
{%- endfor %}
{{- '<|start|>assistant' if add_generation_prompt else '' }})";

constexpr std::string_view glm = R"(
{{- '[gMASK]<sop>' }}
{%- for message in messages %}
    {{- '<|' ~ message.role ~ '|>\n' }}
    {%- if message.role == 'assistant' %}
        {{- '<think></think>\n' ~ message.content.split('</think>')[-1] | trim }}
    {%- else %}
        {{- message.content ~ ('/nothink' if message.role == 'user' and enable_thinking is false else '') }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|assistant|>' ~ ('\n<think></think>' if enable_thinking is false else '') }}
{%- endif %})";

constexpr std::string_view minimax = R"(
{{- ']~!b[' ~ ('' if messages[0].role == 'system' else ']~b]system\nYou are a helpful assistant.[e~[\n') }}
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {{- ']~b]ai\n' ~ message.content.split('</think>')[-1].strip('\n') ~ '[e~[\n' }}
    {%- else %}
        {{- ']~b]' ~ message.role ~ '\n' ~ message.content ~ '[e~[\n' }}
    {%- endif %}
{%- endfor %}
{{- ']~b]ai\n<think>\n' if add_generation_prompt else '' }})";

constexpr std::string_view granite = R"(
{%- for message in messages %}
    {{- '<|start_of_role|>' ~ message.role ~ '<|end_of_role|>' ~ message.content ~ '<|end_of_text|>\n' }}
{%- endfor %}
{{- '<|start_of_role|>assistant<|end_of_role|>' if add_generation_prompt else '' }})";

constexpr std::string_view llama3 = R"(
{{- bos_token }}
{%- for message in messages %}
    {{- '<|start_header_id|>' ~ message.role ~ '<|end_header_id|>\n\n' ~ message.content | trim ~ '<|eot_id|>' }}
{%- endfor %}
{{- '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt else '' }})";

/// It has no system turn, so that text opens the first user's.
constexpr std::string_view mixtral = R"(
{{- bos_token }}
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {{- ' ' ~ message.content ~ eos_token }}
    {%- else %}
        {{- '' if loop.index0 > 0 and messages[loop.index0 - 1].role == 'system' else ' [INST] ' }}
        {{- message.content ~ ('\n\n' if message.role == 'system' else ' [/INST]') }}
    {%- endif %}
{%- endfor %})";

struct Family {
    std::string_view token;
    BuiltinTemplate builtin;
};

constexpr Family families[] = {
    {"<|channel|>", {"Harmony", harmony}}, {"[gMASK]", {"GLM", glm}},
    {"]~b]", {"MiniMax", minimax}},        {"<|start_of_role|>", {"Granite", granite}},
    {"<|im_start|>", {"ChatML", chatml}},  {"<|start_header_id|>", {"Llama 3", llama3}},
};

}  // namespace

BuiltinTemplate builtin_template(const Metadata& metadata, const Tokenizer& tokenizer) {
    if (metadata.string("tokenizer.ggml.pre", "") == "qwen35") {
        return {"Qwen3.5", qwen35};
    }
    for (const Family& family : families) {
        if (tokenizer.special(family.token)) {
            return family.builtin;
        }
    }
    const bool is_mixtral = metadata.integer("llama.expert_count", 0) > 0;
    return is_mixtral ? BuiltinTemplate{"Mixtral", mixtral} : BuiltinTemplate{"ChatML", chatml};
}

}  // namespace moe
