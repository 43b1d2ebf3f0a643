// One form for a reduction, whether its terms were picked by bounds or by conditions.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/rewrite.h"
#include "program/rewrites/scope.h"

namespace tw::program {

struct Guarded {
  Reducer reducer;
  IndexRanges ranges;            ///< All are fixed.
  std::vector<Expr> conditions;  ///< On indices and sizes alone. A term counts where all hold.
  Expr term;
  /// Whether a bound or a condition hid some of those, as `max(0, i - 3) <= j` hides two.
  bool was_hidden = false;
  Substitution shifts;  ///< The indices as written, where their ranges have moved to start at 0.
};

/// Nothing for a sort or a position, or if a bound is data. `scope` is that around the reduction.
std::optional<Guarded> as_guarded(const Scope& scope, const Reduce& reduction);
/// The same for any part of a definition. Nothing unless it is a reduction.
std::optional<Guarded> guarded_part(const Scope& scope, const Expr& part);
/// Something of the sizes that `e` never passes.
std::optional<Expr> ceiling_of(const Scope& scope, const Expr& e);
/// The parts of a condition that are settled where it is `holds`, in the order of their evaluation.
void split_condition(const Expr& condition, bool holds, std::vector<std::pair<Expr, bool>>& parts);
/// Adds what a condition says, if that is of indices alone, and returns whether it did.
bool add_condition(const Scope& scope, Guarded& guarded, const Expr& condition, bool holds = true);
/// With no range left, it is the term or the identity.
Expr reduction_from(const Guarded& guarded);

/// Replaces an index by one that takes fewer values, or by none, where the conditions leave it only
/// those. Returns whether there was one.
///
///   for j < N if i - 3 <= j <= i    =>    for w < 4, with j = i - 3 + w, if 0 <= j
bool narrow_one_range(const Scope& scope, Guarded& guarded);

}  // namespace tw::program
