// Which graph decisions a search keeps, on a clock that the test sets.
#include "tune/graph_search.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "codegen/host.h"
#include "support/lists.h"

namespace tw::testing {
namespace {

using program::GraphChoice;
using program::GraphPins;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// Four layers, a to d, of which any two neighbours may be joined.
class GraphSearchTest : public ::testing::Test {
 protected:
  static Blueprint layers(const GraphPins& pins) {
    const auto source = KernelSource::parse("kernel k(x: f32[4]) -> (y: f32[4]) { y[i] = x[i]; }");
    Blueprint blueprint = {.kernels = {{source, {}, {}, host_target(1)}}, .pins = pins};
    std::string before;
    for (const std::string layer : {"a", "b", "c", "d"}) {
      const std::string label = before + layer;
      const int64_t value = pins.contains(label) ? pins.at(label) : 0;
      if (!before.empty())
        blueprint.decisions.push_back({GraphChoice::join, label, {0, 1}, value, {before, layer}});
      if (value == 0) {
        blueprint.plan.steps.emplace_back();
        blueprint.kernel_of_step.push_back(0);
        blueprint.ops_of_step.emplace_back();
      }
      blueprint.plan.steps.back().label += layer;
      blueprint.ops_of_step.back().insert(layer);
      before = layer;
    }
    return blueprint;
  }

  std::vector<std::string> search(const GraphPins& stored = {}, int trials = 100) {
    const auto time = [&](const std::vector<Plan>& plans, Timed timed) {
      return mapped(plans, [&](const Plan& plan) {
        const Seconds steps = mapped(plan.steps, [&](const PlanStep& step) {
          return seconds.contains(step.label) ? seconds[step.label] : 100.0;
        });
        const double between = plan.steps.size() < 4 ? unseen_seconds : 0;
        return timed == Timed::steps
                   ? steps
                   : Seconds{std::accumulate(steps.begin(), steps.end(), between)};
      });
    };
    const auto replan = [&](const GraphPins& pins) {
      plans.push_back(pins);
      if (pins.contains(unplannable)) fail("too large");
      return layers(pins);
    };
    const Blueprint start = layers(stored);
    found = search_graph({start, compile_kernels(start, Database::none())}, Database::none(),
                         {replan, time, trials, [&] { return plans.size() >= most_plans; }});
    return mapped(found.best.blueprint.plan.steps, [](const PlanStep& step) { return step.label; });
  }

  /// By a step's layers. Any other takes far longer.
  std::map<std::string, double> seconds = {{"a", 12}, {"b", 10}, {"c", 10}, {"d", 11}};
  double unseen_seconds = 0;  ///< What any join costs outside the steps.
  std::string unplannable;
  size_t most_plans = 100;
  std::vector<GraphPins> plans;
  FoundGraph found;
};

TEST_F(GraphSearchTest, OneRoundJudgesEachOfItsChangesByItsOwnSteps) {
  seconds["ab"] = 11;
  EXPECT_THAT(search(), ElementsAre("ab", "c", "d"));
  EXPECT_EQ(plans.at(0), (GraphPins{{"ab", 1}, {"cd", 1}}));
  EXPECT_EQ(found.best.blueprint.pins, (GraphPins{{"ab", 1}, {"bc", 0}, {"cd", 0}}));
  EXPECT_EQ(found.trials, 3);
  EXPECT_DOUBLE_EQ(found.gain, 43.0 / 32);
}

TEST_F(GraphSearchTest, ALaterRoundBuildsOnAnEarlierWin) {
  seconds.insert({{"ab", 20}, {"abc", 25}});
  EXPECT_THAT(search(), ElementsAre("abc", "d"));
}

TEST_F(GraphSearchTest, AGainWithinTheNoiseIsNone) {
  seconds["ab"] = 21.9;
  EXPECT_THAT(search(), ElementsAre("a", "b", "c", "d"));
}

TEST_F(GraphSearchTest, TheWholeModelHasTheLastWord) {
  seconds["ab"] = 11;
  unseen_seconds = 12;
  EXPECT_THAT(search(), ElementsAre("a", "b", "c", "d"));
  EXPECT_EQ(found.best.blueprint.pins.at("ab"), 0);
}

TEST_F(GraphSearchTest, WhatIsSettledIsNotTriedAgain) {
  seconds["ab"] = 11;
  EXPECT_THAT(search({{"ab", 0}, {"bc", 0}, {"cd", 0}}), ElementsAre("a", "b", "c", "d"));
  EXPECT_THAT(plans, IsEmpty());
}

TEST_F(GraphSearchTest, AShortBudgetTakesTheSlowestAndLeavesTheRestOpen) {
  search({}, 1);
  EXPECT_EQ(found.best.blueprint.pins, (GraphPins{{"ab", 0}}));
}

TEST_F(GraphSearchTest, ASearchThatIsStoppedKeepsItsWins) {
  seconds.insert({{"ab", 20}, {"cd", 10}, {"abcd", 1}});
  most_plans = 1;
  EXPECT_THAT(search(), ElementsAre("ab", "cd"));
  EXPECT_FALSE(found.best.blueprint.pins.contains("bc"));
}

TEST_F(GraphSearchTest, ARivalThatFailsHasLost) {
  seconds["ab"] = 11;
  for (const char* failing : {"bc", "cd"}) {
    unplannable = failing;
    EXPECT_THAT(search(), ElementsAre("ab", "c", "d")) << failing;
  }
}

}  // namespace
}  // namespace tw::testing
