pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

moe_library(moe_text
    SOURCES
        answer_parser.cpp builtin_templates.cpp chat_format.cpp chat_template.cpp constraint.cpp dialect.cpp
        fitted_messages.cpp
        messages.cpp model_defaults.cpp reply.cpp sampler.cpp shielding.cpp stop_strings.cpp template_traits.cpp
        tokenizer.cpp tool_results.cpp utf8.cpp
        answer/channel_reader.cpp answer/held_text.cpp answer/json_calls.cpp answer/lenient_json.cpp answer/quoting.cpp
        answer/tag_reader.cpp answer/named_calls.cpp answer/tagged_calls.cpp answer/tool_schemas.cpp answer/verbatim_reader.cpp
        answer/writer.cpp
        constraints/answers.cpp constraints/characters.cpp constraints/grammar.cpp constraints/numbers.cpp
        constraints/pattern.cpp constraints/schema.cpp constraints/token_trie.cpp constraints/values.cpp
        jinja/builtins.cpp jinja/evaluator.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/functions.cpp
        jinja/lexer.cpp jinja/methods.cpp jinja/operators.cpp jinja/parser.cpp jinja/predicates.cpp jinja/printing.cpp
        jinja/strings.cpp jinja/value.cpp
        tokenizer/byte_pair.cpp tokenizer/pre_tokenizer.cpp tokenizer/sentence_piece.cpp tokenizer/special_tokens.cpp
        tokenizer/vocabulary.cpp
    PUBLIC moe_json
    PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
moe_needs(moe_text ${pcre2_LINK_LIBRARIES} ${utf8proc_LINK_LIBRARIES})

# A seed must give the same tokens whether or not the processor fuses a multiplication with an addition.
set_source_files_properties(sampler.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
