// Tensor intrinsics as data.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/intrinsic.h"

namespace tw {

/// An `Intrinsic` as it is written. "schedule/intrinsics.h" parses it.
struct IntrinsicText {
  /// A kernel of one reduction, whose name is the intrinsic's.
  std::string description;
  std::string llvm;
  std::vector<std::string> features;
  double cost = 1;
  bool flushes_subnormals = false;
  std::string ptx;
  std::vector<Fragment> fragments;
};

std::span<const IntrinsicText> builtin_intrinsics();

}  // namespace tw
