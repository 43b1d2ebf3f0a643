#include <gtest/gtest.h>

#include <array>

#include "arith/elimination.h"
#include "arith/rules.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "support/random.h"

namespace tw {
namespace {

/// Two variables with small signed ranges, so that every point can be tried.
struct World {
  explicit World(Random& random) {
    for (const char* name : {"x", "y"}) {
      const int64_t lo = random.chance(0.6) ? 0 : random.between(-7, 4);
      sizes.push_back({new_var(name), lo, lo + random.between(0, 9)});
      facts.bind(sizes.back().var, Interval{lo, sizes.back().hi});
    }
  }

  template <class F>
  void each_point(const F& f) const {
    for (int64_t x = sizes[0].lo; x <= sizes[0].hi; ++x) {
      for (int64_t y = sizes[1].lo; y <= sizes[1].hi; ++y) {
        f([&](const Expr& e) { return evaluate_extent(e, sizes, std::array{x, y}); });
      }
    }
  }

  Expr draw(Random& random, int depth) const {
    if (depth == 0)
      return random.chance(0.7) ? Expr(random.pick(sizes).var) : Expr(random.between(-6, 9));
    const Expr a = draw(random, depth - 1);
    const Expr b = draw(random, static_cast<int>(random.below(depth)));
    const int64_t c = random.pick(std::array{2, 3, 4, 6, 8, 12, 1, 0, -2});
    switch (random.below(9)) {
      case 0: return binary(BinaryOp::sub, a, b);
      case 1: return binary(BinaryOp::floor_div, a, random.chance(0.85) ? Expr(c) : b);
      case 2: return binary(BinaryOp::floor_mod, a, random.chance(0.85) ? Expr(c) : b);
      case 3: return binary(random.chance(0.5) ? BinaryOp::min : BinaryOp::max, a, b);
      case 4: return binary(BinaryOp::mul, a, b);
      case 5: return floor_div(a, c) * c + floor_mod(a, c) + b;
      default: return a * c + b;
    }
  }

  std::vector<Size> sizes;
  Facts facts;
};

TEST(Rules, EachFiresAndKeepsItsValue) {
  for (const Rule& rule : rules()) {
    int fired = 0;
    for (uint64_t seed = 0; seed < 3000; ++seed) {
      Random random(seed);
      World world(random);
      const Expr a = simplify(world.draw(random, 1 + static_cast<int>(seed % 2)), world.facts);
      const Expr b = random.chance(0.8) ? Expr(random.between(-2, 12))
                                        : simplify(world.draw(random, 1), world.facts);
      const auto result = rule.apply(Linear(a), Linear(b), world.facts);
      if (!result) continue;
      ++fired;
      const Expr before = binary(rule.op, a, b);
      const Expr after = result->to_expr();
      world.each_point([&](const auto& value) {
        ASSERT_EQ(value(after), value(before))
            << rule.statement << ", seed " << seed << ": " << to_string(before);
      });
    }
    EXPECT_GE(fired, 5) << rule.statement;
  }
}

TEST(Simplify, KeepsValuesWithinTheirBounds) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Random random(seed);
    World world(random);
    const Expr e = world.draw(random, 4);
    const Expr simple = simplify(e, world.facts);
    const Interval range = world.facts.bounds(e);
    world.each_point([&](const auto& value) {
      ASSERT_EQ(value(simple), value(e))
          << "seed " << seed << ": " << to_string(e) << " to " << to_string(simple);
      ASSERT_TRUE(range.lo <= value(e) && value(e) <= range.hi) << "seed " << seed;
    });
  }
}

TEST(Facts, ProveOnlyWhatHoldsUnderTheirAssumptions) {
  int proved = 0;
  for (uint64_t seed = 0; seed < 4000; ++seed) {
    Random random(seed);
    World world(random);
    const Expr assumed = world.draw(random, 2);
    const Expr goal = random.chance(0.5) ? world.draw(random, 2) : assumed + world.draw(random, 1);
    world.facts.assume(le(0, assumed));
    if (!world.facts.proves(le(0, goal))) continue;
    ++proved;
    world.each_point([&](const auto& value) {
      ASSERT_TRUE(value(assumed) < 0 || value(goal) >= 0) << "seed " << seed;
    });
  }
  EXPECT_GT(proved, 1000);
}

TEST(Facts, RelateLoopsToOpenSizes) {
  const Var n = new_var("N");
  const Var outer = new_var("o");
  const Var inner = new_var("i");
  Facts facts;
  facts.bind(n, Interval{0, kMaxExtent});
  {
    const Facts::Scope scope(facts);
    facts.bind(outer, floor_div(n, 4));
    facts.bind(inner, Expr(4));
    EXPECT_TRUE(facts.proves(lt(outer * 4 + inner, n)));
    EXPECT_FALSE(facts.proves(lt(outer * 4 + inner + 1, n)));
    EXPECT_EQ(to_string(simplify(floor_div(outer * 4 + inner, 8) + floor_mod(outer * 4 + inner, 4),
                                 facts)),
              "i + o // 2");
  }
  EXPECT_FALSE(facts.proves(lt(0, n)));
}

TEST(Simplify, LeavesDataAlone) {
  const Var x = new_var("x", DType::i32);
  const Expr two = int_imm(DType::i32, 2);
  const Expr wraps = floor_div(x * two, two);
  EXPECT_TRUE(simplify(wraps).same_as(wraps));
}

TEST(Interval, OverflowGivesNoBound) {
  const Interval huge = {int64_t{1} << 62, int64_t{1} << 62};
  EXPECT_EQ((huge * huge).hi, Interval::kHighest);
  EXPECT_FALSE((huge + huge).is_bounded());
  EXPECT_EQ(Interval() * Interval::point(0), Interval::point(0));
  EXPECT_THROW(Linear(huge.lo) * 4, Error);
}

TEST(Facts, ASpentBudgetLeavesOnlyIntervalsUntilItEnds) {
  const Var i = new_var("i");
  const Var n = new_var("n");
  Facts facts;
  facts.bind(n, Interval{0, 1000});
  facts.bind(i, n);
  {
    const ProofBudget budget;
    int64_t proofs = 0;
    while (facts.proves(lt(i, n))) ++proofs;
    EXPECT_GT(proofs, 10000);
    EXPECT_TRUE(facts.proves(lt(i, 1000)));
  }
  EXPECT_TRUE(facts.proves(lt(i, n)));
}

}  // namespace
}  // namespace tw
