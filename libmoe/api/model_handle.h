#pragma once

#include "libmoe/api/boundary.h"
#include "libmoe/api/planning.h"
#include "libmoe/serving/assistant.h"
#include "libmoe/serving/shared_model.h"
#include "moe/model.h"

/// Only the decoder changes after loading.
struct moe_model : moe::api::Exclusive {  // NOLINT(readability-identifier-naming): the C API's name
    moe_model(const moe::GgufFile& file, const moe_source& source, const moe_wishes& wishes,
              const moe_listener& listener);

    moe::Metadata metadata;
    moe::Assistant assistant;
    uint64_t fingerprint;
    std::string architecture;
    int trained_context = 0;
    moe_plan placement;
    std::shared_ptr<moe::SharedModel> shared;  ///< Answers see it only while they run.
};

namespace moe::api {

SamplerOptions sampler_options(const moe_sampling* sampling);

}  // namespace moe::api
