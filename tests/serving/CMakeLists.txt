set(writer ${PROJECT_SOURCE_DIR}/tests/support/tiny_model.py)
foreach(kind qwen35moe qwen3moe)
    add_custom_command(OUTPUT ${kind}.gguf COMMAND Python3::Interpreter ${writer} ${kind} ${kind}.gguf DEPENDS ${writer})
endforeach()
moe_test(serving
    SOURCES scheduler_test.cpp speculator_test.cpp turns_test.cpp qwen35moe.gguf qwen3moe.gguf
    LINK moe_serving moe_runtime moe_planning moe_gpu
    LABELS threads)
target_compile_definitions(test_serving PRIVATE MOE_TINY_MODELS="${CMAKE_CURRENT_BINARY_DIR}")

add_custom_command(OUTPUT all/llama.gguf COMMAND Python3::Interpreter ${writer} all all
    DEPENDS ${writer} ${PROJECT_SOURCE_DIR}/bench/model_shapes.py)
moe_test(drafts SOURCES drafts_test.cpp all/llama.gguf
    LINK moe_serving moe_runtime moe_planning $<IF:$<TARGET_EXISTS:moe_gpu_emulated>,moe_gpu_emulated,moe_gpu>)
target_compile_definitions(test_drafts PRIVATE MOE_ALL_MODELS="${CMAKE_CURRENT_BINARY_DIR}/all")
if(TARGET moe_gpu_emulated)
    target_compile_definitions(test_drafts PRIVATE MOE_HAS_EMULATOR)
    add_test(NAME drafts.full COMMAND test_drafts --no-skip --test-suite=full)
    set_tests_properties(drafts.full PROPERTIES LABELS full TIMEOUT 3600)
endif()

add_executable(draft_logits draft_logits.cpp)
target_link_libraries(draft_logits PRIVATE moe_model)
moe_configure(draft_logits)
