// Reads a command line, and the environment, into the targets of `Flags`.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "core/error.h"
#include "moe-run/flags/flags.h"
#include "moe-run/flags/suggestions.h"
#include "moe-run/terminal/terminal.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

using Words = std::span<const std::string>;

/// The first of our own flags, or of foreign ones, that has this name. Null if none has.
template <class Flag>
const Flag* find_flag(const std::vector<Flag>& flags, const std::string& name) {
    const auto found =
        std::ranges::find_if(flags, [&](const Flag& flag) { return std::ranges::count(flag.names, name) > 0; });
    return found == flags.end() ? nullptr : &*found;
}

std::string for_the_shell(const std::string& word) {
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || std::string_view("-_./:,=+").find(letter) != std::string_view::npos;
    };
    if (!word.empty() && std::ranges::all_of(word, is_plain)) {
        return word;
    }
    std::string quoted = "'";
    for (const char letter : word) {
        quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
    }
    return quoted + "'";
}

bool is_letter(char byte) {
    return std::isalpha(static_cast<unsigned char>(byte)) != 0;
}

/// "-" and "-1" are values. A long dash is what a web page has made of a flag's.
bool is_flag(const std::string& word) {
    return (word.size() > 1 && word[0] == '-' && (word[1] == '-' || is_letter(word[1]))) ||
           word.starts_with("\u2013") || word.starts_with("\u2014");
}

/// The name in "--min_p", "--min-p=0.1" or "-t8", and the value if the word has one.
std::pair<std::string, std::optional<std::string>> split_flag(const std::string& word) {
    const bool is_glued = word.size() > 2 && word[0] == '-' && is_letter(word[1]) && !is_letter(word[2]) &&
                          word[2] != '=' && word[2] != ' ';
    const size_t end = is_glued ? 2 : word.find_first_of("= ");
    std::string name = word.substr(0, end);
    std::ranges::replace(name, '_', '-');
    return {name, end == std::string::npos ? std::nullopt : std::optional(word.substr(is_glued ? end : end + 1))};
}

/// Whether a flag's value may be a secret, even if the flag is misspelt.
bool hints_at_secret(const std::string& word) {
    const std::string name = lower_case(split_flag(word).first);
    return is_flag(word) && (name.find("key") != std::string::npos || name.ends_with("token") || name == "-hft");
}

/// llama-bench gives its switches lists, such as 0,1.
bool is_state_of_switch(const std::string& word) {
    return std::ranges::all_of(split_list(word), [](const std::string& item) {
        return switch_state(item).has_value() || lower_case(item) == "auto";
    });
}

/// How many of the words after a flag are its values. An empty shell variable must not make a key another's value.
size_t count_values(Words words, Arity arity) {
    if (arity.most == 0) {
        return !words.empty() && is_state_of_switch(words[0]) ? 1 : 0;
    }
    size_t count = 0;
    while (count < std::min(arity.most, words.size()) &&
           (count < arity.least ? !hints_at_secret(words[count]) : !is_flag(words[count]))) {
        ++count;
    }
    return count;
}

std::string unknown_flag(const std::string& name, const std::vector<Flags::Flag>& own, const Flags::Context& context) {
    std::vector<std::string> names;
    for (const Flags::Flag& flag : own) {
        names.insert(names.end(), flag.names.begin(), flag.names.end());
    }
    for (const ForeignFlag& flag : context.foreign) {
        names.insert(names.end(), flag.names.begin(), flag.names.end());
    }
    const std::optional<std::string> nearest = nearest_name(name, names);
    const size_t key = name.find("key");  // What follows may be the key itself, typed without a space.
    const std::string shown =
        key != std::string::npos && key + 3 < name.size() ? name.substr(0, key + 3) + "..." : name;
    return fmt::format("unknown flag {}; {}", shown,
                       nearest ? fmt::format("did you mean {}?", *nearest) : "see --help");
}

/// For the last of `words`, which belongs to no flag.
std::string stray_word(Words words, const std::string& command, const Flags::Context& context) {
    const std::string& word = words.back();
    if (std::ranges::any_of(words, hints_at_secret)) {
        return fmt::format("argument {} belongs to no flag, and is not shown since it may be a key", words.size());
    }
    const bool could_be_command = words.size() == 1 && command == "moe-run";
    std::string advice = could_be_command ? advice_on_first_word(word, context.commands) : "";
    if (std::ranges::count(context.commands, word) > 0) {
        advice = fmt::format("the command comes first, as in moe-run {} -m MODEL", word);
    } else if (word.find(' ') != std::string::npos && !word.ends_with(".gguf")) {
        advice = "a prompt follows -p";
    } else if (word.find_first_of("./:") != std::string::npos && words.size() <= 2) {
        const bool is_repository = std::ranges::count(word, '/') == 1 && is_letter(word[0]) &&
                                   !word.ends_with(".gguf") && access(word.c_str(), F_OK) != 0;
        advice = fmt::format("did you mean {} {} {}?", command, is_repository ? "-hf" : "-m", for_the_shell(word));
    }
    return fmt::format("unknown command or argument {}; {}", word,
                       advice.empty() ? fmt::format("see {} --help", command) : advice);
}

std::string with_origin(const Setting& setting, const std::string& problem) {
    return setting.variable.empty() ? problem : fmt::format("{}: {}", setting.variable, problem);
}

}  // namespace

bool Flags::is_given_by(const std::string& name, const Setting& setting) const {
    return find_flag(flags_, name) == find_flag(flags_, setting.flag);
}

std::optional<std::string> Flags::value_of(const std::string& name) const {
    const auto last = std::find_if(settings_.rbegin(), settings_.rend(),
                                   [&](const Setting& setting) { return is_given_by(name, setting); });
    return last == settings_.rend() ? std::nullopt : std::optional(last->value);
}

bool Flags::has(const std::string& name) const {
    const std::optional<std::string> value = value_of(name);
    return value && !(find_flag(flags_, name)->type.empty() && switch_state(*value) == false);
}

void Flags::read(const std::vector<std::string>& arguments, const Context& context) {
    const auto plain = std::ranges::find_if(flags_, [](const Flag& flag) { return !is_flag(flag.names[0]); });
    const auto is_known = [&](const std::string& name) {
        return is_flag(name) && (find_flag(flags_, name) != nullptr || find_flag(context.foreign, name) != nullptr);
    };
    bool flags_have_ended = false;
    for (size_t index = 0; index < arguments.size();) {
        const std::string& word = arguments[index++];
        if (word == "--" && !std::exchange(flags_have_ended, true)) {
            continue;
        }
        if (flags_have_ended || !is_flag(word)) {
            if (plain != flags_.end() && !has(plain->names[0])) {
                settings_.push_back({plain->names[0], word});
            } else {
                problems_.push_back(stray_word(Words(arguments).first(index), command_, context));
            }
            continue;
        }
        const auto [name, attached] = split_flag(word);
        const Flag* own = find_flag(flags_, name);
        const ForeignFlag* foreign = find_flag(context.foreign, name);
        const Arity arity = own != nullptr ? own->arity() : foreign != nullptr ? foreign->arity : Arity{0, 1};
        const Words rest = Words(arguments).subspan(index);
        // After an empty shell variable, the next flag would be a key that anyone can guess.
        const bool lacks_secret = hints_at_secret(name) && !rest.empty() && is_known(split_flag(rest[0]).first);
        const size_t count = attached || lacks_secret ? 0 : count_values(rest, arity);
        if (own == nullptr && foreign == nullptr) {
            problems_.push_back(unknown_flag(name, flags_, context));
        } else if (!attached && count < arity.least) {
            const std::vector<std::string>& names = own != nullptr ? own->names : foreign->names;
            problems_.push_back(fmt::format("{} needs a value", fmt::join(names, " or ")));
        } else {
            take({name, attached.value_or(count > 0 ? arguments[index] : "on")}, context);
        }
        index += count;
    }
}

void Flags::take(Setting setting, const Context& context) {
    if (find_flag(flags_, setting.flag) != nullptr) {
        settings_.push_back(std::move(setting));
        return;
    }
    const std::string origin = setting.variable.empty() ? setting.flag : setting.variable;
    const ForeignFlag* flag = find_flag(context.foreign, setting.flag);
    if (flag != nullptr && flag->arity.most == 0 && switch_state(setting.value) == false) {
        if (const std::string opposite = "--no" + flag->names.back().substr(1); find_flag(context.foreign, opposite)) {
            flag = find_flag(context.foreign, opposite);
            setting = {opposite, "on", setting.variable};
        }
    }
    if (flag != nullptr && flag->is_of_other_command && !setting.variable.empty()) {
        return;
    }
    if (flag == nullptr || flag->is_harmless_with(setting.value)) {
        ignored_.push_back(origin);
        return;
    }
    const std::string refused = flag->neutral.empty() ? setting.flag : setting.flag + " " + setting.value;
    problems_.push_back(with_origin(setting, fmt::format("{} is not supported{}; {}", refused,
                                                         flag->is_of_other_command ? " here" : "", flag->way_out)));
}

/// The command line overrides a variable, by the same flag or by one that excludes it.
void Flags::take_variables(const Context& context) {
    const std::vector<Setting> typed = settings_;
    const auto is_typed = [&](const std::string& name) {
        return std::ranges::any_of(typed, [&](const Setting& setting) { return is_given_by(name, setting); });
    };
    for (const Setting& setting : context.environment) {
        const bool is_excluded = std::ranges::any_of(exclusions_, [&](const auto& names) {
            return (is_given_by(names.first, setting) && is_typed(names.second)) ||
                   (is_given_by(names.second, setting) && is_typed(names.first));
        });
        if (!is_typed(setting.flag) && !is_excluded) {
            take(setting, context);
        }
    }
}

void Flags::check_combination() {
    for (const std::string& name : required_) {
        if (!has(name)) {
            problems_.push_back(fmt::format("{} is required; see {} --help", name, command_));
        }
    }
    for (const auto& [name, other] : exclusions_) {
        if (has(name) && has(other)) {
            problems_.push_back(fmt::format("{} excludes {}; leave one out", name, other));
        }
    }
}

void Flags::apply() {
    for (const Flag& flag : flags_) {
        std::vector<std::string> values;
        const Setting* last = nullptr;
        for (const Setting& setting : settings_) {
            if (find_flag(flags_, setting.flag) == &flag) {
                values.push_back(setting.value);
                last = &setting;
            }
        }
        try {
            if (last != nullptr) {
                flag.set(values);
            }
        } catch (const Error& error) {
            problems_.push_back(with_origin(*last, error.what()));
        }
    }
}

bool Flags::parse(const std::vector<std::string>& arguments, const Context& context) {
    read(arguments, context);
    if (has("--help") || has("--version")) {
        print(has("--help") ? help() : "moe-run " MOE_VERSION "\n");
        return false;
    }
    take_variables(context);
    check_combination();
    apply();
    if (problems_.size() == 1) {
        throw bad_input("{}", problems_.front());
    }
    if (!problems_.empty()) {
        throw bad_input("the command line has {} problems:\n  {}", problems_.size(), fmt::join(problems_, "\n  "));
    }
    std::vector<std::string> variables;
    for (const Setting& setting : settings_) {
        if (!setting.variable.empty()) {
            variables.push_back(setting.variable);
        }
    }
    if (!variables.empty()) {
        note(fmt::format("note: taken from the environment: {}", fmt::join(variables, " ")));
    }
    if (!ignored_.empty()) {
        note(fmt::format("note: not needed, and ignored: {}", fmt::join(ignored_, " ")));
    }
    for (const std::string& text : remarks_) {
        note("note: " + text);
    }
    return true;
}

std::string Flags::command_without(const std::vector<std::string>& names) const {
    std::string unset;
    std::string line = command_;
    for (const Setting& setting : settings_) {
        const bool is_left_out =
            std::ranges::any_of(names, [&](const std::string& name) { return is_given_by(name, setting); });
        const std::string& type = find_flag(flags_, setting.flag)->type;
        if (!setting.variable.empty()) {
            unset += is_left_out ? fmt::format("-u {} ", setting.variable) : "";
        } else if (!is_left_out) {
            const std::string value =
                type.starts_with("KEY") || type == "TOKEN" ? "SECRET" : for_the_shell(setting.value);
            line += type.empty() && value == "on" ? " " + setting.flag : fmt::format(" {} {}", setting.flag, value);
        }
    }
    return unset.empty() ? line : fmt::format("env {}{}", unset, line);
}

}  // namespace moe::program
