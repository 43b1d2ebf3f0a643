#include "arith/size_conditions.h"

#include <gtest/gtest.h>

#include <array>

#include "arith/interval.h"
#include "arith/polynomial.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "support/random.h"

namespace tw {
namespace {

Expr draw(Random& random, const std::vector<Size>& sizes, int depth) {
  if (depth == 0)
    return random.chance(0.8) ? Expr(random.pick(sizes).var) : Expr(random.between(-9, 60));
  const Expr a = draw(random, sizes, depth - 1);
  const Expr b = draw(random, sizes, static_cast<int>(random.below(depth)));
  const int64_t c = random.pick(std::array{2, 3, 7, 8, -2});
  switch (random.below(7)) {
    case 0: return a - b;
    case 1: return floor_div(a, random.chance(0.8) ? Expr(c) : b);
    case 2: return floor_mod(a, random.chance(0.8) ? Expr(c) : b);
    case 3: return random.chance(0.5) ? min(a, b) : max(a, b);
    case 4: return a * b;
    default: return a * c + b;
  }
}

// Each expression is compared with its own least value, so that one point decides.
TEST(SizeConditions, AreProvedUpToTheLeastValueAndNeverPastIt) {
  constexpr int kRounds = 300;
  int proved = 0;
  for (int seed = 0; seed < kRounds; ++seed) {
    Random random(seed);
    const std::vector<Size> sizes = {{new_var("n"), random.between(0, 5), random.between(60, 200)},
                                     {new_var("m"), random.between(0, 5), random.between(30, 40)}};
    const Expr e = draw(random, sizes, 3);
    int64_t least = Interval::kHighest;
    int64_t most = Interval::kLowest;
    for (int64_t n = sizes[0].lo; n <= sizes[0].hi; ++n) {
      for (int64_t m = sizes[1].lo; m <= sizes[1].hi; ++m) {
        const int64_t value = evaluate_extent(e, sizes, std::array{n, m});
        least = std::min(least, value);
        most = std::max(most, value);
      }
    }
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << to_string(e));
    const std::optional<bool> above = holds_throughout(e - least, sizes);
    EXPECT_NE(above, false);
    proved += above == true ? 1 : 0;
    EXPECT_EQ(holds_throughout(e - least - 1, sizes),
              least == most && above ? std::optional(false) : std::nullopt);
  }
  EXPECT_GT(proved, kRounds * 9 / 10);
}

TEST(SizeConditions, SeeThroughProductsAndRemaindersOverLongRanges) {
  const std::vector<Size> sizes = {{new_var("n"), 1, 1 << 24}, {new_var("b"), 1, 1 << 12}};
  const Expr n = sizes[0].var;
  const Expr b = sizes[1].var;
  const auto truth = [&](const Expr& condition) {
    return holds_throughout(margin_of(condition), sizes);
  };
  EXPECT_EQ(truth(lt(0, n * n * 2 - n)), true);
  EXPECT_EQ(truth(eq(floor_mod(b * (n + floor_mod(0 - n, 7)), 7), 0)), true);
  EXPECT_EQ(truth(eq(floor_mod(n * (n + 1), 2), 1)), false);
  EXPECT_EQ(truth(binary(BinaryOp::ne, n, 1234567)), std::nullopt);
}

TEST(Polynomials, AreSolvedForAVariable) {
  const Var x = new_var("x");
  const Var y = new_var("y");
  const std::optional<Line> line = as_line_in(Linear((y + 1) * x - (y + 1) * 64), x);
  ASSERT_TRUE(line);
  EXPECT_EQ(exact_quotient(line->rest * -1, line->slope), Linear(64));
  EXPECT_FALSE(as_line_in(Linear(x * x + y), x));
  EXPECT_FALSE(as_line_in(Linear(x + floor_div(x, 2)), x));
  EXPECT_FALSE(exact_quotient(Linear(x * 3), Linear(2)));
}

}  // namespace
}  // namespace tw
