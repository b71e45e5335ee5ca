#include "moe-run/foreign_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "libmoe/core/error.h"
#include "moe-run/terminal.h"

namespace moe::program {
namespace {

/// Whether a list separated by spaces has this word.
bool has_word(std::string_view list, std::string_view word) {
    return !word.empty() && word.find(' ') == std::string_view::npos &&
           fmt::format(" {} ", list).find(fmt::format(" {} ", word)) != std::string::npos;
}

std::string spelt_out(const std::string& flag) {
    static const std::map<std::string_view, std::string_view> long_names = {
        {"-hf", "--hf-repo"},           {"-hfr", "--hf-repo"},       {"-ngl", "--gpu-layers"},
        {"-cmoe", "--cpu-moe"},         {"-ncmoe", "--n-cpu-moe"},   {"-ub", "--ubatch-size"},
        {"-mg", "--main-gpu"},          {"-sys", "--system-prompt"}, {"-no-cnv", "--raw"},
        {"--no-conversation", "--raw"}, {"-fitt", "--fit-target"},   {"-ot", "--override-tensor"},
        {"-dev", "--device"},           {"-ts", "--tensor-split"},   {"-sm", "--split-mode"},
        {"-np", "--parallel"},          {"-ctk", "--cache-type-k"},  {"-ctv", "--cache-type-v"},
        {"-cram", "--cache-ram"},       {"-to", "--timeout"},
    };
    const auto found = long_names.find(flag);
    return found == long_names.end() ? flag : std::string(found->second);
}

constexpr std::string_view unneeded_switches =
    "-fa --flash-attn --fit -fit --jinja --no-mmap --mmap -mmp --mlock -fmoe -rtr -muge -thp --kv-unified -kvu "
    "-cnv --conversation -st --single-turn --no-display-prompt --no-warmup -cb --cont-batching --metrics "
    "--no-webui --no-context-shift";
constexpr std::string_view unneeded_settings =
    "--numa --load-mode -amb -mla -tb --threads-batch --threads-http --cache-reuse --ctx-checkpoints";
constexpr std::string_view switch_values = "0 1 0,1 1,0 on off auto";

constexpr std::string_view unsupported =
    "-ser --lora --lora-scaled --mmproj --grammar --grammar-file -j --json-schema --rope-scaling --rope-scale "
    "--rope-freq-base --rope-freq-scale --yarn-orig-ctx --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow "
    "--yarn-beta-fast";

}  // namespace

std::vector<std::string> translate_flags(const std::vector<std::string>& arguments,
                                         const std::function<bool(const std::string&)>& takes_value) {
    std::vector<std::string> kept;
    std::vector<std::string> dropped;
    for (size_t index = 0; index < arguments.size(); ++index) {
        const std::string& argument = arguments[index];
        const size_t equals = argument.starts_with('-') ? argument.find('=') : std::string::npos;
        const std::string flag = spelt_out(argument.substr(0, equals));
        const bool value_may_follow = equals == std::string::npos && index + 1 < arguments.size();
        if (has_word(unsupported, flag)) {
            throw bad_input("{} is not supported", flag);
        }
        if (has_word(unneeded_switches, flag) || has_word(unneeded_settings, flag)) {
            dropped.push_back(flag);
            if (value_may_follow &&
                (has_word(unneeded_settings, flag) || has_word(switch_values, arguments[index + 1]))) {
                ++index;
            }
            continue;
        }
        // The parser would read a misspelt -ngll as -n with the value "gll".
        if (flag.size() > 2 && flag[0] == '-' && std::isalpha(static_cast<unsigned char>(flag[1])) != 0 &&
            std::isalpha(static_cast<unsigned char>(flag[2])) != 0) {
            throw bad_input("unknown flag {}; see --help", flag);
        }
        kept.push_back(flag);
        if (equals != std::string::npos) {
            kept.push_back(argument.substr(equals + 1));
        } else if (value_may_follow && takes_value(flag)) {
            kept.push_back(arguments[++index]);
        }
    }
    if (!dropped.empty()) {
        note(fmt::format("note: not needed, and ignored: {}", fmt::join(dropped, " ")));
    }
    return kept;
}

}  // namespace moe::program
