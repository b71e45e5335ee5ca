#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "libmoe/text/utf8.h"

namespace moe {

/// Passes a stream of bytes on as whole characters, up to the first stop string.
class StopStrings {
public:
    explicit StopStrings(std::vector<std::string> stops);

    const std::vector<std::string>& strings() const { return stops_; }

    /// What is now sure to be no part of a stop string.
    std::string push(std::string_view bytes);
    bool has_stopped() const { return !stopped_at_.empty(); }
    const std::string& stopped_at() const { return stopped_at_; }
    bool is_holding() const { return !held_.empty(); }
    /// What was held back.
    std::string flush();

private:
    std::vector<std::string> stops_;
    Utf8Stream stream_;
    std::string held_;
    std::string stopped_at_;
};

}  // namespace moe
