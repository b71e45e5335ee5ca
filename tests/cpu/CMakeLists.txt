moe_test(cpu_operations SOURCES open_backend.cpp partition_test.cpp LINK moe_operation_tests moe_cpu LABELS kernels)
add_test(NAME cpu_operations.portable COMMAND test_cpu_operations)
set_tests_properties(cpu_operations.portable PROPERTIES ENVIRONMENT MOE_CPU_KERNELS=portable LABELS kernels)

moe_test(cpu_workers SOURCES workers_test.cpp LINK moe_cpu LABELS kernels threads)
