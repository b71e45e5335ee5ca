find_package(xsimd REQUIRED)
pkg_check_modules(numa REQUIRED IMPORTED_TARGET numa)

moe_library(moe_cpu
    SOURCES attention.cpp backend.cpp experts.cpp index_search.cpp prefetch_trial.cpp matmul.cpp memory.cpp node_experts.cpp
        residual.cpp row_attention.cpp small_operations.cpp workers.cpp kernels/kernels.cpp
    PUBLIC moe_core Threads::Threads
    PRIVATE PkgConfig::numa)
moe_needs(moe_cpu ${numa_LINK_LIBRARIES})
# A test links its own instrumented build of these in their place.
set_source_files_properties(experts.cpp node_experts.cpp workers.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Compiles the kernels for one instruction set. They are optimised in every build type: what is not inlined of the
# standard library would be shared between the sets.
function(moe_cpu_kernels isa)
    cmake_parse_arguments(arg "" "" "SOURCES;FLAGS" ${ARGN})
    set(sources ${arg_SOURCES})
    list(TRANSFORM sources PREPEND kernels/)
    add_library(moe_cpu_${isa} OBJECT ${sources})
    set_target_properties(moe_cpu_${isa} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_link_libraries(moe_cpu_${isa} PRIVATE moe_core xsimd)
    target_compile_definitions(moe_cpu_${isa} PRIVATE MOE_ISA=${isa} MOE_ISA_NAME="${isa}")
    target_compile_options(moe_cpu_${isa} PRIVATE -O3 -fno-math-errno ${arg_FLAGS})
    moe_configure(moe_cpu_${isa})
    if(MOE_SANITIZE MATCHES "fuzzer") # No fuzzer runs a kernel, and they take minutes to instrument.
        target_compile_options(moe_cpu_${isa} PRIVATE -fno-sanitize=all -O0)
    endif()
    target_sources(moe_cpu PRIVATE $<TARGET_OBJECTS:moe_cpu_${isa}>)
    set_property(TARGET moe_cpu APPEND PROPERTY MOE_NESTED_OBJECTS $<TARGET_OBJECTS:moe_cpu_${isa}>)
endfunction()

set(whole_table attention.cpp delta.cpp elementwise.cpp float_product.cpp row_attention.cpp table.cpp)
moe_cpu_kernels(portable SOURCES ${whole_table} portable/quantised.cpp)
moe_unity(moe_cpu_portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    moe_cpu_kernels(avx2 SOURCES ${whole_table} avx2/generic_product.cpp avx2/product.cpp avx2/rounding.cpp
        FLAGS -mavx2 -mfma -mf16c -mtune=haswell)
    # GCC 12 takes the undefined vectors within its own AVX-512 intrinsics for faults.
    set(avx512_flags -mavx512vnni -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mtune=cascadelake
        $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
    moe_cpu_kernels(avx512 SOURCES ${whole_table} avx512/product.cpp avx2/rounding.cpp FLAGS ${avx512_flags})
    moe_cpu_kernels(avx512vbmi SOURCES avx512/vbmi_product.cpp FLAGS ${avx512_flags} -mavx512vbmi -mavx512bitalg -mgfni)
endif()
