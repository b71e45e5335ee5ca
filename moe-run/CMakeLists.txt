find_package(Boost 1.74 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

find_file(MOE_MARKED marked.js PATHS /usr/share/javascript/marked DOC "The page's Markdown parser, version 4 or later")

# The page's files, each as a pair of its name and its text.
file(GLOB page_files CONFIGURE_DEPENDS server/web/*.html server/web/*.css server/web/*.js)
if(MOE_MARKED)
    list(APPEND page_files ${MOE_MARKED})
else()
    message(STATUS "The page will show Markdown as plain text; install libjs-marked, or set MOE_MARKED to a marked.js")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
set(pairs "")
foreach(path ${page_files})
    cmake_path(GET path FILENAME name)
    file(READ ${path} text)
    string(APPEND pairs "{\"${name}\", R\"moe_page(${text})moe_page\"},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@pairs@" @ONLY)

# Everything but the GPU backend, so that the tests can link the same program to the emulated one.
add_library(moe_program OBJECT
    main.cpp setup.cpp
    commands/bench.cpp commands/convert.cpp commands/generate.cpp commands/inspect.cpp commands/logits.cpp
    commands/perplexity.cpp commands/plan.cpp commands/plan_basis.cpp commands/plan_report.cpp commands/replay.cpp
    commands/selftest.cpp commands/serve.cpp commands/speed.cpp commands/tokenize.cpp commands/tune.cpp
    files/input.cpp files/output_file.cpp files/run_logs.cpp
    flags/answer_flags.cpp flags/command_line.cpp flags/environment_flags.cpp flags/flag_parser.cpp
    flags/flag_rules.cpp flags/flag_values.cpp flags/flags.cpp flags/foreign_flags.cpp flags/machine_flags.cpp
    flags/placement_flags.cpp flags/presets.cpp flags/suggestions.cpp
    server/access.cpp server/catalog.cpp server/metrics.cpp server/model_loading.cpp server/routes.cpp server/status.cpp
    server/http/connection.cpp server/http/http.cpp server/web/page.cpp
    server/protocols/anthropic.cpp server/protocols/completion.cpp server/protocols/embeddings.cpp
    server/protocols/ollama.cpp server/protocols/openai.cpp server/protocols/protocol.cpp server/protocols/refusal.cpp
    server/protocols/responses.cpp server/protocols/tokens.cpp
    terminal/answering.cpp terminal/chat.cpp terminal/line_editor.cpp terminal/terminal.cpp)
target_link_libraries(moe_program
    PUBLIC moe_serving
    PRIVATE Boost::headers OpenSSL::Crypto PkgConfig::libedit)
target_compile_definitions(moe_program PRIVATE MOE_VERSION="${PROJECT_VERSION}")
target_include_directories(moe_program PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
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
