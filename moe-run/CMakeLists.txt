find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

# Everything but the GPU backend, so that the tests can link the same program to the emulated one.
add_library(moe_program OBJECT
    main.cpp command_line.cpp flags.cpp foreign_flags.cpp placement_flags.cpp
    bench.cpp generate.cpp inspect.cpp logits.cpp perplexity.cpp plan.cpp replay.cpp selftest.cpp serve.cpp tokenize.cpp
    tune.cpp
    answering.cpp assistant.cpp card_check.cpp chat.cpp files.cpp line_editor.cpp loaded_model.cpp model_source.cpp
    plan_report.cpp problem.cpp rate_cache.cpp run_logs.cpp speed.cpp terminal.cpp
    server/completion.cpp server/connection.cpp server/http.cpp server/job_queue.cpp server/metrics.cpp
    server/request.cpp server/routes.cpp)
target_link_libraries(moe_program
    PUBLIC moe_selftest moe_serving moe_hub
    PRIVATE Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::libedit)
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
