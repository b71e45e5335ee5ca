// One answer to a prompt, or a chat in the terminal.
#include <algorithm>

#include "core/error.h"
#include "moe-run/files/input.h"
#include "moe-run/terminal/chat.h"

namespace moe::program {

void run(const GenerateCommand& options) {
    // The least room that the planner leaves for an answer, when it chooses the context.
    constexpr int answer_room = 1024;

    const std::optional<std::string> question = options.prompt_file ? read_text(*options.prompt_file) : options.prompt;
    if (options.raw && !question) {
        throw bad_input("--raw needs a prompt, from -p or -f");
    }
    const GgufFile file = hub::open_model(options.model, hub_options());
    const Description description = describe(file);
    const Assistant assistant(file.metadata(), assistant_options(options.answers, file.metadata(), !options.raw));
    // A chat tries a greeting, so that a template that cannot work fails before the weights are read.
    const std::string text = question.value_or("Hi");
    Prompt prompt = options.raw ? assistant.plain_prompt(text) : prompt_after(assistant.new_chat(), text, assistant);
    PlanInputs inputs = gather_inputs(file, description, options.placement);
    inputs.options.least_context = static_cast<int>(std::clamp<int64_t>(
        std::ssize(prompt.tokens) + std::max(assistant.generation_options().max_tokens, answer_room),
        inputs.options.least_context, max_context));
    const Plan plan = inputs.solve(measurements());
    check_prompt(prompt.tokens, plan.limits.context, description.vocabulary);
    RunLogs logs(options.run, file, options.placement,
                 {options.prompt_file.value_or(""), options.answers.template_file.value_or(""),
                  options.answers.system_prompt_file.value_or(""), options.answers.schema_file.value_or("")});

    announce(plan, inputs, options.placement);
    const std::unique_ptr<LoadedModel> model = load(inputs, plan, &logs);
    const bool chats = !question || options.chats_on;
    Answering answering(*model, assistant, chats ? options.answers.cache_bytes.value_or(usual_cache_bytes(plan)) : 0);
    if (chats) {
        chat(answering, assistant, question);
    } else {
        answering.answer(std::move(prompt));
    }
}

}  // namespace moe::program
