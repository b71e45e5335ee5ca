find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Everything but the GPU backend, so that the tests can link the same program to the emulated one.
add_library(moe_program OBJECT
    main.cpp command_line.cpp flags.cpp foreign_flags.cpp placement_flags.cpp
    bench.cpp generate.cpp inspect.cpp logits.cpp perplexity.cpp plan.cpp replay.cpp selftest.cpp tokenize.cpp tune.cpp
    card_check.cpp files.cpp loaded_model.cpp model_source.cpp plan_report.cpp problem.cpp prompter.cpp rate_cache.cpp
    run_logs.cpp speed.cpp terminal.cpp)
target_link_libraries(moe_program
    PUBLIC moe_model moe_selftest moe_text moe_hub PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(moe_program PRIVATE MOE_VERSION="${PROJECT_VERSION}")
moe_configure(moe_program)
# Nothing here is hot, and the parsers are slow to optimise.
target_compile_options(moe_program PRIVATE -O1)

add_executable(moe-run)
target_link_libraries(moe-run PRIVATE moe_program moe_gpu)
set_target_properties(moe-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(MOE_INSTALL)
    install(TARGETS moe-run)
endif()
