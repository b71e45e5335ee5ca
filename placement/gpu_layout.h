// Which layers and experts go to which GPU, once the GPUs are chosen. It goes by sizes alone.
#pragma once

#include "placement/demands.h"

namespace moe {

/// What a model takes with batches of one size.
struct Footprint {
    Limits limits;
    ModelSizes sizes;
};

/// What all the layouts of one model and context have in common.
struct LayoutTask {
    Plan empty;                        ///< with the smallest batch, the threads, and each memory's budget
    std::vector<Footprint> larger;     ///< the larger batches that it may have, ascending
    std::vector<Demand> demands;       ///< of each layer, and last of the output head
    std::vector<size_t> cache_limits;  ///< of each GPU, for the experts that no rule puts there
    bool is_frozen = false;            ///< the caches keep the experts that they start with
};

/// How the layers that no rule places are dealt to some GPUs.
struct LayerSplit {
    enum class Kind {
        by_room,   ///< in proportion to the GPUs' free memory
        packed,    ///< the last GPU takes as many as fit with their experts, then the one before; the first the rest
        by_share,  ///< in proportion to `shares`, as llama.cpp does
        by_speed,  ///< in proportion to `shares` too, but the output head, which a prompt hardly uses, counts for
                   ///< nothing
        tensor,    ///< every GPU takes a shard of every layer; the task has the sizes of one
    };

    Kind kind = Kind::by_room;
    std::vector<int> gpus;  ///< in the order of the layers
    std::vector<double> shares = {};
    int first_layer = 0;  ///< of those that the shares count
};

/// Each GPU gets its work buffers, then dense weights and state. Up to a quarter of what is left goes to a larger
/// batch, and the rest to experts. So a larger GPU has no less of any of them.
///
/// A GPU with room for all its experts takes them for good. The others get a cache, which leaves a copy of each in
/// RAM, and take experts for good only as far as RAM is short. A budget is exceeded only where nothing else would do.
Plan lay_out(const LayoutTask& task, const LayerSplit& split);

/// The same layout, with a longer context or a larger batch. It may overflow.
Plan resized(Plan plan, const Footprint& footprint);

}  // namespace moe
