// Linear quantization, products of quantized tensors, and the packing of short codes.
#include <bit>

#include "front/onnx/operators/scales.h"
#include "front/onnx/operators/windows.h"
#include "front/onnx/small_types.h"
#include "front/operators/functions.h"
#include "front/operators/products.h"
#include "front/operators/quantization.h"
#include "support/integer_bits.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

/// The scale or zero point of each element of the input "x".
Aligned for_elements(Builder& b, const Call& call, const Buffer& parameter) {
  const Dims shape = b.shape(call["x"]);
  const int64_t block = call.has("block_size") ? call.integer("block_size") : 0;
  if (block < 0) fail("'block_size' is {}", block);
  const bool is_ort = call.op().name.starts_with("com.");
  if (!is_ort && call.opset() < 13) return single(b, parameter);
  const auto axis = [&] { return call.axis("axis", shape.size()); };
  if (block == 0) return along(b, parameter, axis);
  return {repeated_in_blocks(b, parameter, shape, axis(), block)};
}

Values quantize(Builder& b, const Call& call) {
  const bool is_stated = call.has("output_dtype") && call.integer("output_dtype") != 0;
  const SmallType* small = call.small(is_stated ? "output_dtype" : "zero_point");
  const DType own = call.has("zero_point") ? call["zero_point"]->dtype : DType::u8;
  const DType type = small != nullptr ? small->wide : call.type("output_dtype", own);
  if ((small == nullptr && !is_integer(type)) ||
      (call.has("zero_point") && (type != own || small != call.small("zero_point")))) {
    fail("'output_dtype' must be an integer type or a small one, and the zero point's");
  }
  const DType scale_type = arithmetic_type(call["scale"]->dtype);
  const DType precision = call.type("precision", is_float(scale_type) ? scale_type : DType::f32);
  if (!is_float(precision)) fail("'precision' must be a float type");
  std::optional<Aligned> zero;
  if (const auto given = zero_point(b, call, "zero_point")) zero = for_elements(b, call, *given);
  const Pieces operands = {rounded_to(b, precision, call["x"]),
                           for_elements(b, call, rounded_to(b, precision, call["scale"]))};
  const std::string quotient =
      is_narrow_float(precision) ? text("{}({})", precision, "{0} / {1}") : "{0} / {1}";
  const DType wide = arithmetic_type(precision);
  if (is_float(type)) {
    Buffer exact = b.map_all(wide, quotient, operands);
    if (zero) exact = b.map(wide, "{0} if {1} == 0 else {0} + {2}({1})", exact, *zero, wide);
    return {{cast_to_small(b, *small, exact, call.flag("saturate")), small}};
  }
  const Buffer codes = round_to_integers(b, type, wide, quotient, operands, zero);
  if (small == nullptr) return {codes};
  return {{b.map(type, "clamp({}, {}, {})", codes, least_of(*small), greatest_of(*small)), small}};
}

Buffers dequantize(Builder& b, const Call& call) {
  const DType type = call.type("output_dtype", call["scale"]->dtype);
  if (!is_float(type)) fail("'output_dtype' must be a float type");
  if (size_of(call.dtype()) == 8 || call.dtype() == DType::u32) fail("the input does not fit i32");
  if (is_float(call.dtype()) && call.small("x") == nullptr)
    fail("the input is {}, but must be an integer or of a small type", name_of(call.dtype()));
  const DType wide = arithmetic_type(type);
  const Aligned scale = for_elements(b, call, b.computed_in(wide, call["scale"]));
  std::optional<Piece> zero;
  if (const auto given = zero_point(b, call, "zero_point")) zero = for_elements(b, call, *given);
  return {dequantized(b, type, call["x"], scale, zero)};
}

Buffers dynamic_quantize(Builder& b, const Call& call) {
  return quantized_over_range(b, call["x"]);
}

Buffer integer_convolution(Builder& b, const Call& call) {
  Factor x = {call["x"]};
  Factor weights = {call["w"]};
  if (const auto zero = zero_point(b, call, "x_zero_point")) x.zero = single(b, *zero);
  if (const auto zero = zero_point(b, call, "w_zero_point")) weights.zero = along(b, *zero, 0);
  const Windows windows =
      sliding_windows(b, call, x.value, taps_of(b, call, x.value, weights.value), 1);
  return convolution(b, DType::i32, x, weights, windows, call.extent("group"));
}

/// The result from its `sums`, and the scales of the factors.
Buffer requantize(Builder& b, const Call& call, const Buffer& sums, const Aligned& left,
                  const Aligned& right) {
  const Buffer scale = b.map(DType::f32, "f32({}) * f32({}) / f32({})", left.value, right.value,
                             single(b, call["y_scale"]));
  const Aligned factor = {scale, right.first};
  b.require_stretches(factor, b.shape(sums));
  return round_to_integers(b, call["y_zero_point"]->dtype, DType::f32, "f32({0}) * {1}",
                           {sums, factor}, single(b, call["y_zero_point"]));
}

Buffers matmul_integer(Builder& b, const Call& call) { return {integer_matrix_product(b, call)}; }
Buffers conv_integer(Builder& b, const Call& call) { return {integer_convolution(b, call)}; }

Buffers quantized_matmul(Builder& b, const Call& call) {
  const Aligned rows = for_matrix(b, call["a_scale"], true);
  const Aligned columns = for_matrix(b, call["b_scale"], false);
  const bool is_per_tensor = rank_of(rows.value) + rank_of(columns.value) == 0;
  if (!is_per_tensor && std::min(rank_of(call["a"]), rank_of(call["b"])) < 2) {
    fail("a product with a vector takes single scales");
  }
  return {requantize(b, call, integer_matrix_product(b, call), rows, columns)};
}

Buffers quantized_conv(Builder& b, const Call& call) {
  const Buffer sums = with_bias(b, call, DType::i32, integer_convolution(b, call));
  return {requantize(b, call, sums, single(b, call["x_scale"]), along(b, call["w_scale"], 1))};
}

/// Codes are the digits of groups, whose bits lie end to end in words.
struct Packing {
  int64_t radix;
  int64_t digits;
  int64_t bits;
  Buffer powers;  ///< Of the radix, for each digit.
};

Packing packing_of(Builder& b, const Call& call) {
  if (call.has("bits") == call.has("radix")) fail("it must have either 'bits' or 'radix'");
  const int64_t radix =
      call.has("bits") ? shift_left(1, call.integer("bits")) : call.integer("radix");
  const int64_t digits = call.has("bits") ? 1 : call.integer("group_size");
  int64_t values = 1;
  bool is_valid = radix >= 2 && radix <= 256 && digits >= 1;
  for (int64_t i = 0; is_valid && i < digits; ++i)
    is_valid = !__builtin_mul_overflow(values, radix, &values);
  if (!is_valid) fail("the size of a code or of a group is out of range");
  return {
      radix, digits, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(values - 1))),
      b.define(DType::i64, {digits}, "prod(i64({}) if k0 < i0 else 1 for k0 < {})", radix, digits)};
}

/// The same stream of bits along `axis`, in `count` elements of `to` bits instead of `from`.
Buffer regroup_bits(Builder& b, const Buffer& x, size_t axis, int64_t from, int64_t to,
                    const Expr& count) {
  const Dims shape = with(b.shape(x), axis, count);
  Ranges ranges;
  const Expr bit = ranges.add(to);
  const Expr position = index(axis) * to + bit;
  const std::string term =
      text("(i64({}) >> {} & 1) << {}", read_along(x, axis, floor_div(position, from)),
           floor_mod(position, from), bit);
  const std::string inside = text("{} < {}", floor_div(position, from), b.extent(x, axis));
  return b.define(DType::i64, shape, ranges.reduce("sum", guarded(term, {inside}, 0)));
}

int64_t word_bits(DType type) {
  if (type != DType::u8 && type != DType::u32) fail("a packed word must be u8 or u32");
  return 8 * size_of(type);
}

Buffers pack(Builder& b, const Call& call) {
  const size_t axis = call.axis("axis", rank_of(call["x"]));
  const DType type = call.type("output_type", DType::u8);
  const Packing packing = packing_of(b, call);
  const Expr codes = b.extent(call["x"], axis);
  const Dims shape = with(b.shape(call["x"]), axis, ceil_div(codes, packing.digits));
  Ranges ranges;
  const Expr digit = ranges.add(packing.digits);
  const Expr position = index(axis) * packing.digits + digit;
  const std::string term =
      text("i64({}) * {}", read_along(call["x"], axis, position), read(packing.powers, {digit}));
  const Buffer groups =
      b.define(DType::i64, shape,
               ranges.reduce("sum", guarded(term, {text("{} < {}", position, codes)}, 0)));
  const Expr words = ceil_div(shape[axis] * packing.bits, word_bits(type));
  return {b.cast(type, regroup_bits(b, groups, axis, packing.bits, word_bits(type), words))};
}

Buffers unpack(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const size_t axis = call.axis("axis", rank_of(x));
  const Packing packing = packing_of(b, call);
  const Dims shape = with(b.shape(x), axis, call.extent("count"));
  const Expr count = ceil_div(shape[axis], packing.digits);
  b.require(eq(b.extent(x, axis), ceil_div(count * packing.bits, word_bits(call.dtype()))),
            "{} words do not hold {} codes", b.extent(x, axis), shape[axis]);
  const Buffer groups = regroup_bits(b, x, axis, word_bits(call.dtype()), packing.bits, count);
  return {b.define(DType::u8, shape, "u8({} // {} % {})",
                   read_along(groups, axis, floor_div(index(axis), packing.digits)),
                   read(packing.powers, {floor_mod(index(axis), packing.digits)}), packing.radix)};
}

constexpr Operator kQuantizedOperators[] = {
    {"ConvInteger", 10, "x:Q w:R x_zero_point:Q? w_zero_point:R?", kConvolutionAttributes,
     conv_integer},
    {"DequantizeLinear", 10, "x:N scale:F zero_point:N?",
     "axis=1@13.. block_size=0@21.. output_dtype:type@23..", dequantize},
    {"DynamicQuantizeLinear", 11, "x:F", "", dynamic_quantize, "", "y scale zero_point"},
    {"MatMulInteger", 10, "a:Q b:R a_zero_point:Q? b_zero_point:R?", "", matmul_integer},
    {"Pack", 29, "x:Q", "axis=-1 bits group_size output_type:type radix", pack},
    {"QLinearConv", 10,
     "x:Q x_scale:F x_zero_point:Q w:R w_scale:F w_zero_point:R y_scale:F y_zero_point:S bias:I?",
     kConvolutionAttributes, quantized_conv},
    {"QLinearMatMul", 10,
     "a:Q a_scale:F a_zero_point:Q b:R b_scale:F b_zero_point:R y_scale:F y_zero_point:S", "",
     quantized_matmul},
    {"QuantizeLinear", 10, "x:N scale:M zero_point:V?",
     "axis=1@13.. saturate=1@19.. block_size=0@21.. output_dtype:type@21.. precision:type@23..",
     quantize},
    {"com.microsoft.DequantizeLinear", 1, "x:I scale:F zero_point:I?", "axis=1", dequantize},
    {"com.microsoft.QuantizeLinear", 1, "x:N scale:M zero_point:I?", "axis=1", quantize},
    {"Unpack", 29, "x:I #count:J", "axis=-1 bits group_size radix", unpack},
};

}  // namespace

Operators quantized_operators() { return kQuantizedOperators; }

}  // namespace tw::onnx
