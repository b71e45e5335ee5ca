// A checkpoint of one file, with the last value of each tensor.
#include "libmoe/hub/convert/safetensors.h"
#include "tests/fuzz/fuzz.h"

namespace moe::test {
namespace {

struct Folder : hub::ScratchFolder {
    Folder() { std::filesystem::create_symlink(memory.path(), path() / hub::single_weights_file); }

    MemoryFile memory;
};

}  // namespace

void fuzz(std::string_view input) {
    static const Folder folder;
    // The header's length comes first. Most inputs get a true one, which mutations would seldom keep.
    const uint64_t length = input.size();
    const std::string prefix(reinterpret_cast<const char*>(&length), input.starts_with('{') ? sizeof length : 0);
    folder.memory.fill(prefix + std::string(input), 1 << 20);
    for (const auto& [name, tensor] : hub::open_checkpoint(folder.path())) {
        float last = 0;
        tensor.read(value_count(tensor.shape) - 1, {&last, 1});
    }
}

}  // namespace moe::test
