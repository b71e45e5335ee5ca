// The launches and traffic here mirror those of `gpu/`.
#include "bench/schedule/simulated_gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "core/error.h"
#include "cpu/memory.h"
#include "gpu/operands.h"
#include "placement/device_costs.h"

namespace moe::schedule {
namespace {

using costs::plain_kernel_cost;

/// Of rounded activations, against floats.
constexpr double rounded_share = sizeof(gpu::RoundedSpan) / (4.0 * gpu::span_columns);

/// A product on the tensor cores takes as long as one of so many tokens.
double padded_tokens(int tokens) {
    return round_up(tokens, 16);
}

double bytes_of(ConstRows rows) {
    return static_cast<double>(sizeof(float)) * rows.count * rows.width;
}

double bytes_of(const Matrix& matrix) {
    return static_cast<double>(packed_bytes(matrix.type, matrix.rows, matrix.columns));
}

}  // namespace

SimulatedGpu::SimulatedGpu(Host& host, const GpuRates& rates, const Workload& workload, double skew)
    : host_(host),
      rates_(rates),
      skew_(skew),
      work_(host, rates.link),
      uploads_(host, 2 / (1 / rates.link + 1 / rates.far_link)),
      wave_visits_(gpu::wave_visits(workload)) {}

/// Addresses with no memory behind them.
Buffer SimulatedGpu::allocate(size_t size_bytes) {
    void* start = mmap(nullptr, size_bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        throw failure("there are no addresses left for the simulated GPU");
    }
    allocated_bytes_ += size_bytes;
    return {static_cast<std::byte*>(start), [=](std::byte*) { munmap(start, size_bytes + 1); }};
}

Buffer SimulatedGpu::allocate_pinned(size_t size_bytes) {
    Buffer memory = cpu::map_memory(size_bytes);
    host_.pinned.emplace_back(memory.get(), size_bytes);
    return memory;
}

Buffer SimulatedGpu::pin(std::span<std::byte> memory) {
    return {memory.data(), [](std::byte*) {}};
}

bool SimulatedGpu::is_pinned(const void* address) const {
    return std::ranges::any_of(host_.pinned, [&](std::span<std::byte> memory) {
        return address >= memory.data() && address < memory.data() + memory.size();
    });
}

void SimulatedGpu::launch(int launches, double bytes, double multiplies) {
    work_.add({launches, [seconds = bytes / rates_.read + multiplies / rates_.multiplies](double) { return seconds; }});
}

/// What goes the way of an upload gets half the link, and holds the upload up.
double SimulatedGpu::crossing_seconds(double start, size_t size_bytes, bool towards_gpu) {
    const double seconds = static_cast<double>(size_bytes) / rates_.link;
    work_link_seconds_ += towards_gpu ? seconds : 0;
    if (!towards_gpu || uploads_.end() <= start) {
        return seconds;
    }
    uploads_.delay(seconds);
    return 2 * seconds;
}

/// Within the GPU. The runs here ask for so few logits that they are ferried.
void SimulatedGpu::copy(void* /*target*/, const void* /*source*/, size_t size_bytes) {
    launch(1, 2.0 * static_cast<double>(size_bytes));
}

void SimulatedGpu::zero(void* /*target*/, size_t size_bytes) {
    launch(1, static_cast<double>(size_bytes));
}

void SimulatedGpu::copy_mapped(std::span<const MappedCopy> copies) {
    launch_with_copies(0, {copies.begin(), copies.end()});
}

void SimulatedGpu::launch_with_copies(double bytes, std::vector<MappedCopy> copies) {
    work_.add({1, [this, bytes, routes = latest_routes_, list = std::move(copies)](double start) {
                   double seconds = bytes / rates_.read;
                   for (const MappedCopy& mapped : list) {
                       seconds += crossing_seconds(start, mapped.size_bytes, is_pinned(mapped.source));
                       if (mapped.source == routes && mapped.size_bytes > 0) {
                           std::memcpy(mapped.target, routes_.data(), mapped.size_bytes);
                       }
                   }
                   return seconds;
               }});
}

std::unique_ptr<Recording> SimulatedGpu::record(const std::function<void()>& queue_work) {
    return work_.record(queue_work);
}

void SimulatedGpu::raise_flag(uint32_t* flag, uint32_t value) {
    work_.add({.raises = flag, .flag_value = value});
}

void SimulatedGpu::await_flag(const uint32_t* flag, uint32_t value) {
    work_.add({.awaits = flag, .flag_value = value});
}

void SimulatedGpu::matmul(ConstRows input, std::span<const Projection> projections) {
    project({input}, projections);
}

void SimulatedGpu::project(const BlockInput& block_input, std::span<const Projection> projections) {
    const ConstRows input = block_input.rows;
    latest_weights_ = projections.front().weights.tiles;
    if (input.count <= max_decode_tokens) {
        std::set<WeightType> types;
        double bytes = 0;
        for (const Projection& projection : projections) {
            types.insert(projection.weights.type);
            bytes += bytes_of(projection.weights);
        }
        const bool rounds = !block_input.is_rounded && types != std::set{WeightType::f32};
        launch((input.count == 1 ? 1 : static_cast<int>(types.size())) + (rounds ? 1 : 0), bytes);
        return;
    }
    multiply_prompt(input, 1, projections);
}

/// The input is read `input_passes` times over to be rounded.
void SimulatedGpu::multiply_prompt(ConstRows input, int input_passes, std::span<const Projection> projections) {
    const int tiles = divide_up(input.count, gpu::product_tokens);
    std::set<WeightType> types;
    double bytes = 0;
    double multiplies = 0;
    for (const auto& [weights, output] : projections) {
        const double values = static_cast<double>(weights.rows) * weights.columns;
        if (info_of(weights.type).quantised) {
            types.insert(weights.type);
            bytes += divide_up(tiles, gpu::band_tiles) * bytes_of(weights) + bytes_of(output);
            multiplies += round_up(weights.rows, gpu::product_rows) * padded_tokens(input.count) * weights.columns;
            continue;
        }
        // For cuBLAS the weights and the input are copied, and the results scaled. F32 gets no tensor cores.
        const int passes = divide_up(input.count, gpu::max_pass_tokens);
        launch(4 * passes, passes * (bytes_of(weights) + 4 * values) + 2 * bytes_of(input) + 3 * bytes_of(output),
               values * input.count * (weights.type == WeightType::f32 ? 2 : 1));
    }
    if (!types.empty()) {
        launch(1 + static_cast<int>(types.size()), bytes + (input_passes + 2 * rounded_share) * bytes_of(input),
               multiplies);
    }
}

void SimulatedGpu::gated_matmul(Rows values, ConstRows /*gates*/, Activation /*activation*/,
                                const Projection& projection) {
    values.count > max_decode_tokens ? multiply_prompt(values, 2, {&projection, 1}) : matmul(values, {&projection, 1});
}

void SimulatedGpu::normalise(ConstRows input, const Norm& /*norm*/, Rows /*output*/) {
    launch(1, 2 * bytes_of(input));
}

void SimulatedGpu::add(Rows target, ConstRows /*addend*/, float /*scale*/) {
    launch(1, 3 * bytes_of(target));
}

void SimulatedGpu::gate(Rows values, ConstRows /*gates*/, Activation /*activation*/) {
    launch(1, 3 * bytes_of(values));
}

void SimulatedGpu::rotate(Rows heads, const Rotation& /*rotation*/, const BatchView& /*batch*/) {
    launch(1, 2 * bytes_of(heads));
}

void SimulatedGpu::multiply_by_head(ConstRows input, const Projection& projection) {
    const double values = static_cast<double>(projection.weights.rows) * projection.weights.columns;
    if (input.count <= max_decode_tokens) {
        launch(2, bytes_of(projection.weights));
        return;
    }
    launch(4, bytes_of(projection.weights) + 4 * values + 2 * bytes_of(input) + 3 * bytes_of(projection.output),
           values * input.count);
}

void SimulatedGpu::cap(Rows values, float /*limit*/) {
    launch(1, 2 * bytes_of(values));
}

void SimulatedGpu::add_normalised(Rows target, const Branches& branches, const BranchNorms& /*norms*/) {
    add_branches(target, branches);
}

void SimulatedGpu::store_rows(const RowCache& /*cache*/, ConstRows rows, const BatchView& /*batch*/) {
    launch(1, 2 * bytes_of(rows));
}

void SimulatedGpu::remember(const RecentRows& recent, const BatchView& /*batch*/) {
    launch(1, 2 * bytes_of(recent.rows));
}

void SimulatedGpu::pool(const Pooling& pooling, const BatchView& /*batch*/) {
    launch(1, bytes_of(pooling.recent.rows) + bytes_of(pooling.output));
}

int SimulatedGpu::position_of(const BatchView& batch, int row) const {
    const Run& run =
        *std::ranges::find_if(batch.runs, [&](const Run& each) { return row < each.first_row + each.count; });
    return run.count > max_decode_tokens ? run.first_position + row - run.first_row : depth;
}

void SimulatedGpu::search_index(const IndexSearch& search, const BatchView& batch) {
    const double rows = search.candidates(position_of(batch, search.first_row + search.picks.count / 2));
    launch(2, rows * (search.keys.row_bytes() + 2.0 * sizeof(float) * search.picks.count),
           rows * search.queries.width * search.picks.count);
}

/// The tokens of a prompt find each other's rows in the L2 cache.
void SimulatedGpu::attend_to_rows(const RowAttention& attention, const BatchView& batch) {
    const int tokens = attention.output.count;
    const double rows = attention.seen_by(0, position_of(batch, attention.first_row + tokens / 2)).count;
    const int row_bytes =
        attention.keys.row_bytes() + (attention.values.data == nullptr ? 0 : attention.values.row_bytes());
    const int queries = attention.keys.heads * round_up(attention.group_heads(), gpu::row_block_queries);
    launch(
        tokens > max_decode_tokens ? 1 : 2,
        rows * row_bytes * attention.keys.heads * std::min(tokens, max_decode_tokens) + 2 * bytes_of(attention.output),
        rows * tokens * queries * (attention.keys.width + attention.values.width));
}

void SimulatedGpu::read_streams(const StreamRead& read) {
    launch(1, bytes_of(read.streams) + bytes_of(read.gates.logits) + bytes_of(read.output));
}

void SimulatedGpu::write_streams(const StreamWrite& write) {
    add_branches(write.streams, write.branches);
}

void SimulatedGpu::match_streams(const StreamMatch& match) {
    launch(1, 3 * bytes_of(match.output));
}

void SimulatedGpu::add_branches(Rows target, const Branches& branches) {
    size_t from_host = 0;
    for (const ConstRows part : {ConstRows(branches.dense), branches.routed.by_caller, branches.routed.by_cpu}) {
        from_host += is_pinned(part.data) ? static_cast<size_t>(bytes_of(part)) : 0;
    }
    work_.add({1, [=, this](double start) {
                   return 4 * bytes_of(target) / rates_.read + crossing_seconds(start, from_host, true);
               }});
}

void SimulatedGpu::sum_branches(const Branches& /*branches*/, Rows target, Rows copy) {
    launch_with_copies(3 * bytes_of(target), {mapped_copy_of<float>(target, copy.data)});
}

BlockInput SimulatedGpu::add_and_normalise(Rows target, const Branches& branches, const Norm& /*norm*/, Rows output) {
    add_branches(target, branches);
    return {output, target.count <= max_decode_tokens};
}

void SimulatedGpu::run_attention_block(const AttentionBlock& block, const BatchView& batch) {
    if (block.values.count > max_decode_tokens) {
        Backend::run_attention_block(block, batch);
        return;
    }
    attend(block.attention, batch);
    project({block.attention.output, true}, {&block.output, 1});
}

void SimulatedGpu::run_delta_block(const DeltaBlock& block, const BatchView& batch) {
    if (block.gates.count > max_decode_tokens) {
        Backend::run_delta_block(block, batch);
        return;
    }
    delta_rule(block.rule, batch);
    project({block.rule.output, true}, {&block.output, 1});
}

void SimulatedGpu::run_router(const BlockInput& input, const Router& router) {
    if (input.rows.count > max_decode_tokens) {
        Backend::run_router(input, router);
        return;
    }
    latest_weights_ = router.logits.weights.tiles;
    latest_routes_ = router.routes.data;
    work_.add({0, [this, router, layer = layer_of_router(router.logits.weights.rows)](double) {
                   const RowsOf<Route> routes = router.routes;
                   draw_routes(layer, routes.count, routes.width);
                   if (!router.guesses() || *router.mailbox.wants_guesses == 0) {
                       return 0.0;
                   }
                   guess(layer + 1, dense_rows(router.mailbox.guesses, routes.count, routes.width));
                   return bytes_of(router.logits.weights) / rates_.read;
               }});
    std::vector<MappedCopy> copies;
    if (router.mailbox.input != nullptr) {
        copies = {mapped_copy_of(input.rows, router.mailbox.input),
                  mapped_copy_of<Route>(router.routes, router.mailbox.routes)};
    }
    launch_with_copies(bytes_of(router.logits.weights) + bytes_of(router.dense_gate.weights), copies);
}

void SimulatedGpu::run_feed_forward(const BlockInput& input, const FeedForward& block) {
    if (input.rows.count > max_decode_tokens) {
        Backend::run_feed_forward(input, block);
        return;
    }
    run_resident_experts(2, block.experts,
                         bytes_of(block.gate.weights) + bytes_of(block.up.weights) + bytes_of(block.down.weights));
}

void SimulatedGpu::attend(const Attention& attention, const BatchView& batch) {
    launch(1, 3 * bytes_of(attention.keys));
    if (attention.queries.count > max_decode_tokens) {
        attend_to_prompt(attention, batch.runs[0]);
        return;
    }
    const KvCache& cache = attention.cache;
    const size_t bytes =
        cache.heads * (cache.position_bytes(cache.types.keys) + cache.position_bytes(cache.types.values));
    const double position_seconds =
        std::max(static_cast<double>(bytes) / rates_.read, 2 * attention.queries.width / rates_.multiplies);
    work_.add({2, [=, this](double) { return attention.queries.count * (depth + 1) * position_seconds; }});
}

void SimulatedGpu::attend_to_prompt(const Attention& attention, const Run& run) {
    const double positions = run.first_position + run.count / 2.0;
    // Blocks that run together read the cache together, so it is read about once for each 256 tokens.
    const double cache_bytes = 4.0 * positions * attention.keys.width * divide_up(run.count, 256);
    launch(1, 2 * bytes_of(attention.queries) + cache_bytes, 2 * positions * run.count * attention.queries.width);
}

void SimulatedGpu::convolve(const Convolution& convolution, const BatchView& /*batch*/) {
    launch(1, 2 * bytes_of(convolution.input));
}

void SimulatedGpu::delta_rule(const DeltaRule& rule, const BatchView& /*batch*/) {
    const double cells = static_cast<double>(rule.value_heads) * rule.head_width * rule.head_width;
    // In chunks, the products of the state are three, and those of the tokens with each other as much as a fourth.
    const int sequences = rule.mixed.count > max_decode_tokens ? 1 : rule.mixed.count;
    launch(1, 8 * cells * sequences + bytes_of(rule.mixed) + bytes_of(rule.output),
           4 * cells * rule.mixed.count * (rule.mixed.count > max_decode_tokens ? 1 : plain_kernel_cost));
}

size_t SimulatedGpu::layer_of_router(int experts) {
    const size_t layer = layer_of_router_.try_emplace(latest_weights_, layer_of_router_.size()).first->second;
    if (layer == popularity_.size()) {
        std::vector<double> weights(experts);
        std::ranges::generate(weights, [&] { return std::exp(skew_ * std::normal_distribution()(random_)); });
        popularity_.emplace_back(weights.begin(), weights.end());
    }
    return layer;
}

void SimulatedGpu::route(ConstRows logits, const Routing& /*routing*/, RowsOf<Route> routes) {
    const size_t layer = layer_of_router(logits.width);
    latest_routes_ = routes.data;
    work_.add({1, [=, this](double) {
                   draw_routes(layer, routes.count, routes.width);
                   return bytes_of(logits) / rates_.read;
               }});
}

std::vector<Route> SimulatedGpu::random_routes(size_t layer, int tokens, int used) {
    std::vector<Route> routes;
    while (std::ssize(routes) < tokens * used) {
        const bool repeats =
            std::ssize(routes) >= used && repeated_routes > 0 && std::bernoulli_distribution(repeated_routes)(random_);
        const int expert = repeats ? routes.end()[-used].expert : popularity_[layer](random_);
        if (std::ranges::count(std::span(routes).last(routes.size() % used), expert, &Route::expert) == 0) {
            routes.push_back({expert, 1});
        }
    }
    return routes;
}

void SimulatedGpu::draw_routes(size_t layer, int tokens, int used) {
    routes_ = next_routes_.empty() ? random_routes(layer, tokens, used) : std::exchange(next_routes_, {});
}

/// A wrong guess is as likely at any rank.
void SimulatedGpu::guess(size_t next_layer, RowsOf<Route> guesses) {
    next_routes_ = random_routes(next_layer, guesses.count, guesses.width);
    for (int token = 0; token < guesses.count; ++token) {
        const auto right = std::span(next_routes_).subspan(static_cast<size_t>(token) * guesses.width, guesses.width);
        std::ranges::transform(right, guesses[token], [&](Route route) {
            const bool is_wrong = !std::bernoulli_distribution(costs::right_guesses)(random_);
            while (is_wrong && std::ranges::count(right, route.expert, &Route::expert) > 0) {
                route.expert = popularity_[next_layer](random_);
            }
            return route;
        });
    }
}

void SimulatedGpu::run_experts(const ResidentExperts& experts, ConstRows input, RowsOf<const Route> /*routes*/,
                               Rows /*output*/) {
    run_resident_experts(4 * divide_up(input.count, gpu::max_routed_tokens), experts, 0);
}

void SimulatedGpu::run_resident_experts(int launches, const ResidentExperts& experts, double other_bytes) {
    work_.add({launches, [=, this](double) {
                   double bytes = other_bytes;
                   for (const Route& route : routes_) {
                       if (experts.table != nullptr && experts.host_table[route.expert] != nullptr) {
                           bytes += static_cast<double>(experts.layout.expert_bytes());
                       }
                   }
                   return bytes / rates_.read;
               }});
}

void SimulatedGpu::open_experts(const ExpertLayout& layout, ConstRows input, Rows output) {
    if (!gpu::is_quantised(layout)) {
        throw bad_input("only quantised experts are simulated");
    }
    open_layout_ = layout;
    launch(2, bytes_of(output) + (1 + rounded_share) * bytes_of(input));
}

void SimulatedGpu::add_experts(std::span<const VisitedExpert> experts) {
    const ExpertLayout& layout = open_layout_;
    // A visit's input is read. Its gates, ups, units and result are written and read, and so is its token's output.
    const double visit_bytes =
        sizeof(float) * ((4 + rounded_share) * layout.hidden + (4 + 2 * rounded_share) * layout.width);
    gpu::for_each_wave(experts, wave_visits_, wave_, [&] {
        double bytes = 0;
        double tokens = 0;
        for (const std::byte* latest = nullptr; const auto& [weights, visitors] : wave_) {
            const auto count = static_cast<int>(visitors.size());
            bytes += count * visit_bytes +
                     static_cast<double>(std::exchange(latest, weights) == weights ? 0 : layout.expert_bytes());
            tokens += padded_tokens(count);
            host_.clock += count * 10e-9;  // to list them
        }
        launch(4, bytes, 3 * tokens * layout.hidden * layout.width);
    });
}

}  // namespace moe::schedule
