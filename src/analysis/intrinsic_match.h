// Whether a term of a reduction is the one that an intrinsic takes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/intrinsic.h"

namespace tw {

struct TermMatch {
  /// What stands for each of the intrinsic's operands, in that operand's type.
  std::vector<Expr> operands;
  /// Where the two differ; empty if they match.
  std::string difference;
};

/// Matches up to the order of commutative operands. `loops` has the variable that stands in `term`
/// for each of the intrinsic's axes. Any expression may stand for an operand, if it moves with no
/// loop that the operand does not; an integer may also be of a narrower type.
TermMatch match_term(const Intrinsic& intrinsic, const Expr& term, std::span<const Var> loops);

/// Whether a term whose operands are all 0 leaves the accumulator as it is.
bool ignores_zeros(const Intrinsic& intrinsic);

}  // namespace tw
