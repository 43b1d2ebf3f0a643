#include "front/operators/reductions.h"

#include "support/lists.h"

namespace tw::ops {
namespace {

Buffer peak_of(Builder& b, const Buffer& x, const Axes& axes) {
  return reduce(b, arithmetic_type(x->dtype), x, {"max", axes});
}

}  // namespace

Buffer reduce(Builder& b, DType type, const Buffer& x, const Reduction& how) {
  Dims shape;
  Pieces subscripts;
  Ranges ranges;
  for (size_t axis = 0; axis < rank_of(x); ++axis) {
    const bool is_reduced = contains(how.axes, axis);
    subscripts.emplace_back(is_reduced ? ranges.add(b.extent(x, axis)) : index(shape.size()));
    if (!is_reduced || how.keeps_axes) shape.push_back(is_reduced ? 1 : b.extent(x, axis));
  }
  const auto is_empty = [&](size_t axis) { return is_const(b.extent(x, axis), 0); };
  if (how.reducer == "sum" && any_of(how.axes, is_empty)) return b.define(type, shape, "0");
  return b.define(type, shape, ranges.reduce(how.reducer, text(how.term, read(x, subscripts))));
}

Expr count_over(const Builder& b, const Buffer& x, const Axes& axes) {
  return b.simplified(product(mapped(axes, [&](size_t axis) { return b.extent(x, axis); })));
}

Buffer mean(Builder& b, DType type, const Buffer& x, const Reduction& sum) {
  const Buffer total = reduce(b, arithmetic_type(x->dtype), x, sum);
  return b.map(type, "{} / {}", total, count_over(b, x, sum.axes));
}

Buffer softmax(Builder& b, DType type, const Buffer& x, const Axes& axes) {
  const DType wide = arithmetic_type(x->dtype);
  const Buffer weights = b.map(wide, "exp({})", b.map(wide, "{} - {}", x, peak_of(b, x, axes)));
  return b.map(type, "{} / {}", weights, reduce(b, wide, weights, {"sum", axes}));
}

Buffer log_softmax(Builder& b, DType type, const Buffer& x, const Axes& axes) {
  const DType wide = arithmetic_type(x->dtype);
  const Buffer shifted = b.map(wide, "{} - {}", x, peak_of(b, x, axes));
  // The 1 of a maximum is kept out of the sum, where it would swallow the small terms.
  const Buffer rest =
      reduce(b, wide, b.map(wide, "0 if {0} == 0 else exp({0})", shifted), {"sum", axes});
  const Buffer peaks = reduce(b, wide, shifted, {"sum", axes, true, "(1.0 if {0} == 0 else 0.0)"});
  return b.map(type, "{} - {}", shifted, b.map(wide, "log1p({} + ({} - 1))", rest, peaks));
}

Moments moments(Builder& b, const Buffer& x, const Axes& axes) {
  const DType wide = arithmetic_type(x->dtype);
  const Buffer center = mean(b, wide, x, {"sum", axes});
  const Buffer centered = b.map(wide, "{} - {}", x, center);
  return {center, centered, mean(b, wide, centered, {"sum", axes, true, "{0} * {0}"})};
}

Buffer scan(Builder& b, const Buffer& x, size_t axis, std::string_view combine) {
  const Pieces here = indices(rank_of(x));
  const std::string next = read(x, here);
  const std::string so_far = read("self", with(here, axis, index(axis) - 1));
  return b.define(arithmetic_type(x->dtype), b.shape(x), "({}) if {} > 0 else {}",
                  text(combine, so_far, next), index(axis), next);
}

}  // namespace tw::ops
