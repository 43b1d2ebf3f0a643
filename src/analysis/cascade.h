// Sums that wait for the extreme of their own terms, as those of a softmax do, but need not.
//
// Let `r` be the maximum of `f(j)`, and let a sum along the same axis have the terms
// `g(j) * exp(c * (f(j) - r))`. For any `q`, that is `exp(c * (q - r))` times the sum of the same
// terms with `q` in place of `r`. So a part of the sum can be taken with the maximum of that part
// alone, which keeps its exponentials in range too, and be rescaled once `r` is known.
#pragma once

#include <optional>
#include <vector>

#include "analysis/outline.h"

namespace tw {

/// A sum whose term is `local * weight * multiplier / divisor`. All are in the sum's own axes.
struct SeparatedSum {
  /// An elementwise stage on the way from the extreme to the sum.
  struct Map {
    Expr read;   ///< At distinct axes of the sum.
    Expr local;  ///< What it holds there, less the factors that are taken out.
  };

  const Site* stage;
  std::vector<Expr> row;  ///< The axes at which it reads the extreme.
  /// The term with the cascade's `stand_in` for the extreme. It reads the maps as the stage does.
  Expr local;
  std::vector<Map> maps;  ///< Each after those that it reads.
  // These are the same for all terms. The last two come from earlier sums, and may be empty.
  Expr weight;
  Expr multiplier;
  Expr divisor;
  /// The conditions without which a term is 0 whatever the extreme is, in the order of evaluation.
  std::vector<Expr> conditions;
  /// Of the exponents: -1 where they are at most 0, as a softmax's are, and 0 if it is not known.
  int sign = 1;
};

struct Cascade {
  const Site* extreme;
  Var stand_in;
  std::vector<SeparatedSum> sums;  ///< In program order, and at least one.
  /// In the extreme's axes: conditions without which neither it nor any sum takes a term.
  std::vector<Expr> conditions;
};

/// The running form makes no copies of the maps. So a map may be longer than the sum, and may round
/// its exponentials to a narrow float: each step then rounds its own, which are no smaller.
enum class OnlineForm : uint8_t { split, running };

/// The sums that separate, if the stage is a maximum or minimum of floats along one axis. They and
/// their maps are in their plain loops.
std::optional<Cascade> cascade_of(const Outline& outline, const Site* extreme,
                                  OnlineForm form = OnlineForm::split);

}  // namespace tw
