// What a whole schedule costs on a processor, counted in the code that it lowers to. So copies,
// recomputation, masks and gathers all count, whichever rule made them.
#pragma once

#include <vector>

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// Of one call, at the typical sizes. What is computed once from constants is left out.
struct Price {
  double instructions = 0;
  double bytes = 0;   ///< That come from beyond the second-level cache.
  double cycles = 0;  ///< Until the last thread is done.

  /// A parallel nest, or as one task a nest between those.
  struct Region {
    double tasks;
    double work;  ///< The cycles of all its threads together.
  };
  std::vector<Region> regions;
};

Price price_of(const LoweredKernel& kernel, const Target& target);

}  // namespace tw
