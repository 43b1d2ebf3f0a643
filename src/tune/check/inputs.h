// Values to run a kernel on, where its user gave none.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "ir/func.h"
#include "runtime/tensor.h"
#include "support/function_ref.h"

namespace tw {

/// The shape of a parameter of a function with no open sizes.
Shape fixed_shape(const Buffer& buffer);

/// One way to draw inputs.
struct Recipe {
  double lo = -1;  ///< Floats are uniform in [lo, hi].
  double hi = 1;
  bool zero_indices = false;  ///< Whatever leads to a checked index is 0.
};

/// The recipes to try in turn, for kernels such as `log(x)` that the first does not suit.
std::span<const Recipe> recipes();

/// Calls `attempt(0)`, `attempt(1)` and so on, each of which sets inputs and gives the informative
/// share of the reference on them, until one is good. If none is, it repeats the best. An attempt
/// that throws an `Error` is passed over; if all do, the first one's is thrown.
void settle_on_inputs(size_t attempts, FunctionRef<double(size_t)> attempt);

class InputGenerator {
 public:
  /// `plain` is unscheduled, with no open sizes.
  explicit InputGenerator(const Func& plain);

  /// Whether the values of `input` can decide if a run-time check of an index fails.
  bool leads_to_index(const Buffer& input) const { return index_limits_.contains(input); }

  void fill(const Buffer& input, const TensorView& tensor, const Recipe& recipe) const;
  /// Fills with small whole numbers, whose sums are exact. None is 0, so every term counts.
  void fill_small_integers(const Buffer& input, const TensorView& tensor, bool positive) const;

 private:
  /// For each buffer that leads to an index, values in [0, limit) are expected to pass.
  std::map<Buffer, int64_t> index_limits_;
  std::set<Buffer> offsets_;  ///< Those of them whose values should ascend.
  int64_t largest_input_ = 0;
};

/// Adds each input and constant of `plain` that `tensors` lacks, by the recipe that suits it best.
std::map<std::string, Tensor> generate_missing_inputs(const Func& plain,
                                                      std::map<std::string, Tensor> tensors);

}  // namespace tw
