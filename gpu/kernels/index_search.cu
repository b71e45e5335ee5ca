// The search of an index: one kernel scores the rows, and another picks the best.
#include "gpu/kernels/fragments.cuh"

namespace moe::gpu {
namespace {

constexpr int score_warps = 4;
constexpr int score_threads = score_warps * warp_lanes;
/// Of eight halves, which are loaded together.
constexpr int key_chunks = max_index_width / 8;

/// The rows that a thread block scores. blockIdx.x is the token, and y the stretch.
struct ScoredRows {
    MOE_DEVICE explicit ScoredRows(const IndexScores& job)
        : search(job.search),
          token(grid_row()),
          slot(job.slots[search.first_row + token]),
          begin(static_cast<int>(blockIdx.y) * job.stretch),
          end(min(begin + job.stretch, search.candidates(slot.position))) {}

    /// A row past the end repeats the last one.
    MOE_DEVICE uint4 key_chunk(int row, int chunk) const {
        const std::byte* key = search.keys.data + search.keys.offset(slot.sequence, 0, min(row, end - 1));
        return 8 * chunk < search.keys.width ? reinterpret_cast<const uint4*>(key)[chunk] : uint4{};
    }
    MOE_DEVICE float query(int head, int column) const {
        const int width = search.keys.width;
        return head < search.heads() && column < width ? search.queries[token][head * width + column] : 0;
    }

    const IndexSearch& search;
    int token;
    TokenSlot slot;
    int begin;
    int end;
};

/// A thread keeps a key in its registers, and meets the queries in shared memory.
__global__ void __launch_bounds__(score_threads, 2) plain_scores_kernel(IndexScores job) {
    __shared__ alignas(16) float queries[max_index_heads][max_index_width];
    const ScoredRows rows(job);
    if (rows.begin >= rows.end) {
        return;
    }
    static_assert(score_threads == max_index_width);
    for (int head = 0; head < job.search.heads(); ++head) {
        queries[head][thread_number()] = rows.query(head, thread_number());
    }
    __syncthreads();
    for (int row = rows.begin + thread_number(); row < rows.end; row += score_threads) {
        float2 key[max_index_width / 2];
#pragma unroll
        for (int chunk = 0; chunk < key_chunks; ++chunk) {
            const uint4 halves = rows.key_chunk(row, chunk);
            const uint32_t words[] = {halves.x, halves.y, halves.z, halves.w};
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                key[4 * chunk + index] = __half22float2(pair_in(words[index]));
            }
        }
        float score = 0;
#pragma unroll 1
        for (int head = 0; head < job.search.heads(); ++head) {
            float2 dots = {};
#pragma unroll
            for (int pair = 0; pair < max_index_width / 2; ++pair) {
                dots.x += key[pair].x * queries[head][2 * pair];
                dots.y += key[pair].y * queries[head][2 * pair + 1];
            }
            score += job.search.weight(rows.token, head) * fmaxf(dots.x + dots.y, 0);
        }
        job.scores[rows.token][row] = score;
    }
}

/// A warp multiplies 16 keys by eight heads at a time. Lane t has chunks t, t + 4 and so on of both, each of which a
/// product takes for two steps.
__global__ void __launch_bounds__(score_threads, 4) tensor_scores_kernel(IndexScores job) {
    constexpr int lane_chunks = key_chunks / 4;
    __shared__ uint4 queries[max_index_heads / 8][lane_chunks][warp_lanes];
    __shared__ float weights[max_index_heads];
    const ScoredRows rows(job);
    if (!has_tensor_cores || rows.begin >= rows.end) {
        return;
    }
    static_assert(lane_chunks == score_warps);
    const int tiles = divide_up(job.search.heads(), 8);
    for (int tile = 0; tile < tiles; ++tile) {
        const auto pair_at = [&](int index) {
            const int column = 8 * (4 * static_cast<int>(threadIdx.y) + lane_t()) + index;
            return pack_halves(rows.query(8 * tile + lane_g(), column), rows.query(8 * tile + lane_g(), column + 1));
        };
        queries[tile][threadIdx.y][threadIdx.x] = {pair_at(0), pair_at(2), pair_at(4), pair_at(6)};
    }
    if (thread_number() < max_index_heads) {
        weights[thread_number()] = job.search.weight(rows.token, thread_number());
    }
    __syncthreads();
#pragma unroll 1
    for (int first = rows.begin + 16 * threadIdx.y; first < rows.end; first += 16 * score_warps) {
        Operand keys[lane_chunks][2];
#pragma unroll
        for (int chunk = 0; chunk < lane_chunks; ++chunk) {
            const uint4 upper = rows.key_chunk(first + lane_g(), 4 * chunk + lane_t());
            const uint4 lower = rows.key_chunk(first + lane_g() + 8, 4 * chunk + lane_t());
            keys[chunk][0] = {{upper.x, lower.x, upper.y, lower.y}};
            keys[chunk][1] = {{upper.z, lower.z, upper.w, lower.w}};
        }
        float sums[2] = {};  // of rows g and g + 8
        for (int tile = 0; tile < tiles; ++tile) {
            float dots[4] = {};
#pragma unroll
            for (int chunk = 0; chunk < lane_chunks; ++chunk) {
                const uint4 query = queries[tile][chunk][threadIdx.x];
                multiply_tiles(dots, keys[chunk][0].words, {query.x, query.y});
                multiply_tiles(dots, keys[chunk][1].words, {query.z, query.w});
            }
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                sums[index / 2] += weights[8 * tile + 2 * lane_t() + index % 2] * fmaxf(dots[index], 0);
            }
        }
        const float scores[] = {reduce_lanes<4>(sums[0], Sum{}), reduce_lanes<4>(sums[1], Sum{})};
        if (const int row = first + lane_g() + 8 * lane_t(); lane_t() < 2 && row < rows.end) {
            job.scores[rows.token][row] = lane_t() == 0 ? scores[0] : scores[1];
        }
    }
}

constexpr int pick_threads = 512;

/// Rows of a higher order are all picked, and the first `ties` of those that have this one.
struct Threshold {
    uint32_t order;
    int ties;
};

/// A byte at a time from the top. The whole block calls this.
MOE_DEVICE Threshold threshold_for(const float* scores, int count, int picks) {
    constexpr int digits = 256;
    __shared__ uint32_t all_counts[4 * digits];
    for (int index = threadIdx.x; index < 4 * digits; index += pick_threads) {
        all_counts[index] = 0;
    }
    __syncthreads();
    Threshold threshold = {0, picks};
#pragma unroll 1
    for (int byte = 3; byte >= 0; --byte) {
        uint32_t* counts = all_counts + byte * digits;
        for (int row = threadIdx.x; row < count; row += pick_threads) {
            if (const uint32_t rest = (order_of_score(scores[row]) ^ threshold.order) >> 8 * byte; rest < digits) {
                atomicAdd(counts + rest, 1U);
            }
        }
        __syncthreads();
        uint32_t digit = digits - 1;
        for (; static_cast<int>(counts[digit]) < threshold.ties; --digit) {
            threshold.ties -= static_cast<int>(counts[digit]);
        }
        threshold.order |= digit << 8 * byte;
    }
    return threshold;
}

/// A block for each token. A thread takes neighbouring rows, and writes its picks after those of the threads before it.
__global__ void __launch_bounds__(pick_threads) pick_rows_kernel(IndexScores job) {
    __shared__ int2 of_thread[pick_threads];
    const int token = grid_row();
    const int count = job.search.candidates(job.slots[job.search.first_row + token].position);
    if (count == 0) {
        return;
    }
    const float* scores = job.scores[token];
    const Threshold threshold = threshold_for(scores, count, job.search.picks.width);
    const int begin = static_cast<int>(threadIdx.x) * divide_up(count, pick_threads);
    const int end = min(begin + divide_up(count, pick_threads), count);
    int higher = 0;
    int ties = 0;
    for (int row = begin; row < end; ++row) {
        higher += order_of_score(scores[row]) > threshold.order ? 1 : 0;
        ties += order_of_score(scores[row]) == threshold.order ? 1 : 0;
    }
    of_thread[threadIdx.x] = {higher, ties};
    __syncthreads();
    higher = ties = 0;
    for (unsigned earlier = 0; begin < end && earlier < threadIdx.x; ++earlier) {
        higher += of_thread[earlier].x;
        ties += of_thread[earlier].y;
    }
    int32_t* next = job.search.picks[token] + higher + min(ties, threshold.ties);
    for (int row = begin; row < end; ++row) {
        const uint32_t order = order_of_score(scores[row]);
        if (order > threshold.order || (order == threshold.order && ties++ < threshold.ties)) {
            *next++ = row;
        }
    }
}

}  // namespace

void score_and_pick(const Stream& stream, const IndexScores& job, bool on_tensor_cores) {
    const Grid grid = {dim3(job.scores.count, divide_up(job.scores.width, job.stretch)), dim3(warp_lanes, score_warps)};
    launch(stream, "scores_kernel", on_tensor_cores ? tensor_scores_kernel : plain_scores_kernel, grid, job);
    launch(stream, "pick_rows_kernel", pick_rows_kernel, {dim3(job.scores.count), dim3(pick_threads)}, job);
}

}  // namespace moe::gpu
