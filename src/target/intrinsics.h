// Tensor intrinsics as data.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/intrinsic.h"
#include "target/target.h"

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
  int64_t limit = 0;
  int64_t steps = 1;
  const TileRegisters* tiles = nullptr;
};

std::span<const IntrinsicText> builtin_intrinsics();

/// The magnitude up to which the target multiplies signed bytes faster, or 0 if it takes all alike.
int64_t useful_limit_on_bytes(const Target& target);

}  // namespace tw
