moe_test(cache_policy SOURCES cache_policy_test.cpp route_file_test.cpp sharing_test.cpp LINK moe_experts)

if(TARGET moe_gpu_emulated)
    moe_test(pipeline SOURCES pipeline_test.cpp LINK moe_selftest moe_gpu_emulated LABELS kernels threads)
    moe_test(selftest SOURCES selftest_test.cpp LINK moe_selftest moe_gpu_emulated)
else()
    moe_skipped_test(pipeline "the CUDA emulator needs the CUDA Toolkit and Boost.Context")
endif()
