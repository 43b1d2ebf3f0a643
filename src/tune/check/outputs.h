// Decides whether a candidate's outputs are right, on one set of inputs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "interp/reference.h"
#include "runtime/tensor.h"
#include "support/arithmetic.h"
#include "tune/fault.h"

namespace tw {

/// Interpreting a full size would be too slow. Sampled points of the reference vouch for the first
/// result, the baseline, and every element of a later one is compared with that. Where the two
/// differ by more than rounding explains, the reference is asked about that very element.
class OutputChecker {
 public:
  /// `tensors` has one entry for each parameter of `plain`, and its data must outlive this object.
  /// Throws an `Error` if the kernel refuses these inputs at a sampled point.
  OutputChecker(const Func& plain, std::span<const TensorView> tensors, Poll poll);

  /// The share of the sampled points that say something: they are finite, and have a bound.
  double informative_share() const;

  /// Fills the outputs with what a candidate is unlikely to write.
  void poison();
  /// Gives each `inout` tensor back what it held when this object was made.
  void restore() const;
  /// Checks what is in the outputs, which a schedule that needs `level` wrote. Above `strict`, it
  /// may also be off by a small part of the largest element.
  std::optional<Fault> check(Arithmetic level);
  /// How often the baseline has proved wrong. Each time, earlier checks are void.
  int reversals() const { return reversals_; }

 private:
  struct Output {
    size_t param = 0;
    std::string name;
    DType dtype = DType::f32;
    Shape shape;
    int64_t size = 0;
    void* data = nullptr;
    std::map<int64_t, Reference::Point> points;  ///< By position. Every result must match them.
    double absolute_tolerance = 0;
    double relative_tolerance = 0;
    double largest = 0;  ///< The largest finite magnitude among the points and in the baseline.
    bool is_too_slow = false;  ///< For the reference. The baseline then stands for it.
    uint8_t poison = 0;
    Tensor baseline;

    bool matches(const void* elements, int64_t position, const Reference::Point& point,
                 Arithmetic level) const;
    Fault mismatch(int64_t position, const Reference::Point& point) const;
  };

  void sample(Output& output);
  /// Nothing if that point, or an earlier one of the output, has taken too long.
  std::optional<Reference::Point> ask(Output& output, int64_t position);
  std::optional<Fault> look_for_poison(Output& output, Arithmetic level);
  std::optional<Fault> compare_with_baseline(Output& output, Arithmetic level);

  std::map<size_t, Tensor> old_values_;  // By the position of the parameter.
  Reference reference_;
  Poll poll_;
  int64_t work_for_point_ = 0;
  std::vector<Output> outputs_;
  std::optional<Arithmetic>
      baseline_;  // The level of the result that the others are compared with.
  int reversals_ = 0;
};

}  // namespace tw
