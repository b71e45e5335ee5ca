// Random weights in a backend's memory.
#pragma once

#include "core/accelerator.h"
#include "core/packing.h"
#include "tests/operations/expert_reference.h"

namespace moe::test {

struct DeviceMatrix {
    DeviceMatrix(Backend& backend, Random& random, WeightType type, int rows, int columns)
        : file_rows(random_weights(random, type, rows, columns, 0.1F)),
          tiles(backend, packed(type, rows, columns)),
          matrix{type, rows, columns, tiles.data()} {}

    std::vector<std::byte> packed(WeightType type, int rows, int columns) const {
        std::vector<std::byte> bytes(packed_bytes(type, rows, columns));
        pack(type, file_rows.data(), row_bytes(type, columns), rows, columns, bytes.data());
        return bytes;
    }

    std::vector<float> times(Backend& backend, ConstRows input) const {
        const auto output = poisoned(backend, input.count * matrix.rows);
        const Projection projection = {matrix, output.rows(matrix.rows)};
        backend.matmul(input, {&projection, 1});
        return output.read();
    }

    std::vector<std::byte> file_rows;
    OnBackend<std::byte> tiles;
    Matrix matrix;
};

/// A layer whose experts are all resident.
struct DeviceExperts {
    DeviceExperts(Backend& backend, Random& random, const ExpertLayout& layout, int count)
        : reference(random, layout, count),
          storage(backend, packed()),
          host_table(starts()),
          table(backend, host_table) {}

    ResidentExperts resident() const { return {reference.layout, table.data(), host_table}; }

    std::vector<float> run(Backend& backend, ConstRows input, RowsOf<const Route> routes) const {
        const auto output = poisoned(backend, input.count * input.width);
        backend.run_experts(resident(), input, routes, output.rows(input.width));
        return output.read();
    }

    /// The same by way of `add_experts`.
    std::vector<float> add(Backend& backend, ConstRows input, std::span<const Route> host_routes) const {
        std::vector<std::vector<RoutedToken>> visitors(reference.count);
        for (size_t index = 0; index < host_routes.size(); ++index) {
            const auto token = static_cast<int>(index / (host_routes.size() / input.count));
            visitors[host_routes[index].expert].push_back({token, host_routes[index].weight});
        }
        std::vector<VisitedExpert> visited;
        for (int expert = 0; expert < reference.count; ++expert) {
            if (!visitors[expert].empty()) {
                visited.push_back({host_table[expert], visitors[expert]});
            }
        }
        std::ranges::sort(visited, std::greater(), [](const VisitedExpert& each) { return each.visitors.size(); });
        const auto output = poisoned(backend, input.count * input.width);
        backend.accelerator()->open_experts(reference.layout, input, output.rows(input.width));
        backend.accelerator()->add_experts(std::span(visited).first(1));
        backend.accelerator()->add_experts(std::span(visited).subspan(1));
        return output.read();
    }

    std::vector<std::byte> packed() const {
        std::vector<std::byte> bytes;
        for (int expert = 0; expert < reference.count; ++expert) {
            const std::vector<std::byte> one = packed_expert(reference, expert);
            bytes.insert(bytes.end(), one.begin(), one.end());
        }
        return bytes;
    }

    std::vector<const std::byte*> starts() const {
        std::vector<const std::byte*> result(reference.count);
        for (size_t expert = 0; expert < result.size(); ++expert) {
            result[expert] = storage.data() + expert * reference.layout.expert_bytes();
        }
        return result;
    }

    ReferenceExperts reference;
    OnBackend<std::byte> storage;
    std::vector<const std::byte*> host_table;
    OnBackend<const std::byte*> table;
};

}  // namespace moe::test
