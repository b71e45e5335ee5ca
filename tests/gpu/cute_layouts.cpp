#include "tests/gpu/cute_layouts.h"

// clang-format off
#include <cute/tensor.hpp>
#include <cute/atom/copy_atom.hpp>
#include <cute/atom/mma_atom.hpp>
// clang-format on

namespace moe::test {
namespace {

/// Every `step`th value of a layout over (lane, value).
template <class Layout>
LanePlaces places_in(Layout layout, int step = 1) {
    LanePlaces places;
    for (int lane = 0; lane < std::ssize(places); ++lane) {
        for (int value = 0; value < cute::size<1>(layout); value += step) {
            places[lane].push_back(layout(lane, value) / step);
        }
    }
    return places;
}

template <class Instruction>
ProductLayouts product_layouts() {
    using Traits = cute::MMA_Traits<Instruction>;
    return {places_in(typename Traits::ALayout()), places_in(typename Traits::BLayout()),
            places_in(typename Traits::CLayout())};
}

template <class Instruction>
LanePlaces matrix_sources() {
    using Traits = cute::Copy_Traits<Instruction>;
    constexpr int half_bits = 16;
    std::array<int, 256> source_of = {};
    for (int source = 0; const std::vector<int>& row : places_in(typename Traits::SrcLayout(), half_bits)) {
        for (const int place : row) {
            source_of.at(place) = source++;
        }
    }
    LanePlaces places = places_in(typename Traits::DstLayout(), half_bits);
    for (std::vector<int>& own : places) {
        for (int& place : own) {
            place = source_of.at(place);
        }
    }
    return places;
}

}  // namespace

ProductLayouts layouts_of(Product product) {
    const std::array all = {
        product_layouts<cute::SM80_16x8x16_F32F16F16F32_TN>(), product_layouts<cute::SM80_16x8x16_F32BF16BF16F32_TN>(),
        product_layouts<cute::SM80_16x8x16_S32S8S8S32_TN>(), product_layouts<cute::SM80_16x8x32_S32S8S8S32_TN>()};
    return all.at(static_cast<size_t>(product));
}

LanePlaces sources_of_matrices(bool is_transposed) {
    return is_transposed ? matrix_sources<cute::SM75_U16x8_LDSM_T>() : matrix_sources<cute::SM75_U32x4_LDSM_N>();
}

}  // namespace moe::test
