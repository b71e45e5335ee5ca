#include "moe-run/server/status.h"

#include "moe-run/commands/plan_report.h"

namespace moe::program::server {
namespace {

Json memory_status(const std::string& name, const Plan::Memory& memory) {
    const Contents& contents = memory.contents;
    return {{"name", name},
            {"budget", memory.budget_bytes},
            {"parts",
             {{"dense", contents.dense},
              {"state", contents.state},
              {"work", contents.work},
              {"experts", contents.experts},
              {"cache", contents.cache}}}};
}

Json memories_of(const Plan& plan, const Machine& machine) {
    Json memories = Json::array();
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        if (plan.gpus[place].in_use()) {
            const Machine::Gpu& gpu = machine.gpus[place];
            memories.push_back(memory_status(fmt::format("GPU {} ({})", gpu.device, gpu.name), plan.gpus[place]));
        }
    }
    for (size_t index = 0; index < plan.node_memory.size(); ++index) {
        const CpuNode& node = plan.nodes[index];
        const char* threads = node.threads == 1 ? "thread" : "threads";
        memories.push_back(memory_status(fmt::format("Node {} ({} {})", node.os_index, node.threads, threads),
                                         plan.node_memory[index]));
    }
    return memories;
}

Json model_status(const HostedModel& model) {
    const HostedModel::Figures figures = model.figures();
    Json layers = Json::array();
    for (const auto& [visits, hits] :
         std::span(figures.experts.of_layers)
             .first(std::min(model.plan().layers.size(), figures.experts.of_layers.size()))) {
        layers.push_back({{"visits", visits}, {"hits", hits}});
    }
    return {{"name", model.served().name},
            {"plan", summarise(model.plan(), model.machine())},
            {"memories", memories_of(model.plan(), model.machine())},
            {"running", figures.running},
            {"waiting", figures.waiting},
            {"layers", std::move(layers)},
            {"decode_steps", figures.decode_steps},
            {"decode_seconds",
             {{"gpu", figures.decode_times.gpu},
              {"cpu_experts", figures.decode_times.cpu_experts},
              {"cpu_dense", figures.decode_times.cpu_dense},
              {"sampling", figures.counts.sampling_seconds}}},
            {"read_tokens", figures.counts.read_tokens},
            {"cached_tokens", figures.counts.cached_tokens},
            {"generated_tokens", figures.counts.generated_tokens}};
}

}  // namespace

Json status_of(const ModelPool& pool) {
    Json models = Json::array();
    for (const ModelPool::Loaded& each : pool.loaded()) {
        models.push_back(model_status(*each.model));
    }
    const std::string loading = pool.waiting().first;
    return {{"models", std::move(models)}, {"loading", loading.empty() ? Json() : Json(loading)}};
}

}  // namespace moe::program::server
