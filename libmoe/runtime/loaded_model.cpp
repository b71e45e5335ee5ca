#include "libmoe/runtime/loaded_model.h"

#include "gpu/gpu.h"
#include "gpu/interop.h"
#include "libmoe/model/footprint.h"
#include "libmoe/model/shapes.h"

namespace moe {

LoadedModel::LoadedModel(const PlanInputs& inputs, Plan plan, Measurements& measurements, const RunOptions& options,
                         Caller caller)
    : plan_(std::move(plan)), processor_(plan_.nodes) {
    const Description& model = *inputs.description;
    std::vector<Backend*> backends(plan_.gpus.size());
    for (size_t place = 0; place < backends.size(); ++place) {
        if (plan_.gpus[place].in_use()) {
            const CheckedGpu& checked =
                measurements.check_gpu(inputs.machine, plan_, place, shapes_on(model, plan_, static_cast<int>(place)));
            std::unique_ptr<Accelerator> backend =
                gpu::open_backend(inputs.machine.gpus[place].device, workload_of(model, plan_.limits));
            backend->use_variants(checked.choice);
            backends[place] = gpus_.emplace_back(std::move(backend)).get();
        }
    }
    if (caller == Caller::pinned) {
        processor_.workers.pin_caller();  // Not sooner: the driver's threads would inherit the one core.
    }
    decoder_.emplace(model, plan_, processor_, backends, options);
}

LoadedModel::~LoadedModel() {
    const gpu::KeptDevice kept(!gpus_.empty());
    decoder_.reset();
    gpus_.clear();
}

}  // namespace moe
