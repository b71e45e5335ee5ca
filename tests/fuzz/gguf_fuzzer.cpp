// From a file to the sizes that the planner sees.
#include "libmoe/model/footprint.h"
#include "tests/fuzz/fuzz.h"

namespace moe::test {

void fuzz(std::string_view input) {
    static const MemoryFile memory;
    memory.fill(input, off_t{1} << 44);
    const GgufFile file(memory.path());
    for (const TensorInfo& tensor : file.tensors()) {
        require(tensor.offset + tensor.size_bytes <= file.size_bytes() && !tensor.type_name().empty());
    }
    const Description model = describe(file);
    CpuNode node;
    node.threads = 1;
    require(sizes_of(model, {4096, 2, 512}, {&node, 1}).layers.size() == model.layers.size());
}

}  // namespace moe::test
