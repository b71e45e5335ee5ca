add_compile_definitions(MOE_TINY_MODEL="${CMAKE_CURRENT_BINARY_DIR}/tiny.gguf")
set(writer ${PROJECT_SOURCE_DIR}/tests/support/tiny_model.py)
add_custom_command(OUTPUT tiny.gguf COMMAND Python3::Interpreter ${writer} qwen35moe tiny.gguf
    DEPENDS ${writer} ${PROJECT_SOURCE_DIR}/bench/model_shapes.py)
add_custom_target(tiny_model DEPENDS tiny.gguf)

# Without the emulator, the cases run on the CPU alone, or on a real GPU as well if there is one.
moe_test(decoder SOURCES decoder_test.cpp
    LINK moe_model moe_hardware $<IF:$<TARGET_EXISTS:moe_gpu_emulated>,moe_gpu_emulated,moe_gpu> LABELS kernels)
add_dependencies(test_decoder tiny_model)
if(TARGET moe_gpu_emulated)
    target_sources(test_decoder PRIVATE placement_test.cpp rates_test.cpp)
    moe_test(runtime SOURCES runtime_test.cpp LINK moe_model moe_gpu_emulated LABELS kernels threads)
    add_dependencies(test_runtime tiny_model)
    add_test(NAME runtime.full COMMAND test_runtime --no-skip --test-suite=full)
    set_tests_properties(runtime.full PROPERTIES LABELS full)
endif()
