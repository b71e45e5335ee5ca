#include "libmoe/text/stop_strings.h"

#include <algorithm>
#include <utility>

namespace moe {

StopStrings::StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {
    std::erase(stops_, "");
}

std::string StopStrings::push(std::string_view bytes) {
    std::string text = std::exchange(held_, {}) + stream_.push(bytes);

    // The first place where a stop string stands, and the first where one may yet come to stand.
    size_t whole = std::string::npos;
    size_t begun = text.size();
    for (const std::string& stop : stops_) {
        if (const size_t place = text.find(stop); place < whole) {
            whole = place;
            stopped_at_ = stop;
        }
        for (size_t place = 0; place < begun; ++place) {
            begun = stop.starts_with(std::string_view(text).substr(place)) ? place : begun;
        }
    }
    if (whole != std::string::npos) {
        stream_ = {};
        return text.substr(0, whole);
    }
    held_ = text.substr(begun);
    return text.substr(0, begun);
}

std::string StopStrings::flush() {
    return std::exchange(held_, {}) + stream_.flush();
}

}  // namespace moe
