// Tensor intrinsics of your own. What is in the namespace `experimental` may change between
// releases.
#pragma once

#include <string>
#include <vector>

#include "tilewright/error.h"

namespace tw::experimental {

struct IntrinsicDefinition {
  /// What it computes: a kernel of one reduction with fixed sizes, whose name is the intrinsic's.
  std::string description;
  /// One function in LLVM's IR, from the accumulators and each input as a row-major vector, to the
  /// new accumulators.
  std::string llvm;
  std::vector<std::string> features;  ///< What a processor must have, by LLVM's names.
  double cost = 1;                    ///< In vector multiply-adds.
};

/// Offers it to `tensorize` and to the search, for the rest of the process. Returns its name.
/// Throws an `Error` if a text is not of that form, or if another intrinsic has the name.
std::string register_intrinsic(const IntrinsicDefinition& definition);

}  // namespace tw::experimental
