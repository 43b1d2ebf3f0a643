// Tensors that had best have one layout.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "program/dataflow.h"
#include "support/function_ref.h"

namespace tw::program {

/// In the order of their ops.
using Region = std::vector<Buffer>;

/// Each tensor that `belongs` is in one region, with the operands that belong and that it
/// `follows`.
std::vector<Region> regions_of(const Program& program, FunctionRef<bool(const Op&)> belongs,
                               FunctionRef<bool(const Op&, const Load&)> follows);

/// The same for regions of the same shapes, whose ops reduce over the same extents.
std::string describe(const Program& program, const Region& region);

/// Those of its ops and of their readers.
std::set<std::string> labels_around(const Program& program, const std::map<Buffer, Uses>& uses,
                                    const Region& region);

}  // namespace tw::program
