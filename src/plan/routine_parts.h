// How a routine's range is divided among its variants.
#pragma once

#include <vector>

#include "plan/routine.h"

namespace tw {

/// The sizes that one variant serves. Every box begins where the range does, so what one variant
/// leaves falls to the next; the part's own sizes are those that no earlier box holds.
struct Part {
  SizeBox box;
  /// Of its own sizes, the least and the greatest that it is made for.
  SizeBox aim;
};

/// A kernel and its ranges, divided. It depends on nothing measured, so stored results find their
/// parts again.
class Parts {
 public:
  /// Throws an `Error` if `spec` does not fit its kernel. It must outlive this.
  explicit Parts(const KernelSpec& spec);

  const KernelSpec& spec() const { return spec_; }

  /// In the order of dispatch: the last is for the whole range.
  const std::vector<Part>& all() const { return parts_; }
  size_t general() const { return parts_.size() - 1; }
  /// The plain loop nests for the whole range.
  const Func& func() const { return func_; }

  /// The plain loop nests for a part. A size that has one value there is compiled in.
  Schedule plain(const Part& part, const std::optional<Rates>& rates = {}) const;
  /// The same as a function, for any sizes. Throws an `Error` if the kernel has no meaning there.
  Func instantiate(const SizeBox& box) const { return to_func(instance(box)); }
  RecordKey key(const SizeBox& box) const;

 private:
  void divide();
  program::Instance instance(const SizeBox& box) const;

  const KernelSpec& spec_;
  SizeValues fixed_;
  Func func_;
  std::vector<Part> parts_;
};

/// The whole range of each of the function's open sizes.
SizeBox box_of(const Func& func);
/// The iterations of all its stages, at these values of its open sizes.
double iterations_at(const Func& func, const std::vector<int64_t>& sizes);

}  // namespace tw
