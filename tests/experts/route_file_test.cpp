#include "libmoe/experts/route_file.h"

#include <doctest/doctest.h>

#include "core/error.h"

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

std::string text_of(const RecordedRoutes& routes) {
    std::string text;
    for (const RecordedToken& token : routes.tokens) {
        text += (token.is_prompt ? " prompt " : " decode ") + std::to_string(token.position);
        for (const ExpertId id : token.uses) {
            text += " " + std::to_string(id.layer) + ":" + std::to_string(id.expert);
        }
    }
    return text;
}

TEST_CASE("routes may have been through a spreadsheet") {
    for (const char* text : {
             "\xef\xbb\xbf\"Phase\",\"Position\",\"Layer\",\"Experts\"\r\n\r\n\"Prompt\", 0 ,0,\"4  2 "
             "\"\r\ndecode,10,0,9 1",
             "sep=;\nphase;position;layer;experts;\nprompt;0;0;4 2;\n;;;;\ndecode;10;0;9 1;\n;;;;\n",
             "phase\tposition\tlayer\texperts\rprompt\t0\t0\t4 2\r\t\t\t\rdecode\t10\t0\t9 1\r",
             "Routes, Monday\n\n,experts,note,layer,phase,position\n0,4 2,\"a, \"\"b\"\"\nc\",0,prompt,0\n1,9 "
             "1,,0,decode,10\n",
             "phase,position,layer,experts\nprompt,0.0,0.0,4 2\nphase,position,layer,experts\ndecode,1.0E+01,0,9 1\n",
         }) {
        const RecordedRoutes read = read_routes(text, "");
        CHECK(text_of(read) == " prompt 0 0:4 0:2 decode 10 0:9 0:1");
        CHECK(read.notes.empty());
    }
}

TEST_CASE("a last row that is cut short is left out, with a note") {
    const std::string whole = std::string(route_file_header) + "decode,0,0,1 2 3 4\n";
    const std::string last = "decode,1,0,5 6 7 8";
    for (size_t length = 1; length < last.size(); ++length) {
        const RecordedRoutes read = read_routes(whole + last.substr(0, length), "r.csv");
        CHECK(text_of(read) == " decode 0 0:1 0:2 0:3 0:4");
        CHECK(read.notes == std::vector<std::string>{"r.csv:3: the last row is cut short, so it is left out"});
    }
    CHECK(read_routes(whole + last, "").tokens.size() == 2);
}

TEST_CASE("a fault in a route file gets its line and cause") {
    const std::string header(route_file_header);
    const std::pair<std::string, const char*> faults[] = {
        {"", "r.csv:1: expected the header"},
        {"prompt,0,0,1\n", "r.csv:1: expected the header"},
        {"phase;position;experts\n", "the column \"layer\" is missing"},
        {"\xff\xfep", "UTF-16"},
        {header + "decode,0.5,0,1", "r.csv:2: the position is \"0.5\""},
        {header + "decode,0,0,1\ndecode,1,0,1\ndecode,0,1,1\ndecode,1,1,1", "if the file was sorted"},
        {header, "r.csv has no routes"},
        {header + "\nthink,0,0,1", "r.csv:3: the phase is \"think\""},
        {header + "decode,-1,0,1", "r.csv:2: the position is \"-1\""},
        {header + "decode,0,99999999999,1", "r.csv:2: the layer is"},
        {header + "decode,0,0", "r.csv:2: the row names no experts"},
        {header + "decode,0,0,1,2", "r.csv:2: the row has 5 cells and the header 4"},
        {header + "decode,0,0,1 1024", "r.csv:2: an expert is \"1024\""},
    };
    for (const auto& fault : faults) {
        CHECK_THROWS_WITH_AS(read_routes(fault.first, "r.csv"), doctest::Contains(fault.second), Error);
    }
}

}  // namespace
}  // namespace moe::test
