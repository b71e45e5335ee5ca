#include <fmt/format.h>

#include "core/error.h"
#include "libmoe/text/tokenizer.h"
#include "moe-run/files/input.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {

void run(const TokenizeCommand& options) {
    const std::optional<std::string> text = options.text_file ? read_bytes(*options.text_file) : options.text;
    if (!text) {
        throw bad_input("give the text with -f FILE or -p TEXT");
    }
    const Tokenizer tokenizer(hub::open_header(options.model, hub_options()).metadata());
    print(fmt::format("{}\n", fmt::join(tokenizer.encode(*text, !options.plain), " ")));
}

}  // namespace moe::program
