add_library(moe_operation_tests OBJECT
    attention_test.cpp delta_test.cpp elementwise_test.cpp experts_test.cpp matmul_test.cpp rows_test.cpp)
target_link_libraries(moe_operation_tests PUBLIC moe_test_support)
moe_configure(moe_operation_tests)
target_compile_options(moe_operation_tests PRIVATE -O1)
