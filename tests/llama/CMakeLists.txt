if(NOT TARGET ggml-moe)
    moe_skipped_test(llama.backend "MOE_LLAMA_SOURCE is not set")
    return()
endif()

# The test builds this against the llama.cpp that it runs. The target only tells the linter of it.
add_library(llama_logits OBJECT EXCLUDE_FROM_ALL llama_logits.cpp)
target_include_directories(llama_logits SYSTEM PRIVATE ${MOE_LLAMA_SOURCE}/include ${MOE_LLAMA_SOURCE}/ggml/include)

program_test(backend backend CASES OnTheCpu)
set_tests_properties(llama.backend PROPERTIES DEPENDS program.parity)

if(TARGET moe_gpu_emulated)
    add_library(ggml-moe-emulated MODULE)
    target_link_libraries(ggml-moe-emulated PRIVATE moe_llama moe_api_experts moe_planning moe_gpu_emulated)
    moe_exports(ggml-moe-emulated ${PROJECT_SOURCE_DIR}/llama-backend/exports.map)
    program_test(backend.emulated backend CASES WithAGpu)
    set_tests_properties(llama.backend.emulated PROPERTIES DEPENDS program.parity)
endif()
