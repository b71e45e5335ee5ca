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

}  // namespace

void Metrics::observe(const Scheduler& scheduler, const Decoder& decoder) {
    const size_t cache_bytes = scheduler.cache().size_bytes();
    const std::lock_guard lock(mutex_);
    counts_ = scheduler.counts();
    device_times_ = decoder.times();
    experts_ = decoder.expert_counts();
    running_ = scheduler.running();
    sequences_ = decoder.limits().sequences;
    cache_bytes_ = cache_bytes;
    parked_ = scheduler.cache().parked_count();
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

std::string Metrics::text(size_t requests_in_hand) const {
    const std::lock_guard lock(mutex_);
    Page page;
    page.family("requests_total", "counter", "Requests that have ended, by how.");
    for (const auto& [outcome, count] : outcomes_) {
        page.sample(fmt::format("{{outcome=\"{}\"}}", outcome), count);
    }
    page.single("requests_running", running_, "Requests that have a sequence.");
    page.single("requests_waiting", requests_in_hand - std::min(running_, requests_in_hand), "Requests in the queue.");
    page.single("sequences", sequences_, "The most requests that can run at once.");

    page.single("prompt_tokens_read_total", counts_.read_tokens, "Tokens of prompts that the model has read.");
    page.single("prompt_tokens_cached_total", counts_.cached_tokens, "Tokens of prompts that the prefix cache had.");
    page.single("generated_tokens_total", counts_.generated_tokens, "Tokens of answers.");
    page.single("batches_total", counts_.steps, "Batches that the model has run.");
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
    page.sample(R"({phase="prompt"})", counts_.prompt_seconds);
    page.sample(R"({phase="decode"})", counts_.decode_seconds);
    page.sample(R"({phase="sampling"})", counts_.sampling_seconds);
    page.sample(R"({phase="prefix_cache"})", counts_.cache_seconds);
    page.family("device_seconds_total", "counter", "The time of the batches, by what they waited for.");
    page.sample(R"({part="cpu_dense"})", device_times_.cpu_dense);
    page.sample(R"({part="cpu_experts"})", device_times_.cpu_experts);
    page.sample(R"({part="gpu"})", device_times_.gpu);

    page.single("prefix_cache_bytes", cache_bytes_, "RAM in checkpoints and parked conversations.");
    page.single("prefix_cache_conversations", parked_, "Conversations that are parked in RAM.");
    page.single("expert_visits_total", experts_.decode_visits, "Experts that decoding asked a GPU's cache for.");
    page.single("expert_cache_hits_total", experts_.decode_hits, "Those that were in VRAM.");
    return page.text;
}

}  // namespace moe::program::server
