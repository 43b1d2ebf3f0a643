#include <gtest/gtest.h>

#include <cstdlib>

#include "differential/trial.h"
#include "ir/verify.h"
#include "schedule/catalog.h"

namespace tw::differential {
namespace {

Tally run_seeds(uint64_t first, uint64_t count) {
  Tally tally;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    if (const Fault fault = run_seed(seed, tally)) {
      ADD_FAILURE() << *fault << "\nTo shrink it: ./dev fuzz --seed " << seed << " --count 1\n"
                    << draw_trial(seed).describe();
    }
  }
  return tally;
}

TEST(Differential, RandomSchedulesKeepTheMeaningOfRandomKernels) {
  setenv("TILEWRIGHT_VERIFY", "1", 1);
  ASSERT_TRUE(verification_enabled());
  const Tally tally = run_seeds(0, 300);
  const Tally on_gpus = run_seeds(kFirstGpuSeed, 100);
  EXPECT_LT(on_gpus.too_large, on_gpus.programs / 3);
  // A refused step tests nothing, and neither does an element that has no bound.
  for (size_t i = 0; i < primitives().size(); ++i) {
    // A strict schedule always refuses these.
    if (primitives()[i].name == "winograd" || primitives()[i].name.ends_with("_softmax")) continue;
    if (primitives()[i].name == "cache_steps") continue;  // It needs a scan: see the next test.
    EXPECT_GT(tally.accepted[i] + on_gpus.accepted[i], 0) << primitives()[i].name;
  }
  EXPECT_GT(tally.searched, 0);
  EXPECT_LT(tally.too_large, tally.programs / 20);
  EXPECT_LT(tally.undecided, tally.elements / 100);
}

TEST(Differential, RandomSchedulesKeepTheMeaningOfUpdatesScattersAndScans) {
  setenv("TILEWRIGHT_VERIFY", "1", 1);
  const Tally tally = run_seeds(kUpdateSeeds, 100);
  const Tally on_gpus = run_seeds(kFirstGpuSeed + kUpdateSeeds, 40);
  EXPECT_GT(tally.accepted[find_primitive("cache_steps") - primitives().data()], 0);
  EXPECT_GT(tally.searched, 0);
  EXPECT_LT(tally.too_large, tally.programs / 20);
  EXPECT_LT(on_gpus.too_large, on_gpus.programs / 2);
  EXPECT_LT(tally.undecided, tally.elements / 20);
}

TEST(Differential, RandomSchedulesKeepTheRulesOfArithmetic) {
  setenv("TILEWRIGHT_VERIFY", "1", 1);
  const Tally tally = run_seeds(kHazardSeeds, 100);
  const Tally on_gpus = run_seeds(kFirstGpuSeed + kHazardSeeds, 30);
  EXPECT_GT(tally.searched, 0);
  EXPECT_GT(tally.accepted[find_primitive("winograd") - primitives().data()], 0);
  EXPECT_GT(tally.accepted[find_primitive("online_softmax") - primitives().data()], 0);
  EXPECT_GT(tally.accepted[find_primitive("running_softmax") - primitives().data()], 0);
  EXPECT_LT(tally.too_large, tally.programs / 20);
  EXPECT_LT(on_gpus.too_large, on_gpus.programs / 2);
  EXPECT_LT(tally.undecided, tally.elements / 20);
}

TEST(Differential, AWrongResultIsCaught) {
  Program program{
      .sizes = {{"N", 40}},
      .tensors = {
          {"x", DType::f32, {"N"}},
          {"y", DType::f32, {}, TensorText::Role::output, "y = sum(abs(x[k]) + 1 for k < N);"}}};
  const Func plain = program.instantiate();
  program.tensors[1].definition = "y = sum(abs(x[k]) + 1 for k < N - 1);";
  Tally tally;
  EXPECT_THROW(examine(program, plain, plain_schedule(program), tally), InternalError);
  EXPECT_EQ(tally.phase, Phase::interpreting);
}

TEST(Differential, AStridedLoadWhoseUpperLanesAreOffStaysMasked) {
  const Program program{.sizes = {{"N", 6}},
                        .tensors = {{"x", DType::f32, {"N - 2"}},
                                    {"w", DType::f32, {"N", "2"}},
                                    {"y",
                                     DType::f32,
                                     {"N", "2"},
                                     TensorText::Role::output,
                                     "y[i, j] = (x[i - 2] if i >= 2 else 0) + w[i, j];"}}};
  using List = TraceValue::List;
  Schedule s = plain_schedule(program);
  const Func plain = s.func();
  const List loops = std::get<List>(s.apply("loops", {s.apply("block", {std::string("y")})}));
  const List rows = std::get<List>(s.apply("split", {loops[0], List{TraceValue(), 5}}));
  const List lanes = std::get<List>(s.apply("split", {rows[1], List{TraceValue(), 16}}));
  s.apply("reorder", List(1, List{loops[1], rows[0], lanes[0], lanes[1]}));
  s.apply("vectorize", {lanes[1]});
  Tally tally;
  EXPECT_NO_THROW(examine(program, plain, s, tally));
  EXPECT_EQ(tally.phase, Phase::running);
}

}  // namespace
}  // namespace tw::differential
