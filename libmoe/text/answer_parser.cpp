#include "libmoe/text/answer_parser.h"

#include "libmoe/json/json.h"
#include "libmoe/text/answer/reader.h"

namespace moe {

void Answer::add(const AnswerParts& parts) {
    for (const AnswerPart& part : parts) {
        if (part.kind == AnswerPart::Kind::call) {
            calls.push_back({part.text, part.arguments});
        } else {
            (part.kind == AnswerPart::Kind::reasoning ? reasoning : content) += part.text;
        }
    }
}

AnswerParser::AnswerParser() : reader_(std::make_unique<answer::Reader>()) {}

AnswerParser::AnswerParser(Dialect dialect, const nlohmann::ordered_json& tools, Start start)
    : reader_(dialect.has_channels() ? answer::make_channel_reader(tools, start, dialect.has_marker_tokens)
                                     : answer::make_tag_reader(dialect.think_tags(), tools, start)) {}

AnswerParser AnswerParser::as_text(Dialect dialect, Start start) {
    AnswerParser parser(dialect, Json(), start);
    parser.writes_tags_ = dialect.has_channels();
    if (!parser.writes_tags_) {
        parser.reader_ = answer::make_verbatim_reader(dialect.think_tags(), start);
    }
    return parser;
}

AnswerParser::AnswerParser(AnswerParser&&) noexcept = default;
AnswerParser& AnswerParser::operator=(AnswerParser&&) noexcept = default;
AnswerParser::~AnswerParser() = default;

AnswerParts AnswerParser::take_parts() {
    AnswerParts parts = reader_->writer.take_parts();
    for (AnswerPart& part : parts) {
        const bool is_reasoning = part.kind == AnswerPart::Kind::reasoning;
        if (writes_tags_ && std::exchange(is_in_tags_, is_reasoning) != is_reasoning) {
            part.text.insert(0, is_reasoning ? "<think>\n" : "\n</think>\n\n");
        }
        part.kind = writes_tags_ ? AnswerPart::Kind::content : part.kind;
    }
    return parts;
}

void AnswerParser::skip(std::string_view text) {
    while (!text.empty()) {  // Each tag goes alone, as it would in a token.
        const size_t end = text.starts_with('<') ? text.find('>') : text.find('<') - 1;
        const std::string_view piece = text.substr(0, std::min(end, text.size() - 1) + 1);
        reader_->push(piece);
        text.remove_prefix(piece.size());
    }
    reader_->writer.omit(reader_->held_bytes());
}

void AnswerParser::stop_at(std::vector<std::string> stops) {
    reader_->writer.stop_at(std::move(stops));
}

const std::string& AnswerParser::stopped_at() const {
    return reader_->writer.stopped_at();
}

bool AnswerParser::is_reasoning() const {
    return reader_->is_reasoning();
}

bool AnswerParser::is_quoting() const {
    return reader_->is_quoting();
}

AnswerParts AnswerParser::push(std::string_view bytes) {
    reader_->push(characters_.push(bytes));
    return take_parts();
}

AnswerParts AnswerParser::push_control(std::string_view token) {
    if (reader_->keeps(token)) {
        reader_->push(characters_.flush());
        reader_->push(token);
    }
    return take_parts();
}

AnswerParts AnswerParser::finish(bool was_cut_short) {
    reader_->push(characters_.flush());
    reader_->finish(!was_cut_short);
    reader_->writer.finish();
    return take_parts();
}

}  // namespace moe
