#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/error.h"
#include "tests/support/support.h"

namespace moe::test {

std::optional<std::filesystem::path> shared_file(std::string_view relative_path) {
    const char* chosen = std::getenv("MOE_SHARED_DIR");
    const auto path = std::filesystem::path(chosen != nullptr ? chosen : MOE_SOURCE_DIR "/../shared") / relative_path;
    if (!std::filesystem::exists(path)) {
        skip(path.string() + " is missing");
        return std::nullopt;
    }
    return path;
}

std::string read_file(const std::filesystem::path& path) {
    const std::ifstream file(path, std::ios::binary);
    if (!file) {
        throw failure("cannot read {}", path.string());
    }
    std::ostringstream contents;
    contents << file.rdbuf();
    return contents.str();
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
    std::ofstream file(path, std::ios::binary);
    if (!(file << contents).flush()) {
        throw failure("cannot write {}", path.string());
    }
}

TemporaryFolder::TemporaryFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "moe-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) {
        throw failure("cannot create {}", pattern);
    }
    path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

}  // namespace moe::test
