// The chat in the terminal, and its commands.
#include "moe-run/terminal/chat.h"

#include <utility>

#include "core/error.h"
#include "core/system.h"
#include "libmoe/text/answer/unread.h"
#include "moe-run/files/input.h"
#include "moe-run/terminal/line_editor.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

constexpr std::string_view help =
    "/read FILE  put a text file before your next message\n"
    "/drop       leave those files out after all\n"
    "/clear      start a new conversation\n"
    "/quit       end the chat, as Ctrl-D does\n"
    "To send a message that begins like a command, put a space before it.\n"
    "Ctrl-C stops an answer. Alt-Enter starts a new line.";

using answer::trimmed;

/// As a shell would take it, or as a terminal spells a file that is dropped on it.
std::string path_in(std::string_view text) {
    if (text.size() > 2 && (text.front() == '"' || text.front() == '\'') && text.back() == text.front()) {
        text = text.substr(1, text.size() - 2);
    }
    return text.starts_with("~/") ? environment("HOME").append(text.substr(1)) : std::string(text);
}

/// A slash and a word, but neither a path nor a comment. Qwen3 itself reads /think and /no_think.
bool looks_like_command(std::string_view message) {
    const std::string_view word = message.substr(0, message.find_first_of(" \t\n"));
    return word.starts_with('/') && word.find_first_of("/*.", 1) == std::string_view::npos && word != "/think" &&
           word != "/no_think";
}

class Chat {
public:
    Chat(Answering& answering, const Assistant& assistant)
        : answering_(answering), assistant_(assistant), chat_(assistant.new_chat()) {}

    /// Returns false when the user has had enough.
    bool take(const std::string& message) {
        const std::string_view line = trimmed(message);
        const std::string_view word = line.substr(0, line.find_first_of(" \t"));
        if (line == "/quit" || line == "/exit" || line == "/bye") {
            return false;
        }
        if (line == "/clear") {
            chat_ = assistant_.new_chat();
            files_.clear();
            note("A new conversation begins.");
        } else if (line == "/drop") {
            files_.clear();
        } else if (line == "/help" || line == "/?") {
            note(help);
        } else if (word == "/read") {
            read(path_in(trimmed(line.substr(word.size()))));
        } else if (looks_like_command(message)) {
            throw bad_input("there is no command {:.40}; see /help, or put a space before it to send it", line);
        } else if (!line.empty()) {
            ask(message);
        }
        return true;
    }

    /// If the user stops it, its files stay for the next message. If it is too long, they do not.
    void ask(const std::string& message) {
        const std::string question = files_ + message;
        Prompt prompt = prompt_after(chat_, question, assistant_);
        if (std::ssize(prompt.tokens) > answering_.context()) {
            const bool had_files = !std::exchange(files_, {}).empty();
            throw bad_input("the conversation would have {} tokens and the context holds {}{}; /clear it, or raise -c",
                            prompt.tokens.size(), answering_.context(), had_files ? ", so the files are dropped" : "");
        }
        if (const std::optional<Answer> answer = answering_.answer(std::move(prompt))) {
            files_.clear();
            chat_.messages.push_back({{"role", "user"}, {"content", question}});
            chat_.messages.push_back(
                {{"role", "assistant"}, {"content", answer->content}, {"reasoning_content", answer->reasoning}});
        } else if (!files_.empty()) {
            note("The files will go with your next message, unless you /drop them.");
        }
    }

private:
    /// A file that does not fit beside the conversation and the other files is not kept.
    void read(const std::string& path) {
        if (path.empty() || path == "-") {
            throw bad_input("/read needs the name of a file");
        }
        const std::string text = read_document(path);
        const std::string file =
            fmt::format("<file name=\"{}\">\n{}{}</file>\n\n", path, text, text.ends_with('\n') ? "" : "\n");
        const size_t context = answering_.context();
        const bool may_fit = assistant_.tokenizer().encode_within(text, false, context).has_value();
        const size_t tokens = may_fit ? prompt_after(chat_, files_ + file, assistant_).tokens.size() : context;
        if (tokens >= context) {
            throw bad_input(
                "{} is left out: with it the conversation would have at least {} tokens, and the context "
                "holds {}; /clear it, or raise -c",
                path, tokens, context);
        }
        files_ += file;
        note(fmt::format("{} will go with your next message, which makes {} tokens of {}.", path, tokens, context));
    }

    Answering& answering_;
    const Assistant& assistant_;
    ChatRequest chat_;
    std::string files_;  ///< for the next message
};

}  // namespace

void chat(Answering& answering, const Assistant& assistant, const std::optional<std::string>& opening) {
    LineEditor editor;
    Chat chat(answering, assistant);
    if (opening) {
        chat.ask(*opening);
    }
    if (editor.is_interactive()) {
        note("Type a message, or /help. Ctrl-C stops an answer, and Ctrl-D ends the chat.");
    }
    while (const std::optional<std::string> message = editor.read()) {
        try {
            if (!chat.take(*message)) {
                return;
            }
        } catch (const Error& error) {
            if (!editor.is_interactive() || error.kind() != Error::Kind::bad_input) {
                throw;
            }
            report_error(with_flags(error.what()).c_str());  // The conversation so far is kept.
        }
    }
}

}  // namespace moe::program
