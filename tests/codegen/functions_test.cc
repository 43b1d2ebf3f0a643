#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <limits>
#include <numbers>

#include "codegen/harness.h"
#include "support/function_ref.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Wider than a `double`, so that it can judge one.
using Wide = long double;

constexpr auto kExactGelu = [](auto x) {
  return x == -kInf ? 0 : x * std::erfc(-x / std::numbers::sqrt2_v<decltype(x)>) / 2;
};

/// The C library's function. That of a `double` is much quicker, and can judge a `float`.
struct Exact {
  template <class Generic>
  constexpr Exact(Generic f) : of_double(f), of_wide(f) {}
  double operator()(float x) const { return of_double(x); }
  Wide operator()(double x) const { return of_wide(x); }

  double (*of_double)(double);
  Wide (*of_wide)(Wide);
};

struct Function {
  UnaryOp op;
  Exact exact;
  double max_ulp;
  double max_ulp_f64;
  float from = -kInf;  ///< In `f32`, the bound holds from here up.
};

constexpr Function kFunctions[] = {
    {UnaryOp::exp, [](auto x) { return std::exp(x); }, 2, 2},
    {UnaryOp::expm1, [](auto x) { return std::expm1(x); }, 2, 2.5},
    {UnaryOp::log, [](auto x) { return std::log(x); }, 2, 2},
    {UnaryOp::log1p, [](auto x) { return std::log1p(x); }, 2, 2},
    {UnaryOp::tanh, [](auto x) { return std::tanh(x); }, 3, 3},
    {UnaryOp::erf, [](auto x) { return std::erf(x); }, 3, 3},
    {UnaryOp::erfc, [](auto x) { return std::erfc(x); }, 4, 4},
    {UnaryOp::sigmoid, [](auto x) { return 1 / (1 + std::exp(-x)); }, 4, 4},
    {UnaryOp::rsqrt, [](auto x) { return 1 / std::sqrt(x); }, 2, 2},
    {UnaryOp::sqrt, [](auto x) { return std::sqrt(x); }, 0.5, 0.5},
    {UnaryOp::sin, [](auto x) { return std::sin(x); }, 1, 1},
    {UnaryOp::cos, [](auto x) { return std::cos(x); }, 1, 1},
    {UnaryOp::gelu, kExactGelu, 16, 6, -1},
};

template <class T>
Tensor evaluate(const Target& target, int lanes, UnaryOp op, const std::vector<T>& xs) {
  return map_elements(target, lanes, {tensor_of(sizeof(T) == 4 ? DType::f32 : DType::f64, xs)},
                      [&](const std::vector<Expr>& x) { return unary(op, x[0]); });
}

/// Every `stride`th float of the bit patterns [begin, end).
std::vector<float> floats(uint64_t begin, uint64_t end, uint64_t stride) {
  std::vector<float> xs;
  for (uint64_t bits = begin; bits < end; bits += stride) {
    xs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  return xs;
}

/// Numbers of every exponent, and more of them at the sizes where functions bend, overflow or
/// cross zero.
template <class T>
std::vector<T> spread_out(uint64_t count, uint64_t seed) {
  Random random(seed);
  const auto fraction = [&] {
    return std::ldexp(static_cast<double>(random.between(-(int64_t{1} << 60), int64_t{1} << 60)),
                      -60);
  };
  using Limits = std::numeric_limits<T>;
  std::vector<T> xs;
  while (xs.size() < count) {
    const auto exponent =
        random.between(Limits::min_exponent - Limits::digits, Limits::max_exponent);
    const auto quarter_turns = static_cast<Wide>(random.between(1, 700000));
    for (const double x :
         {std::ldexp(fraction(), static_cast<int>(exponent)), fraction(), 2 * fraction(),
          7 * fraction(), 40 * fraction(), 760 * fraction(), 1 + fraction() / 1000,
          static_cast<double>(quarter_turns * std::numbers::pi_v<Wide> / 2)}) {
      xs.push_back(static_cast<T>(x));
    }
  }
  return xs;
}

/// The error in units of the last place. A result that is not normal has only to be of that kind.
template <class T, class Wider>
double ulp_error(T got, Wider exact) {
  constexpr T kLeastNormal = std::numeric_limits<T>::min();
  if (std::isnan(exact)) return std::isnan(got) ? 0 : kInf;
  if (std::isinf(static_cast<T>(exact))) return got == static_cast<T>(exact) ? 0 : kInf;
  if (std::abs(exact) < kLeastNormal) return std::abs(got) <= kLeastNormal * 1.0001F ? 0 : kInf;
  const int place = std::ilogb(exact) + 1 - std::numeric_limits<T>::digits;
  return std::isnan(got) ? kInf : static_cast<double>(std::ldexp(std::abs(got - exact), -place));
}

/// TILEWRIGHT_ULP_STRIDE=1 tries every `f32`.
uint64_t sweep_stride() {
  const char* setting = std::getenv("TILEWRIGHT_ULP_STRIDE");
  return setting != nullptr ? std::stoull(setting) : 2039;
}

/// How many arguments to draw where there are too many to sweep.
uint64_t sample_size() { return (uint64_t{1} << 27) / sweep_stride(); }

/// Compares what `compute` gives on each target with the exact results.
template <class T>
void expect_accuracy(std::string_view name, const std::vector<T>& xs,
                     const std::vector<Wide>& exact, double max_ulp,
                     FunctionRef<Tensor(const Target&)> compute) {
  for (const Target& target : runnable_targets()) {
    const Tensor y = compute(target);
    double worst = 0;
    size_t worst_at = 0;
    for (size_t i = 0; i < xs.size(); ++i) {
      const double error = ulp_error(y.elements<T>()[i], exact[i]);
      if (error > worst) std::tie(worst, worst_at) = std::pair(error, i);
    }
    std::cout << name << " in " << name_of(y.dtype()) << " on " << target.cpu << ": " << worst
              << " ULP\n";
    EXPECT_LE(worst, max_ulp) << "at " << xs[worst_at] << " on " << target.cpu;
  }
}

class FunctionTest : public ::testing::TestWithParam<Function> {};

TEST_P(FunctionTest, MeetsItsBoundOnASweepOfAllFloats) {
  const Function& f = GetParam();
  const uint64_t stride = sweep_stride();
  constexpr uint64_t kAll = uint64_t{1} << 32;
  for (const Target& target : runnable_targets()) {
    double worst = 0;
    float worst_at = 0;
    for (uint64_t begin = 0; begin < kAll; begin += stride << 22) {
      const std::vector<float> xs = floats(begin, std::min(kAll, begin + (stride << 22)), stride);
      const Tensor result = evaluate(target, 8, f.op, xs);
      const float* y = result.elements<float>().data();
      for (const float x : xs) {
        const double error = x < f.from ? 0 : ulp_error(*y, f.exact(x));
        ++y;
        if (error > worst) std::tie(worst, worst_at) = std::pair(error, x);
      }
    }
    std::cout << name_of(f.op) << " on " << target.cpu << ": " << worst << " ULP\n";
    EXPECT_LE(worst, f.max_ulp) << "at " << worst_at << " on " << target.cpu;
  }
}

TEST_P(FunctionTest, MeetsItsBoundOnASweepOfDoubles) {
  const Function& f = GetParam();
  const auto xs = spread_out<double>(sample_size(), 1);
  expect_accuracy(name_of(f.op), xs, mapped(xs, f.exact), f.max_ulp_f64,
                  [&](const Target& target) { return evaluate(target, 4, f.op, xs); });
}

TEST_P(FunctionTest, IsExactAtZeroInfinityAndNan) {
  const Function& f = GetParam();
  const std::vector<float> xs = {0.0F, -0.0F, kInf, -kInf, kNan, std::bit_cast<float>(~0U)};
  for (const Target& target : runnable_targets()) {
    const Tensor singles = evaluate(target, 4, f.op, xs);
    const Tensor doubles = evaluate(target, 4, f.op, std::vector<double>(xs.begin(), xs.end()));
    for (int64_t i = 0; i < singles.size(); ++i) {
      const double exact = f.exact(xs[i]);
      for (const double got : {singles.get(i), doubles.get(i)}) {
        EXPECT_TRUE(std::isnan(exact) ? std::isnan(got) : got == exact) << xs[i] << " gave " << got;
        if (xs[i] == 0) {
          EXPECT_EQ(std::signbit(got), std::signbit(exact)) << xs[i];
        }
      }
    }
  }
}

TEST_P(FunctionTest, GivesTheSameBitsForAnyNumberOfLanes) {
  std::vector<float> xs = floats(0x3c000000, 0x4c000000, 100003);
  for (size_t i = 0; i < xs.size(); i += 2)
    xs[i] = GetParam().op == UnaryOp::log ? 1 / xs[i] : -xs[i];
  const auto compare = [](const auto& arguments) {
    const Tensor scalar = evaluate(host_target(), 1, GetParam().op, arguments);
    const Tensor vector = evaluate(host_target(), 13, GetParam().op, arguments);
    for (int64_t i = 0; i < scalar.size(); ++i) {
      if (!std::isnan(scalar.get(i))) {
        ASSERT_EQ(scalar.get(i), vector.get(i)) << arguments[i];
      }
    }
  };
  compare(xs);
  compare(spread_out<double>(2000, 2));
}

TEST_P(FunctionTest, IsAccurateInDoublePrecision) {
  const std::vector<double> xs = {1e-9, 0.3, 1, 2.5, 7, 100};
  const Tensor y = evaluate(host_target(), 4, GetParam().op, xs);
  for (int64_t i = 0; i < y.size(); ++i)
    EXPECT_DOUBLE_EQ(y.get(i), static_cast<double>(GetParam().exact(xs[i])));
}

INSTANTIATE_TEST_SUITE_P(All, FunctionTest, ::testing::ValuesIn(kFunctions),
                         [](const auto& info) { return std::string(name_of(info.param.op)); });

TEST(Exp, IsAccurateAtBothEndsOfItsRange) {
  std::vector<float> xs = floats(std::bit_cast<uint32_t>(88.0F), std::bit_cast<uint32_t>(89.0F), 1);
  for (const float x : floats(std::bit_cast<uint32_t>(86.5F), std::bit_cast<uint32_t>(88.5F), 1)) {
    xs.push_back(-x);
  }
  for (const Target& target : runnable_targets()) {
    const Tensor y = evaluate(target, 8, UnaryOp::exp, xs);
    for (int64_t i = 0; i < y.size(); ++i) {
      ASSERT_LE(ulp_error(y.elements<float>()[i], std::exp(double{xs[i]})), 2) << xs[i];
    }
  }
}

TEST(Exp, GivesZeroForVeryNegativeArgumentsWithoutUnderflowing) {
  const std::vector<float> xs = {-88, -90, -100, -104, -1e4, -1e9, -3e38F, -kInf};
  std::feclearexcept(FE_ALL_EXCEPT);
  const Tensor y = evaluate(host_target(), 8, UnaryOp::exp, xs);
  EXPECT_FALSE(std::fetestexcept(FE_UNDERFLOW));
  for (const float value : y.elements<float>()) EXPECT_EQ(value, 0);
}

TEST(Exp, KeepsSubnormalDoubles) {
  const std::vector<double> xs = {-708.5, -720, -740, -745, -746, -1e9};
  const Tensor y = evaluate(host_target(), 4, UnaryOp::exp, xs);
  for (int64_t i = 0; i < y.size(); ++i) EXPECT_DOUBLE_EQ(y.get(i), std::exp(xs[i]));
}

template <class T>
Tensor evaluate(const Target& target, BinaryOp op, const std::vector<T>& a,
                const std::vector<T>& b) {
  const DType type = sizeof(T) == 4 ? DType::f32 : DType::f64;
  return map_elements(target, 8, {tensor_of(type, a), tensor_of(type, b)},
                      [&](const std::vector<Expr>& x) { return binary(op, x[0], x[1]); });
}

template <class T>
class FunctionOfTwo : public ::testing::Test {};
using Floats = ::testing::Types<float, double>;
TYPED_TEST_SUITE(FunctionOfTwo, Floats);

TYPED_TEST(FunctionOfTwo, MeetsItsBoundOnASweep) {
  using T = TypeParam;
  auto a = spread_out<T>(sample_size(), 3);
  auto b = spread_out<T>(sample_size(), 4);
  // Every size of one meets every size of the other.
  for (size_t i = 0; i < b.size(); i += 8) std::rotate(&b[i], &b[i + i / 8 % 8], &b[i + 7] + 1);
  std::vector<Wide> exact(a.size());
  const auto expect = [&](BinaryOp op, double max_ulp) {
    expect_accuracy(name_of(op), a, exact, max_ulp,
                    [&](const Target& target) { return evaluate(target, op, a, b); });
  };
  for (size_t i = 0; i < a.size(); ++i) exact[i] = std::atan2(Wide{a[i]}, Wide{b[i]});
  expect(BinaryOp::atan2, 2.5);
  // Half of the powers are near the ends of the range, where the logarithm's error counts most.
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = std::abs(a[i]);
    if (i / 64 % 2 == 0)
      b[i] = std::copysign(std::log(std::numeric_limits<T>::max()) - 2, b[i]) / std::log(a[i]);
    exact[i] = std::pow(Wide{a[i]}, Wide{b[i]});
  }
  expect(BinaryOp::pow, 0.9);
}

TYPED_TEST(FunctionOfTwo, IsExactWhereTheLibraryIs) {
  using T = TypeParam;
  const std::vector<T> values = {
      0, 0.25, 0.5, 1, 2, 3, 4, 5, 9, 10, 1e20F, std::numeric_limits<T>::denorm_min(), kInf, kNan};
  std::vector<T> a;
  std::vector<T> b;
  for (const T x : values) {
    for (const T y : values) {
      append(a, std::vector<T>{x, x, -x, -x});
      append(b, std::vector<T>{y, -y, y, -y});
    }
  }
  for (const Target& target : runnable_targets()) {
    const Tensor powers = evaluate(target, BinaryOp::pow, a, b);
    const Tensor angles = evaluate(target, BinaryOp::atan2, a, b);
    for (size_t i = 0; i < a.size(); ++i) {
      const auto expect = [&](const Tensor& result, Wide exact) {
        const T got = result.elements<T>()[i];
        const auto nearest = static_cast<T>(exact);
        EXPECT_TRUE(std::isnan(exact)
                        ? std::isnan(got)
                        : got == nearest && std::signbit(got) == std::signbit(nearest))
            << a[i] << " and " << b[i] << " gave " << got;
      };
      const Wide power = std::pow(Wide{a[i]}, Wide{b[i]});
      if (!std::isfinite(power) || static_cast<T>(power) == power) expect(powers, power);
      if (!std::isnormal(a[i] / b[i]) && std::fpclassify(a[i] / b[i]) != FP_SUBNORMAL)
        expect(angles, std::atan2(Wide{a[i]}, Wide{b[i]}));
    }
  }
}

TEST(Gelu, KeepsItsRelativeAccuracyInTheNegativeTail) {
  const std::vector<float> xs =
      floats(std::bit_cast<uint32_t>(-1.0F), std::bit_cast<uint32_t>(-20.0F), 101);
  for (const Target& target : runnable_targets()) {
    const Tensor y = evaluate(target, 8, UnaryOp::gelu, xs);
    for (int64_t i = 0; i < y.size(); ++i) {
      const double exact = kExactGelu(double{xs[i]});
      ASSERT_NEAR(y.get(i), exact, std::min(4e-7, 1e-3 * std::abs(exact) + 2e-37)) << xs[i];
    }
  }
}

}  // namespace
}  // namespace tw::testing
