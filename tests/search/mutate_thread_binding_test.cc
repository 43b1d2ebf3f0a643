
#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "rules/space.h"
#include "search/mutators.h"
#include "search/search.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw {
namespace {

Schedule plain() {
  return test::workload("transpose", {{"M", 512}, {"N", 512}}, {}, gpu_target(cuda_gpu(90)));
}

TraceValue::List loops_of(Schedule& s) {
  return std::get<TraceValue::List>(s.apply("loops", {s.apply("block", {"y"})}));
}

TraceValue sample(Schedule& s, const std::string& label, const std::vector<int64_t>& values,
                  const TraceValue& weights, int decision) {
  return s.apply("sample_categorical", {values, weights, decision, label});
}

TraceValue::List split(Schedule& s, const TraceValue& loop, const TraceValue& size) {
  return std::get<TraceValue::List>(s.apply("split", {loop, TraceValue::List{TraceValue(), size}}));
}

/// Threads along x, whose number is the second of `values`.
Schedule with_threads(const std::vector<int64_t>& values, const TraceValue& weights) {
  Schedule s = plain();
  const TraceValue::List cut = split(s, loops_of(s)[0], sample(s, "x", values, weights, 1));
  s.apply("bind", {cut[0], "blockIdx.x"});
  s.apply("bind", {cut[1], "threadIdx.x"});
  return s;
}

/// How often each label took each value that is not its own.
std::map<std::pair<std::string, int64_t>, int> outcomes(const Trace& trace, int draws) {
  std::map<std::pair<std::string, int64_t>, int> counts;
  const Pins before = pins_of(trace);
  Random random(1);
  for (int draw = 0; draw < draws; ++draw) {
    int changes = 0;
    for (const auto& [label, value] : pins_of(mutate_thread_binding(trace, random).value())) {
      if (value == before.at(label)) continue;
      ++counts[{label, value[0]}];
      ++changes;
    }
    EXPECT_EQ(changes, 1);
  }
  return counts;
}

/// Each count within four standard deviations, and no other outcome at all.
void expect_shares(const Trace& trace,
                   const std::map<std::pair<std::string, int64_t>, double>& shares) {
  constexpr int kDraws = 4000;
  auto counts = outcomes(trace, kDraws);
  EXPECT_EQ(counts.size(), shares.size());
  for (const auto& [outcome, share] : shares) {
    EXPECT_NEAR(counts[outcome], kDraws * share, 4 * std::sqrt(kDraws * share * (1 - share)))
        << outcome.first << " = " << outcome.second;
  }
}

TEST(MutateThreadBinding, RedrawsByTheRemainingWeights) {
  const Schedule s = with_threads({32, 64, 128, 256, 512}, std::vector{0.1, 0.5, 0.3, 0.0, 0.1});
  expect_shares(s.trace(), {{{"x", 32}, 0.2}, {{"x", 128}, 0.6}, {{"x", 512}, 0.2}});
}

TEST(MutateThreadBinding, NeverKeepsAValueThatIsListedTwice) {
  expect_shares(with_threads({64, 64, 32, 128}, TraceValue()).trace(),
                {{{"x", 32}, 0.5}, {{"x", 128}, 0.5}});
}

TEST(MutateThreadBinding, PicksEvenlyAmongTheSamplesThatSizeThreads) {
  Schedule s = plain();
  const TraceValue::List loops = loops_of(s);
  const TraceValue::List rows = split(s, loops[0], sample(s, "y", {2, 4}, TraceValue(), 0));
  const TraceValue::List turns = split(s, loops[1], sample(s, "unrolled", {1, 2}, TraceValue(), 0));
  const TraceValue::List columns =
      split(s, turns[0], sample(s, "x", {16, 32, 64, 128}, std::vector<int64_t>{9, 9, 3, 6}, 1));
  s.apply("bind", {rows[0], "blockIdx.x"});
  s.apply("bind", {rows[1], "threadIdx.y"});
  s.apply("bind", {columns[1], "threadIdx.x"});
  s.apply("unroll", {turns[1]});
  const std::map<std::pair<std::string, int64_t>, double> shares = {
      {{"y", 4}, 0.5}, {{"x", 16}, 0.25}, {{"x", 64}, 0.5 / 6}, {{"x", 128}, 0.5 / 3}};
  expect_shares(s.trace(), shares);
  expect_shares(Trace::from_json(s.trace().to_json()), shares);
}

TEST(MutateThreadBinding, TheNewTraceReplaysAndEndsWherePostprocessingBegins) {
  Schedule s = with_threads({32, 64}, TraceValue());
  const size_t steps = s.trace().steps.size();
  s.apply("enter_postproc", {});
  const TraceValue::List late =
      split(s, loops_of(s)[2], sample(s, "late", {2, 4}, TraceValue(), 0));
  s.apply("bind", {late[1], "threadIdx.y"});

  expect_shares(s.trace(), {{{"x", 32}, 1.0}});
  Random random(1);
  const Trace mutated = mutate_thread_binding(s.trace(), random).value();
  EXPECT_EQ(mutated.steps.size(), steps);
  Schedule again = plain();
  again.replay(mutated);
  const Ref<For> threads = again.get(std::get<LoopRef>(loops_of(again)[1]));
  EXPECT_EQ(threads->kind, LoopKind::thread_x);
  EXPECT_EQ(as_int(threads->extent), 32);
}

TEST(MutateThreadBinding, GivesNothingWithoutAMatchOrAnotherValue) {
  Random random(1);
  EXPECT_FALSE(mutate_thread_binding({}, random));
  EXPECT_FALSE(
      mutate_thread_binding(with_threads({32, 64}, std::vector{0.0, 1.0}).trace(), random));
  EXPECT_FALSE(mutate_thread_binding(with_threads({64, 64}, TraceValue()).trace(), random));

  Schedule fixed = plain();
  sample(fixed, "unused", {32, 64}, TraceValue(), 0);
  fixed.apply("bind", {split(fixed, loops_of(fixed)[0], 32)[1], "threadIdx.x"});
  EXPECT_FALSE(mutate_thread_binding(fixed.trace(), random));

  Schedule outer = plain();
  const TraceValue::List cut =
      split(outer, loops_of(outer)[0], sample(outer, "x", {32, 64}, TraceValue(), 0));
  outer.apply("bind", {cut[0], "threadIdx.x"});
  EXPECT_FALSE(mutate_thread_binding(outer.trace(), random));
}

Schedule stencil() {
  return test::workload("stencil", {{"H", 2050}, {"W", 2050}}, {}, gpu_target(cuda_gpu(90)));
}

TEST(MutateThreadBinding, AsAMutatorItPinsTheThreadsAndNothingElse) {
  Fallbacks fallbacks;
  const SpacePoint parent = default_point(stencil(), fallbacks);
  Random random(0);
  Pins pins;
  rebind_threads(parent.schedule.trace(), pins, random);
  ASSERT_EQ(pins.size(), 1);
  EXPECT_NE(pins.at("y.threads"), pins_of(parent.schedule.trace()).at("y.threads"));
}

TEST(MutateThreadBinding, TheSearchFindsTheBestBlock) {
  Search search(stencil(), {.seed = 2});
  int64_t fewest = kMaxExtent;
  for (int round = 0; round < 5; ++round) {
    for (const Candidate& candidate : search.propose(4, [] { return false; })) {
      // A made-up device, on which small blocks are fastest.
      const int64_t threads = pins_of(candidate.schedule.trace()).at("y.threads")[0];
      search.report(candidate.id, static_cast<double>(threads));
      fewest = std::min(fewest, threads);
    }
  }
  EXPECT_EQ(fewest, 32);
}

}  // namespace
}  // namespace tw
