#include "interp/reference.h"

#include <cmath>

#include "lang/kernels.h"
#include "support/random.h"

namespace tw::test {
namespace {

Reference::Point point(const std::string& value, const Numbers& x, const std::string& in = "f32",
                       const std::string& out = "f32") {
  const Func func =
      instantiate(fmt::format("kernel f(x: {}[N]) -> (y: {}) {{ y = {}; }}", in, out, value),
                  {{"N", std::ssize(x)}});
  const std::vector<Tensor> tensors = tensors_for(func, {x});
  return Reference(func, views_of(tensors)).at(1, 0);
}

TEST(Reference, ASumOfSmallIntegersIsExact) {
  const auto sum = point("relu(1 + sum(x[k] ** 2 * 0.5 for k < N))", Numbers(100000, 3));
  EXPECT_EQ(sum.value, 450001);
  EXPECT_EQ(sum.error_bound, 0);
  EXPECT_EQ(point("prod(x[k] for k < N)", {3, -5, 0.25}).error_bound, 0);
}

TEST(Reference, ASumThatIsExactInOneOrderOnlyIsNot) {
  for (const char* value : {"sum(x[k] for k < N)", "x[0] + x[1] + x[2]"}) {
    const auto sum = point(value, {0x1p30, -0x1p30, 1});
    EXPECT_EQ(sum.value, 1);
    EXPECT_GE(sum.error_bound, 1);
  }
}

TEST(Reference, IntegersAreExact) {
  EXPECT_EQ(point("x[0] * x[0] + 1", {0x1p31}, "i64", "i64").bits, (int64_t{1} << 62) + 1);
}

TEST(Reference, ACloseCallSaysNothing) {
  EXPECT_EQ(point("floor(x[0] / 3 * 3)", {1}).error_bound, kInf);
  EXPECT_EQ(point("1 if x[0] / 3 * 3 < 1 else 0", {1}).error_bound, kInf);
  EXPECT_EQ(point("x[i64(x[0] / 3 * 3)]", {1}).error_bound, kInf);
  EXPECT_EQ(point("floor(x[0] / 3)", {1}).error_bound, 0);
}

TEST(Reference, SpecialValuesAreCertain) {
  for (const auto& [value, expected] : std::vector<std::pair<std::string, double>>{
           {"sum(x[k] for k < N)", -kInf}, {"x[0] * x[0]", kInf}, {"log(-x[0]) + 1", kNan}}) {
    const auto result = point(value, {1e30, -kInf});
    EXPECT_THAT(result.value, testing::NanSensitiveDoubleEq(expected)) << value;
    EXPECT_EQ(result.error_bound, 0) << value;
  }
}

TEST(Reference, TheBoundHoldsAndIsTight) {
  const std::vector<std::pair<std::string, double>> cases = {
      {"sum(x[k] * x[N - 1 - k] for k < N)", 1e-4},
      {"exp(x[0]) / sum(exp(x[k] - max(x[l] for l < N)) for k < N)", 1e-4},
      {"gelu(x[0] * x[1]) + tanh(x[2]) * erf(x[3]) - sin(x[4]) * cos(x[5])", 1e-4},
      {"rsqrt(x[0] ** 2 + 1) + log(sigmoid(x[1])) + (abs(x[2]) + 1) ** x[3]", 1e-3},
      {"prod(1 + x[k] / 8 for k < N) + x[0] % 0.75", 1e-4},
      {"f16(x[0] / 3) + bf16(sqrt(abs(x[1])))", 1e-2},
  };
  for (uint64_t seed = 0; seed < 50; ++seed) {
    Random random(seed);
    Numbers x(16);
    for (double& element : x) element = random.real() * 4 - 2;
    for (const auto& [value, widest] : cases) {
      const auto expected = point(value, x);
      const double actual =
          run("kernel f[N = 16](x: f32[N]) -> (y: f32) { y = " + value + "; }", {x})[0];
      EXPECT_LE(std::abs(actual - expected.value), expected.error_bound)
          << value << ", seed " << seed;
      EXPECT_LT(expected.error_bound, widest) << value << ", seed " << seed;
    }
  }
}

TEST(Reference, EvaluatesOnlyWhatAPointNeedsAndOnlyOnce) {
  const Func func = instantiate(
      "kernel f(x: f32[N, N]) -> (y: f32[N, N]) { y[i, j] = x[i, j] / sum(x[i, k] for k < N); }");
  const std::vector<Tensor> tensors = tensors_for(func, {Numbers(10000, 2)}, {100});
  Reference reference(func, views_of(tensors), {{100}});
  EXPECT_DOUBLE_EQ(reference.at(1, 205).value, 0.01);
  EXPECT_EQ(reference.work(), 103);
  reference.at(1, 206);
  EXPECT_EQ(reference.work(), 106);
}

TEST(Reference, FollowsALongChainOfStages) {
  std::string text = "kernel f(t0: i32) -> (t4000: i32) {";
  for (int i = 1; i <= 4000; ++i) text += fmt::format("t{0} = max(t{1}, t{1} + 1);", i, i - 1);
  const Func func = instantiate(text + "}");
  const std::vector<Tensor> tensors = tensors_for(func, {{5}});
  EXPECT_EQ(Reference(func, views_of(tensors)).at(1, 0).bits, 4005);
}

}  // namespace
}  // namespace tw::test
