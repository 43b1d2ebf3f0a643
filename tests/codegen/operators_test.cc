#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "codegen/harness.h"
#include "support/lists.h"

namespace tw::testing {
namespace {

/// Holds every value of every type exactly.
using Real = long double;
__extension__ using Wide = __int128;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr DType kIntegers[] = {DType::i8, DType::i16, DType::i32, DType::i64,
                               DType::u8, DType::u16, DType::u32, DType::u64};

Wide wrapped(DType type, Wide value) {
  const int64_t bits = wrap_to(type, static_cast<int64_t>(value));
  return type == DType::u64 ? Wide{static_cast<uint64_t>(bits)} : Wide{bits};
}

Real rounded(DType type, Real value) {
  if (type == DType::f64) return static_cast<double>(value);
  if (type == DType::f32) return static_cast<float>(value);
  if (!std::isfinite(value) || value == 0) return value;
  const bool half = type == DType::f16;
  const int place = std::max(std::ilogb(value), half ? -14 : -126) - (half ? 10 : 7);
  const Real result = std::ldexp(std::nearbyint(std::ldexp(value, -place)), place);
  return std::abs(result) >= (half ? 0x1p16L : 0x1p128L) ? value * kInf : result;
}

Real element(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::u64) return tensor.elements<uint64_t>()[i];
  if (tensor.dtype() == DType::i64) return tensor.elements<int64_t>()[i];
  return tensor.get(i);
}

Tensor filled(DType type, const std::vector<Real>& values) {
  const Tensor tensor(type, {static_cast<int64_t>(values.size())}, Placement::before_guard);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_float(type)) {
      tensor.set(i, static_cast<double>(values[i]));
    } else {
      const auto bits = static_cast<Wide>(values[i]);
      std::memcpy(tensor.data() + i * size_of(type), &bits, size_of(type));
    }
  }
  return tensor;
}

std::vector<Real> edge_values(DType type) {
  if (type == DType::boolean) return {0, 1, 1, 0, 0, 1};
  std::vector<Real> values;
  if (is_float(type)) {
    // Some lie just off a tie of a narrow float, where rounding twice goes wrong.
    for (const Real x : std::initializer_list<Real>{0,
                                                    0.1,
                                                    0.5,
                                                    1,
                                                    1.5,
                                                    2.5,
                                                    7,
                                                    127.5,
                                                    128,
                                                    255.9,
                                                    256,
                                                    65519.999999,
                                                    65520,
                                                    0x1p31,
                                                    0x1p32,
                                                    0x1p63,
                                                    0x1p64,
                                                    1 + 0x1p-11,
                                                    1 + 0x1p-11 + 0x1p-40,
                                                    1 + 0x3p-8 - 0x1p-40,
                                                    0x1p-25,
                                                    0x1p-25 + 0x1p-60,
                                                    3e-6,
                                                    1e-40,
                                                    3.4e38,
                                                    1e300,
                                                    kInf,
                                                    kNan}) {
      append(values, std::vector{rounded(type, x), rounded(type, -x)});
    }
    return values;
  }
  for (const int64_t x : {0, 1, 2, 3, 7, 8, 31, 64, 2049}) {
    append(values, std::vector<Real>{static_cast<Real>(wrapped(type, x)),
                                     static_cast<Real>(wrapped(type, -x))});
  }
  const int bits = 8 * size_of(type);
  const Wide top = Wide{1} << (bits - 1);
  for (const Wide x :
       {top, top - 1, top + 1, top / 2 + top / 512 + 1, -(top / 2 + top / 512 + 1)}) {
    values.push_back(static_cast<Real>(wrapped(type, x)));
  }
  return values;
}

bool same(Real a, Real b) { return std::isnan(a) ? std::isnan(b) : a == b; }

Real expected_cast(DType to, DType from, Real x) {
  if (to == DType::boolean) return x != 0 ? 1 : 0;
  if (is_float(to)) return rounded(to, x);
  if (!is_float(from)) return static_cast<Real>(wrapped(to, static_cast<Wide>(x)));
  const Real limit = std::ldexp(Real{1}, 8 * size_of(to) - (is_signed(to) ? 1 : 0));
  return std::isnan(x) ? 0 : std::clamp(std::trunc(x), is_signed(to) ? -limit : 0, limit - 1);
}

Wide expected_integer(BinaryOp op, DType type, Wide a, Wide b) {
  const bool shifts_out = b < 0 || b >= 8 * size_of(type);
  const auto quotient = [&] { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); };
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::sub: return a - b;
    case BinaryOp::mul: return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    case BinaryOp::floor_div: return b == 0 ? 0 : quotient();
    case BinaryOp::floor_mod: return b == 0 ? 0 : a - quotient() * b;
    case BinaryOp::min: return std::min(a, b);
    case BinaryOp::max: return std::max(a, b);
    case BinaryOp::bit_and: return a & b;
    case BinaryOp::bit_or: return a | b;
    case BinaryOp::bit_xor: return a ^ b;
    case BinaryOp::shl: return shifts_out ? 0 : a << b;
    default: return a >> (shifts_out ? 64 : b);
  }
}

template <class T>
T expected_float(BinaryOp op, T a, T b) {
  const T rest = std::fmod(a, b);
  const bool adjust = rest != 0 && (rest < 0) != (b < 0);
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::sub: return a - b;
    case BinaryOp::mul: return a * b;
    case BinaryOp::div: return a / b;
    case BinaryOp::floor_mod: return adjust ? rest + b : rest;
    case BinaryOp::pow: return std::pow(a, b);
    case BinaryOp::min: return std::isnan(a) || a < b ? a : b;
    default: return std::isnan(a) || a > b ? a : b;
  }
}

Real expected_binary(BinaryOp op, DType type, Real a, Real b) {
  if (is_comparison(op)) {
    const bool holds[] = {a < b, a <= b, a == b, a != b};
    return holds[static_cast<int>(op) - static_cast<int>(BinaryOp::lt)] ? 1 : 0;
  }
  if (type == DType::f32) return expected_float(op, static_cast<float>(a), static_cast<float>(b));
  if (type == DType::f64) return expected_float(op, static_cast<double>(a), static_cast<double>(b));
  return static_cast<Real>(
      wrapped(type, expected_integer(op, type, static_cast<Wide>(a), static_cast<Wide>(b))));
}

/// Runs `formula` on `xs` in vectors and in scalars, on every target that runs here.
void expect_map(DType type, const std::vector<Real>& xs, const std::function<Expr(Expr)>& formula,
                const std::function<Real(Real)>& expected) {
  for (const Target& target : runnable_targets()) {
    for (const int lanes : {1, 5}) {
      const Tensor y = map_elements(target, lanes, {filled(type, xs)},
                                    [&](const std::vector<Expr>& x) { return formula(x[0]); });
      for (int64_t i = 0; i < y.size(); ++i) {
        ASSERT_PRED2(same, element(y, i), expected(xs[i]))
            << name_of(type) << " " << xs[i] << " to " << name_of(y.dtype()) << " on "
            << target.cpu;
      }
    }
  }
}

void expect_binary(DType type, std::initializer_list<BinaryOp> ops) {
  std::vector<Real> as;
  std::vector<Real> bs;
  for (const Real a : edge_values(type)) {
    append(bs, edge_values(type));
    as.resize(bs.size(), a);
  }
  for (const Target& target : runnable_targets()) {
    for (const BinaryOp op : ops) {
      const Tensor y =
          map_elements(target, 13, {filled(type, as), filled(type, bs)},
                       [&](const std::vector<Expr>& x) { return binary(op, x[0], x[1]); });
      for (int64_t i = 0; i < y.size(); ++i) {
        ASSERT_PRED2(same, element(y, i), expected_binary(op, type, as[i], bs[i]))
            << name_of(type) << ": " << as[i] << " " << name_of(op) << " " << bs[i];
      }
    }
  }
}

Expr constant_like(const Expr& x, double value) {
  return broadcast(float_imm(x.dtype(), value), x.lanes());
}

TEST(Operators, IntegersOnEdgeValues) {
  using enum BinaryOp;
  for (const DType type : kIntegers) {
    expect_binary(type, {add, sub, mul, floor_div, floor_mod, min, max, bit_and, bit_or, bit_xor,
                         shl, shr, lt, le, eq, ne});
  }
  expect_binary(DType::boolean, {bit_and, bit_or, bit_xor, eq, ne});
}

TEST(Operators, FloatsOnEdgeValues) {
  using enum BinaryOp;
  for (const DType type : {DType::f32, DType::f64}) {
    expect_binary(type, {add, sub, mul, div, floor_mod, pow, min, max, lt, le, eq, ne});
  }
}

TEST(Operators, FloatFloorDivisionIsPythons) {
  const Tensor y = map_elements(
      host_target(), 3,
      {filled(DType::f64, {1, -7, 7, -1, 1, 1, 0, kInf}),
       filled(DType::f64, {0.1, 2, -2, kInf, kInf, 0, 0, 2})},
      [](const std::vector<Expr>& x) { return binary(BinaryOp::floor_div, x[0], x[1]); });
  const double expected[] = {9, -4, -4, -1, 0, kInf, kNan, kNan};
  for (int64_t i = 0; i < y.size(); ++i) EXPECT_PRED2(same, y.get(i), expected[i]) << i;
}

TEST(Operators, LongIntegersByLargeConstants) {
  for (const DType type : {DType::i64, DType::u64}) {
    for (const BinaryOp op : {BinaryOp::floor_div, BinaryOp::floor_mod}) {
      for (const int64_t divisor : {int64_t{3}, int64_t{7}, int64_t{1000000007},
                                    (int64_t{1} << 32) + 1, std::numeric_limits<int64_t>::max()}) {
        std::vector<Real> xs = edge_values(type);
        const Real multiple = std::floor(0x1p63L / divisor - 1) * divisor;
        append(xs, std::vector<Real>{multiple, multiple + divisor - 1, static_cast<Real>(divisor),
                                     static_cast<Real>(divisor - 1), 0});
        expect_map(
            type, xs, [&](const Expr& x) { return binary(op, x, number(x.type(), divisor)); },
            [&](Real x) { return expected_binary(op, type, x, divisor); });
      }
    }
  }
}

TEST(Operators, IntegerDivisionByConstants) {
  for (const DType type : {DType::i8, DType::i64, DType::u32}) {
    for (const BinaryOp op : {BinaryOp::floor_div, BinaryOp::floor_mod}) {
      for (const int divisor : {-1, 0, 1, 6, 8}) {
        expect_map(
            type, edge_values(type),
            [&](const Expr& x) { return binary(op, x, number(x.type(), divisor)); },
            [&](Real x) {
              return expected_binary(op, type, x, static_cast<Real>(wrapped(type, divisor)));
            });
      }
    }
  }
}

TEST(Operators, Unary) {
  const auto applying = [](UnaryOp op) { return [op](const Expr& x) { return unary(op, x); }; };
  for (const DType type : {DType::i8, DType::i64, DType::u16}) {
    const auto wrap = [&](Real x) {
      return static_cast<Real>(wrapped(type, static_cast<Wide>(x)));
    };
    const std::vector<Real> xs = edge_values(type);
    expect_map(type, xs, applying(UnaryOp::neg), [&](Real x) { return wrap(-x); });
    expect_map(type, xs, applying(UnaryOp::abs), [&](Real x) { return wrap(std::abs(x)); });
    expect_map(type, xs, applying(UnaryOp::invert), [&](Real x) { return wrap(-x - 1); });
  }
  for (const DType type : {DType::f32, DType::f64}) {
    const std::vector<Real> xs = edge_values(type);
    expect_map(type, xs, applying(UnaryOp::neg), [](Real x) { return -x; });
    expect_map(type, xs, applying(UnaryOp::abs), [](Real x) { return std::abs(x); });
    expect_map(type, xs, applying(UnaryOp::floor), [](Real x) { return std::floor(x); });
    expect_map(type, xs, applying(UnaryOp::ceil), [](Real x) { return std::ceil(x); });
    expect_map(type, xs, applying(UnaryOp::round), [](Real x) { return std::nearbyint(x); });
  }
  // Any byte but 0 is true.
  expect_map(DType::boolean, {0, 1, 2, 128, 255}, applying(UnaryOp::invert),
             [](Real x) { return x == 0 ? 1 : 0; });
}

TEST(Operators, ConstantPowersKeepSpecialValues) {
  for (const double exponent : {0.0, 0.5, 1.0, 2.0, 3.0, -1.0, -2.0}) {
    expect_map(
        DType::f32, {0.0, -0.0, 0.25, 4, -4, kInf, -kInf, kNan},
        [&](const Expr& x) { return binary(BinaryOp::pow, x, constant_like(x, exponent)); },
        [&](Real x) { return std::pow(x, exponent); });
  }
  expect_map(
      DType::i8, {0, -1, 2, 3, -3},
      [](const Expr& x) { return binary(BinaryOp::pow, x, number(x.type(), 5)); },
      [](Real x) {
        return static_cast<Real>(wrapped(DType::i8, static_cast<Wide>(std::pow(x, 5))));
      });
}

TEST(Operators, MinAndMaxWithAConstantPropagateNan) {
  for (const BinaryOp op : {BinaryOp::min, BinaryOp::max}) {
    for (const double c : {0.0, -kInf, kNan}) {
      const auto expected = [&](Real x) { return expected_binary(op, DType::f32, x, c); };
      expect_map(
          DType::f32, edge_values(DType::f32),
          [&](const Expr& x) { return binary(op, x, constant_like(x, c)); }, expected);
      expect_map(
          DType::f32, edge_values(DType::f32),
          [&](const Expr& x) { return binary(op, constant_like(x, c), x); }, expected);
    }
  }
}

TEST(Operators, OnlyAMulAddIsFusedInScalarsAndVectors) {
  const Target target = host_target();
  const float x = 1 + 0x1p-12F;
  const Formula formulas[] = {[](const auto& v) { return v[0] * v[0] - v[1]; },
                              [](const auto& v) { return unary(UnaryOp::neg, v[1] - v[0] * v[0]); },
                              [](const auto& v) {
                                return unary(UnaryOp::neg, v[1]) +
                                       binary(BinaryOp::pow, v[0], constant_like(v[0], 2));
                              }};
  const auto expect_all = [&](const Formula& formula, float expected) {
    const Tensor y = map_elements(target, 8,
                                  {filled(DType::f32, std::vector<Real>(9, x)),
                                   filled(DType::f32, std::vector<Real>(9, 1 + 0x1p-11))},
                                  formula);
    for (const float value : y.elements<float>()) EXPECT_EQ(value, expected);
  };
  for (const Formula& formula : formulas) expect_all(formula, 0);
  expect_all([](const auto& v) { return mul_add(v[0], v[0], unary(UnaryOp::neg, v[1])); },
             target.has_fma ? 0x1p-24F : 0);
}

TEST(Casts, EveryPairOfTypesOnEdgeValues) {
  std::vector<DType> types = {DType::boolean, DType::f16, DType::bf16, DType::f32, DType::f64};
  types.insert(types.end(), std::begin(kIntegers), std::end(kIntegers));
  for (const DType from : types) {
    for (const DType to : types) {
      expect_map(
          from, edge_values(from), [&](const Expr& x) { return cast(to, x); },
          [&](Real x) { return expected_cast(to, from, x); });
    }
  }
}

TEST(Casts, EveryNarrowFloatAndEveryTieBetweenTwo) {
  for (const DType type : {DType::f16, DType::bf16}) {
    std::vector<Real> all;
    std::vector<Real> ties;
    for (int bits = 0; bits < 0xffff; ++bits) {
      all.push_back(from_narrow_bits(type, bits));
      ties.push_back(rounded(DType::f32, (all.back() + from_narrow_bits(type, bits + 1)) / 2));
    }
    expect_map(
        type, all, [](const Expr& x) { return cast(DType::f32, x); }, [](Real x) { return x; });
    expect_map(
        DType::f32, ties, [&](const Expr& x) { return cast(type, x); },
        [&](Real x) { return rounded(type, x); });
  }
}

TEST(ReduceLanes, AnyNumberOfLanes) {
  for (const int lanes : {2, 3, 8, 13, 32}) {
    const Buffer x("x", DType::f32, {lanes});
    const Buffer y("y", DType::f32, {2});
    const Expr all = load(x, {ramp(0, 1, lanes)});
    const LoweredKernel module =
        module_of({x, y}, seq({store(y, 0, reduce_lanes(Reducer::sum, all)),
                               store(y, 1, reduce_lanes(Reducer::max, all))}));
    const Tensor input(DType::f32, {lanes});
    const Tensor output(DType::f32, {2});
    for (int i = 0; i < lanes; ++i) input.set(i, -i - 1);
    run(module, host_target(), {input, output});
    EXPECT_EQ(output.get(0), -lanes * (lanes + 1) / 2);
    EXPECT_EQ(output.get(1), -1);
    input.set(lanes - 1, kNan);
    run(module, host_target(), {input, output});
    EXPECT_TRUE(std::isnan(output.get(1)));
  }
}

}  // namespace
}  // namespace tw::testing
