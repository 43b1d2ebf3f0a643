#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "front/lang/source.h"
#include "ir/build.h"
#include "ir/print.h"
#include "program/dataflow.h"
#include "program/print.h"
#include "program/verify.h"

namespace tw::program {
namespace {

using testing::HasSubstr;

KernelSource kernel_of(const std::string& type, const std::string& definitions) {
  return KernelSource::parse(fmt::format(
      "kernel k(x: f32[N], h: f16[N], d: f64[N], b: u8[N], n: i32[N], p: bool[N]) -> (y: {}[N]) {{ "
      "{}; }}",
      type, definitions));
}

std::string printed(const std::string& type, const std::string& value) {
  return to_text(kernel_of(type, "y[i] = " + value).program());
}

TEST(Program, SpellingsOfOneFormulaAreOneProgram) {
  for (const auto& [a, b] : std::vector<std::pair<std::string, std::string>>{
           {"relu(x[i])", "max(x[i], f32(0))"},
           {"clamp(x[i], 0, 6)", "min(max(x[i], 0.0), 6.0)"},
           {"x[i] if x[i] > 1 else 0", "x[i] if 1.0 < x[i] else f32(0.0)"},
           {"x[i] if 1 <= i < 5 else 0", "x[i] if i >= 1 and i < 5 else 0"},
           {"f32(h[i]) * 2", "h[i] * 2.0"},
           {"x[i] / N", "x[i] / f32(N)"}}) {
    EXPECT_EQ(printed("f32", a), printed("f32", b));
  }
  EXPECT_NE(printed("u8", "b[i] + i"), printed("u8", "b[i] + u8(i)"));  // Only the second wraps.
  EXPECT_NE(printed("f32", "x[i]"), printed("f32", "f16(x[i])"));
}

TEST(Program, ItsTextParsesToTheSameProgram) {
  for (const auto& [type, definitions] : std::vector<std::pair<std::string, std::string>>{
           {"f32", "y[i] = 0.1 + 0.2 - -x[i] ** -2 + (-1.5) ** x[i] + exp(1) + nan - inf"},
           {"f64", "w[i < N] = 0.1 * i; y[i] = f64(x[i] * w[i]) + d[i] * 0.1 + f64(f32(0.1))"},
           {"f16", "s[i < N] = f32(f16(x[i])); t[i < N] = bf16(d[i]); y[i] = s[i] + t[i]"},
           {"f16", "y[i] = d[i]"},
           {"u8", "y[i] = (i % 3 if p[i] else 7) + u8(200) * 2 + ~b[i]"},
           {"i64", "s[i < N] = sum(k * i for k < 4); y[i] = s[i] - 9223372036854775807 - -i"},
           {"u64", "y[i] = u64(n[i]) ^ 18446744073709551615"},
           {"f32",
            "y[i] = x[i32(n[i] * n[i]) if p[i] else 0] + x[0 if i > 0 else (i if p[i] else n[i])]"},
           {"bool", "y[i] = (i > 0 and x[i - 1] > 0) | p[i] or not (p[i] if i == 2 else bool(0))"},
           {"bool", "y[i] = sum(x[k] for k < N) > max(x[k] for k < i)"},
           {"bool", "y[i] = 0 < sum(x[k] for k < N) <= x[i] < 3"},
           {"f32", "y[i] = f32(sum(x[k] for n[0] <= k < n[i]))"},
           {"i64", "y[i] = argsort(-k for k < N)[i] + argmax(x[k] for 1 <= k < N)"},
           {"i32", "s[i < N] = s[i - 1] + 1 if i > 0 else i32(0); y[i] = s[i]"},
           {"f16", "y[n[i]] max= h[i] for i < N"}}) {
    const KernelSource source = kernel_of(type, definitions);
    const std::string text = to_text(source.program());
    const KernelSource again = KernelSource::parse(text);
    EXPECT_EQ(to_text(again.program()), text);
    EXPECT_EQ(to_string(again.instantiate()), to_string(source.instantiate())) << text;
  }
}

TEST(Program, AnIndexThatWouldHideAnotherIsPrintedUnderAnotherName) {
  Program program = kernel_of("f32", "y[k] = sum(x[j] * x[k] for j < N)").program();
  std::vector<Op> ops = program.ops();
  Define& define = *ops.back().as<Define>();
  const IndexRanges hiding = {{new_var("j"), {}, define.axes[0].end}};
  define = {hiding, value_at(define, indices_of(hiding))};
  EXPECT_THAT(to_text(with_ops(program, ops)),
              HasSubstr("y[j < N] = sum(x[j_1] * x[j] for j_1 < N)"));
}

TEST(Program, DataCanTakeThePlaceOfAnIndex) {
  const KernelSource source =
      kernel_of("f32", "s[i < N] = x[i + 1] * i if i > 2 else 0; y[i] = s[n[i]]");
  std::vector<Op> ops = source.program().ops();
  Expr& value = ops.back().as<Define>()->value;
  value = value_at(*ops.rbegin()[1].as<Define>(), as_element(value)->indices);
  const Program inlined = with_ops(source.program(), ops);
  verify(inlined);
  EXPECT_THAT(to_text(inlined),
              HasSubstr("x[i64(n[i]) + 1] * f32(i64(n[i])) if 2 < i64(n[i]) else 0.0"));
}

TEST(Program, TheVerifierRefusesWhatIsMalformed) {
  const KernelSource source = kernel_of("f32", "s[i < N] = x[i]; y[i] = s[i]");
  const auto fault_of = [&](FunctionRef<void(Op & first, Op & second)> spoil) -> std::string {
    std::vector<Op> ops = source.program().ops();
    spoil(ops.rbegin()[1], ops.back());
    try {
      verify(with_ops(source.program(), ops));
      return "";
    } catch (const InternalError& error) {
      return error.what();
    }
  };
  const auto set = [](Op& op, const Expr& value) { op.as<Define>()->value = value; };
  EXPECT_EQ(fault_of([](Op&, Op&) {}), "");
  EXPECT_THAT(fault_of([](Op& s, Op& y) { std::swap(s, y); }), HasSubstr("before it is defined"));
  EXPECT_THAT(fault_of([&](Op& s, Op& y) { set(y, s.as<Define>()->value); }),
              HasSubstr("out of scope"));
  EXPECT_THAT(fault_of([&](Op&, Op& y) { set(y, number(DType::i32, 1)); }),
              HasSubstr("not of its type"));
  EXPECT_THAT(fault_of([&](Op& s, Op& y) { set(y, element(s.tensor, {checked_index(0, 1, "")})); }),
              HasSubstr("not for programs"));
}

}  // namespace
}  // namespace tw::program
