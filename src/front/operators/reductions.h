// Reductions over axes, and what is made of them.
#pragma once

#include "front/operators/builder.h"

namespace tw::ops {

struct Reduction {
  std::string_view reducer;  ///< As the kernel language spells it.
  Axes axes;
  bool keeps_axes = true;         ///< With an extent of 1.
  std::string_view term = "{0}";  ///< A pattern over the element.
};

Buffer reduce(Builder& b, DType type, const Buffer& x, const Reduction& how);
/// The same sum, divided by the number of its terms. `x` is a float.
Buffer mean(Builder& b, DType type, const Buffer& x, const Reduction& sum);
/// The number of elements that a reduction over `axes` combines.
Expr count_over(const Builder& b, const Buffer& x, const Axes& axes);

Buffer softmax(Builder& b, DType type, const Buffer& x, const Axes& axes);
Buffer log_softmax(Builder& b, DType type, const Buffer& x, const Axes& axes);

/// All are of the arithmetic type of the tensor.
struct Moments {
  Buffer mean;
  Buffer centered;
  Buffer variance;
};
Moments moments(Builder& b, const Buffer& x, const Axes& axes);

/// The running result of `combine`, a pattern over the result so far and the next element.
Buffer scan(Builder& b, const Buffer& x, size_t axis, std::string_view combine);

}  // namespace tw::ops
