#include "moe-run/flags/placement_flags.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/units.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

/// Nothing for "auto", which llama.cpp also writes as -1.
std::optional<int> parse_count(const std::string& flag, const std::string& text, int least, int most) {
    if (text == "auto" || text == "-1") {
        return std::nullopt;
    }
    return text == "all" ? most : parse_integer(flag, text, least, most);
}

/// Nothing for "auto".
std::optional<std::vector<int>> parse_devices(const std::string& list) {
    if (lower_case(list) == "auto") {
        return std::nullopt;
    }
    std::vector<int> devices;
    for (const std::string& name : lower_case(list) == "none" ? std::vector<std::string>() : split_list(list, ",/")) {
        const DeviceName device = parse_device("-dev", name);
        if (device.kind != DeviceName::Kind::gpu || std::ranges::count(devices, device.number) > 0) {
            throw bad_input("-dev is \"{}\"; expected none, or different cards such as CUDA0,CUDA1", list);
        }
        devices.push_back(device.number);
    }
    return devices;
}

/// llama.cpp takes a number of MiB for each GPU, and the largest leaves enough free on all.
size_t parse_reserve(const std::string& list) {
    int64_t mebibytes = 0;
    for (const std::string& item : split_list(list, ",/")) {
        mebibytes = std::max(mebibytes, parse_integer("--fit-target", item, 0, INT_MAX));
    }
    return mebibytes * mebibyte;
}

std::vector<double> parse_split(const std::string& list) {
    std::vector<double> shares;
    for (const std::string& share : split_list(list, ",/")) {
        shares.push_back(parse_real("-ts", share));
    }
    if (!std::ranges::all_of(shares, [](double share) { return share >= 0 && std::isfinite(share); })) {
        throw bad_input("-ts is \"{}\"; expected shares such as 3,1", list);
    }
    return std::ranges::max(shares) > 0 ? shares : std::vector<double>();
}

/// A comma within a pattern, as in `[0-9]{1,2}`, does not end it.
std::vector<std::string> split_overrides(const std::vector<std::string>& lists) {
    std::vector<std::string> overrides;
    for (const std::string& list : lists) {
        for (size_t start = 0; start < list.size();) {
            const size_t end = std::min(list.find_first_of(",;", list.find('=', start)), list.size());
            overrides.push_back(list.substr(start, end - start));
            start = end + 1;
        }
    }
    return overrides;
}

}  // namespace

PlacementFlags::PlacementFlags(Flags& flags, bool sweeps) : flags_(flags), sweeps_(sweeps) {
    flags.heading("Placement (docs/placement.md; what you leave out, the planner chooses)");
    add_list(
        "--placement", "FILE",
        [](const std::string& path) -> Change {
            return [path](PlacementOptions& each) { each.file = path == "auto" ? std::nullopt : std::optional(path); };
        },
        "a placement file, or auto; the flags below override it");
    add_context();
    add_limits();
    add_layers();
    add_gpus();
}

void PlacementFlags::add_list(const std::string& names, const std::string& type,
                              const std::function<Change(const std::string&)>& read, const std::string& help) {
    const auto set_all = [this, read](const std::vector<std::string>& values) {
        std::ranges::transform(values, std::back_inserter(axes_.emplace_back()), read);
    };
    const auto set_one = [set_all](const std::string& value) { set_all({value}); };
    sweeps_ ? flags_.sweep(names, type, set_all, help) : flags_.add(names, type, set_one, help);
}

void PlacementFlags::add_context() {
    PlanOptions& plan_options = base_.plan_options;
    flags_.integer("-c,--ctx-size", plan_options.context, 0, max_context,
                   "tokens of each sequence, where llama.cpp counts all together; 0 for the model's trained length");
    flags_.integer("--kv-unified-per-slot", plan_options.context, 0, max_context, "the same, and overrides -c");
    flags_.integer("-fitc,--fit-ctx", plan_options.least_context, 0, max_context, "the least that the planner chooses");
    const auto set_sequences = [this, &plan_options](const std::string& text) {
        plan_options.sequences = parse_count("-np", text, 1, max_sequences);
        const int sequences = plan_options.sequences.value_or(1);
        if (sequences > 1 && plan_options.context > sequences && !flags_.has("--kv-unified-per-slot")) {
            flags_.remark(fmt::format(
                "-c is for each sequence, so {} of them hold {} tokens; llama.cpp shares -c out, as -c {} would here",
                sequences, int64_t{*plan_options.context} * sequences, *plan_options.context / sequences));
        }
    };
    flags_.add("-np,--parallel", "N", set_sequences, "sequences that run at once, each with a context of -c [1]");
}

CacheType PlacementFlags::cache_type_for(const std::string& flag, const std::string& text) {
    // For the other types of llama.cpp and ik_llama.cpp: the next finer that we have, or else our finest.
    static const std::map<std::string, std::string> stand_ins = {{"f32", "f16"},    {"bf16", "f16"},  {"q8_kv", "q8_0"},
                                                                 {"q6_0", "q8_0"},  {"q5_0", "q5_1"}, {"q4_1", "q5_1"},
                                                                 {"iq4_nl", "q5_1"}};
    std::string name = lower_case(text);
    if (const auto found = stand_ins.find(name); found != stand_ins.end()) {
        name = found->second;
        flags_.remark(fmt::format("{} stands in for {} {}", name, flag, text));
    }
    return cache_type_named(flag, name);
}

void PlacementFlags::add_limits() {
    const auto threads = [](const std::string& text) -> Change {
        return [count = parse_count("-t", text, 1, INT_MAX)](PlacementOptions& each) {
            each.plan_options.threads = count;
        };
    };
    add_list("-t,--threads", "N", threads, "CPU threads [one for each physical core]");
    const auto batch = [](const std::string& text) -> Change {
        return [count = parse_count("-ub", text, 1, max_batch_tokens)](PlacementOptions& each) {
            each.plan_options.batch_tokens = count;
        };
    };
    add_list("-ub,--ubatch-size", "N", batch, "tokens that go through the layers together [512 to 8192]");
    flags_.integer("-b,--batch-size", base_.plan_options.batch_limit, 1, INT_MAX, "an upper limit on -ub");
    const auto cache_type = [this](const char* flag, std::optional<CacheType> PlanOptions::*setting) {
        return [=, this](const std::string& text) -> Change {
            return
                [=, type = cache_type_for(flag, text)](PlacementOptions& each) { each.plan_options.*setting = type; };
        };
    };
    add_list("-ctk,--cache-type-k", "TYPE", cache_type("-ctk", &PlanOptions::key_type),
             "keys in f16, q8_0, q5_1 or q4_0 [f16]");
    add_list("-ctv,--cache-type-v", "TYPE", cache_type("-ctv", &PlanOptions::value_type), "values likewise");
}

void PlacementFlags::add_layers() {
    const auto gpu_layers = [](const std::string& text) -> Change {
        return [count = parse_count("-ngl", text == "-2" ? "all" : text, 0, INT_MAX)](PlacementOptions& each) {
            each.layers.gpu_layers = count;
        };
    };
    add_list("-ngl,--gpu-layers,--n-gpu-layers", "N", gpu_layers,
             "whole layers on the GPUs, counting the output head; or all");
    const auto cpu_experts = [](const std::string& text) -> Change {
        return [count = parse_count("--n-cpu-moe", text, 0, INT_MAX)](PlacementOptions& each) {
            each.layers.cpu_expert_layers = count;
        };
    };
    add_list("-ncmoe,--n-cpu-moe", "N", cpu_experts, "keep the experts of just the first N layers on the CPU");
    flags_.on("-cmoe,--cpu-moe", all_experts_on_cpu_, "keep all routed experts on the CPU");
    flags_.repeatable("-ot,--override-tensor", "REGEX=DEVICE", overrides_, "place the parts whose tensors match");
}

void PlacementFlags::add_gpus() {
    PlanOptions& plan_options = base_.plan_options;
    const auto cache = [](const std::string& text) -> Change {
        return [size = parse_size_or_auto("--expert-cache", text)](PlacementOptions& each) {
            each.plan_options.expert_cache_bytes = size;
        };
    };
    add_list("--expert-cache", "SIZE", cache, "VRAM of each GPU for experts that no rule puts there; 0; or auto");
    flags_.text("--routes", "FILE", base_.routes_file, "recorded routes, for the cache's first experts and hit rate");
    flags_.on("--reproducible", plan_options.reproducible, "freeze the cache and the splits: one seed, one output");
    const auto set_cache_mib = [&plan_options](const std::string& text) {
        plan_options.expert_cache_bytes = parse_integer("--moe-cache-mib", text, 0, INT_MAX) * mebibyte;
    };
    flags_.add("--moe-cache-mib", "N", set_cache_mib, "--expert-cache in MiB");
    const auto set_reserve = [&plan_options](const std::string& list) {
        plan_options.gpu_reserve_bytes = parse_reserve(list);
    };
    flags_.add("-fitt,--fit-target,--fit-margin", "N", set_reserve, "MiB of VRAM to leave free [an eighth, up to 512]");
    flags_.add(
        "-dev,--device", "CUDA0,...",
        [&plan_options](const std::string& list) { plan_options.devices = parse_devices(list); },
        "the GPUs to use, or none");
    flags_.add(
        "-ts,--tensor-split", "X,...",
        [&plan_options](const std::string& list) { plan_options.split = parse_split(list); },
        "each GPU's share of the layers");
    flags_.integer("-mg,--main-gpu", plan_options.main_device, 0, INT_MAX, "the GPU to use where one is enough");
    const auto set_mode = [this, &plan_options](const std::string& mode) {
        const bool is_tensor = mode == "tensor" || mode == "row" || mode == "graph";
        if (!is_tensor && mode != "none" && mode != "layer" && mode != "auto") {
            throw bad_input("-sm is \"{}\"; expected auto, layer, tensor (also spelled row and graph) or none", mode);
        }
        one_gpu_ = mode == "none";
        plan_options.split_mode = is_tensor        ? SplitMode::tensor
                                  : mode == "auto" ? SplitMode::automatic
                                                   : SplitMode::layer;
    };
    flags_.add("-sm,--split-mode", "MODE", set_mode,
               "layer: whole layers on each GPU; tensor: a part of every layer; none: one GPU [auto]");
}

void PlacementFlags::add_drafts() {
    DraftFlags& drafts = base_.drafts.emplace();
    flags_.heading("Speculative decoding (docs/speculation.md)");
    const auto types = [this](const std::string& list) -> Change {
        DraftWishes wishes;
        if (list != "auto") {
            wishes.set_types("--spec-type", list, [&](std::string_view text) { flags_.remark(std::string(text)); });
        }
        return [=](PlacementOptions& each) {
            each.drafts->wishes = {each.drafts->wishes.max_tokens, wishes.looks_up, wishes.head, wishes.takes_file};
            each.drafts->types = list;
        };
    };
    add_list("--spec-type", "TYPE,...", types,
             "none, ngram-simple, draft-mtp or draft-simple [auto: lookup, and the file's MTP head where it pays]");
    flags_.text("-md,--model-draft,--spec-draft-model", "MODEL", drafts.model.path,
                "a smaller model with the same vocabulary, or the file of an MTP head");
    flags_.text("-hfd,-hfrd,--hf-repo-draft,--spec-draft-hf", "REPO[:QUANT]", drafts.model.hub_name,
                "such a model on Hugging Face");
    flags_.exclude("--hf-repo-draft", "-md");
    const auto set_most = [this, &most = drafts.wishes.max_tokens](const std::string& text) {
        const int64_t asked = parse_integer("--spec-draft-n-max", text, 0, INT_MAX);
        if (asked > most) {
            flags_.remark(fmt::format("a draft has at most {} tokens", most));
        }
        most = static_cast<int>(std::min<int64_t>(asked, most));
    };
    flags_.add("--spec-draft-n-max,--draft,--draft-n,--draft-max", "N", set_most,
               "the most tokens in a draft; it has only as many as pay [7]");
}

std::vector<PlacementOptions> PlacementFlags::combinations() const {
    std::vector<PlacementOptions> all = {base_};
    all[0].layers.overrides = split_overrides(overrides_);
    all[0].plan_options.reproducible |=
        parse_integer("-s", flags_.value_of("--seed").value_or("-1"), -1, INT64_MAX) >= 0;
    all[0].loose_command = flags_.command_without({"--placement", "-t", "--gpu-layers", "--n-cpu-moe", "--cpu-moe",
                                                   "--override-tensor", "--expert-cache", "--moe-cache-mib", "--device",
                                                   "--tensor-split", "--split-mode", "--main-gpu"});
    if (PlanOptions& plan_options = all[0].plan_options; one_gpu_ && !plan_options.devices) {
        plan_options.devices = {plan_options.main_device.value_or(0)};
        plan_options.split.clear();
    }
    for (const std::vector<Change>& axis : axes_) {
        std::vector<PlacementOptions> varied;
        for (const PlacementOptions& placement : all) {
            for (const Change& change : axis) {
                change(varied.emplace_back(placement));
            }
        }
        all = std::move(varied);
    }
    for (PlacementOptions& placement : all) {
        placement.layers.cpu_expert_layers = all_experts_on_cpu_ ? INT_MAX : placement.layers.cpu_expert_layers;
    }
    return all;
}

}  // namespace moe::program
