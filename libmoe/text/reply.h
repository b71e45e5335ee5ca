#pragma once

#include <string>
#include <vector>

#include "libmoe/text/stop_strings.h"
#include "libmoe/text/tokenizer.h"

namespace moe {

/// Turns generated tokens into text for a reader, up to an end token or a stop string. Control tokens do not show.
/// gpt-oss's analysis channel shows between <think> and </think>, as other models' reasoning does.
class Reply {
public:
    /// `in_header` tells that the prompt ended within the header of a gpt-oss message, as a chat's does.
    Reply(Tokenizer tokenizer, std::vector<std::string> stops, bool in_header);

    /// What can be shown now: whole characters, which are sure to be no part of a stop string.
    std::string push(Token token);
    bool has_ended() const { return has_ended_; }
    /// What was held back.
    std::string flush() { return stops_.flush(); }

private:
    std::string bytes_of(Token token);

    Tokenizer tokenizer_;
    StopStrings stops_;
    bool has_channels_;
    bool in_header_;
    bool in_analysis_ = false;
    bool has_ended_ = false;
    std::string header_;
};

}  // namespace moe
