// Random kernels, in a form that is easy to make smaller.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "front/lang/source.h"
#include "support/arithmetic.h"

namespace tw::differential {

struct TensorText {
  enum class Role : uint8_t { input, constant, intermediate, output, inout };

  std::string name;
  DType dtype;
  std::vector<std::string> shape;
  Role role = Role::input;
  std::string definition;  ///< Of all but an input or a constant.
  bool is_zero = false;    ///< An output that no rounding can make anything but 0 or NaN.
};

/// The floats that a program is run on.
enum class Data : uint8_t {
  any,  ///< Mostly small whole numbers, and at times fractions, infinities or NaN.
  fractions,
  holes,     ///< Small whole numbers, with a run of zeros and perhaps a NaN.
  extremes,  ///< Fractions, some of them very large or very small.
  level,     ///< Positive and nearly equal, for sums that must stay as accurate as pairwise ones.
};

struct Program {
  uint64_t seed = 0;  ///< Of the data and the number of threads.
  SizeValues sizes;
  std::set<std::string> open;  ///< The sizes whose values only the call gives.
  std::vector<TensorText> tensors;
  bool full_range = false;  ///< Whether integers take any value, and not mostly small ones.
  Data data = Data::any;
  /// The reference's bound allows only for reassociation, so a higher level needs exact results.
  Arithmetic arithmetic = Arithmetic::strict;
  bool has_wrong_indices = false;  ///< Whether some calls are meant to fail a check.

  std::string text() const;
  program::Instance instance() const;
  Func instantiate() const { return to_func(instance()); }
  /// What `text` leaves out.
  std::string settings() const;
};

Program draw_program(uint64_t seed);
/// A contraction of narrow numbers.
Program draw_product(uint64_t seed);
/// With `inout` tensors, scatters, ragged loops, scans and sorts.
Program draw_update(uint64_t seed);
/// The same, with subscripts and bounds that may be out of range.
Program draw_checked(uint64_t seed);
/// With products that several stages read, convolutions of whole numbers, or long sums.
Program draw_hazard(uint64_t seed);

/// Programs that are one step simpler. Not all are valid.
std::vector<Program> simpler_programs(const Program& program);

}  // namespace tw::differential
