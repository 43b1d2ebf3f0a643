// Arithmetic on indices is bounded, simplified and proved things about; the same arithmetic on
// data is only computed. So each checks the other.
#include "support/random.h"

#include <optional>

#include "lang/kernels.h"

namespace tw::test {
namespace {

using Words = std::vector<std::string>;

constexpr int kRows = 5;
constexpr int kColumns = 4;

/// In the text, "{0}" and "{1}" stand for the two indices and "{2}" for a size.
std::string arithmetic(Random& random, int depth);

std::string condition(Random& random, int depth) {
  std::string text = arithmetic(random, depth);
  text += random.pick(Words{" < ", " <= ", " > ", " >= ", " == ", " != "});
  text += arithmetic(random, depth);
  if (!random.chance(0.3)) return text;
  text += random.pick(Words{" and ", " or ", " and not "});
  return text + condition(random, 0);
}

std::string arithmetic(Random& random, int depth) {
  if (depth == 0 || random.chance(0.15)) {
    if (random.chance(0.03)) return random.pick(Words{"(2 ** 62)", "(2 ** 31)", "63", "(1 << 63)"});
    return random.pick(Words{"{0}", "{0}", "{0}", "{1}", "{1}", "{2}", "0", "1", "2", "3", "(-2)"});
  }
  const std::string form = random.pick(
      Words{"(A + B)", "(A + B)", "(A - B)", "(A - B)",   "(A * B)",   "(A // B)",       "(A % B)",
            "(A & B)", "(A | B)", "(A ^ B)", "(A << B)",  "(A >> B)",  "(A ** 2)",       "(A ** 3)",
            "(-A)",    "(~A)",    "abs(A)",  "min(A, B)", "max(A, B)", "(A if C else B)"});
  std::string text;
  for (const char c : form) {
    if (c == 'C') {
      text += condition(random, depth - 1);
    } else {
      text += c == 'A' || c == 'B' ? arithmetic(random, depth - 1) : std::string(1, c);
    }
  }
  return text;
}

/// The result, or nothing if the kernel is refused or its call fails.
std::optional<Numbers> outcome(const std::string& value, const std::string& type, bool on_data,
                               bool open) {
  const std::string body = on_data ? fmt::format(fmt::runtime(value), "x[i]", "x[j]", "x[N]")
                                   : fmt::format(fmt::runtime(value), "i", "j", "N");
  const std::string text = fmt::format(
      "kernel f[N](x: i64[N + 1]) -> (y: {}[N, {}]) {{ y[i, j] = {}; }}", type, kColumns, body);
  try {
    if (open) return run(instantiate(text), {{0, 1, 2, 3, 4, 5}}, {kRows});
    return run(instantiate(text, {{"N", kRows}}), {{0, 1, 2, 3, 4, 5}});
  } catch (const Error&) {
    return std::nullopt;
  }
}

TEST(RandomArithmetic, HasTheValueThatDataWould) {
  int narrowed = 0;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    const std::string value = arithmetic(random, 3);
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, value));
    const bool open = seed % 3 == 0;
    const std::optional<Numbers> expected = outcome(value, "i64", true, false);
    ASSERT_TRUE(expected.has_value());
    EXPECT_EQ(outcome(value, "i64", false, open), expected);
    // What is let into a narrower type fits it.
    if (const auto narrow = outcome(value, seed % 2 == 0 ? "u8" : "i8", false, open)) {
      EXPECT_EQ(narrow, expected);
      ++narrowed;
    }
  }
  EXPECT_GT(narrowed, 300);
}

TEST(RandomArithmetic, AReadFailsExactlyIfItIsOutOfRange) {
  int in_range = 0;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    std::string value = "x[" + arithmetic(random, 2) + "]";
    if (random.chance(0.5)) value = "sum(" + value + " * k for k < 3)";
    value += " if " + condition(random, 1) + " else -1";
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, value));
    const std::optional<Numbers> expected = outcome(value, "i64", true, false);
    const std::optional<Numbers> actual = outcome(value, "i64", false, seed % 3 == 0);
    EXPECT_EQ(actual, expected);
    if (expected) ++in_range;
  }
  EXPECT_GT(in_range, 300);
}

}  // namespace
}  // namespace tw::test
