#pragma once

#include <utility>

#include "libmoe/model/blocks/step.h"

namespace moe {

class Connection;

/// A batch on one device. No rows have gaps.
struct Activations {
    Backend* backend = nullptr;
    BatchView batch;
    Rows residual;  ///< the streams, and then the carried columns
    int stream_columns = 0;
    Rows normalised;
    Rows branch;
    Rows stream_gates;  ///< with which the latest block will write to the streams
    float* scratch = nullptr;
    float* room = nullptr;
    /// What the latest block gave. It joins the residual along with the next norm.
    Branches pending = {};
    const Connection* writer = nullptr;  ///< of what is pending, if that is not simply added
    BatchPart part = {};

    Rows streams() const { return residual.columns(0, stream_columns); }
    Rows carried() const { return residual.columns(stream_columns, residual.width - stream_columns); }

    /// It drops whatever is pending.
    Activations rows(int first, int count) const {
        Activations some = *this;
        for (Rows* each : {&some.residual, &some.normalised, &some.branch, &some.stream_gates}) {
            *each = each->rows(first, count);
        }
        some.pending = {};
        some.writer = nullptr;
        return some;
    }

    /// The first half of the rows, or the rest, with scratch memory of their own. Nothing may be pending.
    Activations group(BatchPart::Group which, int scratch_floats) const {
        const int half = residual.count / 2;
        const int first = which == BatchPart::Group::first ? 0 : half;
        Activations some = rows(first, which == BatchPart::Group::first ? half : residual.count - half);
        some.batch = {batch.slots + first, {}};
        some.scratch += static_cast<size_t>(first) * scratch_floats;
        some.part = {part.shard, which, first};
        return some;
    }

    Step step(const BlockInput& input) const {
        return {*backend, batch, input, branch, Scratch(scratch, residual.count), part, streams(), carried(), room};
    }

    /// Lets what is pending join the residual.
    void settle();
};

}  // namespace moe
