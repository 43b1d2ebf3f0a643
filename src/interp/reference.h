// Single points of a kernel's result, for sizes at which interpreting all of it is too slow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "ir/func.h"
#include "tilewright/tensor.h"

namespace tw {

/// Evaluates points on demand, and remembers the elements of intermediates that they needed.
/// Floats are computed in `f64`, and integers exactly.
class Reference {
 public:
  /// `plain` is in plain loop nests. `tensors` has one entry for each parameter; the inputs' data
  /// must outlive this object, and the outputs' is never touched. An `inout` keeps its old values.
  Reference(const Func& plain, std::span<const TensorView> tensors,
            std::span<const int64_t> sizes = {});
  ~Reference();

  struct Point {
    double value;
    /// How far from `value` the result of a correct kernel may be, under any schedule. It is 0 if
    /// every operation is exact in any order, and for a NaN or an infinity that is certain. It is
    /// infinite, and the point says nothing, if rounding could tip a comparison or the like.
    double error_bound;
    int64_t bits;  ///< The exact value of an integer or a boolean, as in `IntImm`.
  };

  /// The element at a row-major position of an output, given by its position among the parameters.
  /// A failed `CheckedIndex` is an `Error`.
  Point at(size_t output_param, int64_t flat_position);

  /// The same, or nothing if it takes over `most_work` further operations. One point of a sum that
  /// starts again for each of its terms could take days.
  std::optional<Point> at(size_t output_param, int64_t flat_position, int64_t most_work);

  /// The operations evaluated so far.
  int64_t work() const;

 private:
  class Evaluator;
  std::unique_ptr<Evaluator> evaluator_;
};

}  // namespace tw
