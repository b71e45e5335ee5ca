moe_test(cpu_operations SOURCES open_backend.cpp partition_test.cpp LINK moe_operation_tests moe_cpu LABELS kernels)
add_test(NAME cpu_operations.portable COMMAND test_cpu_operations)
set_tests_properties(cpu_operations.portable PROPERTIES ENVIRONMENT MOE_CPU_KERNELS=portable LABELS kernels)
# Where AVX-512 is the best that the CPU has, the plain run above leaves out AVX2.
file(STRINGS /proc/cpuinfo has_vnni REGEX avx512_vnni LIMIT_COUNT 1)
if(has_vnni)
    add_test(NAME cpu_operations.avx2 COMMAND test_cpu_operations)
    set_tests_properties(cpu_operations.avx2 PROPERTIES ENVIRONMENT MOE_CPU_KERNELS=avx2 LABELS kernels)
else()
    moe_skipped_test(cpu_operations.avx512 "this CPU has no AVX-512 with VNNI")
endif()

moe_test(cpu_workers SOURCES lookahead_test.cpp workers_test.cpp LINK moe_cpu LABELS kernels threads)

# The runner is compiled again, to report its writes. Those objects come last, so that the test's own inline functions
# are the plain ones, and they stand in for the library's.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT MOE_SANITIZE)
    set(hooked experts.cpp node_experts.cpp workers.cpp)
    list(TRANSFORM hooked PREPEND ${PROJECT_SOURCE_DIR}/cpu/)
    set_source_files_properties(${hooked} PROPERTIES COMPILE_OPTIONS -fsanitize=thread)
    moe_test(cpu_two_nodes SOURCES two_nodes_test.cpp write_hooks.cpp ${hooked} LINK moe_cpu)
else()
    moe_skipped_test(cpu_two_nodes "it needs GCC on x86-64, without a sanitizer")
endif()
