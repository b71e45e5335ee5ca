#include "moe-run/terminal/line_editor.h"

#include <histedit.h>
#include <langinfo.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <clocale>

#include "core/error.h"
#include "libmoe/text/utf8.h"
#include "moe-run/files/input.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

// A terminal that is asked to will put these around what is pasted.
constexpr const char* paste_start = "\033[200~";
constexpr std::string_view paste_end = "\033[201~";
/// The editor's own action for Enter is bound to these, since only a key can start it.
constexpr const char* send_keys = "\030\n";
constexpr int history_size = 1000;

bool has_input(int wait_ms) {
    pollfd input = {STDIN_FILENO, POLLIN, 0};
    return poll(&input, 1, wait_ms) > 0 && (input.revents & POLLHUP) == 0;
}

unsigned char insert(EditLine* editor, const std::string& text) {
    el_insertstr(editor, text.c_str());
    return CC_REFRESH;
}

unsigned char insert_paste(EditLine* editor, int /*key*/) {
    constexpr int timeout_ms = 2000;
    std::string text;
    bool follows_return = false;
    for (char byte = 0; !text.ends_with(paste_end) && has_input(timeout_ms) && read(STDIN_FILENO, &byte, 1) == 1;) {
        if (byte != '\0' && (byte != '\n' || !follows_return)) {
            text += byte == '\r' ? '\n' : byte;
        }
        follows_return = byte == '\r';
    }
    text.resize(text.size() - (text.ends_with(paste_end) ? paste_end.size() : 0));
    Utf8Stream stream;  // The editor would refuse all of a text with one stray byte.
    text = stream.push(text);
    return insert(editor, text + stream.flush());
}

void move_to_end(EditLine* editor) {
    const LineInfoW* line = el_wline(editor);
    el_cursor(editor, static_cast<int>(line->lastchar - line->cursor));
}

/// Nobody types so fast that more is waiting, so that is a paste which the terminal has not marked.
unsigned char enter(EditLine* editor, int /*key*/) {
    if (has_input(0)) {
        return insert(editor, "\n");
    }
    move_to_end(editor);
    el_push(editor, send_keys);
    return CC_CURSOR;
}

/// Until the editor restores the terminal. As a signal it would be lost whenever it came between two reads.
void make_ctrl_c_a_key() {
    termios settings{};
    if (tcgetattr(STDIN_FILENO, &settings) == 0) {
        settings.c_cc[VINTR] = _POSIX_VDISABLE;
        tcsetattr(STDIN_FILENO, TCSANOW, &settings);
    }
}

unsigned char discard(EditLine* editor, int /*key*/) {
    move_to_end(editor);
    const LineInfoW* line = el_wline(editor);
    el_deletestr(editor, static_cast<int>(line->cursor - line->buffer));
    el_push(editor, send_keys);
    return CC_REFRESH;
}

unsigned char break_line(EditLine* editor, int /*key*/) {
    return insert(editor, "\n");
}

}  // namespace

class LineEditor::Terminal {
public:
    Terminal() {
        if (std::setlocale(LC_CTYPE, "") == nullptr || std::string_view(nl_langinfo(CODESET)) != "UTF-8") {
            std::setlocale(LC_CTYPE, "C.UTF-8");
        }
        editor_.reset(el_init("moe-run", stdin, stderr, stderr));
        if (!editor_ || !history_) {
            throw failure("cannot start the line editor");
        }
        HistEvent event;
        history(history_.get(), &event, H_SETSIZE, history_size);
        history(history_.get(), &event, H_SETUNIQUE, 1);
        EditLine* editor = editor_.get();
        el_set(editor, EL_HIST, history, history_.get());
        el_set(editor, EL_EDITOR, "emacs");
        el_set(editor, EL_SIGNAL, 1);
        el_set(editor, EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);  // Or a pasted CR LF would be two lines.
        el_set(
            editor, EL_PROMPT, +[](EditLine*) { return "> "; });
        el_set(editor, EL_ADDFN, "insert-paste", "Insert pasted text", insert_paste);
        el_set(editor, EL_ADDFN, "enter", "Send the message", enter);
        el_set(editor, EL_ADDFN, "discard", "Discard the message", discard);
        el_set(editor, EL_ADDFN, "break-line", "Start a new line", break_line);
        const std::pair<const char*, const char*> keys[] = {{paste_start, "insert-paste"},
                                                            {"\n", "enter"},
                                                            {"\r", "enter"},
                                                            {send_keys, "ed-newline"},
                                                            {"^C", "discard"},
                                                            {"\033\n", "break-line"},
                                                            {"\033\r", "break-line"},
                                                            {"\t", "ed-insert"},
                                                            {"^R", "em-inc-search-prev"},
                                                            {"^W", "ed-delete-prev-word"},
                                                            {"\033[3~", "ed-delete-next-char"}};
        for (const auto& [key, action] : keys) {
            el_set(editor, EL_BIND, key, action, nullptr);
        }
        el_source(editor, nullptr);
    }

    std::optional<std::string> read() {
        el_set(editor_.get(), EL_PREP_TERM, 1);  // The editor would do this only after it has shown the prompt.
        make_ctrl_c_a_key();
        catch_interrupts();
        std::fputs("\n\033[?2004h", stderr);
        int length = 0;
        const char* line = el_gets(editor_.get(), &length);
        std::fputs(line == nullptr ? "\033[?2004l\n" : "\033[?2004l", stderr);
        if (line == nullptr) {
            return interrupted() ? std::optional("") : std::nullopt;
        }
        std::string message = line;
        if (message.ends_with('\n')) {
            message.pop_back();
        }
        if (!message.empty()) {
            HistEvent event;
            history(history_.get(), &event, H_ENTER, message.c_str());
        }
        return message;
    }

private:
    std::unique_ptr<::History, void (*)(::History*)> history_{history_init(), history_end};
    std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
};

LineEditor::LineEditor() : terminal_(isatty(STDIN_FILENO) != 0 ? std::make_unique<Terminal>() : nullptr) {}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() {
    return terminal_ ? terminal_->read() : read_line();
}

}  // namespace moe::program
