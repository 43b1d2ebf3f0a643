// Single elements of a program's tensors, worked out from their formulas without compiling.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "program/dataflow.h"
#include "program/sizes/element.h"

namespace tw::program {

/// For the arithmetic that decides shapes. It evaluates only what an element needs, so one extent
/// can be picked from a list whose others are of no use. The program may grow between calls.
class Evaluator {
 public:
  Evaluator(const Program& program, const Extents& extents)
      : program_(program),
        extents_(extents),
        arithmetic_(extents),
        is_known_(program, /*allows_sizes=*/true) {}

  /// Whether no input of the program is among the ancestors of `tensor`.
  bool is_known(const Buffer& tensor) { return is_known_(tensor); }

  /// All of a tensor with a fixed shape, in row-major order. Throws an `Error` if an element needs
  /// an input, is out of range, takes too long, or cannot be written in terms of the sizes.
  std::vector<Element> elements(const Buffer& tensor);
  /// The same, with nothing for an element that only a call can work out.
  std::vector<std::optional<Element>> known_elements(const Buffer& tensor);
  /// That of a scalar, unless anything keeps it from being worked out.
  std::optional<Element> element_if_known(const Buffer& scalar);

  /// Has an input that stands for `original` evaluated as that.
  void see_through(const Buffer& input, const Buffer& original) { originals_[input] = original; }

 private:
  class Formula;
  using Place = std::pair<Buffer, std::vector<int64_t>>;

  std::vector<std::vector<int64_t>> positions_in(const Buffer& tensor);
  Element fixed_element(const Buffer& tensor, std::vector<int64_t> position);
  Element read(const Buffer& tensor, const Dims& position);
  Element compute(const Buffer& tensor, const Dims& position);

  const Program& program_;
  const Extents& extents_;
  ElementArithmetic arithmetic_;
  Constancy is_known_;
  std::map<Place, Element> computed_;
  std::map<Buffer, Buffer> originals_;
  int depth_ = 0;
  int64_t steps_ = 0;
};

}  // namespace tw::program
