// The derivatives of formulas.
#pragma once

#include <set>

#include "program/gradient/adjoints.h"
#include "support/function_ref.h"

namespace tw::program {

/// Calls `send` with a share of the op's gradient for each read of an active tensor that its value
/// depends on. What the derivatives need, such as the place of a maximum, is added to `program`.
/// `scan` has the tensors of the scan that the op is in.
void send_shares(Program& program, PartNamer& namer, const Op& op, const Adjoint& adjoint,
                 const std::set<Buffer>& active, const std::set<Buffer>& scan,
                 FunctionRef<void(const Buffer&, Share)> send);

}  // namespace tw::program
