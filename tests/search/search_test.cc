#include "search/search.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "default_schedule.h"
#include "ir/equal.h"
#include "rules/rules.h"
#include "rules/space.h"
#include "search/mutators.h"
#include "support/encoding.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw {
namespace {

bool never() { return false; }

Schedule matmul(int64_t m = 96) {
  return test::workload("matmul", {{"M", m}, {"N", 160}, {"K", 200}});
}

/// A made-up machine, whose best tile is not the hardware model's.
double pretend_seconds(const Candidate& candidate) {
  Pins pins = pins_of(candidate.schedule.trace());
  const auto miss = [&](const char* label, double best) {
    return pins.contains(label) ? std::abs(std::log2(static_cast<double>(pins[label][0]) / best))
                                : 2;
  };
  return 1 + miss("c.rows", 3) + miss("c.unroll", 8) + miss("c.slice", 50);
}

struct Outcome {
  std::vector<std::string> traces;
  double best = 1e9;
};

Outcome run_search(const SearchOptions& options, int rounds) {
  Search search(matmul(), options);
  Outcome outcome;
  for (int round = 0; round < rounds; ++round) {
    if (round == rounds - 3) search.begin_descent();
    for (const Candidate& candidate : search.propose(8, never)) {
      const double seconds = pretend_seconds(candidate);
      search.report(candidate.id, seconds);
      outcome.traces.push_back(candidate.schedule.trace().to_json());
      outcome.best = std::min(outcome.best, seconds);
    }
  }
  return outcome;
}

TEST(Search, BeginsWithTheDefaultAndNeverRepeats) {
  Search search(matmul(), {});
  const std::vector<Candidate> candidates = search.propose(30, never);
  ASSERT_EQ(candidates.size(), 30);
  EXPECT_TRUE(equal(candidates[0].schedule.func(), default_schedule(matmul()).func()));
  std::set<uint64_t> hashes;
  for (const Candidate& candidate : candidates)
    hashes.insert(structural_hash(candidate.schedule.func()));
  EXPECT_EQ(hashes.size(), candidates.size());
}

TEST(Search, ASeedRepeatsItsProposals) {
  EXPECT_EQ(run_search({.seed = 5}, 5).traces, run_search({.seed = 5}, 5).traces);
  EXPECT_NE(run_search({.seed = 5}, 2).traces, run_search({.seed = 6}, 2).traces);
}

TEST(Search, FindsWhatTheHardwareModelDoesNotExpect) {
  EXPECT_LT(run_search({.seed = 1}, 14).best, 1.5);
}

TEST(Search, LearnsAsWellFromRecipesThatAnotherFollows) {
  const Schedule plain = matmul();
  Search search(plain, {.seed = 1});
  double best = 1e9;
  for (int round = 0; round < 14; ++round) {
    if (round == 11) search.begin_descent();
    for (const PointRecipe& recipe : search.order(10)) {
      const auto [derivation, schedule] = derive(plain, decode<PointRecipe>(encode(recipe)), {});
      const auto sent = decode<Derivation>(encode(derivation));
      const auto id = search.receive(sent, schedule ? schedule->trace() : Trace());
      if (!id) continue;
      EXPECT_FALSE(search.receive(sent, schedule->trace())) << "a function counts once";
      best = std::min(best, pretend_seconds({*id, *schedule}));
      search.report(*id, pretend_seconds({*id, *schedule}));
    }
  }
  EXPECT_LT(best, 1.5);
}

TEST(Search, TriesOptionsThatTheDefaultTraceLeavesOut) {
  const Space rules = [](Schedule& s) { apply_rules(s, OnRefusal::fail); };
  const Schedule tall = matmul(8192);
  const SpacePoint centre = run_space(tall, rules, {});
  std::set<Pins> leaps;
  Random random(0);
  for (int i = 0; i < 2000; ++i) {
    Pins pins;
    leap(centre, pins, random);
    leaps.insert(pins);
  }
  int unlikely = 0;
  for (const auto& [choice, chosen] : centre.decisions) {
    for (size_t i = 0; i < choice.options.size(); ++i) {
      const Pins pins = {{choice.label, choice.options[i]}};
      EXPECT_TRUE(leaps.contains(pins)) << choice.label;
      if (choice.weights[i] > 0.01) continue;
      ++unlikely;
      const Pins taken = pins_of(run_space(tall, rules, pins).schedule.trace());
      EXPECT_EQ(taken.at(choice.label), choice.options[i]) << choice.label;
    }
  }
  EXPECT_GT(unlikely, 0);
}

TEST(Search, TriesAWarmStartSecond) {
  const Space rules = [](Schedule& s) { apply_rules(s, OnRefusal::fail); };
  const SpacePoint elsewhere = run_space(matmul(120), rules, {{"c.rows", {3}}, {"c.unroll", {8}}});
  Search search(matmul(), {.warm_start = {elsewhere.schedule.trace()}});
  Pins pins = pins_of(search.propose(2, never).at(1).schedule.trace());
  EXPECT_EQ(pins["c.rows"][0], 3);
  EXPECT_EQ(pins["c.unroll"][0], 8);
}

TEST(Search, ASmallSpaceIsUsedUpAndRefusalsAreCounted) {
  const Space space = [](Schedule& s) {
    const TraceValue loops = s.apply("loops", {s.apply("block", {"c"})});
    const TraceValue position = s.apply("sample_categorical", {std::vector<int64_t>{0, 1, 2}});
    s.apply("parallel", {loops.as<TraceValue::List>()->at(s.get(*position.as<SampleRef>()))});
  };
  Search search(matmul(), {.space = space});
  EXPECT_EQ(search.propose(16, never).size(), 2);
  EXPECT_TRUE(search.propose(16, never).empty());
  EXPECT_GT(search.rejected().at("parallel refused"), 0);
}

TEST(Search, ConvergesWhenNothingImproves) {
  Search search(matmul(), {});
  int trials = 0;
  while (!search.converged() && trials < 1000) {
    for (const Candidate& candidate : search.propose(32, never)) {
      search.report(candidate.id, 1.0);
      ++trials;
    }
  }
  EXPECT_TRUE(search.converged());
  EXPECT_GT(trials, 100);
}

}  // namespace
}  // namespace tw
