#include <algorithm>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/passes/magnitudes.h"
#include "program/passes/passes.h"

namespace tw::program {
namespace {

// So many products of two differences of bytes always fit an `i32`.
constexpr int64_t kMostTerms = (int64_t{1} << 31) / (255 * 255);

/// An element as `(bytes - zero) * scale`. The first two have one type.
struct Quantized {
  Expr bytes;
  Expr zero;
  Expr scale;
};

/// What `e` is the same number as: it passes over maps, and over casts to a type that holds every
/// difference of two bytes. It stops at bytes.
Expr unwidened(const Program& program, Expr e) {
  while (!is_byte(e.dtype())) {
    e = through_maps(program, std::move(e));
    const auto* wide = e.as<Cast>();
    const bool holds_all = is_signed(e.dtype()) || e.dtype() == DType::f32;
    if (wide == nullptr || !holds_all) break;
    e = Expr(wide->value);
  }
  return e;
}

std::optional<Quantized> as_bytes_less_zero(const Program& program, const Expr& e,
                                            const Expr& scale) {
  const Expr whole = unwidened(program, e);
  const Binary* difference = as_binary(whole, BinaryOp::sub);
  // A narrower one would wrap.
  if (difference != nullptr && (is_unsigned(whole.dtype()) || is_byte(whole.dtype())))
    return std::nullopt;
  const Expr bytes = difference != nullptr ? unwidened(program, difference->a) : whole;
  if (!is_byte(bytes.dtype()) || as_element(bytes) == nullptr) return std::nullopt;
  const Expr zero = difference != nullptr ? unwidened(program, difference->b) : Expr(0);
  if (is_zero(zero)) return Quantized{bytes, number(bytes.type(), 0), scale};
  if (zero.dtype() != bytes.dtype() || as_element(zero) == nullptr) return std::nullopt;
  return Quantized{bytes, zero, scale};
}

/// Whether the product of two such scales, and that of it and an `i32`, are normal numbers.
bool is_moderate(const Program& program, const Expr& scale) {
  constexpr double kLimit = 0x1p40;
  std::optional<Magnitudes> own;
  if (const Load* read = as_element(scale)) own = magnitudes_of(program[read->buffer]);
  if (const auto* real = scale.as<FloatImm>()) own = {std::abs(real->value), std::abs(real->value)};
  return own && own->least >= 1 / kLimit && own->most <= kLimit;
}

std::optional<Quantized> quantized(Program& made, const Expr& e) {
  const Load* read = as_element(e);
  if (read == nullptr || read->buffer->dtype != DType::f32 || !is_map(made[read->buffer]))
    return std::nullopt;
  const Op op = made[read->buffer];
  const Define& define = *op.as<Define>();
  const auto* padding = define.value.as<Select>();
  if (padding == nullptr) {
    const Expr formula = through_maps(made, value_at(define, read->indices));
    const Binary* product = as_binary(formula, BinaryOp::mul);
    if (product == nullptr) return std::nullopt;
    std::optional<Quantized> found = as_bytes_less_zero(made, product->a, product->b);
    if (!found) found = as_bytes_less_zero(made, product->b, product->a);
    // Bytes that another op has widened may as well be a mask, and their factor any activation.
    const bool is_one_op = found && loads_from(define.value, as_element(found->bytes)->buffer);
    return is_one_op || (found && is_moderate(made, found->scale)) ? found : std::nullopt;
  }

  // Padding the bytes with the zero point pads what they stand for with zeros.
  const auto inside = is_zero(padding->if_false) ? quantized(made, padding->if_true) : std::nullopt;
  const Expr& condition = padding->condition;
  if (!inside || has_node<Load>(condition) || uses_any(inside->zero, variables_of(condition)) ||
      uses_any(inside->scale, variables_of(condition))) {
    return std::nullopt;
  }
  const Buffer padded =
      made.add({made.new_tensor(inside->bytes.dtype(), op.tensor->shape), op.label,
                Define{define.axes, select(condition, inside->bytes, inside->zero)}});
  return Quantized{element(padded, read->indices),
                   at_indices(inside->zero, define.axes, read->indices),
                   at_indices(inside->scale, define.axes, read->indices)};
}

bool has_few_terms(const Program& program, const Reduce& sum) {
  int64_t terms = 1;
  for (const IndexRange& range : sum.ranges) {
    const std::optional<Expr> extent = fixed_extent(program, range);
    const int64_t most = extent ? program.facts().bounds(*extent).hi : kMaxExtent;
    if (most > kMostTerms / std::max<int64_t>(terms, 1)) return false;
    terms *= most;
  }
  return true;
}

Expr difference(const Quantized& factor) {
  const Expr wide = cast(DType::i32, factor.bytes);
  return is_zero(factor.zero) ? wide : binary(BinaryOp::sub, wide, cast(DType::i32, factor.zero));
}

Expr rescaled(const Program& program, const Expr& sum, const Expr& a, const Expr& b) {
  // No product of three `f32` leaves the range of an `f64`.
  const DType type = is_moderate(program, a) && is_moderate(program, b) ? DType::f32 : DType::f64;
  const Expr scale = binary(BinaryOp::mul, converted(type, a), converted(type, b));
  return cast(DType::f32, binary(BinaryOp::mul, cast(type, sum), scale));
}

}  // namespace

Program fold_quantization(const Program& program) {
  return rebuild(program, [](Program& made, Op op) {
    const Binary* product = op.tensor->dtype == DType::f32 ? summed_product(op) : nullptr;
    if (product == nullptr) return made.add(std::move(op));
    Reduce sum = *reduction_of(op);
    const std::optional<Quantized> a = quantized(made, product->a);
    const std::optional<Quantized> b = quantized(made, product->b);
    if (!a || !b || is_reduced(a->scale, sum) || is_reduced(b->scale, sum) ||
        !has_few_terms(made, sum)) {
      return made.add(std::move(op));
    }
    sum.term = binary(BinaryOp::mul, difference(*a), difference(*b));
    Define& define = *op.as<Define>();
    const Buffer exact = made.add({made.new_tensor(DType::i32, op.tensor->shape), op.label,
                                   Define{define.axes, reduce(std::move(sum))}});
    define.value = rescaled(made, element(exact, indices_of(define.axes)), a->scale, b->scale);
    return made.add(std::move(op));
  });
}

}  // namespace tw::program
