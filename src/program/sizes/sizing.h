// How the sizes of a program stand to those that its user names.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "arith/size_conditions.h"

namespace tw::program {

/// A model may relate its sizes. The program then has fewer, or others, which are independent:
///
///   named:  past, new, total, height        requirements:  total == past + new,  height % 8 == 0
///   free:   S0, S1, S2                      origins:       past,  new,  height // 8
///   values: S0,  S1,  S0 + S1,  8 * S2
struct Sizing {
  std::vector<Size> named;   ///< Those that are not compiled in. Each is an extent of an input.
  std::vector<Expr> values;  ///< Of each of `named`, over `free`.
  std::vector<Size> found;   ///< Those that a call learns as it runs, as its `Flow` says.
  std::vector<Size> free;
  std::vector<Expr> origins;              ///< Of each of `free`, over `named` and `found`.
  std::vector<Requirement> requirements;  ///< Over `named`.
  /// Over `named`, as the model declares them.
  std::map<std::string, std::vector<Expr>> input_shapes;

  /// An expression of `free` as one of `named`.
  Expr in_named(const Expr& e) const;
  /// Whether such an expression uses any of `found`.
  bool is_found(const Expr& e) const;
  /// Values for `named` that a call could have. They are as `given`, and where that leaves a
  /// choice, about `share` of the way up their ranges. Throws an `Error` if it finds none.
  std::vector<int64_t> example(const std::map<std::string, int64_t>& given, double share) const;
};

}  // namespace tw::program
