#include "tune/tune.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include "codegen/host.h"
#include "default_schedule.h"
#include "front/lang/source.h"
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

TEST(Tune, ReturnsAScheduleNoSlowerThanTheDefault) {
  TuneOptions options = with_trials(12);
  int reports = 0;
  options.progress = [&](const TuneProgress& progress) { reports += progress.best_us > 0 ? 1 : 0; };
  options.warn = [](const std::string& message) { ADD_FAILURE() << message; };
  const TuneResult result = tune(matmul(), options);
  EXPECT_GT(result.trials, 1);
  EXPECT_LE(result.trials, 12);
  EXPECT_EQ(result.log.size(), result.trials);
  EXPECT_GE(reports, result.trials);
  EXPECT_GT(result.best_us, 0);
  EXPECT_LE(result.best_us, result.default_us);
  EXPECT_NO_THROW(matmul().replay(result.best));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Tune, MeasuresTheDefaultHoweverShortTheBudget) {
  const TuneResult result = tune(matmul(), {.seconds = 1e-6, .worker = {worker_path()}});
  EXPECT_EQ(result.trials, 1);
  EXPECT_GT(result.default_us, 0);
  EXPECT_EQ(result.best.to_json(), default_schedule(matmul()).trace().to_json());
}

TEST(Tune, CancellingKeepsTheBestSoFar) {
  TuneOptions options = with_trials(100000);
  int trials = 0;
  options.progress = [&](const TuneProgress& progress) { trials = progress.trials; };
  options.cancelled = [&] { return trials >= 3; };
  const TuneResult result = tune(matmul(), options);
  EXPECT_TRUE(result.cancelled);
  EXPECT_GT(result.best_us, 0);

  options.cancelled = [] { return true; };
  const TuneResult untried = tune(matmul(), options);
  EXPECT_EQ(untried.best_us, 0);
  EXPECT_EQ(untried.best.to_json(), default_schedule(matmul()).trace().to_json());
}

TEST(Tune, WhatTheCancelCallbackThrowsPassesThrough) {
  TuneOptions options = with_trials(100000);
  int polls = 0;
  options.cancelled = [&] { return ++polls < 3 ? false : throw Error("stop"); };
  EXPECT_THAT([&] { tune(matmul(), options); }, ::testing::ThrowsMessage<Error>("stop"));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Tune, TheWinnerComesFromAUsersSpace) {
  TuneOptions options = with_trials(50);
  options.search.space = [](Schedule& s) {
    split_rows(s, s.apply("sample_categorical", {std::vector<int64_t>{2, 3, 5}}));
  };
  const TuneResult result = tune(matmul(), options);
  EXPECT_EQ(result.trials, 3);
  EXPECT_EQ(result.best.steps.back().primitive, "split");
}

TEST(Tune, ASpaceThatIsAllRefusedLeavesTheDefault) {
  TuneOptions options = with_trials(50);
  options.search.space = [](Schedule& s) { split_rows(s, -1); };
  const TuneResult result = tune(matmul(), options);
  EXPECT_EQ(result.trials, 0);
  EXPECT_FALSE(result.history.rejected.empty());
  EXPECT_EQ(result.best.to_json(), default_schedule(matmul()).trace().to_json());
}

TEST(Tune, RacesTheStoredSchedule) {
  Schedule stored = matmul();
  split_rows(stored, 4);
  TuneOptions options = with_trials(2);
  options.stored = stored.trace();
  const TuneResult result = tune(matmul(), options);
  ASSERT_EQ(result.log.size(), 2);
  EXPECT_TRUE(result.log[1].measured_us.has_value());

  options.stored->steps[0].operands[0] = std::string("gone");
  std::string warning;
  options.warn = [&](const std::string& message) { warning = message; };
  EXPECT_GT(tune(matmul(), options).best_us, 0);
  EXPECT_THAT(warning, HasSubstr("no longer applies"));
}

TEST(Tune, RefusesATensorThatIsNoInput) {
  TuneOptions options = with_trials(1);
  options.tensors["c"] = {};
  EXPECT_THAT([&] { tune(matmul(), options); },
              ::testing::ThrowsMessage<Error>(HasSubstr("no input 'c'")));
}

TEST(Timing, CountsEveryCall) {
  int64_t calls = 0;
  const Timing timing = time_calls([&] { ++calls; }, 0, 5);
  EXPECT_EQ(timing.calls, calls);
  EXPECT_GE(calls, 5);
  EXPECT_LE(timing.best_seconds, timing.median_seconds);
  EXPECT_EQ(median({4, 1, 3, 2}), 2);
}

}  // namespace
}  // namespace tw::testing
