// The files that the program reads.
#pragma once

#include <optional>
#include <string>

namespace moe::program {

/// All of a file or pipe. "-" is standard input.
std::string read_bytes(const std::string& path);

/// The same for text that a person saved. It drops a byte order mark, and refuses UTF-16.
std::string read_text(const std::string& path);

/// A regular file of text, small enough to be worth tokenizing.
std::string read_document(const std::string& path);

/// One line of standard input, or nothing at its end. While it waits, Ctrl-C ends the program.
std::optional<std::string> read_line();

}  // namespace moe::program
