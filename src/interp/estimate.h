// Values with a running bound on how far a correct kernel's may be from them.
#pragma once

#include <cstdint>
#include <limits>

#include "interp/scalar.h"

namespace tw::interp {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

struct Estimate {
  Scalar value{};
  /// For an integer, a NaN or an infinity, it is 0 or unbounded.
  double error = 0;
  // A sum may be reassociated with a sum that it is a term of, so it remembers its own terms.
  double mass = 0;   ///< The sum of their magnitudes; 0 if this is not a sum.
  double grain = 0;  ///< While the sum is exact: a power of two that divides them all.

  bool is_unknown() const { return error == kUnbounded; }
};

constexpr Estimate kUnknown{.error = kUnbounded};

// `type` is that of the operands in the compiled kernel.
Estimate estimate(UnaryOp op, DType type, const Estimate& a);
Estimate estimate(BinaryOp op, DType type, const Estimate& a, const Estimate& b);
Estimate estimate_cast(DType to, DType from, const Estimate& a);

/// A reduction, whose terms the kernel may combine in any order.
class Accumulator {
 public:
  Accumulator(Reducer reducer, DType type, Scalar identity);
  void add(const Estimate& term);
  Estimate result() const;

 private:
  void add_to_product(const Estimate& term);

  Reducer reducer_;
  DType type_;
  Estimate total_;
  int64_t count_ = 0;
  // Of a product: bounds on any partial one that is not 0, and the product of the odd parts.
  double largest_ = 1;
  double smallest_ = 1;
  double odd_part_ = 1;
};

}  // namespace tw::interp
