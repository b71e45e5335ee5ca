if(NOT MOE_HAS_CUDA)
    moe_skipped_test(emulator "the CUDA emulator needs the CUDA Toolkit")
    return()
endif()
set(MOE_EMULATED_ARCHITECTURE 86 CACHE STRING "The architecture whose PTX the emulator runs")

# It runs where it is built, and its loops over a warp's lanes need the machine's vectors.
moe_library(moe_ptx
    SOURCES ptx/accesses.cpp ptx/arithmetic.cpp ptx/collectives.cpp ptx/grid.cpp ptx/kernel.cpp ptx/syntax.cpp
    PUBLIC moe_core)
target_include_directories(moe_ptx SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(moe_ptx PRIVATE -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math
    -fno-sanitize=all) # It checks each access of a kernel itself.

moe_library(moe_emulator
    SOURCES cublas.cpp environment.cpp launch.cpp machine.cpp memory.cpp modules.cpp ordering.cpp runtime.cpp
    PUBLIC moe_ptx
    PRIVATE Threads::Threads)
target_compile_options(moe_emulator PRIVATE -O2)

# Has nvcc leave a target's kernels as the text of their PTX, which the emulator finds in the program.
function(moe_emulate_kernels target)
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES ${MOE_EMULATED_ARCHITECTURE}-virtual)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress ${MOE_NVCC_FLAGS}>)
endfunction()

# It takes the place of moe_gpu.
get_target_property(sources moe_gpu SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/gpu/)
moe_library(moe_gpu_emulated SOURCES ${sources} PUBLIC moe_emulator)
moe_emulate_kernels(moe_gpu_emulated)
target_compile_definitions(moe_gpu_emulated PRIVATE $<TARGET_PROPERTY:moe_gpu,COMPILE_DEFINITIONS>
    $<$<COMPILE_LANGUAGE:CXX>:dlopen=emulated_dlopen dlsym=emulated_dlsym dlerror=emulated_dlerror
    dlclose=emulated_dlclose>)

moe_test(emulator SOURCES instructions_test.cu kernel_faults_test.cu ordering_faults_test.cpp runtime_faults_test.cpp
    LINK moe_gpu_emulated LABELS kernels)
moe_emulate_kernels(test_emulator)
target_compile_definitions(test_emulator PRIVATE MOE_EMULATED_ARCHITECTURE=${MOE_EMULATED_ARCHITECTURE})

if(MOE_PROGRAM)
    add_executable(moe-run-emulated)
    target_link_libraries(moe-run-emulated PRIVATE moe_program moe_serving moe_runtime moe_planning moe_gpu_emulated)
    set_target_properties(moe-run-emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
