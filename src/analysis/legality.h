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

/// Each element that the stage reads was finished earlier in the same iteration of the innermost
/// loop that it shares with the writer. That is what lets a buffer live inside that loop. A scan
/// may also read what its earlier steps wrote, and stays whole.
std::optional<Violation> check_reads(const Outline& outline, const Site* stage);

/// The same for all who read the stage's tensor; and if that is an output, all of it is written.
std::optional<Violation> check_writes(const Outline& outline, const Site* stage);

/// Between its initialisation and its end, a reduction takes each term once.
std::optional<Violation> check_reduction(const Outline& outline, const Site* stage);

/// A parallel loop holds no other, and a vectorized loop holds neither kind. Bound loops nest as
/// "analysis/threads.h" says.
std::optional<Violation> check_nesting(const Outline& outline, const Site* loop);

/// That, and that the iterations of such a loop write different elements, or their own buffers.
std::optional<Violation> check_concurrency(const Outline& outline, const Site* loop);

}  // namespace tw
