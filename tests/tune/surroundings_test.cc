#include "tune/worker/surroundings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "codegen/host.h"
#include "front/lang/source.h"
#include "lower/lower.h"
#include "plan/lone_code.h"

namespace tw::testing {
namespace {

using ::testing::Each;

TEST(Surroundings, AnEarlierLayerRunsOnCopiesAndTheKernelOnItsOwnTensors) {
  const Func func = KernelSource::parse(
                        "kernel k(x: f32[64], w: f32[64]) -> (y: f32[64]) { y[i] = x[i] * w[i]; }")
                        .instantiate({}, {"w"});
  std::vector<float> x(64, 2);
  std::vector<float> w(64, 3);
  std::vector<float> y(64);
  const std::vector<TensorSlot> slots = {
      {256, ParamRole::input}, {256, ParamRole::constant}, {256, ParamRole::output}};
  const std::vector<TensorView> views =
      views_at(std::array<void*, 3>{x.data(), w.data(), y.data()});
  const Surroundings surroundings(slots, views, 1 << 20, 2);
  const ObjectCode code = emit_object(lower(func, host_target(2)), host_target(2));
  const Plan plan = surroundings.with_earlier_layer(
      plan_of_code(code, host_target(2), roles_of(slots), views, 0));

  // Sharing the weights would bring them into the cache.
  ASSERT_EQ(plan.steps.size(), 2);
  const auto weights_of = [&](const PlanStep& step) {
    return plan.constants.at(step.operands.at(1).place).data();
  };
  EXPECT_NE(weights_of(plan.steps[0]), weights_of(plan.steps[1]));

  std::ranges::fill(x, 5);
  EXPECT_GT(surroundings.time(LoadedPlan(plan), {.inputs = views}), 0);
  EXPECT_THAT(x, Each(5));
  EXPECT_THAT(y, Each(15));
}

}  // namespace
}  // namespace tw::testing
