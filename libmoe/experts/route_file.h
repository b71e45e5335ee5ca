// The experts that a model chose, as CSV. There is a row for each token and layer, with the best expert first:
//
//   phase,position,layer,experts
//   prompt,0,0,49 19 58 29
//   decode,28,47,3 101 64 7
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/operations.h"
#include "libmoe/experts/cache_policy.h"

namespace moe {

struct RecordedToken {
    bool is_prompt = false;
    int position = 0;
    std::vector<ExpertId> uses = {};
};

struct RecordedRoutes {
    std::vector<RecordedToken> tokens;
    std::vector<int> experts;             ///< for each layer, one more than the highest that is named
    std::vector<std::string> notes = {};  ///< of what was left out
};

/// It also takes the file as a spreadsheet saves it: with semicolons or tabs, a title, empty rows, and other columns in
/// any order. Throws bad input, which names the file and the line.
RecordedRoutes read_routes(std::string_view text, const std::string& name);
bool starts_like_routes(std::string_view text);

constexpr std::string_view route_file_header = "phase,position,layer,experts\n";

void append_route_row(std::string& text, bool is_prompt, int position, int layer, std::span<const Route> routes);

}  // namespace moe
