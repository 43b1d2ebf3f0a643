// What a model keeps and stores of its searches, on a clock that the test sets.
#include "tune/model_race.h"

#include <gtest/gtest.h>

#include "codegen/host.h"
#include "scratch_folder.h"
#include "support/lists.h"
#include "tune/kernel_records.h"

namespace tw::testing {
namespace {

constexpr const char* kText = "kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i]; }";

/// No search would choose it, so it can be told from the default.
const Trace kPlainLoops;

bool is_default(const Routines& routines) {
  return routines[0]->general().trace != kPlainLoops.to_json();
}

class ModelRaceTest : public ::testing::Test {
 protected:
  ModelRace start() {
    return {blueprint, database, [this](const std::vector<Routines>& versions, Timed timed) {
              const double tuned = timed == Timed::steps ? kernel_time : call_times.front();
              if (timed == Timed::calls && call_times.size() > 1)
                call_times.erase(call_times.begin());
              return mapped(versions, [&](const Routines& version) {
                return Seconds{is_default(version) ? 10 : tuned};
              });
            }};
  }

  bool keeps_the_default(const ModelRace& chosen) const {
    return is_default(compile_kernels(blueprint, database, chosen.kept()));
  }

  bool a_compile_gets_the_default() const {
    return is_default(compile_kernels(blueprint, database));
  }

  ScratchFolder folder;
  const Database database{folder / "tuning.db", [](const auto& text) { FAIL() << text; }};
  const Blueprint blueprint{
      .plan = {.steps = {PlanStep()}},
      .kernels = {{KernelSource::parse(kText), {{"N", Interval::point(64)}}, {}, host_target(1)}},
      .kernel_of_step = {0}};
  /// Alone, it was twice as fast.
  const std::vector<TunedVariants> found{{TunedVariant{{}, {kPlainLoops, 5, 10}}}};
  const std::vector<TunedVariants> nothing{1};
  double kernel_time = 5;
  std::vector<double> call_times;  ///< With the tuned kernel, in each race. The last one repeats.
};

TEST_F(ModelRaceTest, AWinIsKeptAndStored) {
  call_times = {8};
  ModelRace chosen = start();
  chosen.consider(found, false);
  EXPECT_FALSE(keeps_the_default(chosen));
  EXPECT_FALSE(a_compile_gets_the_default());
  EXPECT_EQ(std::tuple(chosen.default_seconds(), chosen.seconds(), chosen.losses()),
            std::tuple(10, 8, 0));
}

TEST_F(ModelRaceTest, AWinThatCannotBeStoredIsStillKept) {
  const Database unwritable(folder / "", {});
  ModelRace chosen(blueprint, unwritable, [](const std::vector<Routines>& versions, Timed) {
    return mapped(versions, [](const Routines& version) {
      return Seconds{is_default(version) ? 10.0 : 5.0};
    });
  });
  chosen.consider(found, false);
  chosen.consider(nothing, true);
  EXPECT_FALSE(chosen.is_stored());
  EXPECT_FALSE(keeps_the_default(chosen));
}

TEST_F(ModelRaceTest, ALossIsNeitherKeptNorStored) {
  for (const auto& [in_model, whole, in_a_hurry] :
       {std::tuple(5, 12.0, false), std::tuple(5, 12.0, true), std::tuple(11, 8.0, false)}) {
    kernel_time = in_model;
    call_times = {whole};
    ModelRace chosen = start();
    chosen.consider(found, in_a_hurry);
    EXPECT_TRUE(keeps_the_default(chosen));
    EXPECT_FALSE(std::filesystem::exists(database.path()));
    EXPECT_EQ(std::tuple(chosen.default_seconds(), chosen.seconds(), chosen.losses()),
              std::tuple(10, 10, 1));
  }
}

TEST_F(ModelRaceTest, WhatWasStoredGivesWayOnlyAfterTwoLosses) {
  ASSERT_TRUE(store_variants(blueprint.kernels[0], database, found[0]));
  ModelRace chosen = start();
  call_times = {12, 9};
  chosen.consider(nothing, false);
  EXPECT_FALSE(a_compile_gets_the_default());
  EXPECT_EQ(chosen.seconds(), 9);

  // With nothing new, a hurry needs no race.
  call_times = {12};
  chosen.consider(nothing, true);
  EXPECT_FALSE(a_compile_gets_the_default());
  EXPECT_EQ(std::tuple(chosen.default_seconds(), chosen.seconds()), std::tuple(10, 9));

  chosen.consider(nothing, false);
  EXPECT_TRUE(keeps_the_default(chosen));
  EXPECT_TRUE(a_compile_gets_the_default());
  EXPECT_EQ(chosen.seconds(), 10);
}

}  // namespace
}  // namespace tw::testing
