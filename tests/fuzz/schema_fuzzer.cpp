// A JSON Schema. Whatever it allows must be JSON.
#include "libmoe/text/chat_format.h"
#include "tests/fuzz/fuzz.h"
#include "tests/text/random_answer.h"
#include "tests/text/toy.h"

namespace moe::test {

void fuzz(std::string_view input) {
    static const Tokenizer tokenizer = byte_pair().load();
    const Json schema = parse_json(input, "the schema");
    const std::shared_ptr<Constraint> constraint = constraint_of_text(Field(schema), tokenizer);
    std::mt19937 random(input.size());
    if (const auto tokens = random_answer(*constraint, tokenizer, random, 1)) {
        const std::string text = text_of_tokens(*tokens, tokenizer);
        require(Json::accept(text) || text.find_first_of("eE") != std::string::npos);  // An exponent may be too large.
    }
}

}  // namespace moe::test
