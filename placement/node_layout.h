// Which NUMA nodes get how many threads, and how much of what is in RAM.
#pragma once

#include "placement/machine.h"
#include "placement/plan.h"
#include "placement/plan_options.h"

namespace moe {

/// Deals threads out to the nodes, in proportion to their cores and never more than those. By default it uses all that
/// the quota allows. A node that gets none is left out, and that of the first GPU comes first. On a machine with
/// NUMA they are bound.
std::vector<CpuNode> choose_threads(const Machine& machine, const PlanOptions& options = {});

/// Shares `plan.ram` among `plan.nodes` in proportion to their threads, except that a node which is full leaves its
/// experts to the others. If they cannot hold it all, nothing is bound, and the system places the pages.
void lay_out_nodes(Plan& plan, const Machine& machine);

}  // namespace moe
