#include "libmoe/hub/choice.h"

#include <algorithm>
#include <array>
#include <map>
#include <regex>
#include <set>

#include "core/units.h"
#include "libmoe/hub/download/download.h"
#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

/// The default is the first of these that a repository has: about four bits a weight, else the nearest above, else
/// the nearest below.
constexpr std::array default_quants = {
    // 4 bits
    best_quant, "Q4_K_XL", "Q4_K_S", "Q4_K", "Q4_K_L", "MXFP4", "IQ4_XS", "IQ4_NL", "IQ4_NL_XL", "Q4_0", "Q4_1",
    // more
    "Q5_K_M", "Q5_K_XL", "Q5_K_S", "Q5_K", "Q5_K_L", "Q5_0", "Q5_1", "Q6_K", "Q6_K_XL", "Q6_K_L", "Q8_0", "Q8_K_XL",
    "BF16", "F16", "FP16", "F32", "FP32",
    // fewer
    "Q3_K_XL", "Q3_K_L", "Q3_K_M", "Q3_K", "IQ3_M", "IQ3_S", "Q3_K_S", "IQ3_XS", "IQ3_XXS", "Q2_K_XL", "Q2_K_L", "Q2_K",
    "IQ2_M", "Q2_K_S", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"};

/// The last word of `path` that names a quantisation.
std::string quant_in(std::string_view path) {
    static const std::regex pattern(R"((?:^|[-._/ ])((?:UD-)?(?:[IT]?Q\d|BF16|FP?16|FP?32|MXFP4)\w*))");
    const std::string upper = upper_case(path);
    std::string quant;
    for (std::sregex_iterator match(upper.begin(), upper.end(), pattern), end; match != end; ++match) {
        quant = match->str(1);
    }
    return quant;
}

/// A draft head is small, both in itself and beside the model. Four bits a weight are over a fifth of BF16.
void clear_large_ones_of_suspicion(std::vector<Variant>& variants) {
    uint64_t smallest_model_bytes = UINT64_MAX;
    for (const Variant& variant : variants) {
        if (!variant.may_be_draft) {
            smallest_model_bytes = std::min(smallest_model_bytes, total_bytes(variant.parts));
        }
    }
    for (Variant& variant : variants) {
        if (total_bytes(variant.parts) > std::max(4 * gibibyte, smallest_model_bytes / 5)) {
            variant.may_be_draft = false;
        }
    }
}

/// The first variant that fits. While there is one that is surely a model, those that may be drafts do not count.
template <class Fits>
const Variant* first_model(const std::vector<Variant>& variants, const Fits& fits) {
    const bool all_may_be_drafts = std::ranges::all_of(variants, &Variant::may_be_draft);
    const auto found = std::ranges::find_if(variants, [&](const Variant& variant) {
        return (all_may_be_drafts || !variant.may_be_draft) && fits(variant);
    });
    return found == variants.end() ? nullptr : &*found;
}

}  // namespace

bool is_companion(std::string_view path) {
    static const std::regex draft(R"(^(?:MTP|EAGLE3|DFLASH|DSPARK)[-_.])");
    const std::string name = upper_case(path.substr(path.rfind('/') + 1));
    return upper_case(path).find("MMPROJ") != std::string::npos || std::regex_search(name, draft) ||
           (name.find("IMATRIX") != std::string::npos && quant_in(name).empty());
}

bool mentions_draft(std::string_view path) {
    static const std::regex word(R"((?:^|[-._/ ])(?:MTP|EAGLE3?|DFLASH|DSPARK|DRAFT)(?:$|[-._/ ]))");
    return std::regex_search(upper_case(path), word);
}

std::vector<Variant> gguf_variants(const RemoteFiles& files) {
    static const std::regex pattern(R"(((?:.*/)?(.+?))(?:-\d{5}-of-(\d{5}))?\.gguf)", std::regex::icase);
    std::map<std::pair<std::string, size_t>, Variant> by_stem_and_count;
    for (const RemoteFile& file : files) {
        std::smatch match;
        if (std::regex_match(file.path, match, pattern) && !is_companion(file.path)) {
            const size_t part_count = match[3].matched ? std::stoul(match[3]) : 1;
            Variant& variant = by_stem_and_count[{match[1], part_count}];
            variant.quant = quant_in(match.str(1));
            variant.name = match[2];
            variant.may_be_draft = mentions_draft(file.path);
            variant.part_count = part_count;
            variant.parts.push_back(file);
        }
    }
    std::vector<Variant> variants;
    for (auto& [key, variant] : by_stem_and_count) {
        std::ranges::sort(variant.parts, {}, &RemoteFile::path);
        variants.push_back(std::move(variant));
    }
    clear_large_ones_of_suspicion(variants);
    std::ranges::stable_sort(variants, {}, [](const Variant& variant) {
        return std::pair(variant.name.size(), variant.parts.size() != variant.part_count);
    });
    return variants;
}

const Variant* find_variant(const std::vector<Variant>& variants, std::string_view quant) {
    if (quant.empty()) {
        for (const char* candidate : default_quants) {
            if (const Variant* variant = find_variant(variants, candidate)) {
                return variant;
            }
        }
        return first_model(variants, [](const Variant&) { return true; });
    }
    const auto named = std::ranges::find_if(variants, [&](const Variant& variant) {
        const std::string name = upper_case(variant.name);
        return quant != variant.quant && (quant == name || quant == name + ".GGUF");
    });
    if (named != variants.end()) {
        return &*named;
    }
    // People leave out the prefix of Unsloth's own recipes, and the suffix of MXFP4_MOE.
    for (const std::string& full : {std::string(quant), fmt::format("UD-{}", quant), fmt::format("{}_MOE", quant)}) {
        if (const Variant* found =
                first_model(variants, [&](const Variant& variant) { return variant.quant == full; })) {
            return found;
        }
    }
    return nullptr;
}

const Variant& choose_variant(const std::vector<Variant>& variants, const ModelName& name) {
    const Variant* chosen = find_variant(variants, name.quant);
    if (chosen == nullptr) {
        std::set<std::string> present;
        for (const Variant& variant : variants) {
            const bool goes_by_quant = !variant.quant.empty() && find_variant(variants, variant.quant) != nullptr;
            present.insert(goes_by_quant ? variant.quant : variant.name);
        }
        throw bad_input("{} has no {}; it has {}", name.repository, name.quant, comma_separated(present));
    }
    if (chosen->parts.size() != chosen->part_count) {
        throw bad_input("{} has {} of the {} parts of {}", name.repository, chosen->parts.size(), chosen->part_count,
                        chosen->name);
    }
    return *chosen;
}

RemoteFiles files_named(const RemoteFiles& files, const std::vector<std::string>& paths) {
    RemoteFiles found;
    for (const std::string& path : paths) {
        if (const auto file = std::ranges::find(files, path, &RemoteFile::path); file != files.end()) {
            found.push_back(*file);
        }
    }
    return found;
}

}  // namespace moe::hub
