#pragma once

#include <memory>
#include <optional>
#include <string>

namespace moe::program {

/// Reads the user's messages: on a terminal with editing and a history, and otherwise one from each line.
class LineEditor {
public:
    LineEditor();
    ~LineEditor();

    bool is_interactive() const { return terminal_ != nullptr; }

    /// Nothing at the end of the input. Pasted lines are one message. Ctrl-C discards what has been typed.
    std::optional<std::string> read();

private:
    class Terminal;
    std::unique_ptr<Terminal> terminal_;
};

}  // namespace moe::program
