#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <string_view>

#include "libmoe/hub/convert/conversion.h"
#include "libmoe/hub/files.h"
#include "libmoe/hub/hub.h"

namespace moe::hub {

/// Files that have a model's header and size, and holes for its weights.
///
/// Their contents are nameless memory, and their names are links to this process's descriptors. So no other process
/// can open them, and a killed one leaves nothing that could pass for a model.
class HeaderOnlyFiles {
public:
    /// Gives the new file's path, which ends in `name`. All lie in one folder.
    std::filesystem::path add(const std::filesystem::path& name, std::string_view header, uint64_t size_bytes);

private:
    std::deque<File> files_;
    ScratchFolder links_;
};

/// The hollow form of the file that `conversion` would write.
HeaderOnlyModel header_of(const Conversion& conversion);

}  // namespace moe::hub
