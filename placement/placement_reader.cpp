#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "placement/notation.h"
#include "placement/placement_file.h"

namespace moe {
namespace {

/// One key of the file, and its value.
class Entry {
public:
    Entry(std::string key, const toml::node& node, const std::string& file)
        : key_(std::move(key)), node_(&node), file_(&file) {}

    const std::string& key() const { return key_; }
    std::string origin() const { return fmt::format("{}:{}", *file_, node_->source().begin.line); }
    std::string name() const { return fmt::format("{}: {}", origin(), key_); }

    /// A value as the user might also have written it in quotes. An array becomes a list with commas.
    std::string text() const {
        std::vector<std::string> parts;
        for (const Entry& item : items()) {
            if (const auto* string = item.node_->as_string()) {
                parts.push_back(string->get());
            } else if (const auto* whole = item.node_->as_integer()) {
                parts.push_back(std::to_string(whole->get()));
            } else if (const auto* real = item.node_->as_floating_point()) {
                parts.push_back(fmt::format("{}", real->get()));
            } else {
                throw bad_input("{} must be a number or a string", name());
            }
        }
        return fmt::format("{}", fmt::join(parts, ","));
    }

    int integer(int least, int most) const {
        const std::string given = lower_case(text());
        const bool valid =
            !given.empty() && given.size() < 10 && given.find_first_not_of("0123456789") == std::string::npos;
        if (!valid || std::stoi(given) < least || std::stoi(given) > most) {
            throw bad_input("{} is \"{}\"; expected a whole number from {} to {}", name(), given, least, most);
        }
        return std::stoi(given);
    }

    std::optional<int> integer_or_auto(int least, int most) const {
        return lower_case(text()) == "auto" ? std::nullopt : std::optional(integer(least, most));
    }

    /// Empty for "all".
    std::vector<Interval> intervals() const {
        return lower_case(text()) == "all" ? std::vector<Interval>() : parse_intervals(name(), text());
    }

    /// An array's items, or else this alone.
    std::vector<Entry> items() const {
        if (!node_->is_array()) {
            return {*this};
        }
        std::vector<Entry> found;
        for (const toml::node& item : *node_->as_array()) {
            found.emplace_back(key_, item, *file_);
        }
        return found;
    }

    /// A table's entries, with their keys in lower case and `-` as `_`. With no `known` keys, any will do.
    std::vector<Entry> members(std::initializer_list<std::string_view> known = {}) const {
        if (!node_->is_table()) {
            throw bad_input("{} must be a table, under a heading in brackets", name());
        }
        std::vector<Entry> found;
        std::set<std::string> seen;
        for (const auto& [written, value] : *node_->as_table()) {
            std::string key = lower_case(written.str());
            std::ranges::replace(key, '-', '_');
            const Entry& member = found.emplace_back(key, value, *file_);
            if (known.size() > 0 && std::ranges::count(known, key) == 0) {
                throw bad_input("{}: unknown key \"{}\"; the keys of {} are {}", member.origin(), written.str(), key_,
                                fmt::join(known, ", "));
            }
            if (!seen.insert(key).second) {
                throw bad_input("{} is given twice, in different spellings", member.name());
            }
        }
        return found;
    }

private:
    std::string key_;
    const toml::node* node_;
    const std::string* file_;
};

/// Before all else, since a newer file may have keys that would look misspelt.
void check_version(const Entry& root, const std::string& name) {
    const std::vector<Entry> members = root.members();
    const auto version = std::ranges::find(members, "version", &Entry::key);
    if (version == members.end()) {
        throw bad_input("{}:1: the file must begin with: version = {}", name, placement_file_version);
    }
    if (const int found = version->integer(1, 999999); found > placement_file_version) {
        throw bad_input("{} is {}, and this release reads up to {}; update libmoe", version->name(), found,
                        placement_file_version);
    }
}

void read_gpus(const Entry& table, PlanOptions& options) {
    for (const Entry& gpu : table.members()) {
        if (gpu.key().empty() || gpu.key().find_first_not_of("0123456789") != std::string::npos) {
            throw bad_input("{} must stand under a card's number, such as [gpu.0]", gpu.name());
        }
        PlanOptions::Gpu& wish = options.gpus[parse_device(gpu.origin() + ": the card", "gpu." + gpu.key()).number];
        wish.origin = gpu.origin();
        for (const Entry& entry : gpu.members({"budget", "expert_cache"})) {
            const size_t size_bytes = parse_size_or_auto(entry.name(), entry.text());
            if (entry.key() == "expert_cache") {
                wish.expert_cache_bytes = size_bytes;
            } else if (size_bytes != PlanOptions::unlimited) {
                wish.budget_bytes = size_bytes;
            }
        }
    }
}

void read_shards(const Entry& entry, PlanOptions& options) {
    constexpr int max_device = 1023;
    options.split_mode = SplitMode::tensor;
    std::vector<int> devices;
    for (const Interval& interval : entry.intervals()) {
        for (int device = std::min(interval.first, max_device); device <= std::min(interval.last, max_device);
             ++device) {
            if (std::ranges::count(devices, device) > 0) {
                throw bad_input("{} names GPU {} twice", entry.name(), device);
            }
            devices.push_back(device);
        }
    }
    options.devices = devices.empty() ? std::nullopt : std::optional(devices);
}

void read_cpu(const Entry& table, PlanOptions& options) {
    constexpr int max_nodes = 1024;
    constexpr int max_threads = 1 << 16;
    for (const Entry& entry : table.members({"nodes", "threads_per_node", "threads"})) {
        if (entry.key() != "nodes") {
            (entry.key() == "threads" ? options.threads : options.threads_per_node) =
                entry.integer_or_auto(1, max_threads);
            continue;
        }
        options.cpu_origin = entry.origin();
        for (const Interval& interval : entry.intervals()) {
            for (int node = std::min(interval.first, max_nodes); node <= std::min(interval.last, max_nodes); ++node) {
                options.nodes.push_back(node);
            }
        }
    }
}

Rule::Part read_part(const Entry& entry) {
    const std::map<std::string, Rule::Part> parts = {{"all", Rule::Part::layer},
                                                     {"dense", Rule::Part::dense},
                                                     {"experts", Rule::Part::experts},
                                                     {"output", Rule::Part::output}};
    const auto found = parts.find(lower_case(entry.text()));
    if (found == parts.end()) {
        throw bad_input("{} is \"{}\"; expected dense, experts, all or output", entry.name(), entry.text());
    }
    return found->second;
}

Rule read_rule(const Entry& table) {
    Rule rule = {table.origin()};
    std::set<std::string> given;
    for (const Entry& entry : table.members({"layers", "part", "ids", "on"})) {
        given.insert(entry.key());
        if (entry.key() == "part") {
            rule.part = read_part(entry);
        } else if (entry.key() == "on") {
            rule.on = parse_device(entry.name(), entry.text());
            rule.origin = entry.origin();
        } else {
            (entry.key() == "ids" ? rule.ids : rule.layers) = entry.intervals();
            (entry.key() == "ids" ? rule.ids_origin : rule.layers_origin) = entry.origin();
        }
    }
    if (!given.contains("on")) {
        throw bad_input("{}: the rule needs a device, such as on = \"gpu.0\"", rule.origin);
    }
    if (given.contains("ids") && !given.contains("part")) {
        rule.part = Rule::Part::experts;
    }
    if (given.contains("ids") && rule.part != Rule::Part::experts) {
        throw bad_input("{}: ids are those of experts, so they need part = \"experts\"", rule.ids_origin);
    }
    if (given.contains("layers") && rule.part == Rule::Part::output) {
        throw bad_input("{}: the output head has no layers", rule.layers_origin);
    }
    return rule;
}

Rule read_preload(const Entry& table) {
    Rule rule = {table.origin()};
    for (const Entry& entry : table.members({"layers", "ids"})) {
        (entry.key() == "ids" ? rule.ids : rule.layers) = entry.intervals();
        (entry.key() == "ids" ? rule.ids_origin : rule.layers_origin) = entry.origin();
    }
    return rule;
}

toml::table parse_toml(std::string_view text, const std::string& name) {
    if (text.find('\0') != std::string_view::npos) {
        throw bad_input("{}:1: the file is not UTF-8 text; if it is UTF-16, save it again as UTF-8", name);
    }
    std::string lines(text);
    if (text.find('\n') == std::string_view::npos) {
        std::ranges::replace(lines, '\r', '\n');
    }
    // What is copied from a web page has no-break spaces.
    for (size_t place = 0; (place = lines.find("\u00a0", place)) != std::string::npos;) {
        lines.replace(place, 2, "  ");
    }
    try {
        return toml::parse(lines);
    } catch (const toml::parse_error& error) {
        const bool in_value = error.description().find("table") == std::string_view::npos;
        throw bad_input("{}:{}: {}{}", name, error.source().begin.line, error.description(),
                        in_value ? " (in TOML, words and sizes need quotes)" : "");
    }
}

}  // namespace

PlanOptions read_placement(std::string_view text, const std::string& name) {
    const toml::table document = parse_toml(text, name);
    const Entry root("a placement file", document, name);
    check_version(root, name);
    PlanOptions options;
    for (const Entry& entry : root.members({"version", "context", "sequences", "batch_tokens", "cache_type_k",
                                            "cache_type_v", "tensor_parallel", "gpu", "cpu", "place", "preload"})) {
        if (entry.key() == "context") {
            options.context = entry.integer_or_auto(0, max_context);
        } else if (entry.key() == "sequences") {
            options.sequences = entry.integer_or_auto(1, max_sequences);
        } else if (entry.key() == "batch_tokens") {
            options.batch_tokens = entry.integer_or_auto(1, max_batch_tokens);
        } else if (entry.key() == "cache_type_k" || entry.key() == "cache_type_v") {
            (entry.key() == "cache_type_k" ? options.key_type : options.value_type) =
                cache_type_named(entry.name(), lower_case(entry.text()));
        } else if (entry.key() == "tensor_parallel") {
            read_shards(entry, options);
        } else if (entry.key() == "preload") {
            std::ranges::transform(entry.items(), std::back_inserter(options.preloads), read_preload);
        } else if (entry.key() == "gpu") {
            read_gpus(entry, options);
        } else if (entry.key() == "cpu") {
            read_cpu(entry, options);
        } else if (entry.key() == "place") {
            std::ranges::transform(entry.items(), std::back_inserter(options.rules), read_rule);
        }
    }
    return options;
}

}  // namespace moe
