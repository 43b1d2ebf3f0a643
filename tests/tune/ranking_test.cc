// The machine here is a script of times, so each kind of luck comes when the test wants it.
#include "tune/ranking.h"

#include <gtest/gtest.h>

#include <map>
#include <vector>

namespace tw::testing {
namespace {

constexpr double kAmpleSeconds = 1000;

class ScriptedRunner : public CandidateRunner {
 public:
  /// From now on, the candidate takes these milliseconds in turn, over and over.
  void takes(int64_t id, std::vector<double> milliseconds) {
    scripts_[id] = std::move(milliseconds);
    timings[id] = 0;
  }

  std::optional<Fault> check(const ObjectCode&, Arithmetic, double) override { return {}; }
  int epoch() const override { return 0; }
  void move_to(const SizePoint&, const ObjectCode&) override {}
  WorkerProcess::Outcome time(int64_t id, const ObjectCode&, TimingPlan, double) override {
    const std::vector<double>& script = scripts_.at(id);
    return {.seconds = script[timings[id]++ % script.size()] / 1000};
  }

  std::map<int64_t, size_t> timings;  ///< Since each candidate's script began.

 private:
  std::map<int64_t, std::vector<double>> scripts_;
};

class ScriptedRanking : public ::testing::Test {
 protected:
  /// The first is the default schedule.
  const BuiltCandidate& enter(double milliseconds) {
    runner_.takes(static_cast<int64_t>(ranking_.size()), {milliseconds});
    return ranking_.enter({.seeded = ranking_.size() == 0});
  }

  ScriptedRunner runner_;
  Ranking ranking_{runner_, [](const BuiltCandidate&, const Fault&) { ADD_FAILURE(); }};
};

TEST_F(ScriptedRanking, TimesAreScaledByTheMachinesDrift) {
  enter(1);
  runner_.takes(0, {1.25});
  ranking_.calibrate();
  EXPECT_DOUBLE_EQ(enter(1).seconds.value_or(0), 0.8e-3);
  EXPECT_EQ(ranking_.leader()->id, 1);
}

TEST_F(ScriptedRanking, AStallOfTheLeaderScalesOthersByHalfAtMost) {
  enter(1);
  runner_.takes(0, {100});
  ranking_.calibrate();
  EXPECT_DOUBLE_EQ(enter(3).seconds.value_or(0), 2e-3);
  EXPECT_EQ(ranking_.leader()->id, 0);
}

TEST_F(ScriptedRanking, TheRunOffUndoesALuckyLead) {
  enter(1);
  enter(0.9);
  enter(0.85);
  ASSERT_EQ(ranking_.leader()->id, 2);
  runner_.takes(2, {1.1});
  ranking_.run_off(kAmpleSeconds);
  EXPECT_EQ(ranking_.leader()->id, 1);
  EXPECT_DOUBLE_EQ(ranking_.leader()->seconds.value_or(0), 0.9e-3);
}

TEST_F(ScriptedRanking, ABetterMedianMustAlsoWinTwoRoundsInThree) {
  enter(1);
  enter(0.9);
  runner_.takes(1, {0.9, 0.9, 0.9, 1.2, 1.2});
  ranking_.run_off(kAmpleSeconds);
  EXPECT_EQ(ranking_.leader()->id, 0);
}

TEST_F(ScriptedRanking, ATieGoesToTheDefault) {
  enter(1);
  enter(0.999);
  ASSERT_EQ(ranking_.leader()->id, 1);
  ranking_.run_off(kAmpleSeconds);
  EXPECT_EQ(ranking_.leader()->id, 0);
}

TEST_F(ScriptedRanking, TheRunOffTakesTheBestFourAndTheDefault) {
  const std::vector<double> times = {2, 1.05, 1.04, 1.03, 1.02, 1.01};
  for (const double time : times) enter(time);
  runner_.timings.clear();
  ranking_.run_off(kAmpleSeconds);
  const std::map<int64_t, size_t> expected = {{0, 15}, {2, 15}, {3, 15}, {4, 15}, {5, 15}};
  EXPECT_EQ(runner_.timings, expected);
}

TEST_F(ScriptedRanking, WithNoTimeForARunOffTheLeadStands) {
  enter(1);
  enter(0.9);
  runner_.timings.clear();
  ranking_.run_off(0);
  EXPECT_TRUE(runner_.timings.empty());
  EXPECT_EQ(ranking_.leader()->id, 1);
}

}  // namespace
}  // namespace tw::testing
