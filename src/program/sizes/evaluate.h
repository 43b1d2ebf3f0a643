// Single elements of a graph's tensors, worked out from their formulas without compiling.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "program/sizes/element.h"

namespace tw::program {

/// For the arithmetic that decides shapes. It evaluates only what an element needs, so one extent
/// can be picked from a list whose others are of no use. The graph may grow between calls.
class Evaluator {
 public:
  Evaluator(const Program& graph, const Extents& extents)
      : graph_(graph), extents_(extents), arithmetic_(extents) {}

  /// Whether no input of the graph is among the ancestors of `value`.
  bool is_known(Value value);

  /// Throws an `Error` if the element needs an input, is out of range, takes too long, or cannot be
  /// written in terms of the sizes.
  Element element(Value value, std::vector<int64_t> position);
  /// All of a tensor with a fixed shape, in row-major order.
  std::vector<Element> elements(Value value);

 private:
  class Formula;
  using Place = std::pair<Value, std::vector<int64_t>>;

  const lang::Definition& typed_definition(Value value);
  Element fixed_element(Value value, std::vector<int64_t> position);
  Element read(Value value, const Dims& position);
  Element compute(Value value, const Dims& position);

  const Program& graph_;
  const Extents& extents_;
  ElementArithmetic arithmetic_;
  std::vector<bool> is_known_;
  std::map<Value, lang::Definition> typed_;
  std::map<Place, Element> computed_;
  int depth_ = 0;
  int64_t steps_ = 0;
};

}  // namespace tw::program
