#include "libmoe/experts/route_file.h"

#include <doctest/doctest.h>

#include "libmoe/core/error.h"

namespace moe::test {
namespace {

TEST_CASE("written routes read back, and two sequences at one position stay two tokens") {
    std::string text(route_file_header);
    const Route routes[] = {{7, 1}, {3, 1}};
    for (const int layer : {1, 2, 1, 2}) {
        append_route_row(text, false, 5, layer, routes);
    }
    CHECK(text.ends_with("\ndecode,5,2,7 3\n"));
    const RecordedRoutes read = read_routes(text, "");
    CHECK(read.experts == std::vector{0, 8, 8});
    REQUIRE(read.tokens.size() == 2);
    CHECK((read.tokens[1].position == 5 && !read.tokens[1].is_prompt && read.tokens[1].uses.size() == 4));
}

TEST_CASE("routes may have been through a spreadsheet") {
    const RecordedRoutes read = read_routes(
        "\xef\xbb\xbf\"Phase\",\"Position\",\"Layer\",\"Experts\"\r\n\r\n\"Prompt\", 0 ,0,\"4  2 \"\r\ndecode,1,0,9",
        "");
    REQUIRE(read.tokens.size() == 2);
    CHECK((read.tokens[0].is_prompt && read.tokens[0].uses.size() == 2 && read.tokens[1].uses[0].expert == 9));
}

TEST_CASE("a fault in a route file gets its line and cause") {
    const std::string header(route_file_header);
    const std::pair<std::string, const char*> faults[] = {
        {"", "r.csv:1: expected the header"},
        {"prompt,0,0,1\n", "r.csv:1: expected the header"},
        {header, "r.csv has no routes"},
        {header + "\nthink,0,0,1", "r.csv:3: the phase is \"think\""},
        {header + "decode,-1,0,1", "r.csv:2: the position is \"-1\""},
        {header + "decode,0,99999999999,1", "r.csv:2: the layer is"},
        {header + "decode,0,0", "r.csv:2: an expert is \"\""},
        {header + "decode,0,0,1,2", "r.csv:2: an expert is \"1,2\""},
        {header + "decode,0,0,1 1024", "r.csv:2: an expert is \"1024\""},
    };
    for (const auto& fault : faults) {
        CHECK_THROWS_WITH_AS(read_routes(fault.first, "r.csv"), doctest::Contains(fault.second), Error);
    }
}

}  // namespace
}  // namespace moe::test
