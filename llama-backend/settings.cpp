#include "llama-backend/settings.h"

#include <charconv>
#include <cstdlib>
#include <stdexcept>

namespace moe::llama {
namespace {

std::string text_of(const char* variable) {
    const char* text = std::getenv(variable);
    return text == nullptr ? "" : text;
}

std::optional<int> number_of(const char* variable) {
    const std::string text = text_of(variable);
    if (text.empty()) {
        return std::nullopt;
    }
    int number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || *end != '\0' || number < 0) {
        throw std::invalid_argument(std::string(variable) + " is \"" + text + "\"; expected a whole number");
    }
    return number;
}

Settings read_settings() {
    const std::optional<int> mebibytes = number_of("GGML_MOE_VRAM_MIB");
    return {mebibytes ? std::optional(static_cast<uint64_t>(*mebibytes) << 20) : std::nullopt,
            text_of("GGML_MOE_PLACEMENT"), number_of("GGML_MOE_DEVICE").value_or(0)};
}

}  // namespace

const Settings& settings() {
    static const Settings read = read_settings();
    return read;
}

}  // namespace moe::llama
