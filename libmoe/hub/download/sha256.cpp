#include "libmoe/hub/download/sha256.h"

#include <openssl/evp.h>

#include <array>

#include "core/error.h"

namespace moe::hub {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
        throw failure("OpenSSL cannot compute SHA-256");
    }
}

void Sha256::add(std::string_view bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Sha256::finish() {
    std::array<unsigned char, 32> digest = {};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    std::string digits;
    for (const unsigned char byte : digest) {
        digits += fmt::format("{:02X}", byte);
    }
    return digits;
}

std::string tag_of(std::string_view text) {
    Sha256 hash;
    hash.add(text);
    return fmt::format("{:.12}", hash.finish());
}

}  // namespace moe::hub
