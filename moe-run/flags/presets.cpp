#include "moe-run/flags/presets.h"

#include <algorithm>
#include <boost/property_tree/ini_parser.hpp>
#include <sstream>

#include "core/error.h"
#include "libmoe/text/jinja/strings.h"
#include "moe-run/files/input.h"
#include "moe-run/flags/flag_values.h"

namespace moe::program {
namespace {

using Section = boost::property_tree::ptree;

Section sections_in(const std::string& path) try {
    std::string text = read_text(path);
    if (text.find('\0') != std::string::npos) {  // PowerShell's >> appends UTF-16 to any file.
        throw bad_input("{} is not UTF-8; save it as that, and not as UTF-16", path);
    }
    if (text.find('\n') == std::string::npos) {
        std::ranges::replace(text, '\r', '\n');
    }
    std::istringstream lines(text);
    Section sections;
    read_ini(lines, sections);
    return sections;
} catch (const boost::property_tree::ini_parser_error& error) {
    throw bad_input("line {} of {}: {}; expected [NAME] or FLAG = VALUE, each once", error.line(), path,
                    error.message());
}

/// Without its quotes, or the comment that follows it.
std::string value_in(std::string_view text) {
    const size_t quoted_end = text.starts_with('"') ? text.find('"', 1) + 1 : 0;
    for (size_t place = quoted_end; place < text.size(); ++place) {
        const bool starts_word = place == quoted_end || text[place - 1] == ' ' || text[place - 1] == '\t';
        if (starts_word && (text[place] == '#' || text[place] == ';')) {
            text = jinja::strip(text.substr(0, place), jinja::Side::right, " \t");
        }
    }
    return std::string(quoted_end > 0 && quoted_end == text.size() ? text.substr(1, quoted_end - 2) : text);
}

Preset preset_of(const std::vector<const Section*>& sections, const ServeCommand& command) {
    bool loads_at_start = false;
    std::vector<std::pair<std::string, std::string>> settings;
    for (const Section* section : sections) {
        for (const auto& [key, entry] : *section) {
            const std::string value = value_in(entry.data());
            if (key == "load-on-startup") {
                const std::optional<bool> state = switch_state(value);
                loads_at_start = state ? *state : throw bad_input("{} is \"{}\"; expected true or false", key, value);
            } else if (key != "stop-timeout") {
                settings.emplace_back(key, value);
            }
        }
    }
    ServeCommand own = with_settings(command, settings);
    if (std::tie(own.access, own.host, own.port, own.several) !=
        std::tie(command.access, command.host, command.port, command.several)) {
        throw bad_input("it has a flag of the whole server, such as api-key or port; give that on the command line");
    }
    if (own.alias || own.run.trace_file || own.run.routes_file) {
        throw bad_input(
            "alias, trace and record-routes are for a server with one model; a section's name is its model's");
    }
    return {std::move(own), loads_at_start};
}

}  // namespace

std::map<std::string, Preset> read_presets(const ServeCommand& command) {
    const std::string& path = command.several.presets_file.value();
    const Section sections = sections_in(path);
    const Section none;
    const auto found = sections.find(std::string(preset_of_all));
    const Section& of_all = found == sections.not_found() ? none : found->second;
    std::map<std::string, Preset> presets;
    const auto add = [&](const std::string& name, const Section& own) {
        try {
            presets[name] = preset_of({&of_all, &own}, command);
        } catch (const Error& error) {
            throw bad_input("[{}] of {}: {}", name, path, error.what());
        }
    };
    add(std::string(preset_of_all), none);
    for (const auto& [name, section] : sections) {
        if (section.empty() && name != "version") {
            throw bad_input("{} has {} before its first section; put it under [*] to set it for all models", path,
                            name);
        }
        if (!section.empty() && name != preset_of_all) {
            add(name, section);
        }
    }
    return presets;
}

}  // namespace moe::program
