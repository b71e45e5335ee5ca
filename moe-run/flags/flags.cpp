// Declaring flags, and showing them. flag_parser.cpp reads them.
#include "moe-run/flags/flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

/// The names on the left, and the help beside them or, where they are too long, below.
std::string help_entry(const Flags::Flag& flag) {
    constexpr size_t help_column = 38;
    constexpr size_t width = 120;
    std::string text;
    std::string line = fmt::format("  {}{}{}", fmt::join(flag.names, ", "), flag.type.empty() ? "" : " ", flag.type);
    bool has_words = false;
    for (const std::string& word : split_list(flag.help, " ")) {
        if (has_words ? line.size() + 1 + word.size() > width : line.size() + 2 > help_column) {
            text += std::exchange(line, "") + "\n";
        }
        line = fmt::format("{:<{}} {}", line, help_column - 1, word);
        has_words = true;
    }
    return text + line + "\n";
}

}  // namespace

Flags::Flags(std::string command, std::string summary, std::string examples)
    : command_(std::move(command)), summary_(std::move(summary)), examples_(std::move(examples)) {
    toggle(
        "-h,--help,--usage", [](bool) {}, "print this help");
    toggle(
        "--version", [](bool) {}, "print the version");
}

void Flags::declare(const std::string& names, const std::string& type, decltype(Flag::set) set,
                    const std::string& help) {
    flags_.push_back({split_list(names), type, help, heading_, std::move(set)});
}

void Flags::add(const std::string& names, const std::string& type, const Setter& set, const std::string& help) {
    const auto set_last = [set](const std::vector<std::string>& values) { set(values.back()); };
    declare(names, type, set_last, help);
}

void Flags::each(const std::string& names, const std::string& type, const Setter& set, const std::string& help) {
    const auto set_each = [set](const std::vector<std::string>& values) { std::ranges::for_each(values, set); };
    declare(names, type, set_each, help);
}

void Flags::sweep(const std::string& names, const std::string& type,
                  const std::function<void(const std::vector<std::string>&)>& set, const std::string& help) {
    const auto set_items = [=](const std::vector<std::string>& lists) {
        set(sweep_items(first_of(names), fmt::format("{}", fmt::join(lists, ","))));
    };
    declare(names, type + ",...", set_items, help);
}

void Flags::toggle(const std::string& names, const std::function<void(bool)>& set, const std::string& help) {
    const auto set_state = [=](const std::string& word) {
        if (!switch_state(word)) {
            throw bad_input("{} is \"{}\"; expected on or off, or nothing", first_of(names), word);
        }
        set(*switch_state(word));
    };
    add(names, "", set_state, help);
}

void Flags::repeatable(const std::string& names, const std::string& type, std::vector<std::string>& target,
                       const std::string& help) {
    const auto append = [&target](const std::string& value) { target.push_back(value); };
    each(names, type, append, help);
}

void Flags::on(const std::string& names, bool& target, const std::string& help) {
    const auto set = [&target](bool is_on) { target = is_on; };
    toggle(names, set, help);
}

void Flags::real(const std::string& names, std::optional<float>& target, const std::string& help) {
    const auto set = [names, &target](const std::string& value) { target = parse_real(first_of(names), value); };
    add(names, "X", set, help);
}

void Flags::integers(const std::string& names, std::vector<int>& target, int most, const std::string& help) {
    const auto set = [=, &target](const std::vector<std::string>& items) {
        target.clear();
        for (const std::string& item : items) {
            target.push_back(static_cast<int>(parse_integer(first_of(names), item, 0, most)));
        }
    };
    sweep(names, "N", set, help);
}

std::string Flags::help() const {
    std::string text = fmt::format("Usage: {} [FLAG]...\n{}\n", command_, summary_);
    std::string heading;
    for (const Flag& flag : flags_) {
        text += std::exchange(heading, flag.heading) == flag.heading ? "" : fmt::format("\n{}:\n", heading);
        text += help_entry(flag);
    }
    return fmt::format(
        "{}\nExamples:\n  {}\n\nFlags of llama.cpp that are not listed are noted or refused "
        "(docs/flags.md).\n",
        text, fmt::join(split_list(examples_, "\n"), "\n  "));
}

}  // namespace moe::program
