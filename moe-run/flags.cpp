#include "moe-run/flags.h"

#include <CLI/CLI.hpp>
#include <charconv>

#include "libmoe/core/error.h"
#include "moe-run/foreign_flags.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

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

}  // namespace

int64_t parse_integer(const std::string& flag, const std::string& text, int64_t least, int64_t most) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
        throw bad_input("{} is \"{}\"; expected a whole number from {} to {}", flag, text, least, most);
    }
    return value;
}

float parse_real(const std::string& flag, const std::string& text) {
    char* end = nullptr;
    const float value = std::strtof(text.c_str(), &end);
    if (text.empty() || *end != '\0') {
        throw bad_input("{} is \"{}\"; expected a number", flag, text);
    }
    return value;
}

Flags::Flags(const std::string& command, const std::string& help)
    : command_(std::make_unique<CLI::App>(help, command)) {
    command_->get_formatter()->column_width(36);
    command_->allow_extras();
    command_->set_version_flag("--version", "moe-run " MOE_VERSION);
}

Flags::~Flags() = default;

void Flags::add(const std::string& names, const std::string& type, const Setter& set, const std::string& help) {
    command_->add_option_function<std::string>(names, set, help)->type_name(type)->take_last()->group(heading_);
}

void Flags::repeatable(const std::string& names, const std::string& type, std::vector<std::string>& target,
                       const std::string& help) {
    const auto set = [&target](const CLI::results_t& values) {
        target = values;
        return true;
    };
    command_->add_option(names, CLI::callback_t(set), help)->type_name(type)->take_all()->group(heading_);
}

void Flags::on(const std::string& names, bool& target, const std::string& help) {
    command_->add_flag(names, target, help)->group(heading_);
}

void Flags::real(const std::string& names, std::optional<float>& target, const std::string& help) {
    add(
        names, "X", [names, &target](const std::string& value) { target = parse_real(first_of(names), value); }, help);
}

void Flags::integers(const std::string& names, std::vector<int>& target, int most, const std::string& help) {
    const auto set = [=, &target](const std::string& list) {
        target.clear();
        for (const std::string& value : split_list(list)) {
            target.push_back(static_cast<int>(parse_integer(first_of(names), value, 0, most)));
        }
    };
    add(names, "N,...", set, help);
}

void Flags::require(const std::string& name) {
    command_->get_option(name)->required();
}

void Flags::exclude(const std::string& name, const std::string& other) {
    command_->get_option(name)->excludes(command_->get_option(other));
}

bool Flags::takes_value(const std::string& flag) const {
    const CLI::Option* option = command_->get_option_no_throw(flag);
    return option != nullptr && option->get_items_expected_min() > 0;
}

bool Flags::parse(const std::vector<std::string>& arguments) {
    arguments_ = translate_flags(arguments, [&](const std::string& flag) { return takes_value(flag); });
    try {
        command_->parse(std::vector(arguments_.rbegin(), arguments_.rend()));
    } catch (const CLI::Success& request) {
        command_->exit(request);
        return false;
    } catch (const CLI::ParseError& error) {
        throw bad_input("{}; see {} --help", error.what(), command_->get_name());
    }
    if (const std::vector<std::string> extras = command_->remaining(); !extras.empty()) {
        throw bad_input("unknown {} {}; see {} --help", extras[0].starts_with('-') ? "flag" : "command or argument",
                        extras[0], command_->get_name());
    }
    return true;
}

std::string Flags::command_without(const std::vector<std::string>& names) const {
    std::string line = command_->get_name();
    for (size_t index = 0; index < arguments_.size();) {
        const CLI::Option* option = command_->get_option_no_throw(arguments_[index]);
        const bool kept = option == nullptr || std::ranges::none_of(names, [&](const std::string& name) {
                              return option->check_name(name);
                          });
        for (const size_t end = index + (takes_value(arguments_[index]) ? 2 : 1);
             index < std::min(end, arguments_.size()); ++index) {
            const bool is_secret = index > 0 && arguments_[index - 1] == "--api-key";
            line += !kept ? "" : is_secret ? " KEY" : " " + for_the_shell(arguments_[index]);
        }
    }
    return line;
}

}  // namespace moe::program
