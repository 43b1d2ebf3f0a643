#include "front/operators/resample.h"

#include <cmath>

#include "front/operators/movement.h"
#include "front/operators/reductions.h"

namespace tw::ops {
namespace {

Expr clamped(const Builder& b, const Expr& position, const Expr& extent) {
  return min(max(b.simplified(position), 0), b.simplified(extent - 1));
}

}  // namespace

Buffer sample_nearest(Builder& b, const Buffer& x, const Sampling& sampling, Rounding rounding) {
  const Expr over = sampling.numerator(index(sampling.axis));
  const Expr& under = sampling.denominator;
  const Expr position = [&] {
    switch (rounding) {
      case Rounding::down: return floor_div(over, under);
      case Rounding::up: return ceil_div(over, under);
      case Rounding::half_down: return ceil_div(over * 2 - under, under * 2);
      default: return floor_div(over * 2 + under, under * 2);
    }
  }();
  return view_along(b, x, sampling.axis, sampling.count,
                    clamped(b, position, b.extent(x, sampling.axis)));
}

std::string Filter::weight() const {
  if (!cubic) return "relu(1 - {0})";
  return text(
      "({1} * {0} - {2}) * {0} * {0} + 1 if {0} <= 1 else "
      "{3} * ((({0} - 5) * {0} + 8) * {0} - 4) if {0} < 2 else 0",
      "{0}", *cubic + 2, *cubic + 3, *cubic);
}

Buffer interpolate(Builder& b, const Buffer& x, const Sampling& sampling, const Filter& filter) {
  const DType own = x->dtype;
  const DType wide = is_float(own)      ? arithmetic_type(own)
                     : size_of(own) < 4 ? DType::f32
                                        : DType::f64;
  const Expr extent = b.extent(x, sampling.axis);
  const auto reach = static_cast<int64_t>(std::ceil(filter.radius() * filter.width));
  const Dims table = {sampling.count, 2 * reach};
  const auto position = [&](const Expr& i, const Expr& tap) {
    return floor_div(sampling.numerator(i), sampling.denominator) + tap + (1 - reach);
  };

  const Buffer distances = b.define(wide, table, "abs({0}({1}) - {0}({2}) / {0}({3})) / {4}", wide,
                                    index(1) + (1 - reach),
                                    floor_mod(sampling.numerator(index(0)), sampling.denominator),
                                    sampling.denominator, filter.width);
  Buffer weights = b.map(wide, filter.weight(), distances);
  if (filter.excludes_outside) {
    weights =
        b.map(wide, "{} if 0 <= {} < {} else 0", weights, position(index(0), index(1)), extent);
  }
  if (filter.excludes_outside || filter.width != 1) {
    weights = b.map(wide, "{0} / {1} if {1} != 0 else 0", weights,
                    reduce(b, wide, weights, {"sum", {1}}));
  }

  Ranges taps;
  const Expr tap = taps.add(2 * reach);
  const Expr i = index(sampling.axis);
  const std::string element =
      read_along(b.computed_in(wide, x), sampling.axis, clamped(b, position(i, tap), extent));
  const std::string weight = read(weights, {i, tap});
  // A stretched kernel's taps are rounded up. Those beyond it must not bring in a NaN.
  std::vector<std::string> within;
  if (filter.width != 1) within.push_back(text("{} != 0", weight));
  return b.define(wide, with(b.shape(x), sampling.axis, sampling.count),
                  taps.reduce("sum", guarded(text("{} * {}", element, weight), within, 0)));
}

}  // namespace tw::ops
