// Faults are injected as code that was compiled from some other function than the kernel.
#include "tune/check/examiner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cmath>

#include "codegen/harness.h"
#include "front/lang/source.h"
#include "lower/lower.h"
#include "tune/check/inputs.h"
#include "tune/contest.h"
#include "tune/worker_path.h"

namespace tw::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr double kPatience = 60;

Func kernel(const std::string& text) { return KernelSource::parse(text).instantiate(); }

ObjectCode code_of(const std::string& text) {
  return emit_object(lower(kernel(text), host_target(1)), host_target(1));
}

Examiner examiner_of(const std::string& text, Examiner::Setup setup = {}) {
  if (setup.worker.empty()) setup.worker = {worker_path()};
  return Examiner(kernel(text), setup, code_of(text));
}

std::string verdict(Examiner& examiner, const ObjectCode& code, double timeout = kPatience,
                    bool approximate = false) {
  const auto fault = examiner.check(code, approximate, timeout);
  return fault ? std::string(name_of(fault->kind)) : "right";
}

std::string rows(const std::string& value) {
  return "kernel k(x: f32[500, 4000], w: f32[4000]) -> (y: f32[500]) { y[i] = " + value + "; }";
}

TEST(Examiner, CatchesOneDroppedTermOfALongSum) {
  for (const std::string epilogue : {"", "gelu"}) {
    SCOPED_TRACE(epilogue);
    const auto with_term = [&](const std::string& term) {
      return rows(epilogue + "(sum(" + term + " for r < 4000))");
    };
    // The term is so small that no tolerance on these values could notice it.
    Tensor w(DType::f32, {4000});
    for (int r = 0; r < 4000; ++r) w.set(r, r == 1234 ? 1e-7 : 0.3);
    Examiner examiner = examiner_of(with_term("x[i, r] * w[r]"), {.tensors = {{"w", w.view()}}});
    EXPECT_EQ(verdict(examiner, code_of(with_term("x[i, r] * w[r]"))), "right");
    EXPECT_EQ(verdict(examiner, code_of(with_term("x[i, 3999 - r] * w[3999 - r]"))), "right");
    EXPECT_EQ(verdict(examiner,
                      code_of(with_term("(x[i, r] * w[r] if r != 1234 or i // 8 != 41 else 0)"))),
              "wrong result");
  }
}

std::string scaled(const std::string& value = "2 * x[i]", const std::string& type = "f32") {
  return "kernel k(x: " + type + "[100000]) -> (y: " + type + "[100000]) { y[i] = " + value + "; }";
}

TEST(Examiner, ComparesEveryElement) {
  for (const std::string type : {"f32", "f16", "i64"}) {
    Examiner examiner = examiner_of(scaled("2 * x[i]", type));
    EXPECT_EQ(verdict(examiner, code_of(scaled("x[i] + x[i]", type))), "right");
    const auto fault = examiner.check(
        code_of(scaled("2 * x[i] if i != 54321 else x[i] + 200", type)), false, kPatience);
    ASSERT_TRUE(fault.has_value());
    EXPECT_THAT(fault->detail, HasSubstr("y[54321] is "));
  }
}

TEST(Examiner, ABaselineThatProvesWrongIsReplaced) {
  Examiner examiner = examiner_of(scaled());
  const ObjectCode flawed = code_of(scaled("2 * x[i] if i != 54321 else 7"));
  ASSERT_EQ(verdict(examiner, flawed), "right") << "the flaw should lie between the samples";
  const int epoch = examiner.epoch();
  EXPECT_EQ(verdict(examiner, code_of(scaled())), "right");
  EXPECT_NE(examiner.epoch(), epoch);
  EXPECT_EQ(verdict(examiner, flawed), "wrong result");
}

TEST(Examiner, OnlyAnApproximateScheduleMayBeSlightlyOff) {
  Examiner examiner = examiner_of(scaled());
  const ObjectCode slightly_off = code_of(scaled("2 * x[i] + 0.00002"));
  EXPECT_EQ(verdict(examiner, slightly_off, kPatience, true), "right");
  EXPECT_EQ(verdict(examiner, slightly_off), "wrong result");
  EXPECT_EQ(verdict(examiner, code_of(scaled())), "right");
  EXPECT_EQ(verdict(examiner, slightly_off, kPatience, true), "right");
  EXPECT_EQ(verdict(examiner, code_of(scaled("2 * x[i] + 0.002")), kPatience, true),
            "wrong result");
}

/// Code for `scaled()` that skips the element `skipped`, and then does `more`.
ObjectCode sabotaged(int64_t skipped, const std::function<Stmt(Buffer, Buffer)>& more,
                     int64_t arena_bytes = 0) {
  const Buffer x("x", DType::f32, {100000});
  const Buffer y("y", DType::f32, {100000});
  const Stmt work = loop(100000, [&](const Expr& i) -> Stmt {
    return Ref<If>({negation(eq(i, skipped)), store(y, i, load(x, {i}) + load(x, {i}))});
  });
  LoweredKernel module = module_of({x, y}, seq({work, more(x, y)}));
  module.run.call_arena_bytes = arena_bytes;
  return emit_object(module, host_target(1));
}

Stmt nothing(const Buffer& /*x*/, const Buffer& /*y*/) { return {}; }

Stmt endless(const Buffer& x, const Buffer& y) {
  return loop(int64_t{1} << 60, [&](const Expr& i) {
    const Expr at = floor_mod(i, 100000);
    return store(y, at, load(x, {at}));
  });
}

TEST(Examiner, AFaultCostsOnlyItsOwnTrial) {
  Examiner examiner = examiner_of(scaled());
  const auto expect = [&](const ObjectCode& code, const std::string& reason,
                          double timeout = kPatience) {
    EXPECT_EQ(verdict(examiner, code, timeout), reason);
    EXPECT_EQ(verdict(examiner, sabotaged(-1, nothing)), "right");
  };
  expect(sabotaged(54321, nothing), "wrong result");
  expect(sabotaged(-1, [](auto x, auto y) { return store(y, 100000, load(x, {0})); }), "crashed");
  expect(sabotaged(-1, [](auto x, auto y) { return store(y, -1, load(x, {0})); }), "crashed");
  expect(sabotaged(-1, [](auto x, auto y) { return store(x, 0, load(y, {0})); }), "crashed");
  expect(sabotaged(-1, endless), "timed out", 0.2);
  expect(sabotaged(-1, nothing, int64_t{1} << 60), "out of memory");
}

TEST(Examiner, AnInterruptionLeavesNoWorker) {
  struct Stop {};
  bool stop = false;
  {
    Examiner examiner = examiner_of(scaled(), {.poll = [&] {
                                      if (stop) throw Stop();
                                    }});
    stop = true;
    EXPECT_THROW(examiner.time(0, sabotaged(-1, endless), {}, kPatience), Stop);
    stop = false;
    EXPECT_EQ(verdict(examiner, code_of(scaled())), "right");
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Examiner, AWorkerThatCannotStartIsAnError) {
  EXPECT_THAT([] { examiner_of(scaled(), {.worker = {"/no/such/worker"}}); },
              ThrowsMessage<Error>(HasSubstr("cannot start the tuning worker '/no/such/worker'")));
  EXPECT_THAT([] { examiner_of(scaled(), {.worker = {"/bin/true"}}); },
              ThrowsMessage<Error>(HasSubstr("did not start")));
}

TEST(Examiner, FindsInputsThatTheKernelAccepts) {
  for (const std::string& text : std::vector<std::string>{
           "kernel k(t: f32[7], at: i32[5000]) -> (y: f32[5000]) { y[i] = t[at[i]]; }",
           "kernel k(t: f32[7], at: u8[5000]) -> (y: f32[5000]) { j[i < 5000] = i32(at[i]) * 9; "
           "y[i] = t[j[i]]; }",
           "kernel k(x: f32[0]) -> (y: f32[0]) { y[i] = x[i]; }", scaled("sqrt(x[i] - 1)")}) {
    Examiner examiner = examiner_of(text);
    EXPECT_EQ(verdict(examiner, code_of(text)), "right") << text;
  }
  const auto inputs = generate_missing_inputs(kernel(scaled("log(x[i])")), {});
  EXPECT_THAT(inputs.at("x").elements<float>(), ::testing::Each(::testing::Gt(0)));
}

TEST(Examiner, AsksForSampleInputsWhereItFindsNone) {
  const std::string shifted =
      "kernel k(t: f32[7], at: i32[9]) -> (y: f32[9]) { y[i] = t[at[i] - 100]; }";
  for (const std::string& text : {shifted, scaled("sqrt(x[i] - 50)")}) {
    EXPECT_THAT([&] { examiner_of(text); }, ThrowsMessage<Error>(HasSubstr("give sample inputs")));
  }
  const Tensor at = tensor_of(DType::i32, std::vector<int32_t>(9, 103));
  Examiner examiner = examiner_of(shifted, {.tensors = {{"at", at.view()}}});
  EXPECT_EQ(verdict(examiner, code_of(shifted)), "right");
  EXPECT_THAT([&] { examiner_of(shifted, {.tensors = {{"t", at.view()}}}); },
              ThrowsMessage<Error>(HasSubstr("'t' must be f32[7]")));
}

TEST(Contest, AFastWrongEntrantNeverLeads) {
  Examiner examiner = examiner_of(scaled());
  std::vector<Fault::Kind> faults;
  Contest contest(examiner,
                  [&](const Entrant&, const Fault& fault) { faults.push_back(fault.kind); });
  const Entrant& sound = contest.enter({.code = code_of(scaled()), .seeded = true});
  const Buffer y("y", DType::f32, {100000});
  const ObjectCode idle =
      emit_object(module_of({Buffer("x", DType::f32, {100000}), y}, {}), host_target(1));
  EXPECT_FALSE(contest.enter({.code = idle}).seconds.has_value());
  contest.run_off(1);
  EXPECT_EQ(contest.leader(), &sound);
  EXPECT_THAT(faults, ::testing::ElementsAre(Fault::Kind::wrong));
}

}  // namespace
}  // namespace tw::testing
