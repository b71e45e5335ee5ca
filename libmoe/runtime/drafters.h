// Which drafters a model gets for speculative decoding.
#pragma once

#include <functional>

#include "core/backend.h"
#include "libmoe/model/description.h"

namespace moe {

using Warn = std::function<void(std::string_view)>;

struct DraftWishes {
    enum class Head { if_it_pays, wanted, unwanted };

    int max_tokens = max_decode_tokens - 1;  ///< of one draft; 0 for no drafts
    bool looks_up = true;
    Head head = Head::if_it_pays;
    bool takes_file = true;  ///< if one is named

    /// Follows a list as llama.cpp's --spec-type has it. `name` is that of the setting.
    void set_types(std::string_view name, std::string_view list, const Warn& warn);
};

/// The file of an MTP head that lies beside the model's, if there is just one.
std::optional<std::filesystem::path> mtp_file_beside(const GgufFile& model_file);

/// An MTP head or a draft model from a file of its own. Throws bad input if it does not suit the model.
Description describe_drafter(const GgufFile& draft_file, const GgufFile& model_file, const Description& model,
                             const DraftWishes& wishes);

}  // namespace moe
