find_package(Boost 1.74 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

# Everything but the GPU backend, so that the tests can link the same program to the emulated one.
add_library(moe_program OBJECT
    main.cpp setup.cpp
    commands/bench.cpp commands/convert.cpp commands/generate.cpp commands/inspect.cpp commands/logits.cpp
    commands/perplexity.cpp commands/plan.cpp commands/plan_basis.cpp commands/plan_report.cpp commands/replay.cpp
    commands/selftest.cpp commands/serve.cpp commands/speed.cpp commands/tokenize.cpp commands/tune.cpp
    files/input.cpp files/output_file.cpp files/run_logs.cpp
    flags/answer_flags.cpp flags/command_line.cpp flags/environment_flags.cpp flags/flag_parser.cpp
    flags/flag_rules.cpp flags/flag_values.cpp flags/flags.cpp flags/foreign_flags.cpp flags/machine_flags.cpp
    flags/placement_flags.cpp flags/suggestions.cpp
    server/access.cpp server/job_queue.cpp server/metrics.cpp server/routes.cpp
    server/http/connection.cpp server/http/http.cpp
    server/protocols/completion.cpp
    terminal/answering.cpp terminal/chat.cpp terminal/line_editor.cpp terminal/terminal.cpp)
target_link_libraries(moe_program
    PUBLIC moe_serving
    PRIVATE Boost::headers OpenSSL::Crypto PkgConfig::libedit)
target_compile_definitions(moe_program PRIVATE MOE_VERSION="${PROJECT_VERSION}")
moe_configure(moe_program)
moe_unity(moe_program)
# Nothing here is hot, and the parsers are slow to optimise.
target_compile_options(moe_program PRIVATE -O1)

add_executable(moe-run)
target_link_libraries(moe-run PRIVATE moe_program moe_serving moe_runtime moe_planning moe_gpu)
set_target_properties(moe-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(MOE_INSTALL)
    install(TARGETS moe-run)
endif()
