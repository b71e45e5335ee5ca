// follow_schema VOCABULARY.gguf: follows schemas for schemas_test.py. Each line of input is a JSON request, and each
// line of output its answer.
#include <iostream>

#include "libmoe/gguf/gguf.h"
#include "libmoe/text/chat_format.h"
#include "tests/text/random_answer.h"

namespace {

using namespace moe;

Json allowed_list(Constraint& constraint, const Tokenizer& tokenizer) {
    Json allowed = Json::array();
    const constraints::TokenMask& mask = constraint.allowed_tokens();
    for (Token token = 0; token < tokenizer.size(); ++token) {
        if (tokenizer.ends_generation(token) ? constraint.may_end() : constraints::allows(mask, token)) {
            allowed.push_back(token);
        }
    }
    return allowed;
}

Json reply_to(const Json& request, const Tokenizer& tokenizer) try {
    const auto start = [&] { return constraint_of_text(Field(request.at("schema"), "schema"), tokenizer); };
    start();
    Json result = {{"accepts", Json::array()}, {"answers", Json::array()}, {"masks", Json::array()}};
    for (const Json& text : member_of(request, "texts")) {
        const std::shared_ptr<Constraint> constraint = start();
        bool is_allowed = true;
        for (const Token token : tokenizer.encode(text.get<std::string>(), false)) {
            is_allowed = is_allowed && constraints::allows(constraint->allowed_tokens(), token);
            constraint->accept(token);
        }
        result["accepts"].push_back(is_allowed && constraint->may_end());
    }
    std::mt19937 random(request.value("seed", 1));
    for (int count = request.value("answers", 0); count > 0; --count) {
        if (const auto tokens = test::random_answer(*start(), tokenizer, random)) {
            result["answers"].push_back(test::text_of_tokens(*tokens, tokenizer));
        }
    }
    const std::shared_ptr<Constraint> walker = start();
    for (const Json& token : member_of(request, "tokens")) {
        result["masks"].push_back(allowed_list(*walker, tokenizer));
        walker->accept(token);
    }
    return result;
} catch (const Error& error) {
    return {{error.kind() == Error::Kind::bad_input ? "refusal" : "failure", error.what()}};
}

}  // namespace

int main(int /*count*/, char** arguments) try {
    const Tokenizer tokenizer(GgufFile(arguments[1]).metadata());
    for (std::string line; std::getline(std::cin, line);) {
        std::cout << json_text(reply_to(Json::parse(line), tokenizer)) << '\n';
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
