// A whole F32 model on emulated GPUs, with the cache, the staging and the graphs, against its run on the CPU.
#include <doctest/doctest.h>

#include <cstdlib>
#include <thread>
#include <utility>

#include "core/error.h"
#include "gpu/gpu.h"
#include "libmoe/model/decoder.h"
#include "libmoe/model/footprint.h"
#include "tests/emulator/emulator.h"
#include "tests/support/numbers.h"

namespace {
thread_local int heap_allocations = 0;
}

__attribute__((noinline)) void* operator new(size_t size_bytes) {
    heap_allocations += moe::emulator::is_in_call() ? 0 : 1;
    return std::malloc(size_bytes);
}
__attribute__((noinline)) void* operator new(size_t size_bytes, const std::nothrow_t&) noexcept {
    return operator new(size_bytes);
}
__attribute__((noinline)) void operator delete(void* start) noexcept {
    std::free(start);
}
__attribute__((noinline)) void operator delete(void* start, size_t /*size_bytes*/) noexcept {
    std::free(start);
}

namespace moe::test {
namespace {

using doctest::Contains;

constexpr double tolerance = 0.002;
constexpr int prompt_tokens = 10;
constexpr int context = 3 * prompt_tokens + 6;
constexpr int short_text = prompt_tokens + 6;

struct Arrangement {
    int gpus = 1;
    bool graphs = true;
    bool frozen = false;
    double timeout_seconds = 10;
    size_t pin_limit_bytes = SIZE_MAX;
    std::function<void(int, RowsOf<const Route>)> watch_routes = {};
    bool splits_layers = false;
    bool computes_alike = true;  ///< or else the second GPU takes the plainest kernels
    EngineOptions::Lookahead lookahead = EngineOptions::Lookahead::where_it_pays;
    int sequences = 1;
    bool alternates = false;
};

/// Each GPU caches a third of its experts, and a prompt streams about half of the others.
class Model {
public:
    Model(emulator::Setup setup, const Arrangement& arrangement)
        : arrangement_(arrangement), processor_({{.cache_bytes = mebibyte}, {.cache_bytes = mebibyte}}) {
        setup.gpu_bytes.assign(arrangement.gpus, 32 * mebibyte);
        emulator::reset(setup);
    }

    Model& load() {
        static const GgufFile file(MOE_TINY_MODEL);
        static const Description model = describe(file);
        const int count = arrangement_.gpus;
        Plan plan;
        plan.limits = {context, arrangement_.sequences, prompt_tokens, {}, arrangement_.splits_layers ? count : 1};
        plan.shards = arrangement_.splits_layers ? std::vector{0, 1} : std::vector<int>();
        plan.overlap.gpus = arrangement_.splits_layers ? 1 : std::max(count, 1);
        std::fill(plan.alternation.of_sequences.begin() + 2, plan.alternation.of_sequences.end(),
                  Alternation::HitRates{arrangement_.alternates ? 0.0 : 2.0, 1});
        plan.layers.resize(model.layers.size());
        plan.sizes = sizes_of(model, plan.limits, processor_.workers.nodes());
        plan.pin_limit_bytes = arrangement_.pin_limit_bytes;
        layer_expert_bytes = plan.sizes.layers[0].experts * plan.sizes.layers[0].expert_bytes;
        plan.expert_costs.assign(plan.layers.size(), {.cpu_read = 2, .upload = 1, .token_lead = 1.5 / prompt_tokens});
        for (int layer = 0; layer < 4 && count > 0; ++layer) {
            plan.output = plan.layers[layer].dense = arrangement_.splits_layers ? 0 : layer * count / 4;
        }
        std::vector<Backend*> backends;
        for (int place = 0; place < count; ++place) {
            const size_t slot_bytes = plan.sizes.layers[0].expert_bytes;
            const size_t slots = 8 / count;
            plan.gpus.push_back({0,
                                 plan.contents_of(place),
                                 {(slots + (arrangement_.frozen ? 2 : 1)) * slot_bytes, slots * slot_bytes,
                                  2 * slot_bytes, arrangement_.frozen ? 0 : 2.0}});
            backends.push_back(gpus_.emplace_back(gpu::open_backend(place, workload_of(model, plan.limits))).get());
        }
        if (!arrangement_.computes_alike) {
            gpus_[1]->use_variants(plainest_variants(*gpus_[1]));
        }
        const auto warn = [this](std::string_view text) { warnings += text; };
        decoder_.emplace(model, plan, processor_, backends,
                         RunOptions{.warn = warn,
                                    .graphs = arrangement_.graphs,
                                    .engine = {.timeout_seconds = arrangement_.timeout_seconds,
                                               .watch_routes = arrangement_.watch_routes,
                                               .lookahead = arrangement_.lookahead}});
        logits_.resize(static_cast<size_t>(context) * model.vocabulary);
        batch_.reserve(context);
        return *this;
    }

    Decoder* operator->() { return &*decoder_; }

    void read(int tokens) {
        const int first = decoder_->length(0);
        batch_.clear();
        for (int position = first; position < first + tokens; ++position) {
            batch_.push_back({0, position, (position * position * 13 + 5) % 280, true});
        }
        decoder_->decode(batch_, std::span(logits_).subspan(first * decoder_->vocabulary()));
    }

    /// A prompt, and then single tokens.
    const std::vector<float>& read_text(int tokens = short_text) {
        for (read(tokens - 6); decoder_->length(0) < tokens;) {
            read(1);
        }
        return logits_;
    }

    /// Of any token.
    double worst_error(int tokens = short_text);

    double error_of_next_token();
    Backend& gpu(int place) { return *gpus_[place]; }

    std::string warnings;
    size_t layer_expert_bytes = 0;

private:
    Arrangement arrangement_;
    cpu::Processor processor_;
    std::vector<std::unique_ptr<Accelerator>> gpus_;
    std::optional<Decoder> decoder_;
    std::vector<BatchToken> batch_;
    std::vector<float> logits_;
};

/// First called before any test has a GPU open.
const std::vector<double>& expected_logits() {
    static const std::vector<double> logits = [] {
        Model on_cpu({}, {.gpus = 0});
        const std::vector<float>& floats = on_cpu.load().read_text(context);
        return std::vector<double>(floats.begin(), floats.end());
    }();
    return logits;
}

double Model::worst_error(int tokens) {
    const size_t width = decoder_->vocabulary();
    read_text(tokens);
    double worst = 0;
    for (size_t start = 0; start < tokens * width; start += width) {
        worst = std::max(worst, relative_error(std::span(logits_).subspan(start, width),
                                               std::span(expected_logits()).subspan(start, width)));
    }
    return worst;
}

double Model::error_of_next_token() {
    const size_t width = decoder_->vocabulary();
    const size_t start = decoder_->length(0) * width;
    read(1);
    return relative_error(std::span(logits_).subspan(start, width), std::span(expected_logits()).subspan(start, width));
}

struct WithReference {
    WithReference() { expected_logits(); }
};

/// The three bits of `variant` choose the ring, events and two GPUs.
void check_variant(uint32_t variant, uint32_t seed) {
    const bool pinned = (variant & 1) == 0;
    const bool graphs = (variant & 2) == 0;
    Model model({.seed = seed, .can_register = pinned}, {(variant & 4) == 0 ? 1 : 2, graphs});
    INFO("variant ", variant, ", seed ", seed);
    CHECK(model.load().worst_error() < tolerance);
    CHECK(model->uses_graphs() == graphs);
    CHECK((model.warnings.find("could not be pinned") == std::string::npos) == pinned);
    const ExpertCounts& counts = model->expert_counts();
    CHECK((counts.streamed > 0 && counts.evictions > 0 && counts.cache_uploads > 0 && counts.decode_hits > 0));
}

TEST_CASE_FIXTURE(WithReference, "pinned or not, by graphs or events, on one GPU or two, the logits are the CPU's") {
    for (uint32_t seed = 0; seed < 16; ++seed) {
        check_variant(seed % 8, seed);
    }
}

TEST_CASE_FIXTURE(WithReference, "each of those holds over 50 seeds" * doctest::test_suite("full") * doctest::skip()) {
    for (uint32_t run = 0; run < 8 * 50; ++run) {
        check_variant(run % 8, run / 8);
    }
}

TEST_CASE_FIXTURE(WithReference, "two or three GPUs work on the batches of one prompt at once") {
    for (uint32_t seed = 0; seed < 8; ++seed) {
        std::vector<int> layers;
        Backend* first_gpu = nullptr;
        const auto watch = [&](int layer, RowsOf<const Route> /*routes*/) {
            layers.push_back(layer);
            if (layer == 2 && first_gpu != nullptr) {
                first_gpu->synchronize();  // so that the order does not depend on which GPU is quicker
            }
        };
        Model model({.seed = seed, .can_register = seed % 4 < 2},
                    {.gpus = 2 + static_cast<int>(seed % 2), .watch_routes = watch});
        first_gpu = &model.load().gpu(0);
        layers.clear();
        CHECK(model.worst_error(context) < tolerance);
        // The second batch has its first layer routed before the first batch has its last.
        const auto second_start = std::find(layers.begin() + 1, layers.end(), 0);
        CHECK(second_start < std::ranges::find(layers, 3));
        CHECK(model->expert_counts().streamed > 0);
    }
}

TEST_CASE("looking ahead changes no bit of the logits, and its guesses beat chance") {
    for (const int variant : {0, 1, 2, 3}) {
        const auto run = [&](EngineOptions::Lookahead lookahead) {
            Model model({}, {.gpus = 1 + variant / 2,
                             .graphs = variant % 2 == 0,
                             .frozen = true,
                             .splits_layers = variant == 2,
                             .lookahead = lookahead});
            std::vector<float> logits = model.load().read_text();
            return std::pair(logits, model->expert_counts());
        };
        const auto [without, no_counts] = run(EngineOptions::Lookahead::never);
        const auto [with, counts] = run(EngineOptions::Lookahead::always);
        INFO("variant ", variant);
        CHECK(with == without);
        CHECK(no_counts.guessed_visits == 0);
        // Six tokens choose two of six experts in four layers. A GPU's first layer has no guess.
        CHECK(counts.guessed_visits == 6 * 2 * (variant == 3 ? 2 : 3));
        CHECK(counts.guess_rate_since({}) > 0.5);
    }
}

/// Sequence n has the usual text, and is n tokens ahead of the first.
void check_groups(uint32_t seed, int sequences, const std::vector<float>& expected) {
    std::vector<int> calls;
    const auto watch = [&](int /*layer*/, RowsOf<const Route> routes) { calls.push_back(routes.count); };
    Model model(
        {.seed = seed},
        {.gpus = 1 + static_cast<int>(seed % 2), .watch_routes = watch, .sequences = sequences, .alternates = true});
    const int vocabulary = model.load()->vocabulary();
    std::vector<float> logits(static_cast<size_t>(sequences) * vocabulary);
    for (int step = 0; step < sequences + 2; ++step) {
        std::vector<BatchToken> batch;
        for (int sequence = std::max(0, sequences - 1 - step); sequence < sequences; ++sequence) {
            const int position = model->length(sequence);
            batch.push_back({sequence, position, (position * position * 13 + 5) % 280, true});
        }
        calls.clear();
        model->decode(batch, logits);
        const int count = static_cast<int>(batch.size());
        CHECK(calls.size() == (count == 1 ? 4 : 8));
        CHECK(calls.back() == count - count / 2);
        for (int row = 0; row < count; ++row) {
            const auto wanted = std::span(expected).subspan(batch[row].position * vocabulary, vocabulary);
            CHECK(relative_error(std::span(logits).subspan(row * vocabulary, vocabulary),
                                 std::vector<double>(wanted.begin(), wanted.end())) < tolerance);
        }
    }
    CHECK(model.warnings == "");
}

TEST_CASE("sequences in two groups that take turns give the CPU's logits") {
    const std::vector<float> expected = Model({}, {.gpus = 0}).load().read_text();
    for (uint32_t seed = 0; seed < 4; ++seed) {
        check_groups(seed, seed == 0 ? max_decode_tokens : 5, expected);
    }
}

/// The bits of `variant` choose events, GPUs that compute differently, and peer access.
void check_shards(uint32_t variant, uint32_t seed) {
    const auto peer_access = static_cast<emulator::PeerAccess>(variant / 4);
    const bool graphs = (variant & 1) == 0;
    Model model({.seed = seed, .peer_access = peer_access},
                {.gpus = 2, .graphs = graphs, .splits_layers = true, .computes_alike = (variant & 2) == 0});
    INFO("variant ", variant, ", seed ", seed);
    model.load();
    const int peer_reads = emulator::counts().peer_reads;
    CHECK(model.worst_error() < tolerance);
    CHECK(model.warnings == "");
    CHECK(model->uses_graphs() == graphs);
    CHECK((emulator::counts().peer_reads > peer_reads) == (peer_access == emulator::PeerAccess::works));
    const ExpertCounts& counts = model->expert_counts();
    CHECK((counts.streamed > 0 && counts.cache_uploads > 0 && counts.decode_hits > 0));
    CHECK(counts.decode_visits == 6 * 4 * 2);
}

TEST_CASE_FIXTURE(WithReference, "GPUs that split every layer give the CPU's logits, however they reach each other") {
    for (uint32_t seed = 0; seed < 12; ++seed) {
        check_shards(seed, seed);
    }
}

TEST_CASE_FIXTURE(WithReference, "split layers hold over 20 seeds" * doctest::test_suite("full") * doctest::skip()) {
    for (uint32_t run = 0; run < 12 * 20; ++run) {
        check_shards(run % 12, run / 12);
    }
}

TEST_CASE_FIXTURE(WithReference, "a sequence is saved alike, whether or not its layers are split") {
    const auto saved_by = [](const Arrangement& arrangement) {
        Model model({}, arrangement);
        model.load().read(prompt_tokens);
        return model->save(0);
    };
    const Arrangement on_cpu = {.gpus = 0};
    const Arrangement split = {.gpus = 2, .splits_layers = true};
    for (const auto& [writer, reader] : {std::pair(on_cpu, split), {split, on_cpu}}) {
        const SavedSequence saved = saved_by(writer);
        Model model({}, reader);
        model.load()->restore(0, saved);
        CHECK(model.error_of_next_token() < tolerance);
    }
}

TEST_CASE_FIXTURE(WithReference, "a split decode step allocates nothing, and is one launch for each GPU") {
    Model model({}, {.gpus = 2, .splits_layers = true});
    model.load().read(prompt_tokens);
    const int launches = emulator::counts().launches;
    const int heap_before = heap_allocations;
    model.read(1);
    CHECK(heap_allocations == heap_before);
    CHECK(emulator::counts().launches - launches == 2);
}

TEST_CASE_FIXTURE(WithReference, "the watchdog frees both GPUs of a split step, and decoding goes on by events") {
    Model model({}, {.gpus = 2, .timeout_seconds = 1, .splits_layers = true});
    model.load().read(1);
    emulator::change_flags(emulator::Flags::writes_are_lost);
    CHECK_THROWS_WITH_AS(model.read(1), Contains("a decode step made no progress"), Error);
    model->clear(0);
    CHECK(model.worst_error() < tolerance);
    CHECK_FALSE(model->uses_graphs());
}

TEST_CASE_FIXTURE(WithReference, "where one GPU of a split step breaks down, the other is not left waiting") {
    for (const int broken : {0, 1}) {
        const auto break_down = [&](int layer, RowsOf<const Route> /*routes*/) {
            layer == 1 ? emulator::break_gpu(broken) : void();
        };
        Model model({}, {.gpus = 2, .timeout_seconds = 1, .watch_routes = break_down, .splits_layers = true});
        model.load();
        CHECK_THROWS_AS(model.read(1), Error);
        CHECK_NOTHROW(model.gpu(1 - broken).synchronize());
    }
}

TEST_CASE_FIXTURE(WithReference, "a stale cache slot shows in the logits") {
    Model model({}, {});
    model.load();
    emulator::lose_uploads();
    CHECK(model.worst_error() > 10 * tolerance);
}

TEST_CASE_FIXTURE(WithReference, "a frozen cache gives the same bits under every schedule") {
    std::vector<float> first;
    for (uint32_t seed = 0; seed < 4; ++seed) {
        Model model({.seed = seed}, {.frozen = true});
        const std::vector<float>& logits = model.load().read_text();
        first = seed == 0 ? logits : first;
        CHECK(logits == first);
    }
}

TEST_CASE_FIXTURE(WithReference, "a decode step allocates nothing, and is one launch for each GPU") {
    for (const int gpus : {1, 2}) {
        for (const bool frozen : {false, true}) {
            Model model({}, {gpus, true, frozen});
            model.load().read(prompt_tokens);
            const emulator::Counts before = emulator::counts();
            const int heap_before = heap_allocations;
            constexpr int steps = short_text - prompt_tokens;
            for (int step = 0; step < steps; ++step) {
                model.read(1);
            }
            CHECK(heap_allocations == heap_before);
            CHECK(emulator::counts().allocations == before.allocations);
            CHECK(emulator::counts().launches - before.launches == steps * gpus);
            CHECK((emulator::counts().queued - before.queued == steps * gpus) == frozen);  // The rest are uploads.
        }
    }
    CHECK(heap_allocations > 0);
}

TEST_CASE_FIXTURE(WithReference, "where graphs do not work, the trial at load falls back to events") {
    using emulator::Flags;
    const std::pair<emulator::Setup, const char*> faults[] = {
        {{.flags = Flags::missing}, "the driver lacks cuStreamWriteValue32"},
        {{.flags = Flags::writes_are_lost}, "the watchdog has ended it"},
        {{.flags = Flags::waits_do_not_hold}, "other results than events"},
    };
    for (const auto& [setup, reason] : faults) {
        Model model(setup, {.timeout_seconds = 1});
        CHECK(model.load().worst_error() < tolerance);
        CHECK_FALSE(model->uses_graphs());
        CHECK(doctest::String(model.warnings.c_str()) == Contains(reason));
    }
}

TEST_CASE_FIXTURE(WithReference, "graphs work where their launch blocks, in a short queue or until they end") {
    for (const emulator::Setup& setup : {emulator::Setup{.queue_depth = 6}, {.graph_launch_blocks = true}}) {
        Model model(setup, {});
        CHECK(model.load().worst_error() < tolerance);
        CHECK(model.warnings == "");
        CHECK(model->uses_graphs());
    }
}

TEST_CASE_FIXTURE(WithReference, "a decode step ends while another thread holds the driver to load a kernel") {
    std::unique_ptr<Accelerator> other;
    Buffer memory;
    std::jthread loader;
    bool is_armed = false;
    // The CPU's first experts of a step are slow enough for the other thread to take the lock.
    const auto load_a_kernel = [&](int /*layer*/, RowsOf<const Route> /*routes*/) {
        if (std::exchange(is_armed, false)) {
            const Rows values = dense_rows(reinterpret_cast<float*>(memory.get()), 1, 32);
            const Projection unused_type = {{WeightType::q5_0, 1, 32, memory.get()}, values};
            loader = std::jthread([&other, values, unused_type] {
                other->matmul({values.data, 2, 32, 0}, {&unused_type, 1});
            });
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
        }
    };
    Model model({.loading_drains = true}, {.watch_routes = load_a_kernel});
    model.load();
    other = gpu::open_backend(0, {.tokens = 2, .matrix_columns = 32});
    memory = other->allocate(1024);
    model.read(1);
    is_armed = true;
    model.read(1);
    CHECK_FALSE(is_armed);
    CHECK(model->uses_graphs());
    loader.join();
}

TEST_CASE_FIXTURE(WithReference, "pinning stops early and says why, and the card stays usable") {
    const size_t layer_bytes = Model({}, {}).load().layer_expert_bytes;
    const std::tuple<emulator::Setup, size_t, const char*> limits[] = {
        {{.registration_quota_bytes = 3 * layer_bytes}, SIZE_MAX, "The driver refused"},
        {{.registration_quota_bytes = 3 * layer_bytes}, 2 * layer_bytes, "WSL2"}};
    for (const auto& [setup, limit_bytes, reason] : limits) {
        Model model(setup, {.pin_limit_bytes = limit_bytes});
        CHECK(model.load().worst_error() < tolerance);
        CHECK(doctest::String(model.warnings.c_str()) == Contains(reason));
        CHECK(model->uses_graphs());
        CHECK_NOTHROW(gpu::open_backend(0, {}));
    }
}

TEST_CASE_FIXTURE(WithReference, "the first prompt takes no VRAM for cuBLAS") {
    Model model({}, {});
    model.load();
    const size_t before = gpu::free_bytes(0);
    model.read(prompt_tokens);
    CHECK(before - gpu::free_bytes(0) < emulator::cublas_code_bytes);
}

TEST_CASE_FIXTURE(WithReference, "the watchdog fails the sequence, and decoding goes on by events") {
    Model model({}, {.timeout_seconds = 1});
    model.load().read(1);
    emulator::change_flags(emulator::Flags::writes_are_lost);
    CHECK_THROWS_WITH_AS(model.read(1), Contains("CUDA0: a decode step made no progress"), Error);
    CHECK_THROWS_WITH_AS(model.read(1), Contains("sequence 0 was spoilt"), Error);
    CHECK_THROWS_WITH_AS(model->save(0), Contains("sequence 0 was spoilt"), Error);
    model->clear(0);
    CHECK(model.worst_error() < tolerance);
    CHECK_FALSE(model->uses_graphs());
}

TEST_CASE_FIXTURE(WithReference,
                  "a failure at any allocation or registration falls back or is named, and leaks nothing") {
    Model({}, {}).load();
    const int allocations = emulator::counts().allocations;
    int fallbacks = 0;
    for (int index = 0; index < allocations; ++index) {
        INFO("allocation ", index);
        try {
            Model model({.seed = static_cast<uint32_t>(index)}, {});
            emulator::fail_after(emulator::Call::allocation, index);
            model.load();
            CHECK(model.worst_error() < tolerance);
            CHECK_FALSE(model.warnings.empty());
            ++fallbacks;
        } catch (const Error& error) {
            CHECK(doctest::String(error.what()) == Contains("CUDA0: cu"));
        }
        CHECK(emulator::counts().live == 0);
    }
    CHECK(fallbacks == 4 * 2 + 2);  // each layer's memory on each node, the graph, and its instance
}

TEST_CASE_FIXTURE(WithReference, "a failed launch anywhere in a prompt is named, and the next prompt is right") {
    const std::tuple<Arrangement, int, int> cases[] = {{{}, prompt_tokens, 23},
                                                       {{.gpus = 2}, 3 * prompt_tokens, 211},
                                                       {{.gpus = 2, .splits_layers = true}, prompt_tokens, 101}};
    for (const auto& [arrangement, count, step] : cases) {
        const int tokens = count;
        Model model({}, arrangement);
        model.load();
        const int before = emulator::counts().launches;
        model.read(tokens);
        const int launches = emulator::counts().launches - before;
        for (int index = 0; index < launches * 3 / 4; index += step) {
            model->clear(0);
            emulator::fail_after(emulator::Call::launch, index);
            CHECK_THROWS_WITH_AS(model.read(tokens), Contains(arrangement.gpus == 1 ? "CUDA0: " : "CUDA"), Error);
            model->clear(0);
            CHECK(model.worst_error() < tolerance);
        }
    }
}

}  // namespace
}  // namespace moe::test
