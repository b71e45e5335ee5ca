moe_test(text
    SOURCES
        answer_parser_test.cpp builtin_templates_test.cpp calls_test.cpp chat_format_test.cpp chat_template_test.cpp
        constraints_test.cpp histories_test.cpp
        pre_tokenizer_test.cpp reply_test.cpp sampler_test.cpp tokenizer_test.cpp utf8_test.cpp vectors_test.cpp
    LINK moe_text moe_model
    SUITES vectors)

add_executable(render_template oracle/render.cpp)
target_link_libraries(render_template PRIVATE moe_text)
moe_configure(render_template)
target_compile_options(render_template PRIVATE -O1)

add_test(NAME text.jinja2
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/oracle/compare.py $<TARGET_FILE:render_template>)
set_tests_properties(text.jinja2 PROPERTIES SKIP_RETURN_CODE 77)

add_executable(follow_schema oracle/follow.cpp)
target_link_libraries(follow_schema PRIVATE moe_text moe_gguf)
moe_configure(follow_schema)
target_compile_options(follow_schema PRIVATE -O1)
if(MOE_PYTHON)
    find_package(Python REQUIRED COMPONENTS Interpreter)
    program_test(schemas schemas PYTHON ${Python_EXECUTABLE})
    set_property(TEST text.schemas APPEND PROPERTY ENVIRONMENT MOE_SCHEMA_SUITE=${MOE_SCHEMA_SUITE})
else()
    moe_skipped_test(text.schemas "MOE_PYTHON is off")
endif()
