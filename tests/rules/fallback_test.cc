#include "rules/fallback.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <ranges>

#include "codegen/host.h"
#include "interp/interpret.h"
#include "lang/kernels.h"
#include "lower/lower.h"
#include "plan/lone_code.h"
#include "rules/rules.h"
#include "workloads.h"

namespace tw {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

bool takes_step(const Schedule& s, std::string_view primitive) {
  return any_of(s.trace().steps,
                [&](const TraceStep& step) { return step.primitive == primitive; });
}

Schedule matmul() { return test::workload("matmul", {{"M", 70}, {"N", 90}, {"K", 50}}); }

void refuse_unrolling(const Schedule& s) {
  if (takes_step(s, "unroll")) fail("too much code");
}

TEST(Fallback, ADefaultThatCompilesSaysNothing) {
  Fallbacks fallbacks;
  EXPECT_TRUE(takes_step(default_point(matmul(), fallbacks).schedule, "unroll"));
  EXPECT_THAT(fallbacks, ElementsAre());
}

TEST(Fallback, ADefaultThatFailsGivesWayToAPlainOneAndSaysWhy) {
  Fallbacks fallbacks;
  const Schedule made =
      default_point(matmul(), fallbacks, std::function(refuse_unrolling)).schedule;
  EXPECT_TRUE(takes_step(made, "vectorize") && takes_step(made, "parallel"));
  EXPECT_THAT(fallbacks, ElementsAre(AllOf(HasSubstr("'matmul' may be slow"),
                                           HasSubstr("plain loops"), HasSubstr("too much code"))));
}

TEST(Fallback, TheLastResortHasNoSteps) {
  Fallbacks fallbacks;
  const auto accept = [](const Schedule& s) { TW_CHECK(s.trace().steps.empty()); };
  EXPECT_TRUE(default_point(matmul(), fallbacks, accept).schedule.trace().steps.empty());
  EXPECT_THAT(fallbacks, ElementsAre(HasSubstr("scalar and serial")));
}

TEST(Fallback, WhatNoScheduleCuresIsTheFirstError) {
  Fallbacks fallbacks;
  int tries = 0;
  const auto accept = [&](const Schedule&) { fail("failure {}", ++tries); };
  EXPECT_EQ(test::message_of([&] { default_point(matmul(), fallbacks, accept); }), "failure 1");
  EXPECT_THAT(fallbacks, ElementsAre());
}

TEST(Fallback, ARefusedRuleLeavesItsStagePlainButParallel) {
  // The rules cannot split a loop that is parallel already.
  Schedule start = test::workload("transpose", {{"M", 513}, {"N", 301}});
  const auto loops =
      std::get<TraceValue::List>(start.apply("loops", {start.apply("block", {std::string("y")})}));
  start.apply("parallel", {loops[0]});
  Fallbacks fallbacks;
  const Schedule made = default_point(start, fallbacks).schedule;
  EXPECT_TRUE(takes_step(made, "vectorize"));
  EXPECT_THAT(fallbacks, ElementsAre(HasSubstr("a step of its default schedule was refused")));
}

TEST(Fallback, PlainSchedulesAreRight) {
  const std::vector<std::pair<std::string, SizeValues>> cases = {
      {"matmul", {{"M", 33}, {"N", 70}, {"K", 19}}},
      {"total", {{"N", 1003}}},
      {"stencil", {{"H", 70}, {"W", 90}}},
      {"updates/histogram", {{"N", 300}}},
      {"updates/embedding_gradient", {{"V", 5}, {"N", 300}, {"D", 40}}},
      {"updates/top_k", {{"M", 30}, {"N", 100}, {"K", 3}}}};
  for (const auto& [name, sizes] : cases) {
    SCOPED_TRACE(name);
    Schedule schedule = test::workload(name, sizes, {}, host_target(2));
    const Func plain = schedule.func();
    apply_rules(schedule, OnRefusal::fail, std::nullopt, Ambition::plain);
    const std::array calls = {test::tensors_for(plain, {}), test::tensors_for(plain, {})};
    for (const Tensor& tensor : calls | std::views::join) {
      for (int64_t at = 0; at < tensor.size(); ++at)
        tensor.set(at, static_cast<double>(at * 7 % 5));
    }
    interpret(plain, test::views_of(calls[0]));
    const auto addresses = mapped(calls[1], [](const Tensor& t) -> void* { return t.data(); });
    run_code(emit_object(lower(schedule.func(), schedule.target()), schedule.target()), 2,
             roles_of(plain.params), addresses);
    for (size_t param = 0; param < addresses.size(); ++param) {
      for (int64_t at = 0; at < calls[0][param].size(); ++at)
        ASSERT_NEAR(calls[1][param].get(at), calls[0][param].get(at), 1e-5);
    }
  }
}

/// The setting is read once in a process.
void report_with(const char* setting) {
  setenv("TILEWRIGHT_VERIFY", setting, 1);
  const auto warn = [](const std::string& message) { fmt::print(stderr, "warned of {}", message); };
  if (failure_of([&] { report_fallbacks({"a loss"}, warn); })) fmt::print(stderr, "an error");
  std::exit(0);
}

TEST(FallbackDeathTest, UsersAreWarnedAndTestsFail) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(report_with("0"), testing::ExitedWithCode(0), "^warned of a loss$");
  EXPECT_EXIT(report_with("1"), testing::ExitedWithCode(0), "^an error$");
}

}  // namespace
}  // namespace tw
