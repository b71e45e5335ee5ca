#pragma once

#include "libmoe/serving/assistant.h"
#include "moe-run/setup.h"

namespace moe::program {

/// Streams answers to standard output, one at a time. Of each prompt it reads only what it has not read before.
class Answering {
public:
    Answering(LoadedModel& model, const Assistant& assistant, size_t cache_bytes);

    int context() const { return model_.plan().limits.context; }

    /// Ctrl-C ends it early. Gives nothing if that was before the answer began.
    std::optional<Answer> answer(Prompt prompt);

private:
    LoadedModel& model_;
    const Assistant& assistant_;
    Scheduler scheduler_;
};

/// The conversation with one more message from the user.
Prompt prompt_after(ChatRequest chat, const std::string& question, const Assistant& assistant);

/// How far a prompt has been read, once some of it has.
std::string describe_progress(const Generation::Usage& usage);

/// The line for the user about an answer's prompt and speed.
std::string describe_speeds(const Generation::Usage& usage);

}  // namespace moe::program
