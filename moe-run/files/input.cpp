#include "moe-run/files/input.h"

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <memory>

#include "core/error.h"
#include "core/system.h"
#include "core/units.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

/// A read may wait for ever, and there is nothing to tidy meanwhile.
struct WaitingForInput {
    WaitingForInput() { std::signal(SIGINT, SIG_DFL); }
    WaitingForInput(const WaitingForInput&) = delete;
    WaitingForInput& operator=(const WaitingForInput&) = delete;
    ~WaitingForInput() { catch_interrupts(); }
};

}  // namespace

std::string read_bytes(const std::string& path) {
    stop_if_interrupted();
    const WaitingForInput waiting;
    const std::unique_ptr<FILE, int (*)(FILE*)> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rb"),
                                                       std::fclose);
    FILE* file = path == "-" ? stdin : opened.get();
    std::string text;
    std::array<char, 65536> buffer{};
    while (file != nullptr && std::feof(file) == 0 && std::ferror(file) == 0) {
        text.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file));
    }
    if (file == nullptr || std::ferror(file) != 0) {
        throw bad_input("cannot read {}: {}", path, last_error());
    }
    return text;
}

std::string read_text(const std::string& path) {
    const std::string bytes = read_bytes(path);
    const std::string start = bytes.substr(0, 2);
    if (start == "\xFF\xFE" || start == "\xFE\xFF" || start.find('\0') != std::string::npos) {
        throw bad_input("{} is not text in UTF-8; save it as that, and not as UTF-16", path);
    }
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    return bytes.substr(bytes.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

std::string read_document(const std::string& path) {
    constexpr size_t max_bytes = 32 * mebibyte;
    std::error_code error;
    const uintmax_t size_bytes = std::filesystem::file_size(path, error);
    if (error) {
        throw bad_input("cannot read {}: {}", path, error.message());
    }
    if (size_bytes > max_bytes) {
        throw bad_input("{} has {}; expected at most {}", path, format_bytes(size_bytes), format_bytes(max_bytes));
    }
    std::string text = read_text(path);
    if (text.find('\0') != std::string::npos) {
        throw bad_input("{} is not text in UTF-8; convert it first", path);
    }
    return text;
}

std::optional<std::string> read_line() {
    const WaitingForInput waiting;
    std::string line;
    if (!std::getline(std::cin, line)) {
        return std::nullopt;
    }
    if (line.ends_with('\r')) {
        line.pop_back();
    }
    return line;
}

}  // namespace moe::program
