// Fourier transforms and their windows.
#include <numbers>

#include "front/onnx/call.h"
#include "front/operators/movement.h"
#include "program/limits.h"

namespace tw::onnx {
namespace {

/// A sum of cosines, with alternating signs.
Buffer window(Builder& b, const Call& call, double a0, double a1, double a2) {
  const DType type = call.type("output_datatype", DType::f32);
  const Expr size = call.extent("size");
  const std::string angle =
      text("{} * i0 / {}", 2 * std::numbers::pi, call.flag("periodic") ? size : size - 1);
  return b.define(type, {size}, "{0}({1} - {2} * cos({4}) + {3} * cos(2 * {4}))", type, a0, a1, a2,
                  angle);
}

Buffers hann(Builder& b, const Call& call) { return {window(b, call, 0.5, 0.5, 0)}; }
Buffers blackman(Builder& b, const Call& call) { return {window(b, call, 0.42, 0.5, 0.08)}; }
Buffers hamming(Builder& b, const Call& call) {
  if (call.opset() < 29) return {window(b, call, 25.0 / 46, 21.0 / 46, 0)};
  return {window(b, call, call.real("alpha"), call.real("beta"), 0)};
}

/// The transform of `length` points along `axis`, as a product with a table. The last axis holds
/// the real part, and then the imaginary one if there is one. `weight` is a formula over a term,
/// `i0`.
Buffer transform(Builder& b, const Buffer& x, size_t axis, const Expr& length, const Expr& results,
                 int parts, bool is_inverse, const std::string& weight) {
  const size_t last = rank_of(x) - 1;
  const Expr given = b.extent(x, last);
  b.require(eq(min(max(given, 1), 2), given), "the last axis of {} must be 1 or 2", b.shape(x));
  b.require(lt(0, length), "the length of the transform is {}", length);
  const Expr terms = b.simplified(min(b.extent(x, axis), length));
  // In f64, so that what cancels is far below the result's last bit.
  const Buffer angles = b.define(DType::f64, {terms, results}, "{} * f64(i0 * i1 % {}) / {}",
                                 (is_inverse ? 2 : -2) * std::numbers::pi, length, length);
  const Buffer table =
      b.define(DType::f64, {terms, results, given, parts},
               "{1} * (cos({0}) if i2 == i3 else sin({0}) if i3 == 1 else -sin({0}))",
               read(angles, indices(2)), weight);
  const Dims shape = with(with(b.shape(x), axis, results), last, parts);
  Ranges ranges;
  const Expr term = ranges.add(terms);
  const Expr component = ranges.add(given);
  const std::string product =
      text("{} * {}",
           read(b.cast(DType::f64, x), with(with(indices(last + 1), axis, term), last, component)),
           read(table, {term, index(axis), component, index(last)}));
  return b.define(DType::f64, shape, ranges.reduce("sum", product));
}

Buffers fourier(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 2, kMaxRank);
  const size_t rank = rank_of(x);
  const size_t axis = call.opset() >= 20 && !call.has("axis") ? rank - 2 : call.axis("axis", rank);
  if (axis + 1 == rank) fail("'axis' cannot be the last");
  const bool is_inverse = call.flag("inverse");
  const bool is_real = is_inverse && call.flag("onesided");
  const Expr extent = b.extent(x, axis);
  const Expr length = call.has("length") ? call.extent("length")
                      : is_real          ? (extent - 1) * 2
                                         : extent;
  const Expr half = floor_div(length, 2) + 1;
  std::string weight = "1";
  // Each term but the first and the middle one also stands for its conjugate.
  if (is_real)
    weight = text("(1 if i0 == 0 or 2 * i0 == {0} else 2 if 2 * i0 < {0} else 0)", length);
  const Expr results = call.flag("onesided") && !is_inverse ? half : length;
  const Buffer sums = transform(b, x, axis, length, results, is_real ? 1 : 2, is_inverse, weight);
  return {b.cast(call.dtype(), is_inverse ? b.map(DType::f64, "{} / {}", sums, length) : sums)};
}

Buffers short_time_fourier(Builder& b, const Call& call) {
  // PyTorch leaves out the axis of the real and the imaginary part.
  Buffer x = call.of_rank("x", 2, 3);
  if (rank_of(x) == 2) x = b.reshape(x, b.shape(x) + Dims{1});
  const Dims own = b.shape(x);
  const std::optional<Buffer> taper = call.optional("window");
  const Expr length = call.has("frame_length") ? call.extent("frame_length")
                      : taper                  ? b.count(*taper)
                                               : own[1];
  const Expr step = call.extent("frame_step");
  b.require(lt(0, step), "'frame_step' is {}", step);
  Buffer frames = view(b, x, {own[0], floor_div(own[1] - length, step) + 1, length, own[2]},
                       {index(0), index(1) * step + index(2), index(3)});
  if (taper) {
    b.require_shape(*taper, {length}, "'window'");
    frames = b.map(arithmetic_type(call.dtype()), "{} * {}", frames, Aligned{*taper, 2});
  }
  const Expr results = call.flag("onesided") ? floor_div(length, 2) + 1 : length;
  return {b.cast(call.dtype(), transform(b, frames, 2, length, results, 2, false, "1"))};
}

constexpr std::string_view kWindowAttributes = "output_datatype:type periodic=1";
constexpr std::string_view kTransformNote =
    "A product with a table in `f64`, so it suits short transforms.";

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", 17, "$size:I", kWindowAttributes, blackman},
    {"DFT", 17, "x:F #length:I? #axis:J?@20..", "axis=1@..19 inverse=0 onesided=0", fourier, "",
     "y", kTransformNote},
    {"HammingWindow", 17, "$size:I",
     "output_datatype:type periodic=1 alpha=0.54@29.. beta=0.46@29..", hamming},
    {"HannWindow", 17, "$size:I", kWindowAttributes, hann},
    {"STFT", 17, "x:F #frame_step:I window:F? #frame_length:I?", "onesided=1", short_time_fourier,
     "", "y", kTransformNote},
};

}  // namespace

Operators signal_operators() { return kSignalOperators; }

}  // namespace tw::onnx
