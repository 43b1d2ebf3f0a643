#include "tune/search_loop.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <chrono>
#include <thread>

#include "codegen/host.h"
#include "default_schedule.h"
#include "front/lang/source.h"
#include "tune/race.h"
#include "tune/timing.h"
#include "tune/worker_path.h"

namespace tw::testing {
namespace {

using ::testing::HasSubstr;

Schedule matmul() {
  const auto source = KernelSource::parse(
      "kernel matmul(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]) {"
      "  c[i, j] = sum(a[i, k] * b[k, j] for k < K);"
      "}");
  return {source.instantiate({{"M", 37}, {"N", 50}, {"K", 64}}, {"b"}), host_target(2)};
}

TuneOptions with_trials(int trials) { return {.trials = trials, .worker = {worker_path()}}; }

/// Splits the first loop by `factor`.
void split_rows(Schedule& s, const TraceValue& factor) {
  const TraceValue loops = s.apply("loops", {s.apply("block", {std::string("c")})});
  s.apply("split", {loops.as<TraceValue::List>()->at(0), TraceValue::List{TraceValue(), factor}});
}

TEST(SearchLoop, ReturnsAScheduleNoSlowerThanTheDefault) {
  TuneOptions options = with_trials(12);
  int reports = 0;
  options.progress = [&](const TuneProgress& progress) { reports += progress.best_us > 0 ? 1 : 0; };
  options.warn = [](const std::string& message) { ADD_FAILURE() << message; };
  const Record result = search_task({matmul()}, options);
  EXPECT_GT(result.trials, 1);
  EXPECT_LE(result.trials, 12);
  EXPECT_GE(reports, result.trials);
  EXPECT_GT(result.best_us, 0);
  EXPECT_LE(result.best_us, result.default_us);
  EXPECT_NO_THROW(matmul().replay(result.trace));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(SearchLoop, MeasuresTheDefaultHoweverShortTheBudget) {
  const Record result = search_task({matmul()}, {.seconds = 1e-6, .worker = {worker_path()}});
  EXPECT_EQ(result.trials, 1);
  EXPECT_GT(result.default_us, 0);
  EXPECT_EQ(result.trace.to_json(), default_schedule(matmul()).trace().to_json());
}

TEST(SearchLoop, EndsWithinATenthAndASecondOfItsBudget) {
  constexpr double kBudget = 2;
  TuneOptions options = {.seconds = kBudget, .worker = {worker_path()}};
  // A whole batch of these would take many times the budget, and the space has no end.
  options.search.space = [factor = 0](Schedule& s) mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(400));
    split_rows(s, ++factor + 1);
  };
  const double start = now();
  const Record result = search_task({matmul()}, options);
  EXPECT_LT(now() - start, 1.1 * kBudget + 1);
  EXPECT_GT(result.seconds, kBudget / 2);
}

TEST(SearchLoop, CancellingKeepsTheBestSoFar) {
  TuneOptions options = with_trials(100000);
  int trials = 0;
  options.progress = [&](const TuneProgress& progress) { trials = progress.trials; };
  options.cancelled = [&] { return trials >= 3; };
  const Record result = search_task({matmul()}, options);
  EXPECT_TRUE(result.checked);
  EXPECT_LT(result.trials, 100);
  EXPECT_GT(result.best_us, 0);

  options.cancelled = [] { return true; };
  const Record untried = search_task({matmul()}, options);
  EXPECT_FALSE(untried.checked);
  EXPECT_EQ(untried.best_us, 0);
  EXPECT_EQ(untried.trace.to_json(), default_schedule(matmul()).trace().to_json());
}

TEST(SearchLoop, WhatTheCancelCallbackThrowsPassesThrough) {
  TuneOptions options = with_trials(100000);
  int polls = 0;
  options.cancelled = [&] { return ++polls < 3 ? false : throw Error("stop"); };
  EXPECT_THAT([&] { search_task({matmul()}, options); }, ::testing::ThrowsMessage<Error>("stop"));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(SearchLoop, TheWinnerComesFromAUsersSpace) {
  TuneOptions options = with_trials(50);
  options.search.space = [](Schedule& s) {
    split_rows(s, s.apply("sample_categorical", {std::vector<int64_t>{2, 3, 5}}));
  };
  const Record result = search_task({matmul()}, options);
  EXPECT_EQ(result.trials, 3);
  EXPECT_EQ(result.trace.steps.back().primitive, "split");
}

TEST(SearchLoop, ASpaceThatIsAllRefusedLeavesTheDefault) {
  TuneOptions options = with_trials(50);
  options.search.space = [](Schedule& s) { split_rows(s, -1); };
  const Record result = search_task({matmul()}, options);
  EXPECT_EQ(result.trials, 0);
  EXPECT_FALSE(result.history.rejected.empty());
  EXPECT_EQ(result.trace.to_json(), default_schedule(matmul()).trace().to_json());
}

TEST(SearchLoop, RacesTheStoredSchedule) {
  Schedule stored = matmul();
  split_rows(stored, 4);
  TuneOptions options = with_trials(2);
  Task task{.plain = matmul(), .stored = stored.trace()};
  const Record result = search_task(task, options);
  EXPECT_EQ(result.trials, 2);
  EXPECT_TRUE(result.history.rejected.empty());

  task.stored->steps[0].operands[0] = std::string("gone");
  std::string warning;
  options.warn = [&](const std::string& message) { warning = message; };
  EXPECT_GT(search_task(task, options).best_us, 0);
  EXPECT_THAT(warning, HasSubstr("no longer applies"));
}

TEST(SearchLoop, RefusesATensorThatIsNoInput) {
  TuneOptions options = with_trials(1);
  options.tensors["c"] = {};
  EXPECT_THAT([&] { search_task({matmul()}, options); },
              ::testing::ThrowsMessage<Error>(HasSubstr("no input 'c'")));
}

TEST(Race, EachRoundBeginsWithTheNextRival) {
  int turns = 0;
  const auto samples = race<int>(
      3,
      [&](size_t rival) { return ++turns > 3 && rival == 1 ? std::nullopt : std::optional(turns); },
      [](int rounds, double) { return rounds < 2; });
  EXPECT_EQ(samples, (std::vector<std::vector<int>>{{1, 6}, {2}, {3, 5}}));
}

TEST(Timing, CountsEveryCall) {
  int64_t calls = 0;
  const Timing timing = time_calls({}, [&] { ++calls; }, 0, 5);
  EXPECT_EQ(timing.calls, calls);
  EXPECT_GE(calls, 5);
  EXPECT_LE(timing.best_seconds, timing.median_seconds);
  EXPECT_EQ(median({4, 1, 3, 2}), 2);
}

}  // namespace
}  // namespace tw::testing
