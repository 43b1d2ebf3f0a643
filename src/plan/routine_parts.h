// How a routine's range is divided among its variants, and at which sizes each is tuned.
#pragma once

#include <map>
#include <string>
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

  /// In the order of dispatch: the last is for the whole range.
  const std::vector<Part>& all() const { return parts_; }
  size_t general() const { return parts_.size() - 1; }
  /// The plain loop nests for the whole range.
  const Func& func() const { return func_; }

  /// The plain loop nests for a part. A size that has one value there is compiled in.
  Schedule plain(const Part& part) const;
  RecordKey key(const SizeBox& box) const;
  /// Where a part's candidates are timed and checked; none if no size is open. `samples` are inputs
  /// whose sizes are preferred. It leaves out the points at which the kernel has no meaning.
  std::vector<Probe> probes(const Part& part,
                            const std::map<std::string, TensorView>& samples) const;

 private:
  void divide();
  Func instantiate(const SizeBox& box) const;

  const KernelSpec& spec_;
  SizeValues fixed_;
  Func func_;
  std::vector<Part> parts_;
};

/// The whole range of each of the function's open sizes.
SizeBox box_of(const Func& func);

}  // namespace tw
