#pragma once

#include <memory>

#include "libmoe/text/answer/unread.h"
#include "libmoe/text/answer/writer.h"

namespace moe::answer {

/// What ends the name of a tool, in any syntax.
inline constexpr std::string_view name_ends = " \t\r\n<>\"'{}\\";

/// Reads the calls of one syntax.
class CallReader {
public:
    CallReader(Unread& input, Writer& writer) : input_(input), writer_(writer) {}
    virtual ~CallReader() = default;

    /// Takes the start of a call, if the input is at one.
    virtual bool open() = 0;
    /// Takes a little more. Returns false once what follows is prose again.
    virtual bool step() = 0;
    /// The model has ended its turn within a call.
    virtual void finish() { writer_.close_call(); }

protected:
    Unread& input_;
    Writer& writer_;
};

std::unique_ptr<CallReader> make_tagged_reader(CallSyntax syntax, Unread& input, Writer& writer);

/// For gpt-oss, `open` takes nothing: the message's header has named the tool, and only the arguments follow.
std::unique_ptr<CallReader> make_json_reader(CallSyntax syntax, Unread& input, Writer& writer);

}  // namespace moe::answer
