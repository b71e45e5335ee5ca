#include "libmoe/api/planning.h"

#include "core/file.h"
#include "libmoe/api/boundary.h"
#include "libmoe/hardware/gpus.h"
#include "placement/notation.h"
#include "placement/placement_file.h"

namespace moe::api {
namespace {

void add_described_gpus(Machine& machine, std::string_view list) {
    machine.why_no_gpu = "the machine is described without one";
    for (const std::string& item : list.empty() ? std::vector<std::string>() : split_list(list)) {
        const bool is_size = lower_case(item).ends_with('b');
        Machine::Gpu gpu = is_size ? unnamed_gpu() : gpu_named(item);
        gpu.free_bytes = is_size ? free_of_gpu(parse_size("gpus", item)) : gpu.free_bytes;
        gpu.device = static_cast<int>(machine.gpus.size());
        machine.gpus.push_back(gpu);
    }
}

}  // namespace

PlanOptions options_in_file(const char* path) {
    return path == nullptr ? PlanOptions() : read_placement(File(path).read_all(64 * mebibyte), path);
}

Machine machine_for(const moe_machine& described, const moe_wishes& wishes) {
    Machine machine = described.topology != nullptr ? machine_of_topology(described.topology) : this_machine();
    if (wishes.cpu_only != 0) {
        machine.why_no_gpu = "cpu_only is set";
    } else if (described.topology == nullptr && described.gpus == nullptr) {
        add_real_gpus(machine);
    } else {
        add_described_gpus(machine, described.gpus != nullptr ? described.gpus : "");
    }
    return machine;
}

PlanOptions options_for(const moe_wishes& wishes, const Machine& machine) {
    const auto count = [](int value, int most, std::string_view name) {
        return in_range(value, 0, most, name) > 0 ? std::optional(value) : std::nullopt;
    };
    const auto cache_type = [](const char* type, std::string_view name) {
        return type != nullptr ? std::optional(cache_type_named(name, lower_case(type))) : std::nullopt;
    };
    PlanOptions options;
    options.context = count(wishes.context, max_context, "context");
    options.sequences = count(wishes.sequences, max_sequences, "sequences");
    options.batch_tokens = count(wishes.batch_tokens, max_batch_tokens, "batch_tokens");
    options.threads = count(wishes.threads, INT_MAX, "threads");
    options.key_type = cache_type(wishes.key_type, "key_type");
    options.value_type = cache_type(wishes.value_type, "value_type");
    options.reproducible = wishes.reproducible != 0;
    options = with_placement_file(options, options_in_file(wishes.placement_file));
    for (const Machine::Gpu& gpu : machine.gpus) {
        if (wishes.vram_bytes > 0) {
            PlanOptions::Gpu& limit = options.gpus[gpu.device];
            limit.origin = "vram_bytes";
            limit.budget_bytes = wishes.vram_bytes == MOE_ALL_VRAM ? std::nullopt : std::optional(wishes.vram_bytes);
        }
    }
    return options;
}

void use_drafts(PlanInputs& inputs, const GgufFile& file, const moe_wishes& wishes,
                const std::function<GgufFile(const char*)>& open, const Warn& warn) {
    in_range(wishes.reserved, 0, 0, "reserved");
    DraftWishes drafts;
    if (in_range(wishes.draft_tokens, 0, drafts.max_tokens, "draft_tokens") > 0) {
        drafts.max_tokens = wishes.draft_tokens;
    }
    if (wishes.spec_type != nullptr) {
        drafts.set_types("spec_type", wishes.spec_type, warn);
    }
    const bool has_file = wishes.draft_model != nullptr && drafts.takes_file;
    inputs.use_drafts(file, drafts, has_file ? std::make_shared<const GgufFile>(open(wishes.draft_model)) : nullptr,
                      warn);
}

moe_plan described_plan(Plan plan, const Machine& machine) {
    std::string text = write_placement(plan, machine, "Made by libmoe's planner");
    return {machine, std::move(plan), std::move(text)};
}

}  // namespace moe::api
