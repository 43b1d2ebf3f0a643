// A tensor's gradient, from the shares that its readers sent.
#pragma once

#include <vector>

#include "program/gradient/shares.h"

namespace tw::program {

/// A tensor's gradient, as a formula of `axes`.
struct Adjoint {
  IndexRanges axes;
  Expr value;
  /// The tests that a result depends on the element. Elsewhere the gradient is 0, and must not be
  /// passed on: the element's own formula may give NaN there, or fail a check.
  Path support;
};

/// Shares as gathers, as far as they can be.
struct SortedShares {
  std::vector<Gather> gathers;
  std::vector<Share> scattered;
};

/// Adds the tensors that hold gradients to a program, in no particular order.
class Adjoints {
 public:
  explicit Adjoints(Program& program) : program_(program) {}

  /// `may_fail` says that the tensor is not safe to evaluate where nothing reads it.
  Adjoint collect(const Buffer& tensor, const std::vector<Share>& shares, bool may_fail);
  /// Defines `result`, which is an input's gradient.
  void collect_into(const Buffer& result, const std::vector<Share>& shares);

  /// A scan sends shares to itself, so its tensors' gradients are declared from the shares that
  /// came from outside, and are defined once all have come.
  Adjoint declare_in_scan(const Buffer& tensor, const std::vector<Share>& shares, bool may_fail);
  void define_in_scan(const Adjoint& declared, const std::vector<Share>& shares);

 private:
  SortedShares sorted(const IndexRanges& axes, const std::vector<Share>& shares) const;
  Expr total_of(const Buffer& sum, const IndexRanges& axes, const SortedShares& shares);
  void define(const Buffer& sum, const IndexRanges& axes, const SortedShares& shares);
  Expr define(const Buffer& tensor, const IndexRanges& axes, const Expr& value);
  Step test_of_reads(const Buffer& tensor, const IndexRanges& axes, std::vector<Share> shares);

  Program& program_;
};

}  // namespace tw::program
