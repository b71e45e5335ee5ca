#pragma once

#include <array>
#include <vector>

#include "core/accelerator.h"

namespace moe {

/// A batch's routes, sorted by expert.
class Visits {
public:
    explicit Visits(size_t most) { visitors_.reserve(most); }

    void sort(RowsOf<const Route> routes);

    int count(int expert) const { return starts_[expert + 1] - starts_[expert]; }
    std::span<const Visitor> of(int expert) const {
        return std::span(visitors_).subspan(starts_[expert], count(expert));
    }

private:
    std::array<int, max_experts + 1> starts_{};
    std::vector<Visitor> visitors_;
};

}  // namespace moe
