// The check and choice of a card's kernels for a model, which are kept in `kernels.json` in the download cache.
#pragma once

#include "libmoe/model/description.h"
#include "placement/machine.h"
#include "placement/plan.h"

namespace moe::program {

struct CheckedCard {
    VariantChoice choice;
    std::optional<DecodeTimes> times;
};

/// Checks and times the kernels, unless that was done for this card, driver, build and shape of model.
/// Throws if the card cannot run the model rightly.
CheckedCard check_card_once(const Machine::Gpu& card, const Description& model, const Plan& plan);

/// So that the next load tries every variant again.
void forget_checked_cards();

}  // namespace moe::program
