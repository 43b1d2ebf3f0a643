// The rules that make a schedule compute what its kernel says. A primitive builds what it was asked
// for, and then has the rules that it could have broken checked here.
#pragma once

#include <string>

#include "analysis/outline.h"
#include "analysis/region.h"

namespace tw {

struct Violation {
  const Site* site;
  std::string reason;  ///< With the remedy, where there is one.
};

/// Whether, in one iteration of `loop`, `writers` finish every element that `reader` touches.
bool provides(const Outline& outline, const Site* loop, const Sites& writers, const Site* reader,
              const std::vector<Access>& accesses, const Buffer& buffer);

/// Whether a call is sure to write every element.
bool is_wholly_written(const Outline& outline, const Buffer& buffer);

/// Each element that the stage reads was finished earlier in the same iteration of the innermost
/// loop that it shares with the writer. That is what lets a buffer live inside that loop. Inside
/// a scan it may also read what earlier steps wrote, of a tensor that outlives them.
std::optional<Violation> check_reads(const Outline& outline, const Site* stage);

/// The same for all who read the stage's tensor; and if that is an output, all of it is written.
std::optional<Violation> check_writes(const Outline& outline, const Site* stage);

/// Whether no point of the stage runs twice in one iteration of `loop`.
bool runs_once(const Outline& outline, const Site* stage, const Site* loop = nullptr);

/// Between its initialisation and its end, a reduction takes each term once.
std::optional<Violation> check_reduction(const Outline& outline, const Site* stage);

/// A parallel loop holds no other, and a vectorized loop holds neither kind. Bound loops nest as
/// "analysis/threads.h" says.
std::optional<Violation> check_nesting(const Outline& outline, const Site* loop);

/// That, and that the iterations of such a loop write different elements, or their own buffers.
std::optional<Violation> check_concurrency(const Outline& outline, const Site* loop);

/// The rules on the order of iterations. Almost any step could break them, so each is followed by
/// this check.
/// - A scan's steps run in order, and so do the terms of a scatter whose last write wins.
/// - Each element of an `inout` tensor's old value is read before it is overwritten.
/// - A sort keeps its two loops, and so does a ragged axis that no tensor limits.
std::optional<Violation> check_order(const Outline& outline);

}  // namespace tw
