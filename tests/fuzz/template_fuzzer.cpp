// A chat template, and after a zero byte a request in JSON.
#include "libmoe/text/chat_format.h"
#include "tests/fuzz/fuzz.h"
#include "tests/text/toy.h"

namespace moe::test {

void fuzz(std::string_view input) {
    static const Tokenizer tokenizer = byte_pair().load();
    const size_t end = std::min(input.find('\0'), input.size());
    const Json given = try_json(input.substr(std::min(end + 1, input.size()))).value_or(nullptr);
    const Json usual = Json::array({{{"role", "user"}, {"content", "Hi"}}});
    const ChatRequest request = {given.contains("messages") ? given["messages"] : usual, member_of(given, "tools")};
    ChatFormat(input.substr(0, end), tokenizer).prompt_for(request, 10'000);
}

}  // namespace moe::test
