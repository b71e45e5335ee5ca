#pragma once

#include "libmoe/api/boundary.h"
#include "libmoe/api/planning.h"
#include "libmoe/hardware/variants.h"
#include "libmoe/model/decoder.h"
#include "libmoe/text/tokenizer.h"
#include "moe/model.h"

/// Only the decoder changes after loading.
struct moe_model : moe::api::Exclusive {  // NOLINT(readability-identifier-naming): the C API's name
    moe_model(const moe::GgufFile& file, const moe::Description& description, const moe_wishes& wishes,
              const moe_listener& listener);
    moe_model(const moe_model&) = delete;
    moe_model& operator=(const moe_model&) = delete;
    ~moe_model();

    moe::Metadata metadata;
    moe::Tokenizer tokenizer;
    std::string architecture;
    int trained_context;
    uint64_t fingerprint;
    std::map<int, moe::selftest::ChosenVariants> checked_gpus;  ///< by device
    moe_plan placement;

    moe::cpu::Processor processor;
    std::vector<std::unique_ptr<moe::Backend>> gpus;
    std::unique_ptr<moe::Decoder> decoder;
};
