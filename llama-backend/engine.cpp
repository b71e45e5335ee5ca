#include "llama-backend/engine.h"

#include <ggml-impl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <utility>

#include "llama-backend/settings.h"

namespace moe::llama {
namespace {

/// Within the 1,024 MiB that llama.cpp leaves free when it fits a model.
constexpr uint64_t default_vram_bytes = uint64_t{768} << 20;

template <class T>
const T* element(const ggml_tensor& tensor, int64_t column, int64_t row, int64_t plane = 0) {
    return reinterpret_cast<const T*>(static_cast<const char*>(tensor.data) + column * tensor.nb[0] +
                                      row * tensor.nb[1] + plane * tensor.nb[2]);
}

int64_t rows_of(const Block& block, int role) {
    return role == MOE_ROLE_DOWN ? block.hidden() : block.width();
}

std::vector<float> biases_of(const Block& block, int role) {
    std::vector<float> biases;
    const Part& part = block.parts[role];
    for (int64_t expert = 0; part.bias != nullptr && expert < block.experts(); ++expert) {
        std::copy_n(element<float>(*part.bias, part.first_row, expert), rows_of(block, role),
                    std::back_inserter(biases));
    }
    return biases;
}

/// Whether the engine holds every row of a tensor.
bool covers(const Block& block, const ggml_tensor& tensor) {
    int64_t row = 0;
    for (int role = 0; role < std::ssize(block.parts); ++role) {
        row += block.parts[role].weights == &tensor && block.parts[role].first_row == row ? rows_of(block, role) : 0;
    }
    return row == tensor.ne[1];
}

void give_pages_back(const ggml_tensor& tensor) {
    const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t skipped_bytes = -reinterpret_cast<uintptr_t>(tensor.data) % page_bytes;
    if (ggml_nbytes(&tensor) > skipped_bytes) {
        madvise(static_cast<char*>(tensor.data) + skipped_bytes,
                (ggml_nbytes(&tensor) - skipped_bytes) / page_bytes * page_bytes, MADV_DONTNEED);
    }
}

bool llama_has_our_gpu() {
    return ggml_backend_dev_by_name(("CUDA" + std::to_string(settings().device)).c_str()) != nullptr;
}

}  // namespace

Engine::Engine()
    : experts_(options()),
      may_try_gpu_(!settings().vram_bytes && settings().placement_file.empty() && llama_has_our_gpu()) {
    if (settings().vram_bytes == 0U) {
        experts_.set_vram(0);  // whatever a placement file says
    }
}

moe_experts_options Engine::options() {
    auto options = sized<moe_experts_options>();
    options.placement_file = settings().placement_file.empty() ? nullptr : settings().placement_file.c_str();
    options.vram_bytes = settings().vram_bytes.value_or(0);
    options.device = settings().device;
    options.max_tokens = 1;
    options.listener.log = [](void*, int32_t level, const char* line) {
        ggml_log_internal(level == MOE_LOG_INFO ? GGML_LOG_LEVEL_INFO : GGML_LOG_LEVEL_WARN, "libmoe: %s\n", line);
    };
    if (host_.can_lend_threads()) {
        options.thread_pool = {[](void* host, int32_t threads, void (*work)(void*), void* argument) {
                                   static_cast<HostCpu*>(host)->lend(threads, work, argument);
                               },
                               &host_};
    } else {
        options.spin_microseconds = -1;
        GGML_LOG_WARN(
            "libmoe: llama.cpp was built without OpenMP, so its threads cannot be shared; run it with --poll 0\n");
    }
    return options;
}

Engine::~Engine() {
    auto done = sized<moe_statistics>();
    if (moe_experts_statistics(experts_.get(), &done) == MOE_OK) {
        GGML_LOG_INFO(
            "libmoe: %" PRIu64 " layers ran %" PRIu64 " batches and %" PRIu64
            " visits, in %.2f s of the CPU; "
            "the GPU joined %" PRIu64 " batches, with %" PRIu64 " experts streamed and %" PRIu64 " cache hits\n",
            done.layers, done.batches, done.visits, done.cpu_seconds, done.gpu_batches, done.streamed, done.cache_hits);
    }
}

void Engine::adopt(int index) {
    const Block& block = layers_[index].block;
    std::array<std::vector<float>, 3> biases;
    std::array<moe_matrix, 3> matrices{};
    for (int role = 0; role < std::ssize(matrices); ++role) {
        const auto& [weights, bias, first_row] = block.parts[role];
        restore(*weights);
        biases[role] = biases_of(block, role);
        matrices[role] = {element<char>(*weights, 0, first_row),
                          ggml_nbytes(weights) - first_row * weights->nb[1],
                          weights->nb[1],
                          weights->nb[2],
                          bias != nullptr ? biases[role].data() : nullptr,
                          weights->type,
                          0};
    }
    experts_.add({sizeof(moe_layer), index, static_cast<int32_t>(block.experts()), layers_[index].experts_used,
                  static_cast<int32_t>(block.hidden()), static_cast<int32_t>(block.width()), block.activation,
                  matrices[MOE_ROLE_GATE], matrices[MOE_ROLE_UP], matrices[MOE_ROLE_DOWN]});
    layers_[index].is_current = true;
    for (const Part& part : block.parts) {
        if (covers(block, *part.weights) && given_up_.insert(part.weights).second) {
            give_pages_back(*part.weights);
        }
    }
}

void Engine::restore(const ggml_tensor& tensor) {
    if (!given_up_.contains(&tensor)) {
        return;
    }
    const auto holder = std::ranges::find_if(
        layers_, [&](const Layer& layer) { return layer.is_current && covers(layer.block, tensor); });
    for (const moe_role role : {MOE_ROLE_GATE, MOE_ROLE_UP, MOE_ROLE_DOWN}) {
        if (const Part& part = holder->block.parts[role]; part.weights == &tensor) {
            const size_t offset = part.first_row * tensor.nb[1];
            experts_.read(static_cast<int>(holder - layers_.begin()), role, static_cast<char*>(tensor.data) + offset,
                          ggml_nbytes(&tensor) - offset, tensor.nb[2]);
        }
    }
    given_up_.erase(&tensor);
}

void Engine::before_change(const ggml_tensor& tensor) {
    const auto uses_it = [&](const Part& part) { return part.weights == &tensor || part.bias == &tensor; };
    for (Layer& layer : layers_) {
        if (std::ranges::any_of(layer.block.parts, uses_it)) {
            std::ranges::for_each(layer.block.parts, [&](const Part& part) { restore(*part.weights); });
            layer.is_current = false;
        }
    }
}

void Engine::before_change_of_all() {
    given_up_.clear();
    std::ranges::for_each(layers_, [](Layer& layer) { layer.is_current = false; });
}

int Engine::prepare(const Chain& chain, int threads) {
    host_.set_threads(threads);
    const auto index = static_cast<int>(std::ranges::find(layers_, chain.block, &Layer::block) - layers_.begin());
    if (index == std::ssize(layers_)) {
        const int64_t used = std::min<int64_t>({chain.experts_used(), chain.block.experts(), MOE_MAX_EXPERTS_USED});
        layers_.push_back({chain.block, static_cast<int>(used)});
    }
    if (!layers_[index].is_current) {
        adopt(index);
    }
    if (const auto tokens = static_cast<int>(std::min<int64_t>(chain.tokens(), MOE_MAX_TOKENS)); tokens > max_tokens_) {
        experts_.set_max_tokens(tokens);
        max_tokens_ = tokens;
    }
    return index;
}

/// The GPU is opened late, when llama.cpp has taken what it needs.
void Engine::start() {
    try {
        if (std::exchange(may_try_gpu_, false)) {
            has_default_budget_ = true;
            experts_.set_vram(default_vram_bytes);
        }
        experts_.start();
    } catch (const Exception& error) {
        if (!std::exchange(has_default_budget_, false)) {
            throw;
        }
        GGML_LOG_WARN("libmoe: the experts stay on the CPU, since %s; see GGML_MOE_VRAM_MIB\n", error.what());
        experts_.set_vram(0);
    }
}

void Engine::run(const Chain& chain, int threads) {
    const int layer = prepare(chain, threads);
    start();
    // llama.cpp may have given the output the memory of an input, so that is written last.
    const auto hidden = static_cast<size_t>(chain.block.hidden());
    const bool by_tokens = chain.weights != nullptr && chain.experts_used() <= layers_[layer].experts_used;
    run_rows(chain, layer, by_tokens ? chain.experts_used() : 1);
    const size_t parts = output_.size() / ggml_nelements(chain.output);
    for (int64_t row = 0; row < ggml_nrows(chain.output); ++row) {
        float* sum = static_cast<float*>(chain.output->data) + row * hidden;
        const float* first = &output_[row * parts * hidden];
        std::copy_n(first, hidden, sum);
        for (size_t part = 1; part < parts; ++part) {
            std::transform(sum, sum + hidden, first + part * hidden, sum, std::plus());
        }
    }
}

/// A row of the engine's batches is a token with all its visits, or else one visit.
void Engine::run_rows(const Chain& chain, int layer, int64_t row_visits) {
    const int64_t hidden = chain.block.hidden();
    const int64_t rows = chain.tokens() * chain.experts_used() / row_visits;
    output_.resize(rows * hidden);
    for (int64_t first = 0; first < rows; first += max_tokens_) {
        const int64_t count = std::min<int64_t>(max_tokens_, rows - first);
        input_.clear();
        ids_.clear();
        weights_.clear();
        for (int64_t index = first * row_visits; index < (first + count) * row_visits; ++index) {
            const auto [token, visit] = std::div(index, chain.experts_used());
            ids_.push_back(*element<int32_t>(*chain.ids, visit, token));
            weights_.push_back(chain.weights != nullptr ? *element<float>(*chain.weights, 0, visit, token) : 1);
            if (index % row_visits == 0) {
                const auto* values = element<float>(*chain.input, 0, visit % chain.input->ne[1], token);
                input_.insert(input_.end(), values, values + hidden);
            }
        }
        experts_.run({sizeof(moe_batch), layer, static_cast<int32_t>(count), static_cast<int32_t>(row_visits),
                      MOE_MEMORY_HOST, input_.data(), ids_.data(), weights_.data(), &output_[first * hidden], nullptr});
    }
}

}  // namespace moe::llama
