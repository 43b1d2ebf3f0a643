// What kernels compute, against values worked out from the language's definition.
#include <cmath>

#include "lang/kernels.h"

namespace tw::test {
namespace {

using testing::HasSubstr;

/// `value` for each element `x[i]` of one input.
Numbers each(const std::string& value, const std::string& in, const std::string& out,
             const Numbers& x) {
  return run(fmt::format("kernel f(x: {0}[{1}]) -> (y: {2}[{1}]) {{ y[i] = {3}; }}", in, x.size(),
                         out, value),
             {x});
}

double constant(const std::string& value, const std::string& type = "i64") {
  return each(value, "f32", type, {0})[0];
}

TEST(Meaning, PrecedenceIsPythons) {
  EXPECT_EQ(constant("-2 ** 2"), -4);
  EXPECT_EQ(constant("2.0 ** 3 ** 2", "f32"), 512);
  EXPECT_EQ(constant("2.0 ** -1", "f32"), 0.5);
  EXPECT_EQ(constant("10 - 3 - 2 * 7 // 4 % 2"), 6);
  EXPECT_EQ(constant("1 | 6 ^ 3 & 1 << 1 + 0"), 5);
  EXPECT_EQ(constant("~5 + +1"), -5);
  EXPECT_EQ(constant("1 if 1 > 2 else 2 if not 3 == 3 or 3 > 2 >= 2 != 1 and 1 & 1 == 1 else 3"),
            2);
}

TEST(Meaning, IntegersFloorAndWrap) {
  EXPECT_THAT(each("x[i] // -2", "i32", "i32", {7, -7, 0}), are({-4, 3, 0}));
  EXPECT_THAT(each("7 % x[i] + 7 // x[i]", "i32", "i32", {-2, 0}), are({-5, 0}));
  EXPECT_THAT(each("x[i] * 2 + 1", "i8", "i8", {100, -128}), are({-55, 1}));
  EXPECT_THAT(each("abs(x[i])", "i8", "i8", {-128, -3}), are({-128, 3}));
  EXPECT_THAT(each("-x[i] ** 3", "u8", "u8", {7}), are({169}));
  EXPECT_THAT(each("-64 >> x[i]", "i8", "i8", {1, 8, -1}), are({-32, -1, -1}));
  EXPECT_THAT(each("129 << x[i]", "u8", "u8", {1, 8, 200}), are({2, 0, 0}));
  EXPECT_THAT(each("(x[i] + 0xffffffffffffffff) // 2 ** 62", "u64", "u64", {0, 1}), are({3, 0}));
  EXPECT_EQ(constant("-9223372036854775808 // -1"), -0x1p63);
  EXPECT_THAT(each("(i + 1) * 2 ** 62 * 2 // 2 ** 62", "f32", "i64", {0, 0}), are({-2, 0}));
}

TEST(Meaning, IndexArithmeticAgreesWithData) {
  for (const char* value :
       {"@ >> 1", "@ << 3", "@ & 3", "@ & 5", "@ | 2", "@ ^ -3", "~@", "abs(@)", "@ ** 3", "7 // @",
        "@ % -3", "1 << (@ & 3)", "clamp(@, -1, 2)", "relu(@)"}) {
    const auto with = [&](const std::string& operand, const std::string& around) {
      std::string text = value;
      text.replace(text.find('@'), 1, operand);
      return each(around + "(" + text + ")", "i64", "i16", {-4, -3, -2, -1, 0, 1, 2, 3, 4});
    };
    EXPECT_EQ(with("(i - 4)", ""), with("x[i]", "i16")) << value;
  }
}

TEST(Meaning, CastsRoundSaturateOrWrap) {
  EXPECT_THAT(each("i8(x[i])", "f32", "i8", {-1.9, 300, -kInf, kNan}), are({-1, 127, -128, 0}));
  EXPECT_THAT(each("u64(x[i])", "f64", "u64", {-1, 0x1p63}), are({0, 0x1p63}));
  EXPECT_THAT(each("u8(x[i])", "i32", "u8", {300, -1}), are({44, 255}));
  EXPECT_THAT(each("bool(x[i])", "f32", "bool", {0, 0.1, kNan}), are({0, 1, 1}));
  EXPECT_THAT(each("f16(x[i])", "f32", "f32", {2049, 2051, 1e5}), are({2048, 2052, kInf}));
  EXPECT_THAT(each("x[i] + 1", "bf16", "bf16", {256}), are({256}));
  // By way of f64, this would round twice and land on the even neighbour.
  EXPECT_THAT(each("f32(x[i] + 2 ** 36 + 1)", "i64", "f32", {0x1p60}), are({0x1p60 + 0x1p37}));
  EXPECT_EQ(constant("i64(1e15)"), 1e15);
}

TEST(Meaning, LiteralsAdapt) {
  EXPECT_EQ(each("x[i] * 0.1", "f64", "f64", {1})[0], 0.1);
  EXPECT_EQ(constant("sqrt(2)", "f64"), std::sqrt(2.0));
  EXPECT_EQ(constant("0.1", "f32"), 0.1F);
  EXPECT_THAT(each("1 if x[i] > 0.5 else i - 7", "f32", "i8", {1, 0}), are({1, -6}));
  EXPECT_THAT(each("x[i] + (i - 1) if i > 0 else 9", "u8", "u8", {1, 1}), are({9, 1}));
  EXPECT_THAT(each("sum(1 if x[k] > x[i] else 0 for k < 3)", "f32", "u8", {5, 9, 7}),
              are({2, 0, 1}));
}

TEST(Meaning, FloatFunctions) {
  EXPECT_THAT(each("round(x[i])", "f32", "f32", {0.5, 1.5, -2.5}), are({0, 2, -2}));
  EXPECT_THAT(each("clamp(x[i], 0, 1)", "f32", "f32", {kNan, 2, -1}), are({kNan, 1, 0}));
  EXPECT_THAT(each("min(1, relu(x[i]), 2)", "f32", "f32", {kNan, -3}), are({kNan, 0}));
  EXPECT_THAT(each("gelu(x[i])", "f32", "f32", {-kInf, 0, kInf}), are({0, 0, kInf}));
  EXPECT_THAT(each("sigmoid(x[i])", "f32", "f32", {-kInf, 0, kInf}), are({0, 0.5, 1}));
  EXPECT_THAT(each("1 // x[i]", "f64", "f64", {0.1, -4, 0}), are({9, -1, kInf}));
  EXPECT_THAT(each("1 % x[i]", "f32", "f32", {-4, 0}), are({-3, kNan}));
}

TEST(Meaning, EmptyReductions) {
  EXPECT_EQ(constant("sum(x[k] for k < 0)", "f32"), 0);
  EXPECT_EQ(constant("prod(x[k] for 5 <= k < 2)", "f32"), 1);
  EXPECT_EQ(constant("max(x[k] for k < 0)", "f32"), -kInf);
  EXPECT_EQ(constant("min(u8(x[k]) for k < 0)", "u8"), 255);
  EXPECT_EQ(constant("max(x[k] == 0 for k < 0)", "bool"), 0);
}

TEST(Meaning, PositionsOfExtremes) {
  EXPECT_EQ(each("argmax(x[k] for k < 4)", "f32", "i64", {1, 7, 7, 2})[0], 1);
  EXPECT_EQ(each("argmin(x[k] for k < 4)", "f32", "i64", {1, -kInf, kNan, kNan})[0], 2);
  EXPECT_EQ(each("argmax(x[k] for k < 2)", "f32", "i64", {-kInf, -kInf})[0], 0);
  EXPECT_EQ(each("argmin(x[k] for 1 <= k < 4)", "u8", "i64", {0, 9, 3, 3})[0], 2);
  EXPECT_EQ(each("x[argmax(-abs(k - 2) for k < 3)]", "f32", "f32", {4, 5, 6})[0], 6);

  const Func open = instantiate("kernel f(x: f32[N]) -> (y: i64) { y = argmax(x[k] for k < N); }");
  EXPECT_THAT(run(open, {{1, 3, 2}}, {3}), are({1}));
  EXPECT_THAT(message_of([&] { run(open, {{}}, {0}); }), HasSubstr("the range of 'k' is empty"));
}

TEST(Meaning, WhatIsNotChosenIsNotRead) {
  EXPECT_THAT(each("x[i - 1] if i != 0 else 0", "f32", "f32", {1, 2}), are({0, 1}));
  EXPECT_THAT(each("i == 1 or x[i + 1] > 1", "f32", "bool", {0, 0}), are({0, 1}));
  EXPECT_THAT(each("0 <= x[i] < 2 and x[x[i]] == 1", "i32", "bool", {1, 1, 9}), are({1, 1, 0}));
  EXPECT_THAT(each("0 < i < x[i - 1]", "i32", "bool", {5, 0, 0}), are({0, 1, 0}));
  EXPECT_THAT(each("sum(x[i - 1] * k for k < 3) if i > 0 else 7", "f32", "f32", {1, 2}),
              are({7, 3}));
  EXPECT_THAT(each("max(x[x[i]] for k < 1) if x[i] < 2 else -1", "i32", "i32", {1, 5}),
              are({5, -1}));
  EXPECT_THAT(each("x[9] if 2 < 1 else 0", "f32", "f32", {1}), are({0}));
}

TEST(Meaning, AReductionIsNotEvaluatedForAnEmptyResult) {
  const std::string text =
      "kernel f(x: f32[M, 2]) -> (y: f32[M]) { y[i] = 1 + sum(x[0, k] for k < 2); }";
  EXPECT_THAT(run(instantiate(text, {{"M", 0}}), {{}}), are({}));
  EXPECT_THAT(run(instantiate(text), {{}}, {0}), are({}));
  EXPECT_THAT(run(instantiate(text), {{2, 3}}, {1}), are({6}));
}

TEST(Meaning, SubscriptsAreWidenedAndChecked) {
  const Func gather =
      instantiate("kernel f(x: f32[2], a: u8, b: i16) -> (y: f32) {\n  y = x[a + a + b];\n}");
  EXPECT_THAT(run(gather, {{5, 6}, {200}, {-399}}), are({6}));
  for (const double b : {-401, -398}) {
    EXPECT_EQ(message_of([&] { run(gather, {{5, 6}, {200}, {b}}); }),
              "k.tw:2:15: the index 'a + a + b' is out of range for dimension 0 of 'x', whose "
              "extent is 2\n    y = x[a + a + b];\n                ^");
  }
  EXPECT_THAT(message_of([] { each("x[x[i]]", "u64", "u64", {0x1p63}); }),
              HasSubstr("out of range"));
}

TEST(Meaning, WhatDependsOnOpenSizesIsCheckedByTheCall) {
  const Func read = instantiate("kernel f(x: f32[N]) -> (y: f32) { y = x[1]; }");
  EXPECT_THAT(run(read, {{4, 5}}, {2}), are({5}));
  EXPECT_THAT(message_of([&] { run(read, {{4}}, {1}); }), HasSubstr("whose extent is N"));
  const Func fit = instantiate("kernel f[N]() -> (y: i8) { y = N - 130; }");
  EXPECT_THAT(run(fit, {}, {2}), are({-128}));
  EXPECT_THAT(run(fit, {}, {257}), are({127}));
  EXPECT_THAT(message_of([&] { run(fit, {}, {1}); }), HasSubstr("does not fit in i8"));
  EXPECT_THAT(message_of([&] { run(fit, {}, {258}); }), HasSubstr("does not fit in i8"));
}

}  // namespace
}  // namespace tw::test
