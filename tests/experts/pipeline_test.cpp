// The cache, the staging and both hand-offs, under the emulator's schedules and faults.
#include <doctest/doctest.h>

#include "core/error.h"
#include "gpu/gpu.h"
#include "libmoe/hardware/engine_trial.h"
#include "tests/emulator/emulator.h"

namespace moe::test {
namespace {

using selftest::EngineTrial;

constexpr double tolerance = 1e-4;
constexpr int prompt = EngineTrial::prompt_tokens;

/// It replaces the emulated machine, so there can be only one at a time.
class Rig {
public:
    explicit Rig(emulator::Setup setup, EngineOptions options = {}, std::optional<ExpertPool> pool = {})
        : processor_({{0, {}, 1}, {0, {}, 1}}) {
        setup.gpu_bytes = {32 * mebibyte};
        emulator::reset(setup);
        gpu_ = gpu::open_backend(0, EngineTrial::workload);
        if (pool) {
            options.pools = {{gpu_.get(), *pool}};
        }
        trial_.emplace(*gpu_, processor_, std::move(options), setup.seed);
    }

    EngineTrial* operator->() { return &*trial_; }
    const ExpertCounts& counts() { return trial_->engine().counts(); }

private:
    cpu::Processor processor_;
    std::unique_ptr<Accelerator> gpu_;
    std::optional<EngineTrial> trial_;
};

TEST_CASE("every schedule gives the CPU's results, pinned and through the ring, by events and by flags") {
    for (uint32_t seed = 0; seed < 52; ++seed) {
        Rig rig({.seed = seed, .can_register = seed % 2 == 0});
        CHECK(rig->pinning_refusal().has_value() == (seed % 2 != 0));
        if (seed % 4 >= 2) {
            rig->record();
        }
        INFO("seed ", seed);
        CHECK(rig->run_conversation(2) < tolerance);
        CHECK(rig.counts().cache_uploads > 3);
        CHECK(rig.counts().decode_hits > 0);
        CHECK(rig.counts().decode_hits < rig.counts().decode_visits);
        CHECK(rig.counts().streamed > 24);
    }
}

TEST_CASE("without the waits for any one event, some schedule goes wrong") {
    const auto is_needed = [](int event, bool pinned) {
        for (uint32_t seed = 0; seed < 50; ++seed) {
            try {
                if (Rig({.seed = seed, .can_register = pinned, .ignored_event = event})->run_conversation(2) >
                    tolerance) {
                    return true;
                }
            } catch (const Error&) {
                return true;
            }
        }
        return false;
    };
    Rig({})->run_conversation(1);
    const emulator::Counts counts = emulator::counts();
    // The end of a batch, and the filling and draining of two buffers.
    CHECK(counts.events_that_streams_await.size() == 5);
    for (const int event : counts.events_that_streams_await) {
        CHECK_MESSAGE(is_needed(event, true), "event ", event);
    }
    // With the ring, so are those that the host waits for. The first two are the backend's, and have their own test.
    for (int event = 2; event < counts.events; ++event) {
        CHECK_MESSAGE(is_needed(event, false), "event ", event, ", through the ring");
    }
}

TEST_CASE("a cache slot that keeps its old weights shows") {
    for (uint32_t seed = 0; seed < 4; ++seed) {
        Rig rig({.seed = seed});
        emulator::lose_uploads();
        double worst = 0;
        for (int token = 0; token < 16; ++token) {
            worst = std::max(worst, rig->run(1));
        }
        CHECK(worst > 0.1);
    }
}

TEST_CASE("decoding waits for no upload, and keeps to its budget") {
    for (const bool pinned : {true, false}) {
        ExpertPool pool = EngineTrial::usual_pool();
        pool.uploads_a_token = 0.5;
        Rig rig({.can_register = pinned}, {}, pool);
        constexpr int tokens = 24;
        const int waits = emulator::counts().waits_for_uploads;
        for (int token = 0; token < tokens; ++token) {
            CHECK(rig->run(1) < tolerance);
        }
        CHECK(rig.counts().cache_uploads > 2);
        CHECK(rig.counts().cache_uploads <= tokens / 2);
        CHECK(emulator::counts().waits_for_uploads == waits);
    }
}

TEST_CASE("what is in VRAM is not sent again") {
    ExpertPool roomy = EngineTrial::usual_pool();
    roomy.cache_bytes *= 6;
    roomy.size_bytes = roomy.cache_bytes + roomy.staging_bytes;
    Rig all_cached({}, {}, roomy);
    CHECK(all_cached->run(prompt) < tolerance);
    CHECK(all_cached.counts().streamed == 0);
}

TEST_CASE("of experts that are equally busy, a GPU is sent those of its own node") {
    constexpr Workload workload = EngineTrial::workload;
    for (const int near_node : {0, 1}) {
        emulator::reset({});
        cpu::Processor processor({{0, {}, 1}, {0, {}, 1}});
        const auto gpu = gpu::open_backend(0, workload);
        const ExpertCosts costs = {.cpu_read = 1, .upload = 2, .near_node = near_node, .far_factor = 2};
        const ExpertLayer layer = {{workload.expert_hidden, 32}, workload.experts, gpu.get(), {}, {}, costs};
        const size_t pool_bytes = 8 * DeviceExperts::expert_bytes(layer.layout);
        std::vector<int> nodes_of_sent;
        const auto see_split = [&](const cpu::SlicedExperts& experts, ConstRows, RowsOf<const Route>, Rows) {
            for (int expert = 0; expert < workload.experts; ++expert) {
                if (experts.on_gpu[expert] != nullptr) {
                    nodes_of_sent.push_back(experts.nodes[expert]);
                }
            }
        };
        ExpertEngine engine(processor, workload, {&layer, 1},
                            {.pools = {{gpu.get(), {pool_bytes, 0, pool_bytes}}}, .cpu_experts = see_split});
        engine.finish_loading();

        std::vector<Route> routes;
        routes.reserve(prompt * 2);
        for (int visit = 0; visit < prompt * 2; ++visit) {
            routes.push_back({visit % workload.experts, 0.5F});
        }
        selftest::Samples samples(*gpu, 1);
        engine.open_batch({prompt});
        engine.submit(0, samples.rows(prompt, workload.expert_hidden), dense_rows(samples.copy_of(routes), prompt, 2),
                      samples.spoilt_rows(prompt, workload.expert_hidden));
        engine.wait();
        gpu->synchronize();
        CHECK(nodes_of_sent.size() >= 4);
        CHECK(nodes_of_sent == std::vector(nodes_of_sent.size(), near_node));
    }
}

TEST_CASE("a short prompt sends nothing") {
    Rig usual({});
    CHECK(usual->run(max_decode_tokens) < tolerance);
    CHECK(usual.counts().streamed == 0);
}

TEST_CASE("a frozen cache evicts nothing, even for a prompt that streams") {
    ExpertPool pool = EngineTrial::usual_pool();
    pool = {pool.cache_bytes + pool.staging_bytes, pool.cache_bytes, pool.staging_bytes, 0};
    Rig rig({}, {}, pool);
    CHECK(rig->run_conversation(1) < tolerance);
    CHECK((rig.counts().evictions == 0 && rig.counts().streamed > 0));
}

TEST_CASE("a step that stalls, or whose CPU side fails, ends with an error and leaves the engine usable") {
    bool cpu_fails = false;
    const auto watch = [&](int layer, RowsOf<const Route>) {
        if (cpu_fails && layer == 1) {
            throw failure("planted");
        }
    };
    Rig rig({}, {.timeout_seconds = 1, .watch_routes = watch});
    rig->record();
    CHECK(rig->run(1) < tolerance);
    emulator::change_flags(emulator::Flags::writes_are_lost);
    CHECK_THROWS_WITH_AS(rig->run(1), doctest::Contains("CUDA0: a decode step made no progress"), Error);
    emulator::change_flags(emulator::Flags::work);
    cpu_fails = true;
    CHECK_THROWS_WITH_AS(rig->run(1), "planted", Error);
    cpu_fails = false;
    CHECK(rig->run_conversation(1) < tolerance);
}

}  // namespace
}  // namespace moe::test
