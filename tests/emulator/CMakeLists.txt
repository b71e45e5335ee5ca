if(MOE_HAS_CUDA)
    find_package(Boost CONFIG QUIET COMPONENTS context)
endif()
if(NOT MOE_HAS_CUDA OR NOT TARGET Boost::context)
    moe_skipped_test(emulator "the CUDA emulator needs the CUDA Toolkit and Boost.Context")
    return()
endif()

moe_library(moe_emulator
    SOURCES cublas.cpp environment.cpp machine.cpp memory.cpp ordering.cpp runtime.cpp threads.cpp
    PUBLIC moe_core
    PRIVATE Boost::context Threads::Threads)
target_include_directories(moe_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(moe_emulator PRIVATE -O2)

# Has the C++ compiler build these CUDA sources, in the caller's folder. Device code reads memory by any type.
# ThreadSanitizer is kept to the host's code, since it cannot follow fibers that it is not told of.
function(moe_emulate_kernels)
    set(flags -include ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/device_code.h -O2 -fno-strict-aliasing
        -Wno-unknown-pragmas -fno-sanitize=thread)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${flags}")
endfunction()
set_source_files_properties(threads.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

get_target_property(sources moe_gpu SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/gpu/)
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
moe_emulate_kernels(${kernels})

# Only these sources have variants for sm_60, so the rest are compiled once.
set(varying_sources ${PROJECT_SOURCE_DIR}/gpu/kernels/matvec.cu)
list(REMOVE_ITEM sources ${varying_sources})
add_library(moe_gpu_emulated_common OBJECT ${sources})
moe_configure(moe_gpu_emulated_common)
set_target_properties(moe_gpu_emulated_common PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(moe_gpu_emulated_common PUBLIC moe_emulator)
target_compile_definitions(moe_gpu_emulated_common PRIVATE $<TARGET_PROPERTY:moe_gpu,COMPILE_DEFINITIONS>
    dlopen=emulated_dlopen dlsym=emulated_dlsym dlerror=emulated_dlerror dlclose=emulated_dlclose)

# Each of these takes the place of moe_gpu.
foreach(name moe_gpu_emulated moe_gpu_emulated_sm60)
    moe_library(${name} SOURCES ${varying_sources} $<TARGET_OBJECTS:moe_gpu_emulated_common> PUBLIC moe_emulator)
endforeach()
target_compile_definitions(moe_gpu_emulated_sm60 PRIVATE MOE_HAS_DP4A=0)

moe_emulate_kernels(kernel_faults_test.cu)
moe_test(emulator SOURCES kernel_faults_test.cu ordering_faults_test.cpp runtime_faults_test.cpp LINK moe_gpu_emulated LABELS kernels)
# Some faults show only under a sanitizer.
if(MOE_SANITIZE MATCHES address)
    target_compile_definitions(test_emulator PRIVATE MOE_TEST_ADDRESS)
endif()
if(MOE_SANITIZE MATCHES undefined)
    target_compile_definitions(test_emulator PRIVATE MOE_TEST_UNDEFINED)
endif()

if(MOE_PROGRAM)
    add_executable(moe-run-emulated)
    target_link_libraries(moe-run-emulated PRIVATE moe_program moe_gpu_emulated)
    set_target_properties(moe-run-emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
