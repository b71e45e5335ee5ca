#include "libmoe/api/held_layer.h"

#include "libmoe/api/boundary.h"
#include "libmoe/model/loader.h"
#include "placement/planner.h"
#include "placement/system_files.h"

namespace moe::api {
namespace {

static_assert(MOE_MAX_EXPERTS == max_experts && MOE_MAX_EXPERTS_USED == max_experts_used);

/// By `moe_activation`.
constexpr Activation activations[] = {Activation::silu, Activation::gelu, Activation::clamped_silu};
/// By `moe_role`.
constexpr const char* role_names[] = {"gate", "up", "down"};
constexpr moe_matrix moe_layer::*roles[] = {&moe_layer::gate, &moe_layer::up, &moe_layer::down};

/// How the matrices of one role lie in a caller's memory.
struct RowOrder {
    RowOrder(const ExpertLayout& layout, int which, size_t row_gap, size_t expert_gap)
        : role(which),
          type(std::array{layout.gate_type, layout.up_type, layout.down_type}[role]),
          rows(role == MOE_ROLE_DOWN ? layout.hidden : layout.width),
          row_size(row_bytes(type, role == MOE_ROLE_DOWN ? layout.width : layout.hidden)),
          row_stride(row_gap == 0 ? row_size : row_gap),
          expert_stride(expert_gap == 0 ? rows * row_stride : expert_gap) {}

    void check(int experts, size_t size_bytes) const {
        const auto wide = [](size_t value) { return static_cast<__uint128_t>(value); };
        if (row_stride < row_size || wide(expert_stride) < wide(row_stride) * (rows - 1) + row_size) {
            throw bad_input("{} has strides of {} and {} bytes, with which its {} rows of {} would overlap",
                            role_names[role], row_stride, expert_stride, rows, row_size);
        }
        if (wide(expert_stride) * (experts - 1) + wide(row_stride) * (rows - 1) + row_size > size_bytes) {
            throw bad_input("{} has {} bytes, too few for {} experts that lie {} bytes apart", role_names[role],
                            size_bytes, experts, expert_stride);
        }
    }

    /// Where a slice's part of the matrix starts.
    size_t offset(int expert, int slice) const {
        const int unit = slice * slice_units;
        return expert * expert_stride + (role == MOE_ROLE_DOWN ? row_bytes(type, unit) : unit * row_stride);
    }

    Matrix part_of(const ExpertSlice& slice) const { return std::array{slice.gate, slice.up, slice.down}[role]; }

    int role;
    WeightType type;
    int rows;
    size_t row_size;
    size_t row_stride;
    size_t expert_stride;
};

template <class Visit>
void for_each_slice(const HeldLayer& layer, cpu::Workers& workers, const Visit& visit) {
    const ExpertLayout& layout = layer.layout();
    workers.run(layer.experts * layout.slices(), 1, [&](cpu::Range items, const cpu::Worker&) {
        for (int item = items.begin; item < items.end; ++item) {
            const auto [expert, slice] = std::div(item, layout.slices());
            visit(expert, slice, layout.slice_at(layer.weights->slice(expert, slice), slice));
        }
    });
}

/// The system would hand the memory out, and then end the process as it is filled.
void require_ram(size_t size_bytes, const cpu::Workers& workers) {
    const SystemFiles files("/");
    const auto require = [](size_t needed_bytes, size_t free_bytes, const std::string& where) {
        if (needed_bytes > free_bytes) {
            throw NoFit(fmt::format("the experts need {} of RAM{}, and {} is free", format_bytes(needed_bytes), where,
                                    format_bytes(free_bytes)));
        }
    };
    require(size_bytes, files.limits().free_ram_bytes, "");
    for (const CpuNode& node : workers.nodes()) {
        if (node.bound) {
            require(size_bytes / workers.threads() * node.threads,
                    files.free_bytes_of_node(node.os_index).value_or(SIZE_MAX),
                    fmt::format(" on node {}", node.os_index));
        }
    }
}

HeldLayer empty_layer(int index, const ExpertLayout& layout, int experts, int used, cpu::Workers& workers) {
    return {in_range(index, 0, MOE_MAX_LAYERS - 1, "the layer's index"), experts, used,
            std::make_shared<HostExperts>(workers, layout, experts, std::span<const int>())};
}

void check_widths(int hidden, int width) {
    in_range(hidden, 1, MOE_MAX_WIDTH, "hidden");
    in_range(width, 1, MOE_MAX_WIDTH, "width");
}

ExpertLayout layout_of(const moe_layer& source) {
    check_widths(source.hidden, source.width);
    return {source.hidden,
            source.width,
            type_with_blocks(source.gate.type, source.hidden, "gate"),
            type_with_blocks(source.up.type, source.hidden, "up"),
            type_with_blocks(source.down.type, source.width, "down"),
            activations[in_range(source.activation, 0, std::size(activations) - 1, "the activation")],
            source.gate.bias != nullptr || source.up.bias != nullptr || source.down.bias != nullptr};
}

void copy_matrices(const moe_matrix& source, const RowOrder& order, const HeldLayer& layer, cpu::Workers& workers) {
    for_each_slice(layer, workers, [&](int expert, int slice, const ExpertSlice& target) {
        const Matrix part = order.part_of(target);
        pack(part.type, static_cast<const std::byte*>(source.data) + order.offset(expert, slice), order.row_stride,
             part.rows, part.columns, const_cast<std::byte*>(part.tiles));
        const float* bias = std::array{target.gate_bias, target.up_bias, target.down_bias}[order.role];
        if (bias != nullptr && source.bias != nullptr) {
            const int first = expert * order.rows + (order.role == MOE_ROLE_DOWN ? 0 : slice * slice_units);
            std::memcpy(const_cast<float*>(bias), source.bias + first, sizeof(float) * part.rows);
        }
    });
}

}  // namespace

HeldLayer copy_layer(const moe_layer& source, cpu::Workers& workers) {
    const int experts = in_range(source.experts, 1, max_experts, "experts");
    const int used = in_range(source.experts_used, 1, std::min(experts, max_experts_used), "experts_used");
    const ExpertLayout layout = layout_of(source);
    std::vector<RowOrder> orders;
    for (int role = 0; role < std::ssize(roles); ++role) {
        const moe_matrix& matrix = source.*roles[role];
        not_null(matrix.data, role_names[role]);
        orders.emplace_back(layout, role, matrix.row_stride, matrix.expert_stride).check(experts, matrix.size_bytes);
    }
    require_ram(experts * layout.expert_bytes(), workers);
    HeldLayer layer = empty_layer(source.index, layout, experts, used, workers);
    for (const RowOrder& order : orders) {
        copy_matrices(source.*roles[order.role], order, layer, workers);
    }
    return layer;
}

std::vector<HeldLayer> load_layers(const char* path, int layer, cpu::Workers& workers, const Progress& progress) {
    const GgufFile file(not_null(path, "the path"));
    const Description model = describe(file);
    in_range(layer, MOE_ALL_LAYERS, static_cast<int>(model.layers.size()) - 1, "the layer");
    std::vector<HeldLayer> layers;
    Loader loader;
    size_t size_bytes = 0;
    for (int index = 0; index < std::ssize(model.layers); ++index) {
        const std::optional<RoutedDescription>& routed = model.layers[index].routed;
        if (!routed || (layer != MOE_ALL_LAYERS && layer != index)) {
            continue;
        }
        const ExpertLayout layout = routed->layout();
        check_widths(layout.hidden, layout.width);
        size_bytes += routed->experts * layout.expert_bytes();
        require_ram(workers.binding_was_refused() ? routed->experts * layout.expert_bytes() : size_bytes, workers);
        layers.push_back(empty_layer(index, layout, routed->experts, routed->experts_used, workers));
        std::vector<std::byte*> slices(layout.slices());
        for (int expert = 0; expert < routed->experts; ++expert) {
            for (int slice = 0; slice < layout.slices(); ++slice) {
                slices[slice] = layers.back().weights->slice(expert, slice);
            }
            loader.add_expert(*routed, expert, nullptr, slices);
        }
    }
    if (layers.empty()) {
        throw bad_input("{} has no routed experts{}", path, layer < 0 ? "" : fmt::format(" in layer {}", layer));
    }
    loader.run(workers, size_bytes > SystemFiles("/").limits().free_ram_bytes / 2, progress);
    return layers;
}

moe_layer description_of(const HeldLayer& layer) {
    const ExpertLayout& layout = layer.layout();
    moe_layer result = {};
    result.index = layer.index;
    result.experts = layer.experts;
    result.experts_used = layer.experts_used;
    result.hidden = layout.hidden;
    result.width = layout.width;
    result.activation = static_cast<int32_t>(std::ranges::find(activations, layout.activation) - activations);
    for (int role = 0; role < std::ssize(roles); ++role) {
        const RowOrder order(layout, role, 0, 0);
        (result.*roles[role]).type = static_cast<int32_t>(order.type);
        (result.*roles[role]).size_bytes = layer.experts * order.expert_stride;
    }
    return result;
}

void read_back(const HeldLayer& layer, int role, std::span<std::byte> target, size_t expert_stride,
               cpu::Workers& workers) {
    const RowOrder order(layer.layout(), in_range(role, 0, std::size(roles) - 1, "the role"), 0, expert_stride);
    order.check(layer.experts, target.size());
    for_each_slice(layer, workers, [&](int expert, int slice, const ExpertSlice& source) {
        unpack(order.part_of(source), &target[order.offset(expert, slice)], order.row_stride);
    });
}

Workload workload_of(std::span<const HeldLayer> layers, int tokens) {
    Workload workload = {.tokens = tokens};
    for (const HeldLayer& layer : layers) {
        if (layer.experts > 0) {
            workload.experts = std::max(workload.experts, layer.experts);
            workload.experts_used = std::max(workload.experts_used, layer.experts_used);
            workload.expert_hidden = std::max(workload.expert_hidden, layer.layout().hidden);
            workload.expert_width = std::max(workload.expert_width, layer.layout().width);
        }
    }
    return workload;
}

}  // namespace moe::api
