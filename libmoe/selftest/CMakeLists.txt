moe_library(moe_selftest
    SOURCES engine_trial.cpp kernel_trials.cpp samples.cpp selftest.cpp step_trials.cpp variants.cpp
    PUBLIC moe_experts)
target_compile_options(moe_selftest PRIVATE -O1)
