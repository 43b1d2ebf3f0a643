#include "interp/estimate.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/build.h"

namespace tw::interp {
namespace {

/// What a math function may be off by, in roundings. Each is half a unit in the last place.
constexpr double kFunctionRoundings = 16;
/// The steepest slope of `sin`, `cos` and `gelu`.
constexpr double kSteepest = 1.13;

struct Format {
  double span;      // 2^digits: all the integers up to it are exact.
  double rounding;  // The relative error of one rounding.
  double least_normal;
  double largest;
};

Format format_of(DType type) {
  switch (type) {
    case DType::f16: return {0x1p11, 0x1p-11, 0x1p-14, 65504};
    case DType::bf16: return {0x1p8, 0x1p-8, 0x1p-126, 0x1.fep127};
    case DType::f32: return {0x1p24, 0x1.000001p-24, 0x1p-126, std::numeric_limits<float>::max()};
    // The reference rounds as often as the kernel does.
    default: return {0x1p53, 0x1p-52, 0x1p-1022, std::numeric_limits<double>::max()};
  }
}

/// The largest power of two that divides a finite `x`; unbounded for 0.
double grain_of(double x) {
  if (x == 0) return kUnbounded;
  const auto bits = std::bit_cast<uint64_t>(std::abs(x));
  constexpr uint64_t kFraction = (uint64_t{1} << 52) - 1;
  if ((bits & kFraction) == 0) return std::abs(x);
  return std::abs(x) - std::bit_cast<double>(bits & (bits - 1));
}

double odd_part_of(double x) { return x == 0 ? 1 : std::abs(x) / grain_of(x); }
double mass_of(const Estimate& a) { return a.mass != 0 ? a.mass : std::abs(a.value.real); }
double grain_of(const Estimate& a) { return a.mass != 0 ? a.grain : grain_of(a.value.real); }
double lowest(const Estimate& a) { return a.value.real - a.error; }
double highest(const Estimate& a) { return a.value.real + a.error; }

/// How far apart two results are.
double gap(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : kUnbounded;
}

/// A result of `type` that is off by `error`, and is then rounded `roundings` times.
Estimate rounded(DType type, double value, double error, double roundings) {
  if (!std::isfinite(value)) return {real(value), error == 0 ? 0 : kUnbounded};
  const Format format = format_of(type);
  const double magnitude = std::abs(value);
  error += roundings * format.rounding * (magnitude + error + format.least_normal);
  if (magnitude + error <= format.largest) return {real(value), error};
  if (magnitude - error > format.largest) return {real(std::copysign(kUnbounded, value))};
  return {real(value), kUnbounded};
}

/// The greatest change of a result that is monotonic in each operand, over their ranges.
double spread(BinaryOp op, double value, const Estimate& a, const Estimate& b) {
  if (a.error == 0 && b.error == 0) return 0;
  double most = 0;
  for (const double x : {lowest(a), highest(a)}) {
    for (const double y : {lowest(b), highest(b)}) {
      most = std::max(most, gap(real_binary(op, x, y), value));
    }
  }
  return most;
}

bool may_be_zero(const Estimate& a) { return a.error != 0 && std::abs(a.value.real) <= a.error; }

/// Whether exact operands give a `value` that is exact too, and fits `type`.
bool is_exact(BinaryOp op, DType type, double value, double a, double b) {
  const Format format = format_of(type);
  if (!std::isfinite(a) || !std::isfinite(b) || a == 0 || b == 0) return true;
  if (round_to(type, value) != value || std::abs(value) < format.least_normal) return false;
  switch (op) {
    case BinaryOp::mul: return odd_part_of(a) * odd_part_of(b) < format.span;
    case BinaryOp::div: return std::fma(value, b, -a) == 0;
    default: return b > 0 && b == std::floor(b) && std::pow(odd_part_of(a), b) < format.span;
  }
}

Estimate finished_sum(DType type, Estimate sum, double roundings) {
  const Format format = format_of(type);
  if (sum.is_unknown() ||
      (std::isfinite(sum.mass) ? sum.mass > format.largest : std::isfinite(sum.value.real))) {
    return {sum.value, kUnbounded};
  }
  if (!std::isfinite(sum.value.real)) return {sum.value};
  if (sum.error != 0 || sum.mass >= format.span * sum.grain) {
    sum.error += roundings * format.rounding * (sum.mass + sum.error);
  }
  return sum;
}

/// Adds `b` to `a`, with no account yet of rounding.
Estimate unrounded_sum(const Estimate& a, const Estimate& b) {
  Estimate sum{real(a.value.real + b.value.real), a.error + b.error, mass_of(a) + mass_of(b)};
  if (sum.error == 0 && std::isfinite(sum.mass)) sum.grain = std::min(grain_of(a), grain_of(b));
  return sum;
}

Estimate extreme(BinaryOp op, const Estimate& a, const Estimate& b) {
  const double value = real_binary(op, a.value.real, b.value.real);
  return {real(value), spread(op, value, a, b)};
}

Estimate power(DType type, const Estimate& a, const Estimate& b) {
  const double x = a.value.real;
  const double y = b.value.real;
  const double value = std::pow(x, y);
  double error = spread(BinaryOp::pow, value, a, b);
  if (may_be_zero(a)) error = std::max(error, gap(std::pow(0.0, lowest(b)), value));
  if (x < 0 && b.error != 0) error = kUnbounded;
  // A small whole power is repeated multiplication, and any other goes by way of a logarithm.
  constexpr double kLargestRepeated = 16;
  if (a.error == 0 && b.error == 0 && y <= kLargestRepeated &&
      is_exact(BinaryOp::pow, type, value, x, y)) {
    return {real(value)};
  }
  if (b.error == 0 && y == 2) return rounded(type, value, error, 1);
  const double scale =
      value == 0 || !std::isfinite(value) ? 0 : std::abs(std::log(std::abs(value)));
  return rounded(type, value, error + (std::isfinite(value) ? format_of(type).least_normal : 0),
                 kFunctionRoundings * (1 + scale) + std::min(std::abs(y), 64.0));
}

/// `atan2`, which jumps across the negative x axis, and there follows the sign of a zero.
Estimate angle(DType type, const Estimate& y, const Estimate& x) {
  if (std::abs(y.value.real) <= y.error && lowest(x) <= 0) return kUnknown;
  const double value = std::atan2(y.value.real, x.value.real);
  // Seen from outside it, a box is widest at its corners.
  const double error = spread(BinaryOp::atan2, value, y, x);
  if (std::isnan(value)) return rounded(type, value, error, 0);
  return rounded(type, value, error + format_of(type).least_normal, kFunctionRoundings);
}

/// `//` and `%`, which jump where the quotient is whole.
Estimate floored(BinaryOp op, DType type, const Estimate& a, const Estimate& b) {
  const double quotient = real_binary(BinaryOp::floor_div, a.value.real, b.value.real);
  if (may_be_zero(b) || spread(BinaryOp::floor_div, quotient, a, b) != 0) return kUnknown;
  const double value = real_binary(op, a.value.real, b.value.real);
  if (op == BinaryOp::floor_div) {
    return rounded(type, value, 0, std::abs(value) < format_of(type).span / 4 ? 0 : 4);
  }
  const double error = spread(op, value, a, b);
  return error == 0 ? Estimate{real(round_to(type, value))} : rounded(type, value, error, 1);
}

}  // namespace

Estimate estimate(UnaryOp op, DType type, const Estimate& a) {
  if (a.is_unknown()) return kUnknown;
  if (op == UnaryOp::stored) return a;
  if (!is_float(type)) return {apply(op, type, a.value)};
  const double x = a.value.real;
  if (op == UnaryOp::to_bits) {
    // Neither the sign of a zero nor the bits of a NaN are promised.
    if (a.error != 0 || x == 0 || std::isnan(x)) return kUnknown;
    return {apply(op, type, a.value)};
  }
  const double value = real_unary(op, x);
  if (op == UnaryOp::neg) return {real(value), a.error, a.mass, a.grain};
  if (op == UnaryOp::abs) return {real(value), a.error};

  const bool waves = op == UnaryOp::sin || op == UnaryOp::cos || op == UnaryOp::gelu;
  double error = waves ? kSteepest * a.error : 0;
  if (!waves && a.error != 0) {
    error = std::max(gap(real_unary(op, lowest(a)), value), gap(real_unary(op, highest(a)), value));
  }
  if (op >= UnaryOp::floor) return {real(value), error == 0 ? 0 : kUnbounded};
  if (!std::isfinite(x) || !std::isfinite(value)) return rounded(type, value, error, 0);
  if (op == UnaryOp::sqrt) {
    const bool exact = a.error == 0 && is_exact(BinaryOp::div, type, value, x, value);
    return rounded(type, value, error, exact ? 0 : 1);
  }

  // A result that is not a normal number may be flushed, and some functions are only accurate
  // in absolute terms.
  const Format format = format_of(type);
  double floor = op == UnaryOp::erf ? 1 : 0;
  if (waves) floor = op == UnaryOp::gelu ? std::abs(x) : std::max(std::abs(x) / 64, 1.0);
  error += format.least_normal + floor * format.rounding * kFunctionRoundings / 2;
  return rounded(type, value, error, kFunctionRoundings);
}

Estimate estimate(BinaryOp op, DType type, const Estimate& a, const Estimate& b) {
  if (a.is_unknown() || b.is_unknown()) return kUnknown;
  if (!is_float(type)) return {apply(op, type, a.value, b.value)};
  const double x = a.value.real;
  const double y = b.value.real;
  const bool exact_operands = a.error == 0 && b.error == 0;
  if (is_comparison(op)) {
    const bool too_close = !exact_operands && std::abs(x - y) <= a.error + b.error;
    return {apply(op, type, a.value, b.value), too_close ? kUnbounded : 0};
  }
  switch (op) {
    case BinaryOp::add: return finished_sum(type, unrounded_sum(a, b), 1);
    case BinaryOp::sub:
      return finished_sum(type, unrounded_sum(a, {real(-y), b.error, b.mass, b.grain}), 1);
    case BinaryOp::min:
    case BinaryOp::max: return extreme(op, a, b);
    case BinaryOp::pow: return power(type, a, b);
    case BinaryOp::atan2: return angle(type, a, b);
    case BinaryOp::floor_div:
    case BinaryOp::floor_mod: return floored(op, type, a, b);
    default: break;
  }
  const double value = real_binary(op, x, y);
  if (exact_operands && is_exact(op, type, value, x, y)) {
    // The sign of a zero depends on the order of the sum that gave it.
    const bool by_zero = op == BinaryOp::div && y == 0 && b.mass != 0 && std::isinf(value);
    return {real(value), by_zero ? kUnbounded : 0};
  }
  if (op == BinaryOp::div && may_be_zero(b)) return kUnknown;
  // A division may become a product with a reciprocal.
  return rounded(type, value, spread(op, value, a, b), op == BinaryOp::div ? 2 : 1);
}

Estimate estimate_cast(DType to, DType from, const Estimate& a) {
  if (a.is_unknown()) return kUnknown;
  const Scalar value = convert(to, from, a.value);
  if (a.error == 0) return {value};
  if (is_float(to)) return rounded(to, a.value.real, a.error, size_of(to) > size_of(from) ? 0 : 1);
  const bool tips = to == DType::boolean ? may_be_zero(a)
                                         : convert(to, from, real(lowest(a))).whole !=
                                               convert(to, from, real(highest(a))).whole;
  return {value, tips ? kUnbounded : 0};
}

Accumulator::Accumulator(Reducer reducer, DType type, Scalar identity)
    : reducer_(reducer), type_(type), total_{identity} {}

void Accumulator::add(const Estimate& term) {
  ++count_;
  if (is_float(type_) && reducer_ == Reducer::sum) {
    total_ = unrounded_sum(total_, term);
  } else if (is_float(type_) && reducer_ == Reducer::prod) {
    add_to_product(term);
  } else {
    total_ = estimate(operator_of(reducer_), type_, total_, term);
  }
}

void Accumulator::add_to_product(const Estimate& term) {
  if (total_.is_unknown() || term.is_unknown()) {
    total_ = kUnknown;
    return;
  }
  const double x = term.value.real;
  const double value = total_.value.real * x;
  total_ = {real(value), spread(BinaryOp::mul, value, total_, term)};
  if (!std::isfinite(x)) return;
  largest_ *= std::max(std::abs(x) + term.error, 1.0);
  if (x == 0) return;
  smallest_ *= std::min(std::abs(x), 1.0);
  odd_part_ *= odd_part_of(x);
}

Estimate Accumulator::result() const {
  if (!is_float(type_) || total_.is_unknown()) return total_;
  const auto roundings = static_cast<double>(count_);
  if (reducer_ == Reducer::sum) return finished_sum(type_, total_, roundings);
  if (reducer_ != Reducer::prod) return total_;
  const Format format = format_of(type_);
  // In some order, a partial product could overflow or underflow.
  if (largest_ > format.largest / 2 || smallest_ < format.least_normal * 2) return kUnknown;
  const bool exact = total_.error == 0 && (odd_part_ < format.span || total_.value.real == 0);
  return rounded(type_, total_.value.real, total_.error, exact ? 0 : roundings);
}

}  // namespace tw::interp
