#include "moe-run/server/protocols/protocol.h"

#include <boost/algorithm/string/replace.hpp>
#include <ctime>

namespace moe::program::server {

AnswerWriter::AnswerWriter(Context context) : context_(std::move(context)), created_(std::time(nullptr)) {
    std::random_device random;
    id_ = fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

/// JSON may hold these three as they are, but clients that read with httpx end a line at them.
std::string json_line(const Json& value) {
    std::string text = json_text(value);
    boost::replace_all(text, "\u0085", R"(\u0085)");
    boost::replace_all(text, "\u2028", R"(\u2028)");
    boost::replace_all(text, "\u2029", R"(\u2029)");
    return text;
}

std::string typed_event(const Json& event) {
    return fmt::format("event: {}\ndata: {}\n\n", event["type"].get<std::string>(), json_line(event));
}

Json members_of(const Field& request, std::initializer_list<const char*> names) {
    Json members = Json::object();
    for (const char* name : names) {
        if (const Field member = request[name]; !member.is_null()) {
            members[name] = member.json();
        }
    }
    return members;
}

void refuse_if_set(const Field& field, std::string_view way_out) {
    const Json& value = field.json();
    if (!value.empty() && value != false && value != "" && value != 0) {
        throw BadField(field.path(), fmt::format("{} is not supported; {}", field.path(), way_out),
                       "unsupported_parameter");
    }
}

Json tool_call(const std::string& id, const std::string& name, Json arguments) {
    return {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", std::move(arguments)}}}};
}

Json logprobs_json(const TokenLogprobs& logprobs, const Tokenizer& tokenizer) {
    const auto json_of = [&](const TokenLogprobs::Entry& entry) -> Json {
        const std::string_view piece = tokenizer.piece(entry.token);
        return {{"token", piece},
                {"logprob", finite(entry.logprob)},
                {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}};
    };
    Json chosen = json_of(logprobs.chosen);
    chosen["top_logprobs"] = Json::array();
    for (const TokenLogprobs::Entry& entry : logprobs.likeliest) {
        chosen["top_logprobs"].push_back(json_of(entry));
    }
    return chosen;
}

}  // namespace moe::program::server
