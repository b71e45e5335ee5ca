// What the user has fixed, by a placement file or by flags. The planner chooses the rest.
#pragma once

#include <climits>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/cache_type.h"

namespace moe {

constexpr int max_context = 1 << 24;
constexpr int max_batch_tokens = 1 << 15;
constexpr int max_sequences = 1024;

/// Numbers from `first` to `last`.
struct Interval {
    int first = 0;
    int last = 0;
};

/// A device as the user names it: the CPU, a GPU by CUDA's number, or whichever GPU suits.
struct DeviceName {
    enum class Kind { cpu, gpu, any_gpu };

    Kind kind = Kind::cpu;
    int number = 0;
};

struct Rule {
    enum class Part {
        layer,  ///< the dense part, and the experts with it
        dense,
        experts,
        output,
    };

    std::string origin;  ///< such as "mine.toml:12" or "-ngl 14"
    Part part = Part::layer;
    DeviceName on = {};
    std::vector<Interval> layers = {};  ///< empty for all
    std::vector<Interval> ids = {};     ///< of experts; empty for all
    std::string layers_origin = origin;
    std::string ids_origin = origin;
    bool is_implied = false;  ///< by a flag, so that it is no mistake if other rules leave it nothing
};

/// How several GPUs share a model: each takes whole layers, or a part of every layer.
enum class SplitMode { automatic, layer, tensor };

/// How tokens are drafted for speculative decoding.
struct DraftOptions {
    int max_tokens = 0;          ///< of one draft; 0 for no drafts
    bool looks_up = true;        ///< in the text so far
    bool needs_drafter = false;  ///< Otherwise the model's drafter is taken only where it repays its memory.
};

struct PlanOptions {
    static constexpr size_t unlimited = SIZE_MAX;

    struct Gpu {
        std::string origin;
        std::optional<size_t> budget_bytes = {};
        size_t expert_cache_bytes = unlimited;  ///< for the experts that no rule puts there
    };

    std::optional<int> context;  ///< 0 for all that the model was trained on
    int least_context = 0;       ///< for when the planner chooses
    std::optional<int> sequences;
    std::optional<int> batch_tokens;
    int batch_limit = max_batch_tokens;
    std::optional<CacheType> key_type, value_type;
    bool reproducible = false;  ///< the caches keep the experts that they start with
    DraftOptions drafts;

    std::vector<Rule> rules;     ///< the first that matches wins
    std::vector<Rule> preloads;  ///< their layers and ids name experts for the caches to start with

    std::map<int, Gpu> gpus;                   ///< by CUDA's number
    std::optional<size_t> expert_cache_bytes;  ///< for every GPU, whatever `gpus` says
    /// VRAM left alone for what the driver and cuBLAS allocate late. By default an eighth, up to 512 MiB.
    std::optional<size_t> gpu_reserve_bytes;
    std::optional<std::vector<int>> devices;  ///< the GPUs that the planner may use, in the order of the layers
    std::vector<double> split;                ///< the share of the layers for each of those
    int first_split_layer = 0;                ///< of those that the shares count, which end with the output head
    SplitMode split_mode = SplitMode::automatic;
    std::optional<int> main_device;  ///< preferred, where one GPU is enough

    std::string cpu_origin;
    std::vector<int> nodes;  ///< by the system's number; empty for all
    std::optional<int> threads_per_node;
    std::optional<int> threads;

    /// These options, less all that only restricts where things go.
    PlanOptions unconstrained() const {
        PlanOptions loose;
        loose.context = context;
        loose.least_context = least_context;
        loose.sequences = sequences;
        loose.batch_tokens = batch_tokens;
        loose.batch_limit = batch_limit;
        loose.key_type = key_type;
        loose.value_type = value_type;
        loose.reproducible = reproducible;
        loose.drafts = drafts;
        loose.preloads = preloads;
        loose.gpu_reserve_bytes = gpu_reserve_bytes;
        return loose;
    }
};

}  // namespace moe
