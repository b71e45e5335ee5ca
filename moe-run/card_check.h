// The quick self-test, whose passes are kept in `checked-cards.txt` in the download cache.
#pragma once

#include "gpu/gpu.h"
#include "libmoe/selftest/selftest.h"

namespace moe::program {

selftest::Opener opener_of(int device);

/// Runs every kernel on small operands, unless this card has passed with this driver and build. Throws if one is wrong.
void check_card_once(int device);

/// So that the next load checks every card again.
void forget_checked_cards();

}  // namespace moe::program
