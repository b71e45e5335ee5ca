// Rounds inputs to integers, a block at a time.
#include "cpu/kernels/avx2/lanes.h"

namespace moe::cpu::MOE_ISA {
namespace {

/// Compared as integers, a NaN is the largest. It has no code, so it must spoil the scale instead.
template <int Count>
MOE_INLINE float peak_of(const float* values) {
    const auto size = [&](int index) { return load_bytes(values + index) & _mm256_set1_epi32(INT32_MAX); };
    __m256i eight = size(0);
    MOE_UNROLL
    for (int index = 8; index < Count; index += 8) {
        eight = _mm256_max_epi32(eight, size(index));
    }
    const __m128i four = _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    const __m128i two = _mm_max_epi32(four, _mm_srli_si128(four, 8));
    return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(two, _mm_srli_si128(two, 4))));
}

/// Packing works within each half of a register, which leaves the quads out of order. These put them back.
MOE_INLINE void store_codes(int8_t* codes, const __m256i (&eights)[4]) {
    const __m256i quads =
        _mm256_packs_epi16(_mm256_packs_epi32(eights[0], eights[1]), _mm256_packs_epi32(eights[2], eights[3]));
    store_bytes(codes, _mm256_permutevar8x32_epi32(quads, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

MOE_INLINE void store_codes(int16_t* codes, const __m256i (&eights)[4]) {
    constexpr int swap_middle = _MM_SHUFFLE(3, 1, 2, 0);
    MOE_UNROLL
    for (int part = 0; part < 4; part += 2) {
        const __m256i quads = _mm256_packs_epi32(_mm256_shuffle_epi32(eights[part], swap_middle),
                                                 _mm256_shuffle_epi32(eights[part + 1], swap_middle));
        store_bytes(codes + 8 * part, _mm256_permute4x64_epi64(quads, swap_middle));
    }
}

/// Fills in a block's codes and scale.
template <class Block>
MOE_INLINE void round_codes(const float* values, Block& block) {
    const float peak = peak_of<Block::values>(values);
    const __m256 factor = _mm256_set1_ps(peak > smallest_peak ? Block::peak_code / peak : 0);
    const auto eight = [&](int index) { return _mm256_cvtps_epi32(_mm256_loadu_ps(values + index) * factor); };
    for (int index = 0; index < Block::values; index += 32) {
        store_codes(&block.code(index), {eight(index), eight(index + 8), eight(index + 16), eight(index + 24)});
    }
    block.scale = peak / Block::peak_code;
}

void add_sums(WideBlock& block) {
    for (int group = 0; group < 8; ++group) {
        __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), load_bytes(&block.code(32 * group)));
        pairs = _mm256_add_epi16(pairs, _mm256_srli_si256(pairs, 8));
        pairs = _mm256_add_epi16(pairs, _mm256_srli_si256(pairs, 4));
        const __m128i four = _mm_unpacklo_epi32(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
        _mm_storel_epi64(reinterpret_cast<__m128i*>(block.quarters[group / 2].offsets[group % 2 * 2]),
                         _mm_mullo_epi16(four, _mm_set1_epi16(-32)));
        const __m128i two = _mm_madd_epi16(four, _mm_set1_epi16(1));
        const auto first = static_cast<int16_t>(_mm_cvtsi128_si32(two));
        const auto second = static_cast<int16_t>(_mm_extract_epi32(two, 1));
        block.group_sums[group / 4 * 2 + group % 2][group / 2 % 2] = static_cast<int16_t>(first + second);
        block.small_group_sums[group / 2 * 2][group % 2] = first;
        block.small_group_sums[group / 2 * 2 + 1][group % 2] = second;
    }
}

void add_sums(ByteBlock& block) {
    const __m256 pairs = _mm256_castsi256_ps(_mm256_maddubs_epi16(_mm256_set1_epi8(1), load_bytes(block.codes)));
    const __m128 front = _mm256_castps256_ps128(pairs);
    const __m128 back = _mm256_extractf128_ps(pairs, 1);
    const __m128i octets = _mm_add_epi16(_mm_castps_si128(_mm_shuffle_ps(front, back, _MM_SHUFFLE(2, 0, 2, 0))),
                                         _mm_castps_si128(_mm_shuffle_ps(front, back, _MM_SHUFFLE(3, 1, 3, 1))));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(block.offsets), _mm_mullo_epi16(octets, _mm_set1_epi16(-64)));
    const __m128 sums = _mm_cvtepi32_ps(_mm_madd_epi16(octets, _mm_set1_epi16(1)));
    block.half_sums[0] = block.scale * (sums[0] + sums[1]);
    block.half_sums[1] = block.scale * (sums[2] + sums[3]);
    block.sum = block.half_sums[0] + block.half_sums[1];
}

template <class Block>
void round_blocks(const float* values, int count, std::byte* blocks) {
    for (int index = 0; index < count / Block::values; ++index) {
        Block& block = reinterpret_cast<Block*>(blocks)[index];
        round_codes(values + index * Block::values, block);
        if constexpr (!std::is_same_v<Block, NarrowBlock>) {
            add_sums(block);
        }
    }
}

}  // namespace

void round_input(InputForm form, const float* values, int count, std::byte* blocks) {
    if (form == InputForm::wide_blocks) {
        round_blocks<WideBlock>(values, count, blocks);
    } else if (form == InputForm::byte_blocks) {
        round_blocks<ByteBlock>(values, count, blocks);
    } else {
        round_blocks<NarrowBlock>(values, count, blocks);
    }
}

}  // namespace moe::cpu::MOE_ISA
