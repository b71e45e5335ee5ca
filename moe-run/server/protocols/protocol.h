// A protocol turns its requests into the shape of OpenAI's chat completions or completions, which the library reads,
// and writes the answers in its own.
#pragma once

#include "libmoe/serving/request.h"
#include "moe-run/server/protocols/refusal.h"

namespace moe::program::server {

/// How one choice has ended, if it has neither failed nor been cancelled.
struct Outcome {
    Generation::Reason reason;
    Generation::Usage usage;
    std::string stop_string;  ///< that ended it, or none
    double seconds;           ///< since the request joined the queue

    bool was_cut_short() const {
        return reason == Generation::Reason::length || reason == Generation::Reason::context_full;
    }
};

/// Writes the response to one request. All but `ending` return what a stream sends, and otherwise nothing.
class AnswerWriter {
public:
    struct Context {
        Delivery delivery;
        std::string model;
        Tokenizer tokenizer;
        int prompt_tokens;
    };

    /// Keeps a connection from falling silent, and means nothing to its client.
    struct Filler {
        const char* content_type;
        const char* text;
    };

    explicit AnswerWriter(Context context);
    virtual ~AnswerWriter() = default;

    const Delivery& delivery() const { return context_.delivery; }
    const std::string& id() const { return id_; }

    virtual Filler stream_filler() const { return {"text/event-stream", ": working\n\n"}; }
    virtual std::string opening() { return {}; }
    /// There may be no parts.
    virtual std::string add(int choice, const AnswerParts& parts, const std::optional<TokenLogprobs>& logprobs) = 0;
    /// An event that says nothing, for clients that time the gaps between events.
    virtual std::string pulse(int choice) = 0;
    virtual std::string end_choice(int /*choice*/, const Outcome& /*outcome*/) { return {}; }
    /// The last events of a stream, or else the whole response.
    virtual std::string ending(const std::vector<Outcome>& outcomes) = 0;
    /// The last event of a stream that fails.
    virtual std::string failure(const Refusal& refusal) = 0;

protected:
    const Context& context() const { return context_; }
    /// In seconds since 1970.
    int64_t created() const { return created_; }

private:
    Context context_;
    std::string id_;
    int64_t created_;
};

struct Protocol {
    /// Null where a request has that shape already. A result with a `prompt` is no chat.
    Json (*translate)(const Field& request);
    /// It gets the request as it came, unless `translate` is null.
    std::unique_ptr<AnswerWriter> (*make_writer)(AnswerWriter::Context context, const Json& request);
    ErrorShape errors;
    bool is_chat = true;
};

extern const Protocol openai_chat, openai_completions, openai_responses, anthropic_messages, ollama_chat,
    ollama_generate;

/// JSON on one line, for any client's idea of a line.
std::string json_line(const Json& value);
/// A server-sent event whose name is its `type`.
std::string typed_event(const Json& event);

/// An object with those of these members that the request has.
Json members_of(const Field& request, std::initializer_list<const char*> names);
/// Throws unless the field is null, false or empty.
void refuse_if_set(const Field& field, std::string_view way_out);
Json tool_call(const std::string& id, const std::string& name, Json arguments);
/// As OpenAI's chat completions and Ollama give them.
Json logprobs_json(const TokenLogprobs& logprobs, const Tokenizer& tokenizer);

/// JSON has no infinity, and this is what OpenAI gives instead.
inline double finite(double logprob) {
    return std::max(logprob, -9999.0);
}

}  // namespace moe::program::server
