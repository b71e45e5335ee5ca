// Renders templates for compare.py. Each line of input is a JSON request, and each line of output its answer.
#include <iostream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "libmoe/text/chat_template.h"

namespace {

using Json = nlohmann::ordered_json;

Json answer(const Json& request) {
    try {
        const moe::ChatTemplate chat(request.at("source").get<std::string>(), "<s>", "</s>");
        const Json& variables = request.at("variables");
        return {{"text", chat.render_json(variables.at("messages"), variables.at("add_generation_prompt"), variables)}};
    } catch (const moe::Error& error) {
        return {{"error", error.what()}};
    }
}

}  // namespace

int main() try {
    for (std::string line; std::getline(std::cin, line);) {
        std::cout << answer(Json::parse(line)) << '\n';
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
