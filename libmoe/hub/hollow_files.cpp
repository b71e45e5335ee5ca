#include "libmoe/hub/hollow_files.h"

namespace moe::hub {

std::filesystem::path HollowFiles::add(const std::filesystem::path& name, std::string_view header,
                                       uint64_t size_bytes) {
    File& file = files_.emplace_back(links_.path() / name, File::Mode::memory);
    file.write(0, header);
    file.resize(size_bytes);
    create_symlink(file.descriptor_path(), file.path());
    return file.path();
}

Outline outline_of(const Conversion& conversion) {
    const auto hollow = std::make_shared<HollowFiles>();
    const GgufOutline& file = conversion.outline();
    return Outline(hollow->add(conversion.file_name(), file.header(), file.file_bytes()), hollow);
}

}  // namespace moe::hub
