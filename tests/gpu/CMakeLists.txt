# The cases that any GPU must pass, compiled once and linked two ways.
add_library(moe_gpu_tests OBJECT edges_test.cpp open_backend.cpp variants_test.cpp)
target_link_libraries(moe_gpu_tests PUBLIC moe_test_support)
moe_configure(moe_gpu_tests)
target_compile_options(moe_gpu_tests PRIVATE -O1)
set(cases $<TARGET_OBJECTS:moe_gpu_tests> $<TARGET_OBJECTS:moe_operation_tests>)

# Runs the cases once with the first variant of each operation, and once with the last.
function(moe_gpu_test name backend)
    moe_test(${name} SOURCES ${cases} LINK moe_hardware ${backend} ${ARGN})
    add_test(NAME ${name}.plainest COMMAND test_${name} --source-file-exclude=*variants_test.cpp)
    set_tests_properties(${name}.plainest PROPERTIES SKIP_RETURN_CODE 77
        ENVIRONMENT "MOE_TEST_PLAINEST_KERNELS=1;MOE_EMULATED_SEED=2")
endfunction()

moe_gpu_test(gpu_real moe_gpu)

if(NOT TARGET moe_gpu_emulated)
    moe_skipped_test(gpu_emulated "the CUDA emulator needs the CUDA Toolkit")
    return()
endif()
moe_gpu_test(gpu_emulated moe_gpu_emulated LABELS kernels)
moe_test(gpu_backend SOURCES backend_test.cpp LINK moe_gpu_emulated LABELS kernels)
program_test(machine_code machine_code)

find_path(MOE_CUTE_INCLUDE_DIR cute/tensor.hpp DOC "The headers of CUTLASS, for the tests")
if(NOT MOE_CUTE_INCLUDE_DIR)
    moe_skipped_test(fragments "the headers of CUTLASS are missing; scripts/test installs them with micromamba")
    return()
endif()
add_library(moe_cute_layouts OBJECT cute_layouts.cpp)
moe_configure(moe_cute_layouts)
target_include_directories(moe_cute_layouts PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(moe_cute_layouts SYSTEM PRIVATE ${MOE_CUTE_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS}
    ${CUDAToolkit_INCLUDE_DIRS}/cccl)
moe_test(fragments_emulated SOURCES fragments_test.cu LINK moe_cute_layouts moe_gpu_emulated)
moe_emulate_kernels(test_fragments_emulated)
moe_test(fragments_real SOURCES fragments_test.cu LINK moe_cute_layouts moe_gpu CUDA::cudart_static)
target_compile_options(test_fragments_real PRIVATE ${MOE_NVCC_FLAGS})
