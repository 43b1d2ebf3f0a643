#include "interp/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>

#include "support/integer_bits.h"
#include "support/integers.h"

namespace tw::interp {
namespace {

double rounded(DType type, double value) {
  return type == DType::f32 ? static_cast<float>(value) : round_to(type, value);
}

template <class T>
bool holds(BinaryOp op, T a, T b) {
  switch (op) {
    case BinaryOp::lt: return a < b;
    case BinaryOp::le: return a <= b;
    case BinaryOp::eq: return a == b;
    default: return a != b;
  }
}

double real_floor_mod(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/// The quotient that goes with `real_floor_mod`; `floor(a / b)` can be one too large.
double real_floor_div(double a, double b) {
  if (b == 0) return a / b;
  const double remainder = std::fmod(a, b);
  const bool borrows = remainder != 0 && (remainder < 0) != (b < 0);
  const double quotient = std::nearbyint((a - remainder) / b) - (borrows ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

int64_t whole_binary(BinaryOp op, DType type, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto as_signed = [](uint64_t bits) { return static_cast<int64_t>(bits); };
  // Every other type's values are the same numbers as an `int64_t`.
  const bool is_u64 = type == DType::u64;
  int64_t result = 0;
  bool overflows = false;
  switch (op) {
    case BinaryOp::add: overflows = __builtin_add_overflow(a, b, &result); break;
    case BinaryOp::sub: overflows = __builtin_sub_overflow(a, b, &result); break;
    case BinaryOp::mul: overflows = __builtin_mul_overflow(a, b, &result); break;
    case BinaryOp::floor_div: return is_u64 && y != 0 ? as_signed(x / y) : floor_div(a, b);
    case BinaryOp::floor_mod: return is_u64 && y != 0 ? as_signed(x % y) : floor_mod(a, b);
    case BinaryOp::pow: return wrapping_power(a, y);
    case BinaryOp::min: return is_u64 ? as_signed(std::min(x, y)) : std::min(a, b);
    case BinaryOp::max: return is_u64 ? as_signed(std::max(x, y)) : std::max(a, b);
    case BinaryOp::bit_and: return a & b;
    case BinaryOp::bit_or: return a | b;
    case BinaryOp::bit_xor: return a ^ b;
    case BinaryOp::shl: return shift_left(a, b);
    case BinaryOp::shr: return is_u64 ? as_signed(y < 64 ? x >> y : 0) : shift_right(a, b);
    default: internal_error("'{}' of integers", name_of(op));
  }
  if (overflows && type == DType::index) {
    internal_error("index arithmetic overflows: {} {} {}", a, name_of(op), b);
  }
  return result;
}

int64_t saturated(DType type, double value) {
  if (std::isnan(value)) return 0;
  const int digits = 8 * size_of(type) - (is_signed(type) ? 1 : 0);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - digits));
  const double past_highest = std::ldexp(1.0, digits);
  if (value >= past_highest) return highest;
  if (is_unsigned(type)) return value <= 0 ? 0 : static_cast<int64_t>(static_cast<uint64_t>(value));
  return value <= -past_highest ? ~highest : static_cast<int64_t>(value);
}

/// An integer as a `double` that rounds to any narrower float as the integer itself would: the
/// bits that do not fit leave a mark in the last one that does.
double rounded_to_odd(DType type, int64_t value) {
  const bool negative = type != DType::u64 && value < 0;
  uint64_t magnitude = negative ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
  const int spare =
      std::max(64 - std::countl_zero(magnitude) - std::numeric_limits<double>::digits, 0);
  const uint64_t last = uint64_t{1} << spare;
  if (magnitude % last != 0) magnitude = (magnitude - magnitude % last) | last;
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

template <class T>
T get(const void* data, int64_t position) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + position * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void put(void* data, int64_t position, T value) {
  std::memcpy(static_cast<std::byte*>(data) + position * sizeof(T), &value, sizeof(T));
}

}  // namespace

double real_unary(UnaryOp op, double a) {
  switch (op) {
    case UnaryOp::neg: return -a;
    case UnaryOp::abs: return std::abs(a);
    case UnaryOp::stored: return a;
    case UnaryOp::sqrt: return std::sqrt(a);
    case UnaryOp::rsqrt: return 1 / std::sqrt(a);
    case UnaryOp::exp: return std::exp(a);
    case UnaryOp::expm1: return std::expm1(a);
    case UnaryOp::log: return std::log(a);
    case UnaryOp::log1p: return std::log1p(a);
    case UnaryOp::sin: return std::sin(a);
    case UnaryOp::cos: return std::cos(a);
    case UnaryOp::tanh: return std::tanh(a);
    case UnaryOp::erf: return std::erf(a);
    case UnaryOp::erfc: return std::erfc(a);
    case UnaryOp::sigmoid: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case UnaryOp::gelu:
      return std::isinf(a) && a < 0 ? -0.0 : a * (0.5 * std::erfc(-a / std::numbers::sqrt2));
    case UnaryOp::floor: return std::floor(a);
    case UnaryOp::ceil: return std::ceil(a);
    case UnaryOp::round: return std::nearbyint(a);
    case UnaryOp::invert:
    case UnaryOp::popcount:
    case UnaryOp::to_bits:
    case UnaryOp::from_bits: break;
  }
  internal_error("'{}' of a float", name_of(op));
}

double real_binary(BinaryOp op, double a, double b) {
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::sub: return a - b;
    case BinaryOp::mul: return a * b;
    case BinaryOp::div: return a / b;
    case BinaryOp::floor_div: return real_floor_div(a, b);
    case BinaryOp::floor_mod: return real_floor_mod(a, b);
    case BinaryOp::pow: return std::pow(a, b);
    case BinaryOp::min: return std::isnan(a) || a < b ? a : b;
    case BinaryOp::max: return std::isnan(a) || a > b ? a : b;
    case BinaryOp::atan2: return std::atan2(a, b);
    default: internal_error("'{}' of floats", name_of(op));
  }
}

Scalar apply(UnaryOp op, DType type, Scalar a) {
  if (op == UnaryOp::to_bits || op == UnaryOp::from_bits) {
    uint64_t bits = 0;
    write_element(&bits, type, 0, a);
    return read_element(&bits, result_of(op, type), 0);
  }
  if (is_float(type)) return real(rounded(type, real_unary(op, a.real)));
  if (op == UnaryOp::popcount)
    return whole(std::popcount(static_cast<uint64_t>(wrap_to(unsigned_like(type), a.whole))));
  if (op == UnaryOp::invert)
    return whole(type == DType::boolean ? 1 - a.whole : wrap_to(type, ~a.whole));
  TW_CHECK(op == UnaryOp::neg || op == UnaryOp::abs);
  if (op == UnaryOp::abs && (!is_signed(type) || a.whole >= 0)) return a;
  return apply(BinaryOp::sub, type, whole(0), a);
}

Scalar apply(BinaryOp op, DType type, Scalar a, Scalar b) {
  if (is_comparison(op)) {
    if (is_float(type)) return whole(holds(op, a.real, b.real) ? 1 : 0);
    if (type == DType::u64) return whole(holds<uint64_t>(op, a.whole, b.whole) ? 1 : 0);
    return whole(holds(op, a.whole, b.whole) ? 1 : 0);
  }
  if (is_float(type)) return real(rounded(type, real_binary(op, a.real, b.real)));
  const int64_t result = whole_binary(op, type, a.whole, b.whole);
  return whole(type == DType::index ? result : wrap_to(type, result));
}

Scalar convert(DType to, DType from, Scalar a) {
  if (!is_float(from)) {
    if (!is_float(to)) return whole(wrap_to(to, a.whole));
    return real(to == DType::f64 ? to_double(from, a) : rounded(to, rounded_to_odd(from, a.whole)));
  }
  if (is_float(to)) return real(rounded(to, a.real));
  if (to == DType::boolean) return whole(a.real != 0 ? 1 : 0);
  return whole(saturated(to, a.real));
}

double to_double(DType type, Scalar a) {
  if (is_float(type)) return a.real;
  return type == DType::u64 ? static_cast<double>(static_cast<uint64_t>(a.whole))
                            : static_cast<double>(a.whole);
}

std::vector<int64_t> sorted_order(const std::vector<Scalar>& keys, DType type, Reducer direction) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    if (direction == Reducer::descending) std::swap(a, b);
    if (is_float(type) && std::isnan(keys[b].real)) return !std::isnan(keys[a].real);
    return apply(BinaryOp::lt, type, keys[a], keys[b]).whole != 0;
  });
  return order;
}

Scalar read_element(const void* data, DType type, int64_t position) {
  switch (type) {
    case DType::boolean: return whole(get<uint8_t>(data, position) != 0 ? 1 : 0);
    case DType::i8: return whole(get<int8_t>(data, position));
    case DType::i16: return whole(get<int16_t>(data, position));
    case DType::i32: return whole(get<int32_t>(data, position));
    case DType::u8: return whole(get<uint8_t>(data, position));
    case DType::u16: return whole(get<uint16_t>(data, position));
    case DType::u32: return whole(get<uint32_t>(data, position));
    case DType::f16:
    case DType::bf16: return real(from_narrow_bits(type, get<uint16_t>(data, position)));
    case DType::f32: return real(get<float>(data, position));
    case DType::f64: return real(get<double>(data, position));
    default: return whole(get<int64_t>(data, position));
  }
}

void write_element(void* data, DType type, int64_t position, Scalar value) {
  switch (type) {
    case DType::boolean:
    case DType::i8:
    case DType::u8: put(data, position, static_cast<uint8_t>(value.whole)); break;
    case DType::i16:
    case DType::u16: put(data, position, static_cast<uint16_t>(value.whole)); break;
    case DType::i32:
    case DType::u32: put(data, position, static_cast<uint32_t>(value.whole)); break;
    case DType::f16:
    case DType::bf16: put(data, position, to_narrow_bits(type, value.real)); break;
    case DType::f32: put(data, position, static_cast<float>(value.real)); break;
    case DType::f64: put(data, position, value.real); break;
    default: put(data, position, value.whole);
  }
}

}  // namespace tw::interp
