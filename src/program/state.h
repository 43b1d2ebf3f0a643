// A model some of whose outputs are the next call's inputs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "program/program.h"

namespace tw::program {

/// An input that a state holds, and the output that replaces it.
struct HeldTensor {
  std::string input;
  std::string output;
  /// The output is the input, changed. If not, they have memory of their own, and change places.
  bool is_in_place = false;
  std::optional<size_t> growing_axis;
  Dims shape;  ///< The output's, as the model has it.
  /// If it grows in place, the extent of that axis in memory; else 0.
  int64_t room = 0;
};

struct HeldState {
  std::vector<HeldTensor> tensors;
  Var length;  ///< The named size of the axes that grow, if any do. No call's input need show it.
};

/// From the name of an input to that of an output.
using StatePairs = std::map<std::string, std::string>;

/// Has the program keep the pairs in a state. A tensor that is appended to, or scattered into, is
/// changed in place, with an update to undo each scatter. Throws an `Error` if a pair's shapes
/// cannot be those of one tensor at two times.
Program hold_state(const Program& program, const StatePairs& pairs);

}  // namespace tw::program
