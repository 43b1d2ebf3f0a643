// A graph as kernels in the language that users write.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "program/partition/glossary.h"

namespace tw::program {

struct FusedKernel {
  /// It names nothing of the graph but its sizes, so equal computations have equal texts.
  std::string text;
  std::string label;
  /// For each parameter, the value whose memory it is. The one that it writes is last.
  std::vector<Value> operands;
  std::set<std::string> constants;  ///< The parameters that are the same in every call.
  /// It runs once, before any call, and what it writes is a constant from then on.
  bool is_folded = false;
  Glossary glossary;
};

/// In an order that they can run in. The graph has been through `optimize`.
std::vector<FusedKernel> fuse(const Program& graph);

}  // namespace tw::program
