// Stages that read what earlier iterations of their loops have written.
#pragma once

#include <optional>
#include <vector>

#include "analysis/outline.h"

namespace tw {

/// Whether the stage's values of `axes`, taken as one number, grow from each iteration of their
/// loops to the next, and those loops run one iteration after another.
bool runs_in_order(const Site* stage, const std::vector<size_t>& axes);

/// How the loops of a stage go along one of its axes: through all of it, one value after another.
struct Progress {
  Sites loops;  ///< Outermost first. They move no other axis.
  bool is_backward;
  Expr start;

  /// How many values come before `index`.
  Expr steps_to(const Expr& index) const;
};

std::optional<Progress> progress_along(const Outline& outline, const Site* stage, size_t axis);

/// Whether `reader` comes no later than the stage that writes `buffer`, and inside a loop of it.
bool reads_ahead(const Outline& outline, const Site* reader, const Buffer& buffer);

/// Whether it is a tensor of a scan, whose elements last from one iteration to the next.
bool is_carried(const Outline& outline, const Buffer& buffer);

/// Whether `reader` reads ahead, or shares a loop with the writer of a tensor that is carried.
bool may_read_earlier_steps(const Outline& outline, const Site* reader, const Buffer& buffer);

/// For such a reader, the loops whose earlier iterations have written what it does not find in its
/// own. Nothing unless all that it reads is sure to be there.
std::optional<Sites> steps_behind(const Outline& outline, const Site* reader, const Buffer& buffer);

/// All such loops of the function, in program order.
Sites step_loops(const Outline& outline);

}  // namespace tw
