// Faults: values that are 0, or the number of a check that fails. They let a check be made later
// than its subscript is used, both within a kernel and across a model's.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/expr.h"

namespace tw::program {

/// The message of a subscript that is data, but is in range by the way that it was computed.
inline constexpr std::string_view kTrustedSubscript = "internal error: a subscript is out of range";
inline bool can_fail(const CheckedIndex& check) { return check.place != kTrustedSubscript; }

/// Unsigned, so that 0 is the identity of `max`, and ragged conditions narrow its loops.
constexpr DType kFault = DType::u32;

using Faults = std::vector<Expr>;

/// Those that it does not have yet.
void add_all(Faults& faults, const Faults& more);
Expr greatest(std::span<const Expr> faults);
/// The faults of a choice, given those of its sides. Only the side that is taken counts.
Faults of_choice(const Expr& condition, Faults if_true, Faults if_false);

Expr is_inside(const Expr& subscript, const Expr& extent);
/// `check` where the subscript is outside its extent.
Expr fault_unless_inside(const Expr& subscript, const Expr& extent, int64_t check);

}  // namespace tw::program
