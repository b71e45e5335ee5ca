#include "moe-run/server/metrics.h"

#include <fmt/format.h>

namespace moe::program::server {
namespace {

class Page {
public:
    std::string text;

    void family(std::string_view name, std::string_view type, std::string_view help) {
        name_ = name;
        text += fmt::format("# HELP moe_{0} {2}\n# TYPE moe_{0} {1}\n", name, type, help);
    }

    void sample(std::string_view suffix, double value) { text += fmt::format("moe_{}{} {}\n", name_, suffix, value); }

    /// A name that ends in _total is a counter's.
    void single(std::string_view name, double value, std::string_view help) {
        family(name, name.ends_with("_total") ? "counter" : "gauge", help);
        sample("", value);
    }

private:
    std::string_view name_;
};

void add_counters(HostedModel::Figures& total, const HostedModel::Figures& more) {
    using Counts = Scheduler::Counts;
    for (const auto count : {&Counts::cached_tokens, &Counts::read_tokens, &Counts::generated_tokens,
                             &Counts::drafted_tokens, &Counts::accepted_tokens, &Counts::steps}) {
        total.counts.*count += more.counts.*count;
    }
    for (const auto time :
         {&Counts::cache_seconds, &Counts::prompt_seconds, &Counts::decode_seconds, &Counts::sampling_seconds}) {
        total.counts.*time += more.counts.*time;
    }
    for (const auto time : {&PhaseTimes::cpu_dense, &PhaseTimes::cpu_experts, &PhaseTimes::gpu}) {
        total.device_times.*time += more.device_times.*time;
    }
    total.experts.decode_visits += more.experts.decode_visits;
    total.experts.decode_hits += more.experts.decode_hits;
}

}  // namespace

void Metrics::retire(const HostedModel& model) {
    const HostedModel::Figures figures = model.figures();
    const std::lock_guard lock(mutex_);
    last_seen_.erase(&model);
    add_counters(retired_, figures);
}

void Metrics::count_request(const std::string& outcome, const Generation::Usage& usage,
                            std::optional<double> first_token_seconds) {
    const std::lock_guard lock(mutex_);
    ++outcomes_[outcome];
    prompt_speed_ = usage.prompt_speed() > 0 ? usage.prompt_speed() : prompt_speed_;
    decode_speed_ = usage.decode_speed() > 0 ? usage.decode_speed() : decode_speed_;
    if (first_token_seconds) {
        ++first_tokens_;
        first_token_seconds_ += *first_token_seconds;
        for (size_t index = 0; index < first_token_bounds.size(); ++index) {
            first_tokens_within_[index] += *first_token_seconds <= first_token_bounds[index] ? 1 : 0;
        }
    }
}

void Metrics::count_refusal() {
    const std::lock_guard lock(mutex_);
    ++outcomes_["refused"];
}

std::string Metrics::text(const ModelPool& pool) {
    const std::vector<ModelPool::Loaded> loaded = pool.loaded();
    HostedModel::Figures now;
    now.waiting = pool.waiting().second;
    int sequences = 0;
    const std::lock_guard lock(mutex_);
    for (const ModelPool::Loaded& each : loaded) {
        const HostedModel::Figures& figures = last_seen_[each.model.get()] = each.model->figures();
        now.running += figures.running;
        now.waiting += figures.waiting;
        now.cache_bytes += figures.cache_bytes;
        now.parked += figures.parked;
        sequences += each.model->plan().limits.sequences;
    }
    add_counters(now, retired_);
    for (const auto& [model, figures] : last_seen_) {
        add_counters(now, figures);
    }

    Page page;
    page.family("requests_total", "counter", "Requests that have ended, by how.");
    for (const auto& [outcome, count] : outcomes_) {
        page.sample(fmt::format("{{outcome=\"{}\"}}", outcome), count);
    }
    page.single("requests_running", now.running, "Requests that have a sequence.");
    page.single("requests_waiting", now.waiting, "Requests in the queue.");
    page.single("sequences", sequences, "The most requests that can run at once.");
    page.single("models_loaded", loaded.size(), "Models in memory.");

    page.single("prompt_tokens_read_total", now.counts.read_tokens, "Tokens of prompts that the model has read.");
    page.single("prompt_tokens_cached_total", now.counts.cached_tokens, "Tokens of prompts that the prefix cache had.");
    page.single("generated_tokens_total", now.counts.generated_tokens, "Tokens of answers.");
    page.single("draft_tokens_total", now.counts.drafted_tokens, "Drafted tokens that the model has checked.");
    page.single("draft_tokens_accepted_total", now.counts.accepted_tokens, "Those that it chose too.");
    page.single("batches_total", now.counts.steps, "Batches that the model has run.");
    page.single("prompt_tokens_per_second", prompt_speed_, "The speed of the last request's prompt.");
    page.single("decode_tokens_per_second", decode_speed_, "The speed of the last request's answer.");

    page.family("time_to_first_token_seconds", "histogram", "From joining the queue to the first token.");
    for (size_t index = 0; index < first_token_bounds.size(); ++index) {
        page.sample(fmt::format("_bucket{{le=\"{}\"}}", first_token_bounds[index]), first_tokens_within_[index]);
    }
    page.sample("_bucket{le=\"+Inf\"}", first_tokens_);
    page.sample("_sum", first_token_seconds_);
    page.sample("_count", first_tokens_);

    page.family("phase_seconds_total", "counter", "The model thread's time. A batch with any prompt counts as prompt.");
    page.sample(R"({phase="prompt"})", now.counts.prompt_seconds);
    page.sample(R"({phase="decode"})", now.counts.decode_seconds);
    page.sample(R"({phase="sampling"})", now.counts.sampling_seconds);
    page.sample(R"({phase="prefix_cache"})", now.counts.cache_seconds);
    page.family("device_seconds_total", "counter", "The time of the batches, by what they waited for.");
    page.sample(R"({part="cpu_dense"})", now.device_times.cpu_dense);
    page.sample(R"({part="cpu_experts"})", now.device_times.cpu_experts);
    page.sample(R"({part="gpu"})", now.device_times.gpu);

    page.single("prefix_cache_bytes", now.cache_bytes, "RAM in checkpoints and parked conversations.");
    page.single("prefix_cache_conversations", now.parked, "Conversations that are parked in RAM.");
    page.single("expert_visits_total", now.experts.decode_visits, "Experts that decoding asked a GPU's cache for.");
    page.single("expert_cache_hits_total", now.experts.decode_hits, "Those that were in VRAM.");
    return page.text;
}

}  // namespace moe::program::server
