#include "codegen/gpu/expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/flushed_exponential.h"
#include "analysis/value_range.h"
#include "codegen/gpu/operators.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// A longer text gets a variable, as compilers limit how deep brackets may nest.
constexpr size_t kLongestText = 400;
/// Each squaring doubles the relative error so far, so larger powers are left to the library.
constexpr double kMostSquaredExponent = 8;

DType index_type(Interval range) {
  return range.lo > INT32_MIN && range.hi <= INT32_MAX ? DType::i32 : DType::i64;
}

DType wider(DType a, DType b) { return size_of(a) >= size_of(b) ? a : b; }

Interval range_of(BinaryOp op, Interval a, Interval b) {
  switch (op) {
    case BinaryOp::bit_and:
    case BinaryOp::bit_or:
    case BinaryOp::bit_xor: {
      const Interval both = hull(a, b);
      if (!both.is_bounded()) return {};
      // No operator on bits makes a number longer.
      const auto largest = static_cast<uint64_t>(std::max(both.hi, ~both.lo));
      const auto ones = static_cast<int64_t>((uint64_t{1} << std::bit_width(largest)) - 1);
      return {both.lo < 0 ? ~ones : 0, ones};
    }
    default: return arithmetic_range(op, a, b);
  }
}

}  // namespace

ExprEmitter::Term ExprEmitter::index_term(const CExpr& value, Interval range) {
  return {converted(index_type(range), value), range};
}

void ExprEmitter::require_support(DType type) const {
  if (gpu_.supports(type)) return;
  fail("the device '{}' has no {}; use f32, or another device", gpu_.name, name_of(type));
}

Place ExprEmitter::place(const Buffer& buffer, const Expr& index) {
  const auto& [name, memory] = arrays_.at(buffer);
  return {name, emit(index).text, buffer->dtype, memory};
}

std::string ExprEmitter::declare(const Buffer& buffer, Memory memory) {
  require_support(buffer->dtype);
  return (arrays_[buffer] = {dialect_.out.fresh(buffer->name), memory}).first;
}

std::string ExprEmitter::declare(const Size& size) {
  std::string name = dialect_.out.fresh(size.var->name);
  variables_[size.var->id] = index_term({name, DType::i64}, {size.lo, size.hi});
  return name;
}

void ExprEmitter::let(const Var& var, const Expr& value) {
  Term named = term(value);
  named.value = dialect_.out.bind(named.value, var->name);
  variables_[var->id] = std::move(named);
}

std::string ExprEmitter::loop(const Var& var, const Expr& extent) {
  const Term count = term(extent);
  const CExpr end = dialect_.out.bind(count.value, "end");
  const CExpr counter = {dialect_.out.fresh(var->name), end.type};
  const int64_t most = count.range.hi;
  variables_[var->id] = {counter,
                         {0, most == Interval::kHighest ? most : std::max<int64_t>(most, 1) - 1}};
  return fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", value_type(end.type), counter.text,
                     end.text);
}

ExprEmitter::Term ExprEmitter::term(const Expr& e) {
  TW_CHECK(e.lanes() == 1);
  require_support(e.dtype());
  Term result = node(e);
  if (result.value.text.size() > kLongestText) result.value = dialect_.out.bind(result.value);
  return result;
}

ExprEmitter::Term ExprEmitter::node(const Expr& e) {
  const bool is_index = e.dtype() == DType::index;
  const DType type = is_index ? DType::i64 : e.dtype();
  if (const auto value = as_int(e)) {
    const Interval range = Interval::point(*value);
    return {integer_constant(is_index ? index_type(range) : type, *value), range};
  }
  if (const auto* node = e.as<FloatImm>()) return {float_constant(dialect_, type, node->value)};
  if (const auto* node = e.as<Variable>()) return variables_.at(node->id);
  if (const auto* node = e.as<Unary>()) {
    const Term a = term(node->a);
    if (is_index && node->op == UnaryOp::neg) return index_arithmetic(BinaryOp::sub, term(0), a);
    return {emit_unary(dialect_, node->op, is_index ? converted(type, a.value) : a.value)};
  }
  if (const auto* node = e.as<Binary>()) return binary(*node);
  if (const auto* node = e.as<MulAdd>()) {
    const std::vector operands = {emit(node->a).text, emit(node->b).text, emit(node->c).text};
    return {{fmt::format("{}({})", dialect_.math("fma", type), joined(operands)), type}};
  }
  if (const auto* node = e.as<Cast>()) {
    const CExpr from = emit(node->value);
    const CExpr value = emit_cast(dialect_, type, from);
    return is_index ? index_term(value, range_of_type(from.type)) : Term{value};
  }
  if (const auto* node = e.as<Select>()) return choice(*node, type);
  if (const auto* node = e.as<Load>()) {
    const std::string element = place(node->buffer, node->indices.at(0)).element();
    return {{type == DType::boolean ? fmt::format("({} != 0)", element) : element, type}};
  }
  if (const auto* node = e.as<CheckedIndex>()) return check(*node);
  if (const auto* node = e.as<ThreadIndex>()) {
    // No grid is longer than this.
    const int64_t count = std::clamp<int64_t>(term(node->extent).range.hi, 1, gpu_.max_grid[0]);
    return index_term({dialect_.thread_index(node->axis), DType::u64}, {0, count - 1});
  }
  const auto* node = e.as<WarpShuffle>();
  TW_CHECK(node != nullptr);
  return {dialect_.out.bind(dialect_.shuffle(converted(type, emit(node->value)), node->lane_mask))};
}

ExprEmitter::Term ExprEmitter::binary(const Binary& node) {
  const Term a = term(node.a);
  if (node.op == BinaryOp::pow) {
    if (const auto exponent = as_int(node.b)) {
      const DType type = node.a.dtype() == DType::index ? DType::i64 : a.value.type;
      return {emit_power(dialect_, converted(type, a.value), static_cast<uint64_t>(*exponent))};
    }
    const auto* exponent = node.b.as<FloatImm>();
    if (exponent != nullptr && exponent->value == std::floor(exponent->value) &&
        exponent->value >= 0 && exponent->value <= kMostSquaredExponent) {
      return {emit_power(dialect_, a.value, static_cast<uint64_t>(exponent->value))};
    }
  }
  const Term b = term(node.b);
  if (node.a.dtype() == DType::index) return index_arithmetic(node.op, a, b);
  return {emit_binary(dialect_, node.op, a.value, b.value)};
}

ExprEmitter::Term ExprEmitter::index_arithmetic(BinaryOp op, const Term& a, const Term& b) {
  const Interval range = range_of(op, a.range, b.range);
  DType type = wider(a.value.type, b.value.type);
  if (!is_comparison(op)) type = wider(type, index_type(range));
  const CExpr left = converted(type, a.value);
  const CExpr right = converted(type, b.value);
  if (is_comparison(op)) return {emit_binary(dialect_, op, left, right)};
  // It cannot overflow, and saying so lets the compiler fold constants into addresses.
  if (op == BinaryOp::add || op == BinaryOp::sub || op == BinaryOp::mul)
    return index_term(infix(left, name_of(op), right), range);
  if (op == BinaryOp::floor_div || op == BinaryOp::floor_mod)
    return division(op, left, right, a.range, b.range);
  return index_term(emit_binary(dialect_, op, left, right), range);
}

ExprEmitter::Term ExprEmitter::division(BinaryOp op, const CExpr& a, const CExpr& b,
                                        Interval dividend, Interval divisor) {
  const bool is_quotient = op == BinaryOp::floor_div;
  const Interval range = range_of(op, dividend, divisor);
  const auto bits = static_cast<uint64_t>(divisor.lo);
  const DType type = a.type == DType::i32 ? DType::u32 : DType::u64;
  if (divisor.lo > 0 && divisor.is_point() && std::has_single_bit(bits)) {
    // NVIDIA's assembler turns `(-x >> k) + c` into `c - (x >> k)`, so nothing negative is shifted.
    if (is_quotient && dividend.lo < 0) {
      const uint64_t steps = (bits - 1 - static_cast<uint64_t>(dividend.lo)) / bits;
      const auto constant = [&](uint64_t n) {
        return integer_constant(type, static_cast<int64_t>(n));
      };
      const CExpr raised = infix(converted(type, a), "+", constant(steps * bits));
      return index_term(
          converted(a.type, infix(infix(raised, "/", constant(bits)), "-", constant(steps))),
          range);
    }
    const int64_t operand = is_quotient ? std::countr_zero(bits) : divisor.lo - 1;
    return index_term(infix(a, is_quotient ? ">>" : "&", integer_constant(a.type, operand)), range);
  }
  if (dividend.lo < 0 || divisor.lo <= 0) return index_term(emit_binary(dialect_, op, a, b), range);
  return index_term(infix(converted(type, a), is_quotient ? "/" : "%", converted(type, b)), range);
}

ExprEmitter::Term ExprEmitter::choice(const Select& node, DType type) {
  Writer& out = dialect_.out;
  if (const Expr exponent = flushed_exponent(node); exponent.defined()) {
    const std::string function =
        out.function("f32", "tw_flushed_exp2", "f32 a", dialect_.flushed_power_of_two());
    return {{fmt::format("{}({})", function, emit(exponent).text), type}};
  }
  const CExpr condition = emit(node.condition);
  Term yes;
  Term no;
  const std::string before_yes = out.aside([&] { yes = term(node.if_true); });
  const std::string before_no = out.aside([&] { no = term(node.if_false); });
  const Interval range = hull(yes.range, no.range);
  if (node.if_true.dtype() == DType::index) type = index_type(range);
  const std::string if_true = converted(type, yes.value).text;
  const std::string if_false = converted(type, no.value).text;
  if (before_yes.empty() && before_no.empty())
    return {{fmt::format("({} ? {} : {})", condition.text, if_true, if_false), type}, range};

  const std::string name = out.fresh("chosen");
  const auto arm = [&](std::string_view header, std::string_view before, std::string_view value) {
    out.block(header, [&] {
      out.paste(before);
      out.line("{} = {};", name, value);
    });
  };
  out.line("{} {};", value_type(type), name);
  arm(fmt::format("if ({})", condition.text), before_yes, if_true);
  arm("else", before_no, if_false);
  return {{name, type}, range};
}

ExprEmitter::Term ExprEmitter::check(const CheckedIndex& node) {
  const CExpr value = emit(node.value);
  const Term extent = term(node.extent);
  add_once(checks_, node.place);
  const auto number = std::ranges::find(checks_, node.place) - checks_.begin() + 1;
  // The highest number stays, so that a call's message does not depend on the order of threads.
  // The thread goes on with the nearest index, whose element the undo step of a state has saved.
  const std::string function =
      dialect_.out.function("i64", "tw_checked", "i64 index, i64 extent, i32* failed, i32 number",
                            "const bool holds = index >= 0 && index < extent;\n"
                            "*failed = holds || *failed > number ? *failed : number;\n"
                            "return holds ? index : index < 0 || extent < 1 ? 0 : extent - 1;");
  // As a statement, it is made even where its value is not needed.
  const CExpr checked = dialect_.out.bind(
      {fmt::format("{}({}, {}, &{}, {})", function, value.text, extent.value.text, kFailed, number),
       DType::i64},
      "checked");
  return index_term(checked, {0, std::max<int64_t>(extent.range.hi, 1)});
}

}  // namespace tw::gpu
