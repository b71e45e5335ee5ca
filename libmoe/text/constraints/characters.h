// Sets of Unicode characters, and the bytes that spell them.
#pragma once

#include "libmoe/text/constraints/grammar.h"

namespace moe::constraints {

class CharacterSet {
public:
    struct Range {
        char32_t first, last;
    };

    CharacterSet(std::initializer_list<Range> ranges = {}) : ranges_(ranges) {}
    static CharacterSet all() { return CharacterSet().complement(); }

    void add(const CharacterSet& more) { ranges_.insert(ranges_.end(), more.ranges_.begin(), more.ranges_.end()); }
    CharacterSet complement() const;
    CharacterSet without(const CharacterSet& other) const;
    bool contains(char32_t code) const;
    const std::vector<Range>& ranges() const { return ranges_; }

private:
    std::vector<Range> ranges_;  ///< in any order, and they may overlap
};

enum class Spelling {
    bare,    ///< UTF-8
    quoted,  ///< as inside a JSON string, with only the escapes that are needed; so each character has one spelling
};

Expression spell(Grammar& grammar, const CharacterSet& characters, Spelling spelling);

/// Any character inside a JSON string, with any escape.
Expression any_quoted_character(Grammar& grammar);

}  // namespace moe::constraints
