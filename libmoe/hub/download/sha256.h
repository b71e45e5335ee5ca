#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace moe::hub {

class Sha256 {
public:
    Sha256();

    void add(std::string_view bytes);

    /// In upper-case hexadecimal.
    std::string finish();

private:
    std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// Twelve hexadecimal digits that stand for `text` in a file's name.
std::string tag_of(std::string_view text);

}  // namespace moe::hub
