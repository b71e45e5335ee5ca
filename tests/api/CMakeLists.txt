add_compile_definitions(MOE_TINY_MODEL="${PROJECT_BINARY_DIR}/tests/model/tiny.gguf")

if(TARGET moe_gpu_emulated)
    moe_test(api SOURCES experts_test.cpp gpu_test.cpp refusals_test.cpp
        LINK moe_api_experts moe_planning moe_gpu_emulated LABELS kernels threads)

    add_executable(example-cuda-host-emulated ${PROJECT_SOURCE_DIR}/examples/cuda_host.cu)
    target_link_libraries(example-cuda-host-emulated PRIVATE moe_api_experts moe_planning moe_gpu_emulated)
    moe_configure(example-cuda-host-emulated)
    moe_emulate_kernels(example-cuda-host-emulated)
    add_test(NAME example.cuda_host COMMAND example-cuda-host-emulated)
else()
    moe_test(api SOURCES experts_test.cpp refusals_test.cpp LINK moe::experts LABELS kernels threads)
    moe_skipped_test(example.cuda_host "the CUDA emulator needs the CUDA Toolkit")
endif()
add_dependencies(test_api tiny_model)
add_test(NAME example.layer COMMAND example-layer)

if(NOT MOE_MODELS)
    return()
endif()

moe_test(api_model SOURCES answer_test.cpp model_test.cpp LINK moe::moe Threads::Threads LABELS threads)
add_dependencies(test_api_model tiny_model)

if(TARGET moe_gpu_emulated)
    moe_test(api_card SOURCES card_check_test.cpp
        LINK moe_api_model moe_api_experts moe_serving moe_runtime moe_planning moe_gpu_emulated)
    add_dependencies(test_api_card tiny_model)
endif()

add_executable(frozen_client frozen_client.c)
target_link_libraries(frozen_client PRIVATE moe::moe m)
moe_configure(frozen_client)
target_compile_options(frozen_client PRIVATE -Wpedantic -Wpadded)
set_target_properties(frozen_client PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_test(NAME api.frozen_client COMMAND frozen_client ${PROJECT_BINARY_DIR}/tests/model/tiny.gguf)
program_test(interface interface)

if(MOE_PROGRAM AND MOE_INSTALL AND NOT MOE_SANITIZE)
    program_test(packages packages CASES Installed)
    program_test(wheel packages CASES FromSource.test_a_wheel LABELS full)
endif()
