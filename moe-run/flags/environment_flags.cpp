#include "moe-run/flags/environment_flags.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "placement/notation.h"

namespace moe::program {

std::string flag_of_variable(std::string_view variable) {
    static const std::map<std::string_view, const char*> exceptions = {
        {"MOE_API_KEY", "--api-key"},
        {"LLAMA_API_KEY", "--api-key"},
        {"LLAMA_CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs"},
        {"LLAMA_OFFLINE", "--offline"},
        {"LLAMA_ARG_BATCH", "--batch-size"},
        {"LLAMA_ARG_CHECKPOINT_EVERY_NT", "--checkpoint-every-n-tokens"},
        {"LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT", "--checkpoint-min-step"},
        {"LLAMA_ARG_DIO", "--direct-io"},
        {"LLAMA_ARG_ENDPOINT_METRICS", "--metrics"},
        {"LLAMA_ARG_ENDPOINT_PROPS", "--props"},
        {"LLAMA_ARG_ENDPOINT_SLOTS", "--slots"},
        {"LLAMA_ARG_FIT_ESTIMATE", "--fit-print"},
        {"LLAMA_ARG_MODEL_ALIAS", "--alias"},
        {"LLAMA_ARG_N_PARALLEL", "--parallel"},
        {"LLAMA_ARG_ROPE_SCALING_TYPE", "--rope-scaling"},
        {"LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K", "--spec-draft-type-k"},
        {"LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V", "--spec-draft-type-v"},
        {"LLAMA_ARG_SPEC_DRAFT_HF_REPO", "--spec-draft-hf"},
        {"LLAMA_ARG_STATIC_PATH", "--path"},
        {"LLAMA_ARG_THINK", "--reasoning-format"},
        {"LLAMA_ARG_THINK_BUDGET", "--reasoning-budget"},
        {"LLAMA_ARG_THINK_BUDGET_MESSAGE", "--reasoning-budget-message"},
        {"LLAMA_ARG_UBATCH", "--ubatch-size"},
    };
    constexpr std::string_view prefix = "LLAMA_ARG_";
    if (const auto found = exceptions.find(variable); found != exceptions.end()) {
        return found->second;
    }
    std::string flag = variable.starts_with(prefix) ? "--" + lower_case(variable.substr(prefix.size())) : "";
    std::ranges::replace(flag, '_', '-');
    return flag;
}

std::vector<Setting> settings_of_environment() {
    std::vector<Setting> settings;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string text = *entry;
        const std::string variable = text.substr(0, text.find('='));
        if (const std::string flag = flag_of_variable(variable); !flag.empty() && text.size() > variable.size() + 1) {
            settings.push_back({flag, text.substr(variable.size() + 1), variable});
        }
    }
    std::ranges::sort(settings, {}, &Setting::variable);
    return settings;
}

}  // namespace moe::program
