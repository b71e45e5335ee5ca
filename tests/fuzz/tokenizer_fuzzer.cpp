// A vocabulary in GGUF form, and then a text in the string "text".
#include "libmoe/gguf/gguf.h"
#include "libmoe/text/reply.h"
#include "tests/fuzz/fuzz.h"

namespace moe::test {

void fuzz(std::string_view input) {
    static const MemoryFile memory;
    memory.fill(input, 0);
    const GgufFile file(memory.path());
    const Tokenizer tokenizer(file.metadata());
    for (const bool parse_special : {false, true}) {
        Reply reply(tokenizer, {"stop"}, false);
        // The file's own bytes are a text too, and no valid UTF-8.
        for (const std::string_view text : {file.metadata().string("text", ""), input.substr(input.size() * 7 / 8)}) {
            for (const Token token : tokenizer.encode(text, parse_special)) {
                require(token >= 0 && token < tokenizer.size());
                if (!reply.has_ended()) {
                    reply.push(token);
                }
            }
        }
    }
}

}  // namespace moe::test
