// A program cut into units, each of which is a kernel in the language that users write.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "program/graph_decisions.h"
#include "program/partition/glossary.h"

namespace tw::program {

struct Unit {
  /// It names nothing of the program but sizes, so equal computations have equal texts.
  std::string text;
  std::string label;
  std::set<std::string> ops;  ///< The labels of all that it computes.
  /// For each parameter, the tensor whose memory it is. Those that it writes are last.
  std::vector<Buffer> operands;
  size_t results = 0;               ///< How many it writes.
  std::set<std::string> constants;  ///< The parameters that are the same in every call.
  std::vector<Size> sizes;          ///< Those of its text, in order.
  Dims size_values;                 ///< Of each, over the named sizes and the found ones.
  double terms = 0;                 ///< That its products sum, with each size near 256.
  /// It runs once, before any call, and what it writes is a constant from then on.
  bool is_folded = false;
  bool is_undo = false;  ///< It runs only after a failure, to put a state back.
  Glossary glossary;
};

/// The same for units that can be one routine.
std::string identity(const Unit& unit);

/// In an order that they can run in. The program has been through `optimize`.
std::vector<Unit> partition(const Program& program, GraphDecisions& decisions);

}  // namespace tw::program
