// The way from a definition to a part of its formula: the ranges and the tests around that part.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/equal.h"
#include "program/program.h"

namespace tw::program {

/// A range or a test. Each may use the indices before it, and is safe only under the tests before
/// it.
struct Step {
  IndexRange range;
  Expr test;
  /// Where the test fails, what it guards is safe to evaluate, and only has no gradient.
  bool is_soft = false;
  Expr room;  ///< If it is known, an extent that a range from data stays in.

  bool is_test() const { return test.defined(); }
};
using Path = std::vector<Step>;

/// `users` are the formulas under the ranges.
Path with_ranges(Path path, const IndexRanges& ranges, const std::vector<Expr>& users = {});
/// With a step for each thing that is known where `test` is `holds`.
Path with_test(Path path, const Expr& test, bool holds = true);
/// With `values` in the places of the ranges' indices. A value may be an `i64`.
Path at_indices(Path path, const IndexRanges& ranges, const Dims& values);
IndexRanges ranges_on(const Path& path);
/// The range of a step, with its room in its bounds unless the subscripts of `users` show that.
IndexRange with_room(const Step& step, const std::vector<Expr>& users);
/// The tests that `index` is within the range.
Path bounds_of(const IndexRange& range, const Expr& index);
bool same_step(const Step& a, const Step& b);
bool has_step(const Path& path, const Step& step);

/// Whether all tests of the path hold.
Expr all_tests(const Path& path);
/// `value` where they do, and else `otherwise`.
Expr if_passed(const Path& path, Expr value, Expr otherwise);
/// The sum of `value` over the ranges, where the tests hold.
Expr summed_over(const Path& path, Expr value);

/// Gives parts of formulas tensors of their own, and equal parts the same one.
class PartNamer {
 public:
  explicit PartNamer(Program& program) : program_(program) {}

  /// A read that equals `part` on the path; or `part` itself, if its indices have no extents. With
  /// `keeps_tests`, the tensor is 0 off the path even if it could be computed there.
  Expr named(const std::string& name, const Path& path, const Expr& part, bool keeps_tests = false);
  bool is_computed(const Buffer& tensor) const { return program_[tensor].as<Input>() == nullptr; }

 private:
  Program& program_;
  std::map<Expr, Buffer, ExprOrder> known_;
};

}  // namespace tw::program
