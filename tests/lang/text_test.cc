// The surface of the language: encodings, layout, canonical text, limits and damaged input.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lang/kernels.h"
#include "program/limits.h"
#include "support/random.h"
#include "support/source_text.h"

namespace tw::test {
namespace {

using testing::HasSubstr;

std::string canonical(const std::string& text) {
  return KernelSource::parse(text).canonical_text();
}

std::string error_of(const std::string& text) {
  return message_of([&] { instantiate(text); });
}

std::string repeated(const std::string& part, size_t count) {
  return joined(std::vector(count, part), "");
}

std::string with_value(const std::string& value) {
  return "kernel f(x: f32, b: bool) -> (y: f32) { y = " + value + "; }";
}

std::vector<std::string> workloads() {
  std::vector<std::string> texts;
  for (const auto& entry : std::filesystem::directory_iterator(TW_SOURCE_DIR "/workloads")) {
    if (entry.path().extension() != ".tw") continue;
    std::stringstream text;
    text << std::ifstream(entry.path()).rdbuf();
    texts.push_back(text.str());
  }
  std::ranges::sort(texts);
  return texts;
}

TEST(Text, LayoutAndEncodingDoNotMatter) {
  const std::string clean = canonical("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] * 0.5; }");
  EXPECT_EQ(clean, canonical("\xef\xbb\xbfkernel f(x:f32[N],)\r\n->(y:f32[N]){ # größe 大小\r\n"
                             "\ty[i]\t=((x[i]))*5e-1;\r\n}\r\n# no newline"));
  EXPECT_EQ(clean,
            canonical("# old Mac\rkernel f(x: f32[N]) -> (y: f32[N]) {\ry[i] = x[i] * .5;}"));
}

TEST(Text, CanonicalFormIsFixed) {
  EXPECT_EQ(canonical("kernel f[P=0x1,Q](x:f32[N+P],s:f32)->(y:f32[N]){t=sum(x[k] for 1<=k<N);"
                      "y[i]=(-t)**2-(s-1.)*(-(x[i]**-2))if not(0<i<=Q)else max(inf,1_000,1e30);}"),
            "# tilewright kernel, format 1\n"
            "kernel f[P = 1, Q](x: f32[N + P], s: f32) -> (y: f32[N]) {\n"
            "  t = sum(x[k] for 1 <= k < N);\n"
            "  y[i] = (-t) ** 2 - (s - 1.0) * -x[i] ** -2 if not 0 < i <= Q else "
            "max(inf, 1000, 1e+30);\n}\n");
}

TEST(Text, WorkloadsSurviveTheCanonicalFormAndNeedNoChecks) {
  ASSERT_GE(workloads().size(), 16);
  for (const std::string& text : workloads()) {
    SCOPED_TRACE(text);
    const KernelSource source = KernelSource::parse(text);
    EXPECT_EQ(canonical(source.canonical_text()), source.canonical_text());
    SizeValues sizes;
    for (const Size& size : source.signature().sizes) sizes[size.var->name] = 3;
    for (const SizeValues& given : {sizes, SizeValues{}}) {
      const Func func = instantiate(text, given);
      EXPECT_FALSE(has_node<CheckedIndex>(func.body));
      EXPECT_TRUE(equal(func, instantiate(source.canonical_text(), given)));
    }
  }
}

TEST(Text, AnErrorShowsItsLineAndACaret) {
  EXPECT_EQ(error_of("# é\r\nkernel f(x: f32) -> (y: f32) {\r\n\ty = x + $;\r\n}"),
            "k.tw:3:10: unexpected '$'\n   y = x + $;\n           ^");
  EXPECT_EQ(error_of("kernel f(x: f32) -> (y: f32) {\n  y = x\n}"),
            "k.tw:2:8: expected ';' to end the definition\n    y = x\n         ^");
  EXPECT_LT(error_of(repeated(" ", 5000) + "?" + repeated(" x", 5000)).size(), 500);
}

TEST(Text, RefusesOtherEncodings) {
  using namespace std::string_literals;
  EXPECT_THAT(error_of("\xff\xfe"
                       "k\0e\0"s),
              HasSubstr("save the kernel as UTF-8"));
  EXPECT_THAT(error_of("\0k\0e"s), HasSubstr("UTF-16"));
  EXPECT_THAT(error_of(with_value("x − 1")), HasSubstr("unexpected '−'; only comments"));
  EXPECT_THAT(error_of(with_value("\xe9")), HasSubstr("unexpected byte 0xe9"));
}

TEST(Text, PicksOneOfSeveralKernels) {
  const std::string text =
      "kernel one() -> (y: i32) { y = 1; } kernel two() -> (y: i32) { y = 2; }";
  EXPECT_THAT(run(KernelSource::parse(text, "k.tw", "two").instantiate()), are({2}));
  EXPECT_THAT(error_of(text), HasSubstr("name the one to use: one, two"));
  EXPECT_THAT(message_of([&] { KernelSource::parse(text, "k.tw", "tow"); }),
              HasSubstr("did you mean 'two'?"));
  EXPECT_THAT(error_of(text + text), HasSubstr("already a kernel named 'one'"));
}

TEST(Limits, RefuseWhatIsTooDeep) {
  constexpr size_t kMany = 50000;
  for (const std::string& value :
       {repeated("-", kMany) + "x", "x" + repeated(" + x", kMany), "x" + repeated(" ** x", kMany),
        repeated("x if b else ", kMany) + "x", "f32(" + repeated("not ", kMany) + "b)",
        "f32(x" + repeated(" < x", kMany) + ")", "max(x" + repeated(", x", kMany) + ")"}) {
    EXPECT_THAT(error_of(with_value(value)), HasSubstr("more than 256 operations deep"));
  }
  for (const char* opening : {"(", "exp(", "x["}) {
    EXPECT_THAT(error_of(with_value(repeated(opening, kMany))), HasSubstr("nested too deeply"));
  }
  EXPECT_THAT(run(with_value("x" + repeated(" + x", kMaxDepth - 1)), {{1}, {0}}), are({256}));
}

TEST(Limits, RefuseWhatIsTooLarge) {
  EXPECT_THAT(error_of(repeated(" ", kMaxTextBytes + 1)), HasSubstr("the limit is 1048576"));
  EXPECT_THAT(error_of(with_value(repeated("n", 200))), HasSubstr("the limit is 128"));
  EXPECT_THAT(error_of("kernel f(x: f32[" + repeated("1, ", 13) + "])"),
              HasSubstr("too many dimensions"));
  // Each level holds the one before twice.
  EXPECT_THAT(error_of(with_value(repeated("f32(0 < ", 30) + "x" + repeated(" < 1)", 30))),
              HasSubstr("more than 10000 operations"));
  std::string nested = "x";
  for (int i = 0; i < 17; ++i) nested = fmt::format("sum({} for k{} < 1)", nested, i);
  EXPECT_THAT(error_of(with_value(nested)), HasSubstr("too many indices"));
}

TEST(Limits, ProductsOfSumsAreNotMultipliedOut) {
  const std::string product = "1" + repeated(" * (a + b + c + d + e)", 24);
  EXPECT_THAT(run("kernel f() -> (y: i64) { y = min(" + product +
                  " for a < 2, b < 2, c < 2, d < 2, e < 2); }"),
              are({0}));
}

TEST(Text, DamagedKernelsAreAcceptedOrRefusedCleanly) {
  const std::vector<std::string> texts = workloads();
  const std::vector<std::string> scraps = {"(",     ")",  "[",           "]",    " if ", " else ",
                                           " for ", "<",  "-",           "0",    "i",    ",",
                                           "**",    "//", "99999999999", "\xff", ";"};
  int accepted = 0;
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    Random random(seed);
    std::string text = random.pick(texts);
    const std::string scrap = random.chance(0.5)
                                  ? random.pick(scraps)
                                  : text.substr(random.below(text.size()), random.below(12));
    text.replace(random.below(text.size()), random.below(4), scrap);
    try {
      const Func func = instantiate(text);
      EXPECT_TRUE(equal(func, instantiate(canonical(text))) || has_node<CheckedIndex>(func.body))
          << "seed " << seed;
      ++accepted;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::StartsWith("k.tw:")) << "seed " << seed;
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace tw::test
