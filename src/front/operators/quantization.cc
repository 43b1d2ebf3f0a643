#include "front/operators/quantization.h"

#include "front/operators/movement.h"

namespace tw::ops {

Buffer unpacked(Builder& b, const Buffer& bytes, const Dims& shape, int64_t bits, bool is_signed) {
  if (bits == 8) return b.reshape(bytes, shape);
  const int64_t count = 8 / bits;
  // Where each row begins a byte, the bytes keep the rows.
  const bool has_rows = !shape.empty() && b.proves(eq(floor_mod(shape.back(), count), 0));
  const size_t outer = has_rows ? shape.size() - 1 : 0;
  Expr position = 0;
  for (size_t axis = outer; axis < shape.size(); ++axis)
    position = position * shape[axis] + index(axis);
  const Expr row = ceil_div(product(part(shape, outer, shape.size())), count);
  const std::string code = text("({} >> {} & {})",
                                read(b.reshape(bytes, part(shape, 0, outer) + Dims{row}),
                                     indices(outer) + Pieces{floor_div(position, count)}),
                                floor_mod(position, count) * bits, (1 << bits) - 1);
  return is_signed ? b.define(DType::i8, shape, "i8(i32({0} ^ {1}) - {1})", code, 1 << (bits - 1))
                   : b.define(DType::u8, shape, code);
}

Buffer repeated_in_blocks(Builder& b, const Buffer& parameter, const Dims& shape, size_t axis,
                          int64_t block) {
  b.require_shape(parameter, with(shape, axis, ceil_div(shape[axis], block)),
                  "a scale or zero point");
  return view(b, parameter, shape,
              with(indices(shape.size()), axis, floor_div(index(axis), block)));
}

Buffer dequantized(Builder& b, DType type, const Buffer& x, const Aligned& scale,
                   const std::optional<Piece>& zero) {
  const DType wide = arithmetic_type(type);
  if (!zero)
    return b.map(type, is_float(x->dtype) ? "{}({}) * {}" : "{}(i32({})) * {}", wide, x, scale);
  if (zero->tensor && is_float(zero->tensor->value->dtype))
    return b.map(type, "({0}({1}) - {0}({2})) * {3}", wide, x, *zero, scale);
  return b.map(type, "{}(i32({}) - i32({})) * {}", wide, x, *zero, scale);
}

Buffer round_to_integers(Builder& b, DType type, DType floats, std::string_view quotient,
                         Pieces operands, const std::optional<Aligned>& zero) {
  std::string sum = text("round({})", quotient);
  if (zero) {
    sum += fmt::format(" + {}({{{}}})", name_of(floats), operands.size());
    operands.emplace_back(*zero);
  }
  return b.map_all(type, text("{}({})", type, sum), operands);
}

}  // namespace tw::ops
