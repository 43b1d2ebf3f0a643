#include "analysis/contraction.h"

#include <gtest/gtest.h>

#include "ir/build.h"

namespace tw {
namespace {

TEST(Reuse, TellsAMatrixProductFromAMatrixTimesAVectorAndADotProduct) {
  const Var i = new_var("i");
  const Var j = new_var("j");
  const Var k = new_var("k");
  const Buffer a("a", DType::f32, {8, 8});
  const Buffer b("b", DType::f32, {8, 8});
  const auto reuse = [&](const Expr& term) { return reuse_in(term, {{i, j}}, {{k}}); };
  EXPECT_EQ(reuse(load(a, {i, k}) * load(b, {k, j})), Reuse::mutual);
  EXPECT_EQ(reuse(load(a, {i + k, 0}) - load(b, {j, k})), Reuse::mutual);
  EXPECT_EQ(reuse(load(a, {i, k}) * load(b, {k, 0})), Reuse::single);
  EXPECT_EQ(reuse(load(a, {i, k}) * load(b, {k, i})), Reuse::none);
  // A scale of each result is no operand of the sum.
  EXPECT_EQ(reuse(load(a, {i, k}) * load(b, {j, 0})), Reuse::none);
}

}  // namespace
}  // namespace tw
