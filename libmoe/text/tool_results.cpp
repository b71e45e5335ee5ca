#include "libmoe/text/tool_results.h"

#include <map>

#include "libmoe/text/messages.h"

namespace moe {
namespace {

/// A call, by the index of its message and its index there.
using Place = std::pair<size_t, size_t>;

std::string text_of(const Json& object, std::string_view key) {
    const Json& value = member_of(object, key);
    return value.is_string() ? value.get<std::string>() : "";
}

class Pairing {
public:
    explicit Pairing(Json messages) : messages_(std::move(messages)) {
        for (size_t index = 0; index < messages_.size(); ++index) {
            if (messages_[index]["role"] == "tool") {
                pair_by_id(index);
            } else if (messages_[index].contains("tool_calls")) {
                pair_the_rest_in_order();
                add_calls(index);
            }
        }
        pair_the_rest_in_order();
    }

    Json take_messages() {
        Json ordered = Json::array();
        for (size_t index = 0; index < messages_.size(); ++index) {
            Json& message = messages_[index];
            if (message.is_null()) {
                continue;
            }
            if (message["role"] == "tool") {
                ordered.push_back({{"role", "user"},
                                   {"content", "The result of an earlier tool call:\n" + text_of(message, "content")}});
                continue;
            }
            const Json results = take_results(index);
            ordered.push_back(std::move(message));
            ordered.insert(ordered.end(), results.begin(), results.end());
        }
        return ordered;
    }

private:
    const Json& calls_of(size_t message) const { return member_of(messages_[message], "tool_calls"); }

    /// Some clients count their ids from 0 in each turn, or give all calls the same.
    void add_calls(size_t message) {
        caller_ = message;
        for (size_t call = 0; call < calls_of(message).size(); ++call) {
            std::vector<Place>& places = calls_by_id_[text_of(calls_of(message)[call], "id")];
            if (!places.empty() && places.front().first != message) {
                places.clear();
            }
            places.emplace_back(message, call);
        }
    }

    void pair(size_t result, Place call) {
        Json message = std::exchange(messages_[result], nullptr);
        if (const auto [found, is_first] = results_.try_emplace(call, message); !is_first) {
            add_paragraph(found->second, text_of(message, "content"));
        }
    }

    void pair_by_id(size_t result) {
        const std::string id = text_of(messages_[result], "tool_call_id");
        const auto found = calls_by_id_.find(id);
        if (id.empty() || found == calls_by_id_.end()) {
            unpaired_.push_back(result);
            return;
        }
        const std::vector<Place>& places = found->second;
        const auto open = std::ranges::partition_point(places, [&](Place call) { return results_.contains(call); });
        pair(result, open == places.end() ? places.back() : *open);
    }

    /// Order decides where ids are missing, or where a client has replaced them all.
    void pair_the_rest_in_order() {
        const std::vector<size_t> results = std::exchange(unpaired_, {});
        if (!caller_) {
            return;
        }
        const Json& calls = calls_of(*caller_);
        std::vector<size_t> open;
        for (size_t call = 0; call < calls.size(); ++call) {
            if (!results_.contains({*caller_, call})) {
                open.push_back(call);
            }
        }
        const bool has_other_ids = open.size() == calls.size() && results.size() == calls.size();
        for (const size_t result : results) {
            const std::string name = text_of(messages_[result], "name");
            const auto call = std::ranges::find_if(open, [&](size_t each) {
                const bool lacks_id = text_of(messages_[result], "tool_call_id").empty() || calls[each]["id"] == "";
                return (has_other_ids || lacks_id) && (name.empty() || calls[each]["function"]["name"] == name);
            });
            if (call != open.end()) {
                pair(result, {*caller_, *call});
                open.erase(call);
            }
        }
    }

    Json take_results(size_t message) {
        Json results = Json::array();
        const auto first = results_.lower_bound({message, 0});
        if (first == results_.end() || first->first.first != message) {
            return results;
        }
        const Json missing = {{"role", "tool"}, {"content", "This call has no result."}};
        for (const Json& call : calls_of(message)) {
            const auto found = results_.try_emplace({message, results.size()}, missing).first;
            Json& result = results.emplace_back(std::move(found->second));
            result["tool_call_id"] = call["id"];
        }
        return results;
    }

    Json messages_;  ///< with null for each result that has been paired
    std::map<std::string, std::vector<Place>> calls_by_id_;
    std::map<Place, Json> results_;
    std::optional<size_t> caller_;  ///< the last message with calls
    std::vector<size_t> unpaired_;  ///< results since then
};

}  // namespace

Json with_results_in_order(Json messages) {
    return Pairing(std::move(messages)).take_messages();
}

}  // namespace moe
