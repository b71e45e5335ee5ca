// unpack_blocks NUMBER: unpacks blocks of that GGUF type from standard input into floats. With no number, it lists the
// types.
#include <iostream>
#include <iterator>
#include <vector>

#include "core/packing.h"

int main(int argc, char** argv) try {
    if (argc < 2) {
        std::cout << moe::weight_type_names();
        return 0;
    }
    const auto type = static_cast<moe::WeightType>(std::stoi(argv[1]));
    const moe::WeightTypeInfo info = info_of(type);
    const std::vector<char> blocks(std::istreambuf_iterator<char>(std::cin), {});
    const auto rows = static_cast<int>(blocks.size() / info.block_bytes);
    std::vector<std::byte> tiles(packed_bytes(type, rows, info.block_values));
    pack(type, reinterpret_cast<const std::byte*>(blocks.data()), info.block_bytes, rows, info.block_values,
         tiles.data());
    std::vector<float> values(info.block_values);
    for (int row = 0; row < rows; ++row) {
        moe::unpack_row({type, rows, info.block_values, tiles.data()}, row, values.data());
        std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(float));
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
