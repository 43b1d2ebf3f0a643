// Which ops are computed by one kernel.
#pragma once

#include <set>
#include <vector>

#include "program/limits.h"
#include "program/program.h"

namespace tw::program {

/// Larger kernels take long to schedule, and gain nothing more.
constexpr size_t kMostMembers = 24;
/// The rest of a kernel's parameters are left for further views of these.
constexpr size_t kMostOperands = kMaxParameters * 3 / 4;

/// The tensors of ops, in order. No group reads from a later one, so they can run in the order of
/// their last ops. Only the last is read from outside, unless they are joint or have been joined.
using Group = std::vector<Buffer>;

/// Puts every definition and update in a group:
///
/// - a contraction, with the maps before it (padding, casts) and after it (bias, activation, a
///   residual sum);
/// - two contractions of activations with the rows between them, as in attention;
/// - maps and reductions that lead to one result, as in a layer norm or a pool;
/// - a scan, a sort or an update by itself.
///
/// A group is wholly `folded` or not at all.
std::vector<Group> group_ops(const Program& program, const std::set<Buffer>& folded);

}  // namespace tw::program
