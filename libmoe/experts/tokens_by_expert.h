#pragma once

#include <array>
#include <vector>

#include "core/accelerator.h"

namespace moe {

/// A batch's routes, sorted by expert.
class TokensByExpert {
public:
    explicit TokensByExpert(size_t most) { visitors_.reserve(most); }

    void sort(RowsOf<const Route> routes);

    int count(int expert) const { return starts_[expert + 1] - starts_[expert]; }
    std::span<const RoutedToken> of(int expert) const {
        return std::span(visitors_).subspan(starts_[expert], count(expert));
    }

private:
    std::array<int, max_experts + 1> starts_{};
    std::vector<RoutedToken> visitors_;
};

}  // namespace moe
