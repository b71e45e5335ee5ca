#pragma once

#include "libmoe/json/json.h"

namespace moe {

/// Templates leave the ids out, so a model pairs results with calls by their order. This takes normalised messages, and
/// puts the results right after the message that made their calls, in the order of those calls.
///
/// A call with no result among others that have one gets a result that says so. A result of no call, as when a client
/// has cut the start of a long history, becomes a message of the user's.
Json with_results_in_order(Json messages);

}  // namespace moe
