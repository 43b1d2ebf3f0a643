// Warpgroups that leave a barrier together all multiply at once, and then all leave the tensor
// cores idle. Where an iteration has two products with other work between them, every second
// warpgroup therefore puts off the last until the next iteration begins:
//
//   for k: barrier; s = q * k; p = f(s); y += p * v
//   =>  for k: barrier; if late: y += p * v of k - 1;  s = q * k; p = f(s); if not late: y += p * v
#pragma once

#include <optional>
#include <vector>

#include "lower/gpu/device_code.h"

namespace tw::gpu {

struct Stagger {
  Stmt late;  ///< Starts an iteration, and reads the last one's shared memory.
  Stmt body;
  Stmt last;                    ///< Follows the loop.
  std::vector<Buffer> carried;  ///< Registers to allocate around both.
};

/// `is_late` is 0 or 1 in each warpgroup. Nothing if the loop is not of that kind.
std::optional<Stagger> staggered(const For& loop, const Expr& is_late, const Spaces& spaces);

}  // namespace tw::gpu
