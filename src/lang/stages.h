// Adding stages to a function: one plain loop nest for each tensor and each embedded reduction.
#pragma once

#include <string>
#include <vector>

#include "ir/func.h"
#include "lang/domain.h"
#include "lang/text.h"

namespace tw::lang {

/// A reduction whose term is built.
struct Reduction {
  Reducer reducer;
  bool finds_position;  ///< The result is the first value of its one axis that has the extreme.
  std::vector<Axis> axes;
  Expr term;
  Offset at;
};

/// `b` only where `a` is `runs_if`: `a and b` for true, `a or b` for false. If `b` is safe
/// anywhere, both are always evaluated, which vectorizes better and is easier to reason about.
Expr short_circuit(Expr a, bool runs_if, Expr b, Domain& domain);

class Stages {
 public:
  Stages(Func& func, const Text& text) : func_(func), text_(text) {}

  /// Refuses a tensor that is too large to address.
  Buffer new_buffer(std::string name, DType dtype, std::vector<Expr> shape, Offset at) const;
  Buffer new_temp(std::string name, DType dtype, const std::vector<Axis>& axes, Offset at);

  /// Defines `buffer` over `axes`, the spatial ones first.
  void define(const Buffer& buffer, std::vector<Axis> axes, Expr value,
              Reducer reducer = Reducer::none);
  /// Defines `buffer` as a reduction. Where `guard` is false, the term is not evaluated.
  void define(const Buffer& buffer, const std::vector<Axis>& spatial, const Reduction& reduction,
              const Expr& guard = {});
  /// Gives a reduction that stands in `domain` a stage of its own, and returns the read of it.
  Expr hoist(std::string name, const Reduction& reduction, Domain& domain);

  Stmt take_body();

 private:
  Func& func_;
  const Text& text_;
  std::vector<Stmt> nests_;
};

}  // namespace tw::lang
