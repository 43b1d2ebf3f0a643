#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <limits>
#include <numbers>

#include "codegen/harness.h"

namespace tw::testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kLeastNormal = std::numeric_limits<float>::min();

double exact_gelu(double x) { return x == -kInf ? 0 : x * std::erfc(-x / std::numbers::sqrt2) / 2; }

struct Function {
  UnaryOp op;
  double (*exact)(double);
  double max_ulp;
  float from = -kInf;  ///< The bound holds from here up.
};

constexpr Function kFunctions[] = {
    {UnaryOp::exp, [](double x) { return std::exp(x); }, 2},
    {UnaryOp::log, [](double x) { return std::log(x); }, 2},
    {UnaryOp::tanh, [](double x) { return std::tanh(x); }, 3},
    {UnaryOp::erf, [](double x) { return std::erf(x); }, 3},
    {UnaryOp::sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 4},
    {UnaryOp::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 2},
    {UnaryOp::sqrt, [](double x) { return std::sqrt(x); }, 0.5},
    {UnaryOp::sin, [](double x) { return std::sin(x); }, 1},
    {UnaryOp::cos, [](double x) { return std::cos(x); }, 1},
    {UnaryOp::gelu, exact_gelu, 16, -1},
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

/// The error in units of the last place. A result that is not normal has only to be of that kind.
double ulp_error(float got, double exact) {
  if (std::isnan(exact)) return std::isnan(got) ? 0 : kInf;
  if (std::isinf(static_cast<float>(exact))) return got == static_cast<float>(exact) ? 0 : kInf;
  if (std::abs(exact) < kLeastNormal) return std::abs(got) <= kLeastNormal * 1.0001F ? 0 : kInf;
  return std::isnan(got) ? kInf : std::ldexp(std::abs(got - exact), 23 - std::ilogb(exact));
}

class FunctionTest : public ::testing::TestWithParam<Function> {};

// TILEWRIGHT_ULP_STRIDE=1 tries every float.
TEST_P(FunctionTest, MeetsItsBoundOnASweepOfAllFloats) {
  const Function& f = GetParam();
  const char* setting = std::getenv("TILEWRIGHT_ULP_STRIDE");
  const uint64_t stride = setting != nullptr ? std::stoull(setting) : 2039;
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
  const Tensor scalar = evaluate(host_target(), 1, GetParam().op, xs);
  const Tensor vector = evaluate(host_target(), 13, GetParam().op, xs);
  for (int64_t i = 0; i < scalar.size(); ++i) {
    if (!std::isnan(scalar.get(i))) {
      ASSERT_EQ(scalar.get(i), vector.get(i)) << xs[i];
    }
  }
}

TEST_P(FunctionTest, IsAccurateInDoublePrecision) {
  const std::vector<double> xs = {1e-9, 0.3, 1, 2.5, 7, 100};
  const Tensor y = evaluate(host_target(), 4, GetParam().op, xs);
  for (int64_t i = 0; i < y.size(); ++i) EXPECT_DOUBLE_EQ(y.get(i), GetParam().exact(xs[i]));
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

TEST(Gelu, KeepsItsRelativeAccuracyInTheNegativeTail) {
  const std::vector<float> xs =
      floats(std::bit_cast<uint32_t>(-1.0F), std::bit_cast<uint32_t>(-20.0F), 101);
  for (const Target& target : runnable_targets()) {
    const Tensor y = evaluate(target, 8, UnaryOp::gelu, xs);
    for (int64_t i = 0; i < y.size(); ++i) {
      const double exact = exact_gelu(xs[i]);
      ASSERT_NEAR(y.get(i), exact, std::min(4e-7, 1e-3 * std::abs(exact) + 2e-37)) << xs[i];
    }
  }
}

}  // namespace
}  // namespace tw::testing
