// The hub's entry points as a command, for tests that need a second process:
//
//   hub_tool fetch REPO[:QUANT]|FOLDER [KILL_BYTES]    prints notes and the path; dies once KILL_BYTES are done
#include <csignal>
#include <iostream>
#include <string>
#include <vector>

#include "libmoe/hub/hub.h"

namespace {

void fetch(const std::string& name, uint64_t kill_bytes) {
    moe::hub::Options options = moe::hub::Options::from_environment();
    options.note = [](std::string_view note) { std::cout << note << '\n' << std::flush; };
    options.progress = [&](std::string_view, uint64_t done_bytes, uint64_t) {
        if (done_bytes >= kill_bytes) {
            std::raise(SIGKILL);
        }
    };
    const std::string path =
        moe::hub::is_checkpoint(name) ? moe::hub::converted_model(name, options) : moe::hub::fetch_model(name, options);
    std::cout << path << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() >= 2 && words[0] == "fetch") {
        fetch(words[1], words.size() > 2 ? std::stoull(words[2]) : UINT64_MAX);
    } else {
        std::cerr << "expected: fetch REPO[:QUANT]|FOLDER [KILL_BYTES]\n";
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
