// Which thread of a GPU does what.
//
// A bound loop means what a serial one would, so every other analysis, and the interpreter, takes a
// GPU schedule as it is. Each nest of the top level is one launch, in which:
//
// - A stage runs on the threads that the innermost loop of each axis around it names.
// - Under no loop of an axis, it runs on all threads along it if it writes registers, and else on
//   the first.
// - If a shared tensor lives inside a thread loop, and its writer does the same in all iterations
//   of that loop, the threads have one copy, and a second loop of that axis can share out the work.
//   If the writer depends on the loop, each thread has a copy.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "analysis/legality.h"
#include "ir/intrinsic.h"

namespace tw {

/// The innermost loop around `site` that is bound to `axis`, or null.
const Site* bound_loop(const Site* site, ThreadAxis axis);

/// The threads along x, y and z of the launch that runs `nest`.
std::array<int64_t, 3> block_shape(const Stmt& nest);

/// The bound loops inside a bound or vectorized loop may be there.
std::optional<Violation> check_bound_loops_in(const Outline& outline, const Site* loop);

/// A shared tensor can be filled for a later iteration of its loop while this one runs.
std::optional<Violation> check_pipeline(const Outline& outline, const Buffer& buffer);

/// A nest of the top level is fit to be a launch. A schedule need not be so until its last step.
std::optional<Violation> check_launch(const Outline& outline, const Site* nest);

/// Whether a matrix instruction decides which lane of a warp runs an iteration of the stage.
bool follows_fragments(const Outline& outline, const Site* stage);

/// Where the elements of a tensor are among the registers of the thread that holds them.
struct RegisterLayout {
  /// May use the loops around the tensor's home. Empty if each thread holds every element.
  IndexMap places;
  std::vector<Expr> shape;
};

/// Nothing unless each thread reads only what it wrote.
///
///   for o < 4: threadIdx.x t < 32: a[o * 32 + t] = ...    =>    a[i] is in thread i % 32, at i //
///   32
std::optional<RegisterLayout> register_layout(const Outline& outline, const Buffer& buffer);

}  // namespace tw
