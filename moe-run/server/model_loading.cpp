#include "moe-run/server/model_loading.h"

#include "libmoe/model/fingerprint.h"
#include "libmoe/serving/embedding.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/answering.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program::server {
namespace {

class ModelLoading final : public ModelPool::Loading {
public:
    ModelLoading(Catalog& catalog, const std::string& name)
        : catalog_(catalog),
          name_(name),
          flags_(catalog.flags_of(name)),
          file_(hub::open_model(flags_.model, hub_options())),
          description_(describe(file_)),
          embeds_(is_embedding_model(file_.metadata()) || flags_.embeds),
          assistant_(std::make_unique<const Assistant>(file_.metadata(),
                                                       assistant_options(flags_.answers, file_.metadata(), !embeds_))) {
        if (!embeds_) {
            prompt_after(assistant_->new_chat(), "Hi", *assistant_);  // A template that cannot work fails now.
        } else {
            flags_.placement.drafts.reset();
        }
    }

    PlanInputs inputs() override { return gather_inputs(file_, description_, flags_.placement, {}, this_machine()); }

    HostedModel::Setup load(PlanInputs inputs, const std::function<void()>& give_way) override {
        const Plan plan = inputs.solve(measurements());
        const Scheduler::Options scheduler_options = scheduling(plan, inputs);
        RunOptions options = run_options();
        options.progress = [&](std::string_view, uint64_t, uint64_t) { give_way(); };
        announce(plan, inputs, flags_.placement);
        std::unique_ptr<LoadedModel> model = program::load(inputs, plan, std::move(options));
        catalog_.remember(name_, file_, plan.limits.context);
        // Several models share the RAM that is spare.
        const size_t cache_bytes =
            flags_.answers.cache_bytes.value_or(usual_cache_bytes(plan, catalog_.is_single() ? 1 : 4));
        return {name_,
                std::move(assistant_),
                std::move(model),
                std::move(inputs.machine),
                embeds_ ? description_.hidden : 0,
                embeds_ ? 0 : cache_bytes,
                scheduler_options,
                static_cast<size_t>(flags_.queue_length)};
    }

private:
    /// A stored prefix has the drafter's state too.
    uint64_t identity(const Plan& plan, const PlanInputs& inputs) const {
        const uint64_t drafters = !plan.sizes.drafter ? 0 : inputs.draft_file ? identity_of(*inputs.draft_file) | 1 : 1;
        return identity_of(file_) + drafters;
    }

    Scheduler::Options scheduling(const Plan& plan, const PlanInputs& inputs) const {
        Scheduler::Options options;
        options.pause_seconds = flags_.pause_seconds.value_or(options.pause_seconds);
        if (flags_.prefix_folder) {
            options.store = {PrefixStore::prepare_folder(*flags_.prefix_folder), flags_.prefix_bytes,
                             identity(plan, inputs),
                             [](std::string_view text) { note(fmt::format("warning: {}", text)); }};
        }
        return options;
    }

    RunOptions run_options() const {
        std::vector<std::string> files = flags_.access.key_files;
        for (const auto& file :
             {flags_.answers.template_file, flags_.answers.system_prompt_file, flags_.answers.schema_file}) {
            files.push_back(file.value_or(""));
        }
        const auto logs = std::make_shared<RunLogs>(flags_.run, file_, flags_.placement, files);
        RunOptions options = logs->run_options();
        options.after_work = [logs, flush = options.after_work] { flush(); };  // So the logs last as long as the model.
        options.gives_hidden_states = embeds_;
        return options;
    }

    Catalog& catalog_;
    std::string name_;
    ServeCommand flags_;
    GgufFile file_;
    Description description_;
    bool embeds_;
    std::unique_ptr<const Assistant> assistant_;
};

}  // namespace

std::unique_ptr<ModelPool::Loading> begin_loading(Catalog& catalog, const std::string& name) {
    if (!catalog.is_single()) {
        note(fmt::format("Loading {}", name));
    }
    return std::make_unique<ModelLoading>(catalog, name);
}

}  // namespace moe::program::server
