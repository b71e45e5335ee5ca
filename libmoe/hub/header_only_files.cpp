#include "libmoe/hub/header_only_files.h"

namespace moe::hub {

std::filesystem::path HeaderOnlyFiles::add(const std::filesystem::path& name, std::string_view header,
                                           uint64_t size_bytes) {
    File& file = files_.emplace_back(links_.path() / name, File::Mode::memory);
    file.write(0, header);
    file.resize(size_bytes);
    create_symlink(file.descriptor_path(), file.path());
    return file.path();
}

HeaderOnlyModel header_of(const Conversion& conversion) {
    const auto hollow = std::make_shared<HeaderOnlyFiles>();
    const GgufHeaderBuilder& file = conversion.outline();
    return HeaderOnlyModel(hollow->add(conversion.file_name(), file.header(), file.file_bytes()), hollow);
}

}  // namespace moe::hub
