set(writer ${PROJECT_SOURCE_DIR}/tests/support/tiny_model.py)
foreach(kind qwen35moe qwen3moe)
    add_custom_command(OUTPUT ${kind}.gguf COMMAND Python3::Interpreter ${writer} ${kind} ${kind}.gguf DEPENDS ${writer})
endforeach()
moe_test(serving
    SOURCES scheduler_test.cpp turns_test.cpp qwen35moe.gguf qwen3moe.gguf
    LINK moe_serving moe_runtime moe_planning moe_gpu
    LABELS threads)
target_compile_definitions(test_serving PRIVATE MOE_TINY_MODELS="${CMAKE_CURRENT_BINARY_DIR}")
