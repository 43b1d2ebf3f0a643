// Each mistake gets a message that names the cause and the remedy.
#include "lang/kernels.h"

namespace tw::test {
namespace {

using testing::HasSubstr;

struct Mistake {
  std::string text;
  std::string message;
};

void expect_messages(const std::vector<Mistake>& mistakes, const std::string& before = "",
                     const std::string& after = "", const SizeValues& sizes = {}) {
  for (const auto& [text, message] : mistakes) {
    const std::string kernel = before + text + after;
    EXPECT_THAT(message_of([&] { instantiate(kernel, sizes); }), HasSubstr(message)) << kernel;
  }
}

void expect_in_body(const std::vector<Mistake>& mistakes) {
  expect_messages(mistakes, "kernel f(x: f32[N], n: i32[N], u: u8[N], bias: f64) -> (y: f32[N]) { ",
                  " }", {{"N", 8}});
}

TEST(Errors, InSignatures) {
  expect_messages({
      {"", "expected 'kernel', but the text ends"},
      {"kernel f(x: f33)", "unknown type 'f33'"},
      {"kernel f(x: f32[]) -> (y: f32) {}", "no brackets"},
      {"kernel f(x: f32) -> () {}", "at least one output"},
      {"kernel f(x: f32, x: f32) -> (y: f32) {}", "'x' is already an input"},
      {"kernel f(x: f32) -> (y: f32) {}", "the output 'y' is never defined"},
      {"kernel f(x: f32[N]) -> (y: f32[M]) {}", "as in 'kernel f[M](...)'"},
      {"kernel f(x: f32[ROWS]) -> (y: f32[ROW]) {}", "did you mean 'ROWS'?"},
      {"kernel f(x: f32[1.5]) -> (y: f32) {}", "an extent is made of"},
      {"kernel f(x: f32[N / 2]) -> (y: f32) {}", "write '//'"},
      {"kernel f(x: f32[2 - 3]) -> (y: f32) { y = 0; }", "'2 - 3' is -1, but cannot be negative"},
      {"kernel f(x: f32[2 ** 41]) -> (y: f32) { y = 0; }", "the limit is 1099511627776"},
      {"kernel f(x: f32[2 ** 64]) -> (y: f32) { y = 0; }", "too large"},
      {"kernel f(x: f32[2 ** 40, 2 ** 40]) -> (y: f32) { y = 0; }", "more than 2^62 bytes"},
      {"kernel f(inout x: f32) -> () {}", "no definition changes 'x'"},
      {"kernel f() -> (inout x: f32) {}", "stands among the inputs"},
      {"kernel f(inout x: f32[N]) -> () { x[i] = x[N - 1 - i]; }",
       "only in its value, at the element that it writes"},
      {"kernel f(inout x: i32[N]) -> () { x[x[i]] = 1 for i < N; }", "only in its value"},
      {"kernel f(inout x: f32) -> () { x = 1; x = 2; }", "already defined"},
      {"kernel f(x: f32[N]) -> (y: f32[N, N]) { y[i, j] = (y[i - 1, j] if i > 0 else 1) + (y[i + "
       "1, j] if i + 1 < N else 1); }",
       "no axis has all the reads of this scan going the same way"},
  });
}

TEST(Errors, InSyntax) {
  expect_in_body({
      {"y[i] = x[i] if i > 0;", "expected 'else'"},
      {"y[i] = (x[i];", "expected ')'"},
      {"y[i] = 1.0f;", "not a number"},
      {"y[i] = 99999999999999999999;", "does not fit in 64 bits"},
      {"y[i] = x[i]; // a copy", "a comment starts with '#'"},
      {"y[i] = tan(x[i]);", "sin(x) / cos(x)"},
      {"y[i] = x[i][0];", "one pair of brackets"},
      {"y[i] = 1 if i > 0 && i < 2 else 0;", "write 'and'"},
      {"y[i] = sum(x[k] for k in N);", "'index < end' or 'start <= index < end'"},
      {"y[i] = sum(x[k] for k <= N);", "'index < end' or 'start <= index < end'"},
      {"y[i] = sum(x[k] for k < N if k > 0);", "takes no filter"},
  });
}

TEST(Errors, NameWhatIsNotSupported) {
  expect_in_body({
      {"y[n[i]] = 1;", "a computed one makes a scatter"},
      {"y[i] += 1;", "a scatter names its indices last"},
      {"y[i] -= 1 for i < N;", "write '+=' and a minus sign"},
      {"y[i + 1] max= 1 for i < N;", "is out of range for dimension 0 of 'y'"},
      {"y[n[i]] = y[n[i]] + 1 for i < N;", "a scatter cannot read its output"},
      {"t[n[i]] += 1 for i < N;", "a scatter goes into an output or an 'inout' tensor"},
      {"y[i] = sum(x[k] for k < x[i]);", "a bound must be an integer"},
      {"y[i] = sum(x[k] for k < i + 2);", "is out of range for dimension 0 of 'x'"},
      {"y[i] = sum(sum(x[l] * k for l < N) for k < n[i]);", "nothing limits how many there are"},
      {"y[i] = x[argsort(x[k] for k < N)];", "needs a place"},
      {"y[i] = x[argsort(x[k] for k < i)[0]];", "must be made of sizes"},
      {"y[i] = y[i] + 1;", "in an order that cannot be run"},
      {"y[i] = y[i + 1] + y[i - 1] if 0 < i < N - 1 else 0;", "in an order that cannot be run"},
  });
}

TEST(Errors, InNames) {
  expect_in_body({
      {"y[i] = f32(bais);", "unknown name 'bais'; did you mean 'bias'?"},
      {"y[i] = sqr(x[i]);", "did you mean 'sqrt'?"},
      {"y[i] = x[k];", "'sum(... for k < N)'"},
      {"y[i] = mean(x[k] for k < N);", "unknown reduction 'mean'"},
      {"y[i] = sum(x[i]);", "'sum' needs a range"},
      {"y[i] = sum(x[i] for i < N);", "'i' is already an index"},
      {"y[x] = 0;", "'x' is already an input"},
      {"y[i] = t; t = 1.0;", "'t' is read before it is defined"},
      {"y[i] = 0; y[i] = 1;", "'y' is already defined"},
      {"x[i] = 0;", "'x' is an input"},
      {"t[i] = 0;", "needs an extent"},
      {"y[i, j] = 0;", "'y' has rank 1, but is defined with 2 indices"},
      {"y[i] = x;", "'x' has rank 1, but is read with 0 subscripts"},
      {"y[i < 7] = 0;", "this extent is 7, but the signature of 'y' says 8"},
      {"y[i] = clamp(x[i], 0);", "takes 3 arguments, not 2"},
  });
}

TEST(Errors, InTypesNameTheCast) {
  expect_in_body({
      {"y[i] = x[i] + n[i];", "'+' mixes f32 and i32; write f32(n[i])"},
      {"y[i] = x[i] * bias;", "write f64(x[i])"},
      {"y[i] = f32(u[i] + n[i]);", "write i32(u[i])"},
      {"y[i] = f32(n[i] * 0.5);", "mixes i32 and a float; write f32(n[i])"},
      {"y[i] = f32(n[i] / 2);", "write '//'"},
      {"y[i] = i / N;", "write '//'"},
      {"y[i] = n[i];", "the output 'y' is f32, but this is i32; write f32(n[i])"},
      {"y[i] = exp(n[i]);", "write f32(n[i])"},
      {"y[i] = 1 if n[i] else 0;", "write bool(n[i])"},
      {"y[i] = x[x[i]];", "write i64(x[i])"},
      {"y[i] = x[i] ^ 2;", "'**' for a power"},
      {"y[i] = f32(sum(u[k] * u[k] for k < N));", "write i32(u[k]) * i32(u[k])"},
      {"y[i] = f32(sum(x[k] > 0 for k < N));", "write i32(x[k] > 0)"},
      {"y[i] = f32(n[i] ** i);", "literal exponent"},
      {"y[i] = f32(n[i] ** -1);", "literal exponent"},
      {"y[i] = f32(u[i] < 256);", "256 does not fit in u8"},
      {"y[i] = f32(u[i] + (i - 1));", "'i - 1' may not fit in u8, as it runs from -1 to 6"},
      {"y[i] = 1e39;", "does not fit in f32"},
      {"y[i] = f32(argmax(x[k] for k < N, l < N));", "runs over one index"},
      {"y[i] = f32(argmax(x[k] for k < N - 8));", "the range of 'k' is empty"},
  });
}

TEST(Errors, InBoundsShowAWitness) {
  expect_in_body({
      {"y[i] = x[i + 1];",
       "the index 'i + 1' is out of range for dimension 0 of 'x' at i = 7: it runs from 1 to 8, "
       "but the extent is 8"},
      {"y[i] = x[-1];", "it is -1, but the extent is 8"},
      {"y[i] = x[i - 2] if i > 0 else 0;", "at i = 1: it runs from -1 to 5"},
      {"y[i] = x[(i * 3) % 10];", "at i = 3"},
      {"y[i] = 1 + sum(x[i + k] for k < 2);", "at i = 7, k = 1"},
  });
  expect_messages({{"kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i + 1]; }",
                    "at i = N - 1: it runs from 1 to N, but the extent is N"}});
}

TEST(Errors, InSizesAndConstants) {
  const KernelSource source =
      KernelSource::parse("kernel f(weight: f32[ROWS]) -> (y: f32[ROWS - 2]) { y[i] = 0; }");
  const auto message = [&](const SizeValues& sizes, const std::set<std::string>& constants) {
    return message_of([&] { source.instantiate(sizes, constants); });
  };
  EXPECT_THAT(message({{"rows", 2}}, {}), HasSubstr("no size named 'rows'; it has ROWS; did you"));
  EXPECT_THAT(message({{"ROWS", -1}}, {}), HasSubstr("must be from 0 to"));
  EXPECT_THAT(message({{"ROWS", 1}}, {}), HasSubstr("'ROWS - 2' is -1"));
  EXPECT_THAT(message({}, {"wieght"}), HasSubstr("did you mean 'weight'?"));
  EXPECT_THAT(message({}, {"weight"}), HasSubstr("needs a value for the size 'ROWS'"));
  EXPECT_EQ(source.instantiate({{"ROWS", 2}}, {"weight"}).params[0].role, ParamRole::constant);
}

}  // namespace
}  // namespace tw::test
