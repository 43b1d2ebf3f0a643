#include <gtest/gtest.h>

#include "differential/trial.h"
#include "ir/build.h"
#include "ir/rewrite.h"

namespace tw::differential {
namespace {

using Role = TensorText::Role;

TEST(Differential, ACallFailsExactlyWhenAResultUsesAWrongIndex) {
  for (const auto& [first, count] :
       {std::pair(kCheckSeeds, 80), std::pair(kFirstGpuSeed + kCheckSeeds, 30)}) {
    Tally tally;
    for (uint64_t seed = first; seed < first + count; ++seed) {
      if (const Fault fault = run_seed(seed, tally))
        ADD_FAILURE() << *fault << "\nseed " << seed << "\n" << draw_trial(seed).describe();
    }
    EXPECT_GT(tally.failed_calls, count / 2);
    EXPECT_GT(tally.sound_calls, count / 2);
  }
}

Program padded_table(Role gathered) {
  return {.sizes = {{"A", 6}, {"B", 9}},
          .tensors = {{"n", DType::i32, {"A"}},
                      {"m", DType::i64, {"A", "B"}},
                      {"x", DType::f32, {"A", "B"}},
                      {"s", DType::f32, {"A", "B"}, gathered, "s[i < A, j < B] = x[i, m[i, j]];"},
                      {"y",
                       DType::f32,
                       {"A", "B"},
                       Role::output,
                       "y[i, j] = s[i, j] if 0 <= m[i, j] < B else 0;"}},
          .has_wrong_indices = true};
}

void examine_as(const Program& meant, const Func& func) {
  Tally tally;
  examine(meant, func, {func, plain_schedule(meant).target()}, tally);
}

TEST(Differential, ACheckOfAnUnusedElementIsCaught) {
  const Program program = padded_table(Role::intermediate);
  EXPECT_NO_THROW(examine_as(program, program.instantiate()));
  // As an output, all of `s` is checked.
  EXPECT_THROW(examine_as(program, padded_table(Role::output).instantiate()), InternalError);
}

TEST(Differential, ALostCheckIsCaught) {
  Program program = padded_table(Role::intermediate);
  program.tensors.back().definition = "y[i, j] = s[i, j] if j > 0 else 0;";
  Func func = program.instantiate();
  EXPECT_NO_THROW(examine_as(program, func));
  func.body = rewrite<CheckedIndex>(std::move(func.body), [](const Ref<CheckedIndex>& check) {
    return is_const(check->extent, 1) ? Expr(0) : Expr(check);
  });
  EXPECT_THROW(examine_as(program, func), InternalError);
}

}  // namespace
}  // namespace tw::differential
