#include "codegen/gpu/operators.h"

#include <bit>
#include <cmath>

#include "support/lists.h"

namespace tw::gpu {
namespace {

int width_of(DType type) { return 8 * size_of(type); }

/// The type in which arithmetic on `type` wraps, and is not promoted to a signed one.
DType wrapping_type(DType type) { return size_of(type) == 8 ? DType::u64 : DType::u32; }

/// Calls a helper whose parameters are named `a` and `b`. There is one for each type of operand.
CExpr call(Dialect& dialect, std::string_view name, DType result,
           const std::vector<CExpr>& operands, std::string_view body) {
  const DType type = operands[0].type;
  const std::string function = dialect.out.function(
      value_type(result), fmt::format("tw_{}_{}", name, name_of(type)),
      fmt::format(fmt::runtime(operands.size() == 1 ? "{0} a" : "{0} a, {0} b"), value_type(type)),
      body);
  const auto texts = mapped(operands, [](const CExpr& operand) { return operand.text; });
  return {fmt::format("{}({})", function, joined(texts)), result};
}

CExpr wrapped(const CExpr& a, std::string_view op, const CExpr& b) {
  const DType bits = wrapping_type(a.type);
  return converted(a.type, infix(converted(bits, a), op, converted(bits, b)));
}

CExpr negated(const CExpr& a) {
  if (is_float(a.type)) return {fmt::format("(-{})", a.text), a.type};
  return wrapped(integer_constant(a.type, 0), "-", a);
}

CExpr divide_integers(Dialect& dialect, BinaryOp op, const CExpr& a, const CExpr& b) {
  const std::string_view type = value_type(a.type);
  const bool is_quotient = op == BinaryOp::floor_div;
  std::string body = fmt::format("return b == 0 ? 0 : a {} b;", is_quotient ? "/" : "%");
  if (is_signed(a.type)) {
    // C rounds toward zero, and leaves the lowest value by -1 undefined.
    body = fmt::format(
        "if (b == 0) return 0;\nif (b == -1) return {};\nconst {} rest = a % b;\n"
        "const bool borrows = rest != 0 && (rest < 0) != (b < 0);\nreturn {};",
        is_quotient ? negated({"a", a.type}).text : "0", type,
        is_quotient ? "a / b - (borrows ? 1 : 0)" : "borrows ? rest + b : rest");
  }
  return call(dialect, is_quotient ? "floor_div" : "floor_mod", a.type, {a, b}, body);
}

/// The quotient comes from the exact remainder: floor(a / b) is one too large where the division
/// rounds up to a whole number, as in 1 // 0.1.
CExpr divide_floats(Dialect& dialect, BinaryOp op, const CExpr& a, const CExpr& b) {
  const auto math = [&](std::string_view name) { return dialect.math(name, a.type); };
  const std::string start = fmt::format(
      "const {} rest = {}(a, b);\nconst bool borrows = rest != 0 && (rest < 0) != (b < 0);\n",
      value_type(a.type), math("fmod"));
  if (op == BinaryOp::floor_mod) {
    return call(dialect, "floor_mod", a.type, {a, b},
                fmt::format("{}return {}(borrows ? rest + b : rest, b);", start, math("copysign")));
  }
  return call(
      dialect, "floor_div", a.type, {a, b},
      fmt::format(
          "if (b == 0) return a / b;\n{}return {}({}((a - rest) / b) - (borrows ? 1 : 0), a / b);",
          start, math("copysign"), math("rint")));
}

CExpr extreme(Dialect& dialect, BinaryOp op, const CExpr& a, const CExpr& b) {
  const std::string_view name = op == BinaryOp::min ? "min" : "max";
  std::string body = a.type == DType::f32 ? dialect.extreme_instruction(name) : "";
  if (body.empty()) {
    body = fmt::format("return {}a {} b ? a : b;", is_float(a.type) ? "a != a || " : "",
                       op == BinaryOp::min ? "<" : ">");
  }
  return call(dialect, name, a.type, {a, b}, body);
}

CExpr shift(Dialect& dialect, BinaryOp op, const CExpr& a, const CExpr& b) {
  const int width = width_of(a.type);
  const std::string inside = fmt::format("({})b < {}", value_type(wrapping_type(a.type)), width);
  if (op == BinaryOp::shl) {
    return call(dialect, "shl", a.type, {a, b},
                fmt::format("return {} ? {} : 0;", inside,
                            wrapped({"a", a.type}, "<<", {"b", a.type}).text));
  }
  return call(dialect, "shr", a.type, {a, b},
              is_signed(a.type) ? fmt::format("return a >> ({} ? b : {});", inside, width - 1)
                                : fmt::format("return {} ? a >> b : 0;", inside));
}

CExpr saturate(Dialect& dialect, DType type, const CExpr& a) {
  const int digits = width_of(type) - (is_signed(type) ? 1 : 0);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - digits));
  const double limit = std::ldexp(1.0, digits);
  return call(
      dialect, fmt::format("{}_from", name_of(type)), type, {a},
      fmt::format("if (a != a) return 0;\nif (a >= {}) return {};\nreturn a <= {} ? {} : ({})a;",
                  float_constant(dialect, a.type, limit).text, integer_constant(type, highest).text,
                  float_constant(dialect, a.type, is_signed(type) ? -limit : 0).text,
                  integer_constant(type, is_signed(type) ? ~highest : 0).text, value_type(type)));
}

/// Rounds to odd: truncates, and sets the last bit if anything was lost. A second rounding to at
/// least two bits fewer then gives what a single one would have.
CExpr to_f32_rounding_to_odd(Dialect& dialect, const CExpr& a) {
  if (a.type == DType::f32 || size_of(a.type) <= 2) return converted(DType::f32, a);
  // Integers are compared as such, since a device may lack `f64`.
  const std::string compared =
      is_float(a.type)
          ? "const bool away = a < 0 ? (f64)nearest < a : (f64)nearest > a;\n"
            "const bool lost = (f64)nearest != a;\n"
          : fmt::format(
                "const u64 size = {};\nconst f32 taken = nearest < 0 ? -nearest : nearest;\n"
                "const bool away = taken >= 18446744073709551616.0f || (u64)taken > size;\n"
                "const bool lost = away || (u64)taken != size;\n",
                is_signed(a.type) ? "a < 0 ? 0 - (u64)a : (u64)a" : "a");
  const std::string bits = fmt::format("({} - (away ? 1u : 0u)) | (lost ? 1u : 0u)",
                                       dialect.bits_of(DType::f32, "nearest"));
  return call(dialect, "odd_f32_from", DType::f32, {a},
              fmt::format("const f32 nearest = (f32)a;\n{}return {};", compared,
                          dialect.from_bits(DType::f32, bits)));
}

CExpr narrow(Dialect& dialect, DType type, const CExpr& single) {
  std::string body = dialect.narrowing(type);
  if (body.empty()) {
    body = fmt::format(
        "const u32 bits = {};\n"
        "return (u16)(a != a ? (bits >> 16) | 0x40u : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> "
        "16);",
        dialect.bits_of(DType::f32, "a"));
  }
  return call(dialect, fmt::format("{}_from", name_of(type)), type, {single}, body);
}

CExpr widen(Dialect& dialect, const CExpr& a) {
  return call(dialect, "f32_from", DType::f32, {a},
              a.type == DType::f16
                  ? dialect.f16_widening()
                  : fmt::format("return {};", dialect.from_bits(DType::f32, "(u32)a << 16")));
}

}  // namespace

CExpr infix(const CExpr& a, std::string_view op, const CExpr& b) {
  return {fmt::format("({} {} {})", a.text, op, b.text), a.type};
}

CExpr converted(DType type, const CExpr& a) {
  if (a.type == type) return a;
  return {fmt::format("({}){}", value_type(type), a.text), type};
}

CExpr integer_constant(DType type, int64_t value) {
  if (type == DType::boolean) return {value != 0 ? "true" : "false", type};
  if (type == DType::u32) return {fmt::format("{}u", value), type};
  if (type == DType::i32 && value > INT32_MIN)
    return {value < 0 ? fmt::format("({})", value) : std::to_string(value), type};
  if (type == DType::u64 || value == INT64_MIN)
    return {fmt::format("({}){:#x}u", value_type(type), static_cast<uint64_t>(value)), type};
  return {fmt::format("({})({})", value_type(type), value), type};
}

CExpr float_constant(Dialect& dialect, DType type, double value) {
  if (is_narrow_float(type)) return {fmt::format("(u16){:#x}", to_narrow_bits(type, value)), type};
  const bool is_single = type == DType::f32;
  const auto single = static_cast<float>(value);
  if (!std::isfinite(value)) {
    const CExpr bits = is_single ? integer_constant(DType::u32, std::bit_cast<uint32_t>(single))
                                 : integer_constant(DType::u64, std::bit_cast<int64_t>(value));
    return {dialect.from_bits(type, bits.text), type};
  }
  // The shortest digits that read back as the same number.
  std::string text = is_single ? fmt::format("{}", single) : fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  if (is_single) text += 'f';
  return {std::signbit(value) ? fmt::format("({})", text) : text, type};
}

CExpr emit_unary(Dialect& dialect, UnaryOp op, const CExpr& a) {
  const auto math = [&](std::string_view name) { return dialect.math(name, a.type); };
  const auto library = [&](std::string_view name) -> CExpr {
    return {fmt::format("{}({})", math(name), a.text), a.type};
  };
  const auto constant = [&](double value) { return float_constant(dialect, a.type, value).text; };
  switch (op) {
    case UnaryOp::neg: return negated(a);
    case UnaryOp::abs:
      if (is_float(a.type)) return library("fabs");
      if (!is_signed(a.type)) return a;
      return call(dialect, "abs", a.type, {a},
                  fmt::format("return a < 0 ? {} : a;", negated({"a", a.type}).text));
    case UnaryOp::invert:
      if (a.type == DType::boolean) return {fmt::format("!{}", a.text), a.type};
      return {fmt::format("({})~{}", value_type(a.type), a.text), a.type};
    case UnaryOp::popcount: {
      const CExpr word = converted(wrapping_type(a.type), converted(unsigned_like(a.type), a));
      return {fmt::format("({}){}({})", value_type(a.type), dialect.popcount(word.type), word.text),
              a.type};
    }
    // A narrow float is held as its bits.
    case UnaryOp::to_bits:
      return {is_narrow_float(a.type) ? a.text : dialect.bits_of(a.type, a.text),
              result_of(op, a.type)};
    case UnaryOp::from_bits: {
      const DType type = result_of(op, a.type);
      return {is_narrow_float(type) ? a.text : dialect.from_bits(type, a.text), type};
    }
    case UnaryOp::stored: return a;
    case UnaryOp::round: return library("rint");
    case UnaryOp::sigmoid:
      // The exponential of a negative number cannot overflow.
      return call(dialect, "sigmoid", a.type, {a},
                  fmt::format("const {} e = {}(-{}(a));\nreturn (a < 0 ? e : 1) / (1 + e);",
                              value_type(a.type), math("exp"), math("fabs")));
    case UnaryOp::gelu:
      // 1 + erf would cancel below 0; and at -inf, the product would be NaN.
      return call(dialect, "gelu", a.type, {a},
                  fmt::format("return (a < {0} ? {0} : a) * ({1} * {2}(a * {3}));", constant(-64),
                              constant(0.5), math("erfc"), constant(-std::sqrt(0.5))));
    default: return library(name_of(op));
  }
}

CExpr emit_binary(Dialect& dialect, BinaryOp op, const CExpr& a, const CExpr& b) {
  TW_CHECK(a.type == b.type);
  if (is_comparison(op)) return {infix(a, name_of(op), b).text, DType::boolean};
  switch (op) {
    case BinaryOp::floor_div:
    case BinaryOp::floor_mod:
      return is_float(a.type) ? divide_floats(dialect, op, a, b)
                              : divide_integers(dialect, op, a, b);
    case BinaryOp::pow:
    case BinaryOp::atan2: {
      TW_CHECK(is_float(a.type));
      const std::string function = dialect.math(op == BinaryOp::pow ? "pow" : "atan2", a.type);
      return {fmt::format("{}({}, {})", function, a.text, b.text), a.type};
    }
    case BinaryOp::min:
    case BinaryOp::max: return extreme(dialect, op, a, b);
    case BinaryOp::shl:
    case BinaryOp::shr: return shift(dialect, op, a, b);
    case BinaryOp::bit_and: return infix(a, "&", b);
    case BinaryOp::bit_or: return infix(a, "|", b);
    case BinaryOp::bit_xor: return infix(a, "^", b);
    default: return is_float(a.type) ? infix(a, name_of(op), b) : wrapped(a, name_of(op), b);
  }
}

CExpr emit_power(Dialect& dialect, const CExpr& base, uint64_t exponent) {
  const CExpr a = {"a", base.type};
  const CExpr power = {"power", base.type};
  std::string body =
      fmt::format("{} power = {};\n", value_type(base.type), exponent == 0 ? "1" : "a");
  for (int bit = static_cast<int>(std::bit_width(exponent)) - 2; bit >= 0; --bit) {
    CExpr next = emit_binary(dialect, BinaryOp::mul, power, power);
    if ((exponent >> bit & 1) != 0) next = emit_binary(dialect, BinaryOp::mul, next, a);
    body += fmt::format("power = {};\n", next.text);
  }
  return call(dialect, fmt::format("power{}", exponent), base.type, {base}, body + "return power;");
}

CExpr emit_cast(Dialect& dialect, DType type, const CExpr& a) {
  if (a.type == type) return a;
  if (is_narrow_float(a.type)) return emit_cast(dialect, type, widen(dialect, a));
  if (type == DType::f32 && (a.type == DType::u8 || a.type == DType::u16)) {
    // As the low bits of 2^23, since an instruction that converts is several times slower.
    return {fmt::format("({} - 8388608.0f)",
                        dialect.from_bits(type, fmt::format("0x4b000000u | {}", a.text))),
            type};
  }
  if (is_narrow_float(type)) return narrow(dialect, type, to_f32_rounding_to_odd(dialect, a));
  if (type == DType::boolean) return {fmt::format("({} != 0)", a.text), type};
  if (is_float(a.type) && is_integer(type)) return saturate(dialect, type, a);
  return converted(type, a);
}

}  // namespace tw::gpu
