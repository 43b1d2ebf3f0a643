// Random kernels, in a form that is easy to make smaller.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "lang/source.h"

namespace tw::differential {

struct TensorText {
  enum class Role : uint8_t { input, constant, intermediate, output, inout };

  std::string name;
  DType dtype;
  std::vector<std::string> shape;
  Role role = Role::input;
  std::string definition;  ///< Of all but an input or a constant.
};

struct Program {
  uint64_t seed = 0;  ///< Of the data and the number of threads.
  SizeValues sizes;
  std::set<std::string> open;  ///< The sizes whose values only the call gives.
  std::vector<TensorText> tensors;
  bool full_range = false;  ///< Whether integers take any value, and not mostly small ones.

  std::string text() const;
  Func instantiate() const;
  /// What `text` leaves out.
  std::string settings() const;
};

Program draw_program(uint64_t seed);
/// A contraction of narrow numbers.
Program draw_product(uint64_t seed);
/// With `inout` tensors, scatters, ragged loops, scans and sorts.
Program draw_update(uint64_t seed);

/// Programs that are one step simpler. Not all are valid.
std::vector<Program> simpler_programs(const Program& program);

}  // namespace tw::differential
