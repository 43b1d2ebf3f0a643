// Operators that read a tensor between its elements.
#include <cmath>
#include <numeric>

#include "front/onnx/call.h"
#include "front/operators/movement.h"
#include "front/operators/resample.h"
#include "program/limits.h"
#include "program/sizes/element.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// A positive ratio.
struct Scale {
  Expr over = 1;
  Expr under = 1;
};

Scale scale_between(const Builder& b, const Expr& from, const Expr& to) {
  if (b.proves(eq(to, 0))) return {};
  b.require(lt(0, from), "an empty axis cannot be resized");
  if (const std::optional<Expr> whole = b.quotient(to, from); whole && as_int(*whole))
    return {*whole, 1};
  if (const std::optional<Expr> whole = b.quotient(from, to); whole && as_int(*whole))
    return {1, *whole};
  return {b.simplified(max(to, 1)), from};
}

/// The float itself would make 640 * 0.7 less than 448.
Scale scale_of(double factor) {
  constexpr double kLimit = 1 << 16;
  if (std::isnan(factor) || factor < 1 / kLimit || factor > kLimit)
    fail("the scale {} is out of range", factor);
  const auto [over, under] = simple_fraction(static_cast<float>(factor));
  return {over, under};
}

struct ResizedAxis {
  size_t axis;
  Expr from;
  Expr to;
  Scale scale;
};

/// Gives all the axes the smallest or the largest of their scales.
void keep_aspect_ratio(const Builder& b, bool takes_smallest, std::vector<ResizedAxis>& axes) {
  if (axes.empty()) return;
  Scale chosen = axes[0].scale;
  for (const ResizedAxis& each : axes) {
    const Expr own = each.scale.over * chosen.under;
    const Expr other = chosen.over * each.scale.under;
    if (b.decide(takes_smallest ? lt(own, other) : lt(other, own))) chosen = each.scale;
  }
  for (ResizedAxis& each : axes) {
    each.scale = chosen;
    each.to = b.simplified(floor_div(each.from * chosen.over * 2 + chosen.under, chosen.under * 2));
  }
}

std::vector<ResizedAxis> resized_axes(const Builder& b, const Call& call) {
  const Buffer x = call["x"];
  Axes axes = call.axes("axes", rank_of(x));
  if (axes.empty()) axes = axes_between(0, rank_of(x));
  const std::vector<double> scales = call.reals("scales");
  const Dims sizes = call.extents("sizes");
  if (scales.size() + sizes.size() != axes.size() || (!scales.empty() && !sizes.empty())) {
    fail("either 'scales' or 'sizes' must hold {} values", axes.size());
  }
  b.require_valid(x->dtype, sizes);
  std::vector<ResizedAxis> resized = mapped(axes_between(0, axes.size()), [&](size_t i) {
    const Expr from = b.extent(x, axes[i]);
    if (scales.empty())
      return ResizedAxis{axes[i], from, sizes[i], scale_between(b, from, sizes[i])};
    const Scale scale = scale_of(scales[i]);
    return ResizedAxis{axes[i], from, b.simplified(floor_div(from * scale.over, scale.under)),
                       scale};
  });
  const std::string_view policy = call.word("keep_aspect_ratio_policy");
  if (scales.empty() && policy.starts_with("not"))
    keep_aspect_ratio(b, policy == "not_larger", resized);
  return resized;
}

/// Spreads the result from `start` to `end`, which are shares of the input's length.
Sampling spread(const Builder& b, const ResizedAxis& resized, double start, double end) {
  // In fixed point, with no more bits than the shares have.
  constexpr int64_t kFinest = int64_t{1} << 28;
  if (std::isunordered(start, end) || std::abs(start) > 16 || std::abs(end) > 16)
    fail("'roi' is out of range");
  const int64_t first = std::llround(start * kFinest);
  const int64_t last = std::llround(end * kFinest);
  const int64_t common = std::gcd(std::gcd(first, last), kFinest);
  const Expr length = resized.from - 1;
  if (is_const(resized.to, 1)) {
    return {resized.axis, 1, 0, length * ((first + last) / common), 2 * kFinest / common};
  }
  b.require(binary(BinaryOp::ne, resized.to, 1), "the result has one element along an axis");
  const Expr gaps = max(resized.to - 1, 1);
  return {resized.axis, resized.to, length * ((last - first) / common),
          length * gaps * (first / common), gaps * (kFinest / common)};
}

Sampling sampling_of(const Builder& b, std::string_view mode, const ResizedAxis& resized) {
  const auto& [axis, from, to, scale] = resized;
  if (mode == "align_corners") return {axis, to, from - 1, 0, max(to - 1, 1)};
  if (mode == "asymmetric" || mode.empty()) return {axis, to, scale.under, 0, scale.over};
  Expr offset = scale.under - scale.over;
  if (mode == "pytorch_half_pixel") offset = b.choose(b.indicator(eq(to, 1)), 0, offset);
  if (mode == "tf_half_pixel_for_nn") offset = scale.under;
  if (mode == "half_pixel_symmetric") offset = (from - 1) * scale.over - (to - 1) * scale.under;
  return {axis, to, scale.under * 2, offset, scale.over * 2};
}

Rounding rounding_of(const Call& call, const Builder& b, const Scale& scale) {
  const std::string_view mode = call.word("nearest_mode");
  if (mode.empty()) return b.decide(lt(scale.over, scale.under)) ? Rounding::up : Rounding::down;
  if (mode == "floor") return Rounding::down;
  if (mode == "ceil") return Rounding::up;
  return mode == "round_prefer_floor" ? Rounding::half_down : Rounding::half_up;
}

Filter filter_of(const Builder& b, const Call& call, const Scale& scale) {
  Filter filter = {.excludes_outside = call.flag("exclude_outside")};
  if (call.word("mode") == "cubic") filter.cubic = call.real("cubic_coeff_a");
  if (call.flag("antialias") && b.decide(lt(scale.over, scale.under))) {
    filter.width = static_cast<double>(b.fixed(scale.under, "a scale with 'antialias'")) /
                   static_cast<double>(b.fixed(scale.over, "a scale with 'antialias'"));
  }
  return filter;
}

Buffers resize(Builder& b, const Call& call) {
  const DType type = call.dtype();
  const std::vector<ResizedAxis> axes = resized_axes(b, call);
  const std::string_view mode = call.word("coordinate_transformation_mode");
  const bool crops = mode == "tf_crop_and_resize";
  const std::vector<double> roi = crops ? call.reals("roi") : std::vector<double>();
  if (crops && roi.size() != 2 * axes.size()) fail("'roi' must hold {} values", 2 * axes.size());
  const bool picks = call.word("mode") == "nearest";
  if (!picks && type == DType::boolean) fail("bool can be resized only to the nearest");

  Buffer x = call["x"];
  std::vector<std::string> inside;
  for (size_t i = 0; i < axes.size(); ++i) {
    const ResizedAxis& resized = axes[i];
    const bool is_whole = !crops || (roi[i] == 0 && roi[axes.size() + i] == 1);
    if (is_whole && b.same(resized.scale.over, resized.scale.under) &&
        b.same(resized.from, resized.to))
      continue;
    const Sampling sampling =
        crops ? spread(b, resized, roi[i], roi[axes.size() + i]) : sampling_of(b, mode, resized);
    if (crops) {
      inside.push_back(text("0 <= {} <= {}", sampling.numerator(index(resized.axis)),
                            sampling.denominator * (resized.from - 1)));
    }
    x = picks ? sample_nearest(b, x, sampling, rounding_of(call, b, resized.scale))
              : interpolate(b, x, sampling, filter_of(b, call, resized.scale));
  }
  if (is_integer(type) && x->dtype != type) x = b.map(x->dtype, "round({})", x);
  x = b.cast(type, x);
  if (inside.empty()) return {x};
  return {b.map(type, "{} if {} else {}({})", x, joined(inside, " and "), type,
                call.real("extrapolation_value"))};
}

/// The taps of each point of the grid along one axis: [batch, ..., taps].
struct Taps {
  Buffer positions;  ///< Negative for a tap that reads the padding of zeros.
  Buffer weights;
};

Taps grid_taps(Builder& b, const Call& call, size_t axis) {
  const Buffer grid = call["grid"];
  const DType wide = arithmetic_type(call.dtype());
  const size_t last = rank_of(grid) - 1;
  const Expr extent = b.extent(call["x"], axis);
  b.require(lt(0, extent), "an empty axis cannot be sampled");
  const bool is_aligned = call.flag("align_corners");
  const std::string_view padding = call.word("padding_mode");
  Filter filter;
  if (call.word("mode").ends_with("cubic")) filter.cubic = -0.75;
  const bool picks = call.word("mode") == "nearest";
  const int reach = picks ? 1 : filter.radius();

  // A point lists its coordinates from the last axis to the first.
  const Buffer stated = b.computed_in(wide, slice(b, grid, last, last - axis, 1));
  Buffer at = b.map(wide, is_aligned ? "({0} + 1) / 2 * ({1} - 1)" : "(({0} + 1) * {1} - 1) / 2",
                    stated, extent);
  if (padding == "border") {
    at = b.map(wide, "{0} if -{2} <= {0} <= {1} - 1 + {2} else clamp({0}, 0, {1} - 1)", at, extent,
               is_aligned ? 0.0 : 0.5);
  }
  const Buffer offsets = b.define(wide, {picks ? 1 : 2 * reach}, "i0 - {}", reach - 1);
  const Buffer taps = b.map(wide, picks ? "round({}) + {}" : "floor({}) + {}", at, offsets);
  const std::string_view position =
      padding == "zeros"    ? "i64({0}) if 0 <= {0} < {1} else -1"
      : padding == "border" ? "clamp(i64({0}), 0, {1} - 1)"
      : is_aligned          ? "{1} - 1 - abs(i64({0}) % (2 * {1} - 2) - ({1} - 1))"
                            : "min(i64({0}) % (2 * {1}), 2 * {1} - 1 - i64({0}) % (2 * {1}))";
  return {b.map(DType::i64, position, taps, extent),
          b.map(wide, picks ? "1.0" : filter.weight(), b.map(wide, "abs({} - {})", taps, at))};
}

Buffers grid_sample(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 3, kMaxRank / 2 + 2);
  const size_t rank = rank_of(x);
  const Buffer grid = call.of_rank("grid", rank);
  const Dims points = part(b.shape(grid), 1, rank - 1);
  b.require_shape(grid, Dims{b.extent(x, 0)} + points + Dims{rank - 2}, "'grid'");
  Ranges ranges;
  Pieces source = indices(2);
  std::vector<std::string> inside;
  std::string weight;
  for (size_t axis = 2; axis < rank; ++axis) {
    const Taps taps = grid_taps(b, call, axis);
    const Pieces tap = Pieces{index(0)} + indices(2, rank) +
                       Pieces{ranges.add_unless_single(b.extent(taps.weights, rank - 1))};
    source.emplace_back(read(taps.positions, tap));
    inside.push_back(text("{} >= 0", source.back()));
    weight += text(" * {}", read(taps.weights, tap));
  }
  return {b.define(call.dtype(), part(b.shape(x), 0, 2) + points,
                   ranges.reduce("sum", guarded(read(x, source) + weight, inside, 0)))};
}

Buffers affine_grid(Builder& b, const Call& call) {
  const Dims size = call.extents("size");
  if (size.size() != 4 && size.size() != 5) fail("'size' must hold 4 or 5 values");
  const size_t count = size.size() - 2;
  const Buffer theta = call.of_shape("theta", {size[0], count, count + 1});
  const Pieces row = {index(0), index(count + 1)};
  const DType wide = arithmetic_type(call.dtype());
  std::string sum;
  for (size_t i = 0; i < count; ++i) {
    const Expr& extent = size[count + 1 - i];
    const Buffer line = call.flag("align_corners")
                            ? b.define(wide, {extent}, "2.0 * i0 / max({} - 1, 1) - 1", extent)
                            : b.define(wide, {extent}, "(2.0 * i0 + 1) / {} - 1", extent);
    sum += text("{} * {} + ", read(theta, row + Pieces{i}), read(line, {index(count - i)}));
  }
  return {b.define(call.dtype(), Dims{size[0]} + part(size, 2, size.size()) + Dims{count}, "{}{}",
                   sum, read(theta, row + Pieces{count}))};
}

constexpr std::string_view kScaleNote =
    "A scale is the simple fraction that it was rounded from, so 0.7 of 640 is 448.";

constexpr Operator kSamplingOperators[] = {
    {"AffineGrid", 20, "theta:F $size:I", "align_corners=0", affine_grid},
    {"GridSample", 16, "x:F grid:G",
     "align_corners=0 mode=bilinear|nearest|bicubic@..19 mode=linear|nearest|cubic@20.. "
     "padding_mode=zeros|border|reflection",
     grid_sample},
    {"com.microsoft.GridSample", 1, "x:F grid:G",
     "align_corners=0 mode=bilinear|nearest|bicubic padding_mode=zeros|border|reflection",
     grid_sample},
    {"Resize", 10, "x:T #roi:F?@11.. #scales:G? $sizes:I?@11..",
     "mode=nearest|linear@..10 mode=nearest|linear|cubic@11.. "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
     "align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize@11.. "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil@11.. cubic_coeff_a=-0.75@11.. "
     "exclude_outside=0@11.. extrapolation_value=0@11.. antialias=0@18.. axes@18.. "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller@18..",
     resize, "", "y", kScaleNote},
    {"Upsample", 7, "x:T #scales:F@9..", "mode=nearest|linear scales@..8", resize, "", "y",
     kScaleNote},
};

}  // namespace

Operators sampling_operators() { return kSamplingOperators; }

}  // namespace tw::onnx
