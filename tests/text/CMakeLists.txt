moe_test(text
    SOURCES
        answer_parser_test.cpp builtin_templates_test.cpp calls_test.cpp chat_format_test.cpp chat_template_test.cpp
        histories_test.cpp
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
