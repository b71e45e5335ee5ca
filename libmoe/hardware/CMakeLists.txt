moe_library(moe_hardware
    SOURCES
        engine_trial.cpp kernel_trials.cpp rates.cpp samples.cpp selftest.cpp step_trials.cpp variants.cpp
    PUBLIC moe_experts moe_placement)
target_compile_options(moe_hardware PRIVATE -O1)
set_source_files_properties(rates.cpp PROPERTIES COMPILE_OPTIONS -O3)
