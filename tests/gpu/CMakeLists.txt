# The cases that any GPU must pass, compiled once and linked two ways.
add_library(moe_gpu_tests OBJECT edges_test.cpp open_backend.cpp)
target_link_libraries(moe_gpu_tests PUBLIC moe_test_support)
moe_configure(moe_gpu_tests)
target_compile_options(moe_gpu_tests PRIVATE -O1)
set(cases $<TARGET_OBJECTS:moe_gpu_tests> $<TARGET_OBJECTS:moe_operation_tests>)

moe_test(gpu_real SOURCES ${cases} LINK moe_gpu)

if(NOT TARGET moe_gpu_emulated)
    moe_skipped_test(gpu_emulated "the CUDA emulator needs the CUDA Toolkit")
    return()
endif()
moe_test(gpu_emulated SOURCES ${cases} LINK moe_gpu_emulated LABELS kernels)
set_tests_properties(gpu_emulated PROPERTIES ENVIRONMENT "MOE_EMULATED_GPUS=256MiB;MOE_EMULATED_SEED=1")
moe_test(gpu_backend SOURCES backend_test.cpp LINK moe_gpu_emulated LABELS kernels)
