#include "ir/build.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "ir/print.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

template <class T>
Expr make(Type type, T fields) {
  return Ref<T>(std::move(fields), type);
}

bool is_index(const Expr& e, int64_t value) {
  return is_const(e, value) && e.dtype() == DType::index;
}

/// `op` on two operands, computed by `fold` if both are index constants and it does not overflow.
template <class Fold>
Expr folded(BinaryOp op, Expr a, Expr b, const Fold& overflows) {
  const auto x = as_int(a);
  const auto y = as_int(b);
  int64_t result = 0;
  if (x && y && a.dtype() == DType::index && !overflows(*x, *y, &result)) return result;
  return binary(op, std::move(a), std::move(b));
}

template <class Compute>
Expr folded_exactly(BinaryOp op, Expr a, Expr b, const Compute& compute) {
  return folded(op, std::move(a), std::move(b), [&](int64_t x, int64_t y, int64_t* result) {
    *result = compute(x, y);
    return false;
  });
}

}  // namespace

Expr int_imm(DType type, int64_t value) {
  TW_CHECK(!is_float(type));
  return make(type, IntImm{wrap_to(type, value)});
}

Expr float_imm(DType type, double value) {
  TW_CHECK(is_float(type));
  return make(type, FloatImm{round_to(type, value)});
}

Expr bool_imm(bool value) { return int_imm(DType::boolean, value ? 1 : 0); }

Expr number(Type type, int64_t value) {
  return broadcast(is_float(type.scalar) ? float_imm(type.scalar, static_cast<double>(value))
                                         : int_imm(type.scalar, value),
                   type.lanes);
}

Var new_var(std::string name, Type type) {
  return Var(Variable{fresh_id(), std::move(name)}, type);
}

Expr unary(UnaryOp op, Expr a) {
  const Type type = a.type();
  TW_CHECK(op < UnaryOp::stored || type.scalar == DType::f32 || type.scalar == DType::f64);
  TW_CHECK(op != UnaryOp::to_bits || is_float(type.scalar));
  TW_CHECK(op != UnaryOp::from_bits || (is_unsigned(type.scalar) && type.scalar != DType::u8));
  return make({result_of(op, type.scalar), type.lanes}, Unary{op, std::move(a)});
}

Expr binary(BinaryOp op, Expr a, Expr b) {
  if (a.type() != b.type()) {
    internal_error("'{}' of {} and {}: {} and {}", name_of(op), to_string(a.type()),
                   to_string(b.type()), to_string(a), to_string(b));
  }
  const Type type = is_comparison(op) ? Type(DType::boolean, a.lanes()) : a.type();
  return make(type, Binary{op, std::move(a), std::move(b)});
}

Expr cast(DType type, Expr value) {
  if (value.dtype() == type) return value;
  const Type result(type, value.lanes());
  return make(result, Cast{std::move(value)});
}

Expr select(Expr condition, Expr if_true, Expr if_false) {
  const Type type = if_true.type();
  TW_CHECK(condition.dtype() == DType::boolean && type == if_false.type());
  TW_CHECK(condition.lanes() == 1 || condition.lanes() == type.lanes);
  return make(type, Select{std::move(condition), std::move(if_true), std::move(if_false)});
}

Expr one_of(const Expr& index, const std::vector<Expr>& formulas) {
  Expr value = formulas.back();
  for (size_t i = formulas.size() - 1; i-- > 0;) value = select(eq(index, i), formulas[i], value);
  return value;
}

Expr load(Buffer buffer, std::vector<Expr> indices, Expr mask) {
  TW_CHECK(indices.size() == buffer->shape.size());
  const Type type(buffer->dtype, indices.empty() ? 1 : indices.back().lanes());
  return make(type, Load{std::move(buffer), std::move(indices), std::move(mask)});
}

Expr checked_index(Expr value, Expr extent, std::string place, Expr mask) {
  const Type type(DType::index, value.lanes());
  return make(type,
              CheckedIndex{std::move(value), std::move(extent), std::move(mask), std::move(place)});
}

Expr ramp(Expr base, Expr stride, int lanes) {
  TW_CHECK(base.type() == DType::index && stride.type() == DType::index && lanes > 1);
  return make({DType::index, lanes}, Ramp{std::move(base), std::move(stride)});
}

Expr broadcast(Expr value, int lanes) {
  if (value.lanes() == lanes) return value;
  TW_CHECK(value.lanes() == 1);
  const Type type(value.dtype(), lanes);
  return make(type, Broadcast{std::move(value)});
}

Expr shuffle(Expr a, Expr b, std::vector<int> picks) {
  TW_CHECK(a.type() == b.type());
  const Type type(a.dtype(), static_cast<int>(picks.size()));
  return make(type, Shuffle{std::move(a), std::move(b), std::move(picks)});
}

Expr mul_add(Expr a, Expr b, Expr c) {
  const Type type = a.type();
  TW_CHECK(is_float(type.scalar) && b.type() == type && c.type() == type);
  return make(type, MulAdd{std::move(a), std::move(b), std::move(c)});
}

Expr reduce_lanes(Reducer reducer, Expr value) {
  const Type type = value.dtype();
  return make(type, ReduceLanes{reducer, std::move(value)});
}

Expr instruction(const Intrinsic& intrinsic, std::vector<Expr> arguments) {
  const Type type = arguments.at(0).type();
  return make(type, Instruction{&intrinsic, std::move(arguments)});
}

Expr context(ContextKind kind, std::vector<Expr> arguments) {
  return make(DType::pointer, Context{kind, std::move(arguments)});
}

Expr thread_index(ThreadAxis axis, Expr extent) {
  return make(DType::index, ThreadIndex{axis, std::move(extent)});
}

Expr warp_shuffle(Expr value, int lane_mask) {
  const Type type = value.type();
  return make(type, WarpShuffle{std::move(value), lane_mask});
}

Expr reduce(Reduce reduction) {
  const bool is_position = reduction.finds_position || is_sort(reduction.reducer);
  const Type type = is_position ? DType::i64 : reduction.term.type();
  return make(type, std::move(reduction));
}

Expr fit(DType type, Expr value) {
  TW_CHECK(value.dtype() == DType::index && !is_float(type));
  return make(type, Fit{std::move(value)});
}

Expr operator+(Expr a, Expr b) {
  if (is_index(a, 0)) return b;
  if (is_index(b, 0)) return a;
  return folded(BinaryOp::add, std::move(a), std::move(b),
                [](int64_t x, int64_t y, int64_t* r) { return __builtin_add_overflow(x, y, r); });
}

Expr operator-(Expr a, Expr b) {
  if (is_index(b, 0)) return a;
  return folded(BinaryOp::sub, std::move(a), std::move(b),
                [](int64_t x, int64_t y, int64_t* r) { return __builtin_sub_overflow(x, y, r); });
}

Expr operator*(Expr a, Expr b) {
  if (is_index(a, 1)) return b;
  if (is_index(b, 1)) return a;
  return folded(BinaryOp::mul, std::move(a), std::move(b),
                [](int64_t x, int64_t y, int64_t* r) { return __builtin_mul_overflow(x, y, r); });
}

Expr floor_div(Expr a, Expr b) {
  if (is_index(b, 1)) return a;
  return folded_exactly(BinaryOp::floor_div, std::move(a), std::move(b),
                        [](int64_t x, int64_t y) { return floor_div(x, y); });
}

Expr floor_mod(Expr a, Expr b) {
  return folded_exactly(BinaryOp::floor_mod, std::move(a), std::move(b),
                        [](int64_t x, int64_t y) { return floor_mod(x, y); });
}

Expr ceil_div(Expr a, const Expr& b) { return floor_div(std::move(a) + (b - 1), b); }

Expr min(Expr a, Expr b) {
  return folded_exactly(BinaryOp::min, std::move(a), std::move(b),
                        [](int64_t x, int64_t y) { return std::min(x, y); });
}

Expr max(Expr a, Expr b) {
  return folded_exactly(BinaryOp::max, std::move(a), std::move(b),
                        [](int64_t x, int64_t y) { return std::max(x, y); });
}

Expr lt(Expr a, Expr b) { return binary(BinaryOp::lt, std::move(a), std::move(b)); }
Expr le(Expr a, Expr b) { return binary(BinaryOp::le, std::move(a), std::move(b)); }
Expr eq(Expr a, Expr b) { return binary(BinaryOp::eq, std::move(a), std::move(b)); }
Expr negation(Expr a) { return unary(UnaryOp::invert, std::move(a)); }

Expr conjunction(std::span<const Expr> conditions) {
  if (conditions.empty()) return bool_imm(true);
  Expr all = conditions[0];
  for (const Expr& next : conditions.subspan(1)) all = binary(BinaryOp::bit_and, all, next);
  return all;
}

std::vector<Expr> conjuncts(const Expr& condition) {
  if (is_const(condition, 1)) return {};
  const Binary* both = as_binary(condition, BinaryOp::bit_and);
  if (both == nullptr) return {condition};
  std::vector<Expr> parts = conjuncts(both->a);
  append(parts, conjuncts(both->b));
  return parts;
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = std::move(result) * factor;
  return result;
}

Expr identity_of(Reducer reducer, DType type) {
  TW_CHECK(reducer != Reducer::none && !is_sort(reducer));
  if (reducer == Reducer::sum) return number(type, 0);
  if (reducer == Reducer::prod) return number(type, 1);
  const bool lowest = reducer == Reducer::max;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(type)) return float_imm(type, lowest ? -kInfinity : kInfinity);
  if (!is_signed(type)) return int_imm(type, lowest ? 0 : -1);
  const int64_t highest = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(type));
  return int_imm(type, lowest ? -highest - 1 : highest);
}

BinaryOp operator_of(Reducer reducer) {
  switch (reducer) {
    case Reducer::sum: return BinaryOp::add;
    case Reducer::prod: return BinaryOp::mul;
    case Reducer::max: return BinaryOp::max;
    case Reducer::min: return BinaryOp::min;
    default: internal_error("the reducer '{}' has no operator", name_of(reducer));
  }
}

Stmt seq(std::vector<Stmt> stmts) {
  std::vector<Stmt> flat;
  for (Stmt& stmt : stmts) {
    if (stmt.as<Seq>() == nullptr) {
      if (stmt.defined()) flat.push_back(std::move(stmt));
      continue;
    }
    for (Stmt& inner : Ref<Seq>(std::move(stmt)).take().stmts) {
      if (inner.defined()) flat.push_back(std::move(inner));
    }
  }
  if (flat.empty()) return {};
  if (flat.size() == 1) return std::move(flat[0]);
  return Seq{std::move(flat)};
}

std::vector<Stmt> statements(const Stmt& stmt) {
  if (const auto* sequence = stmt.as<Seq>()) return sequence->stmts;
  if (!stmt.defined()) return {};
  return {stmt};
}

Stmt guarded(std::span<const Expr> conditions, Stmt body) {
  if (conditions.empty() || !body.defined()) return body;
  return If{conjunction(conditions), std::move(body), {}};
}

BlockId new_block_id() { return BlockId{fresh_id()}; }

Stmt plain_nest(std::string name, std::vector<Axis> axes, Buffer buffer, Expr value,
                Reducer reducer) {
  std::vector<Expr> indices;
  for (Axis& axis : axes) {
    axis.binding = new_var(axis.var->name);
    if (axis.kind == AxisKind::spatial) indices.push_back(axis.var);
  }
  Stmt nest =
      Block{.id = new_block_id(),
            .name = std::move(name),
            .axes = axes,
            .body = Store{std::move(buffer), std::move(indices), std::move(value), reducer}};
  for (const auto& axis : std::views::reverse(axes)) {
    nest = For{Var(axis.binding), axis.extent, LoopKind::serial, std::move(nest)};
  }
  return nest;
}

}  // namespace tw
