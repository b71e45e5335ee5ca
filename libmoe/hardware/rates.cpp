#include "libmoe/hardware/rates.h"

#include <algorithm>
#include <future>

#include "core/error.h"
#include "core/stopwatch.h"
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "placement/node_layout.h"

namespace moe {
namespace {

constexpr WeightType type = WeightType::q4_k;
constexpr int columns = rate_workload.matrix_columns;
constexpr double seconds_a_rate = 0.1;
/// So that one slow sample decides nothing. The rates are kept for good.
constexpr size_t least_samples = 3;

/// Leaves `prepare` out of the time.
template <class Prepare, class Run>
double median_seconds(const Prepare& prepare, const Run& run) {
    std::vector<double> times;
    for (const Stopwatch all; times.size() < least_samples || all.seconds() < seconds_a_rate;) {
        prepare();
        const Stopwatch one;
        run();
        times.push_back(one.seconds());
    }
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
}

/// A matrix of zeros, which take as long as any other weights.
class Trial {
public:
    Trial(Backend& backend, size_t weight_bytes, int tokens)
        : backend_(backend),
          tokens_(tokens),
          rows_(round_up(static_cast<int>(weight_bytes / row_bytes(type, columns)), tile_rows)),
          weights_(backend.allocate(packed_bytes(type, rows_, columns))),
          input_(backend.allocate(sizeof(float) * tokens * columns)),
          output_(backend.allocate(sizeof(float) * tokens * rows_)) {
        backend.prepare_weights({type, rows_, columns, weights_.get()});
        backend.zero(weights_.get(), packed_bytes(type, rows_, columns));
        multiply();
    }

    double bytes() const { return static_cast<double>(packed_bytes(type, rows_, columns)); }
    double multiplies() const { return static_cast<double>(rows_) * columns * tokens_; }

    double seconds() const {
        const auto evict = [&] {
            if (backend_.is_host() && tokens_ == 1) {
                cpu::zero_past_caches({weights_.get(), packed_bytes(type, rows_, columns)});
            }
        };
        return median_seconds(evict, [&] { multiply(); });
    }

    /// Whether even the quickest of some runs takes so long.
    bool takes_longer_than(double seconds) const {
        for (size_t sample = 0; sample < least_samples; ++sample) {
            const Stopwatch stopwatch;
            multiply();
            if (stopwatch.seconds() <= seconds) {
                return false;
            }
        }
        return true;
    }

private:
    void multiply() const {
        const Projection projection = {{type, rows_, columns, weights_.get()},
                                       dense_rows(reinterpret_cast<float*>(output_.get()), tokens_, rows_)};
        backend_.matmul(dense_rows(reinterpret_cast<const float*>(input_.get()), tokens_, columns), {&projection, 1});
        backend_.synchronize();
    }

    Backend& backend_;
    int tokens_;
    int rows_;
    Buffer weights_, input_, output_;
};

/// Bytes a second for one token, and else multiplies.
double cpu_rate(const Machine& machine, std::optional<int> threads, size_t weight_bytes, int tokens) {
    PlanOptions wishes;
    wishes.threads = threads;
    cpu::Processor processor(choose_threads(machine, wishes));
    processor.workers.pin_caller();
    const std::unique_ptr<Backend> backend =
        cpu::open_backend(processor, {.tokens = tokens, .matrix_columns = columns});
    const Trial trial(*backend, weight_bytes, tokens);
    return (tokens == 1 ? trial.bytes() : trial.multiplies()) / trial.seconds();
}

/// Grows the trial until it is long enough to time, or there is no more room. A slow device thus ends soon.
double gpu_rate(Backend& gpu, size_t max_bytes, int max_tokens) {
    constexpr double long_enough_seconds = 0.01;
    int tokens = std::min(max_tokens, 16);
    for (size_t size_bytes = 16 * kibibyte;; size_bytes *= 2, tokens = std::min(2 * tokens, max_tokens)) {
        const Trial trial(gpu, size_bytes, tokens);
        if (2 * size_bytes > max_bytes || trial.takes_longer_than(long_enough_seconds)) {
            return (tokens == 1 ? trial.bytes() : trial.multiplies()) / trial.seconds();
        }
    }
}

double link_rate(Accelerator& gpu, const std::byte* pinned, size_t size_bytes) {
    const Buffer target = gpu.allocate(size_bytes);
    const auto upload = [&] {
        gpu.copy(target.get(), pinned, size_bytes);
        gpu.synchronize();
    };
    return static_cast<double>(size_bytes) / median_seconds([] {}, upload);
}

/// Nothing where that node's memory cannot be pinned.
std::optional<double> link_rate_from(int node, Accelerator& gpu, size_t size_bytes) {
    const Buffer memory = cpu::map_memory(size_bytes, {&node, 1});
    std::fill_n(memory.get(), size_bytes, std::byte{});
    Buffer pinned;
    try {
        pinned = gpu.pin({memory.get(), round_up(size_bytes, cpu::page_bytes())});
    } catch (const Error&) {
        return std::nullopt;
    }
    return link_rate(gpu, memory.get(), size_bytes);
}

}  // namespace

CpuRates measure_cpu_rates(const Machine& machine) {
    const auto measure = [&] {
        const std::vector<CpuNode> nodes = choose_threads(machine);
        int threads = 0;
        for (const CpuNode& node : nodes) {
            threads += node.threads;
        }
        // The cost model counts two tokens more for the unpacking.
        constexpr int tokens = cpu::max_product_tokens;
        const size_t batch_bytes = std::min<size_t>(threads * mebibyte, 64 * mebibyte);
        return CpuRates{cpu_rate(machine, 1, 32 * mebibyte, 1),
                        cpu_rate(machine, {}, 128 * mebibyte, 1) / static_cast<double>(nodes.size()),
                        cpu_rate(machine, {}, batch_bytes, tokens) * (tokens + 2) / tokens / threads};
    };
    return std::async(std::launch::async, measure).get();  // so that the caller's thread stays unpinned
}

GpuRates measure_gpu_rates(Accelerator& gpu, size_t spare_bytes, const Machine& machine, std::optional<int> node) {
    // The outputs of 512 tokens take twice the room of the weights.
    const size_t max_bytes = std::max<size_t>(spare_bytes / 8, 64 * kibibyte);
    const size_t small_bytes = std::min<size_t>(max_bytes, 16 * mebibyte);
    GpuRates rates = {gpu_rate(gpu, std::min<size_t>(max_bytes, 512 * mebibyte), 1),
                      gpu_rate(gpu, small_bytes, rate_workload.tokens),
                      link_rate(gpu, gpu.allocate_pinned(small_bytes).get(), small_bytes)};
    const auto far =
        std::ranges::find_if(machine.nodes, [&](const Machine::Node& each) { return each.os_index != node; });
    if (node && machine.has_numa && far != machine.nodes.end()) {
        rates.link = link_rate_from(*node, gpu, small_bytes).value_or(rates.link);
        rates.far_link = link_rate_from(far->os_index, gpu, small_bytes).value_or(rates.link);
    }
    return rates;
}

}  // namespace moe
