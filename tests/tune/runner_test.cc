// Faults are injected as code that was compiled from some other function than the kernel.
#include "tune/runner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cmath>

#include "codegen/harness.h"
#include "front/lang/source.h"
#include "lower/lower.h"
#include "tune/check/inputs.h"
#include "tune/ranking.h"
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

Runner runner_of(
    const Func& plain, const ObjectCode& code, TuneOptions options = {}, const Poll& poll = [] {}) {
  if (options.worker.empty()) options.worker = {worker_path()};
  return Runner({{plain, host_target(1)}}, options, poll, code);
}

Runner runner_of(const std::string& text, TuneOptions options = {}, const Poll& poll = [] {}) {
  return runner_of(kernel(text), code_of(text), std::move(options), poll);
}

std::string verdict(Runner& runner, const ObjectCode& code, double timeout = kPatience,
                    Arithmetic level = Arithmetic::strict) {
  const auto fault = runner.check(code, level, timeout);
  return fault ? std::string(name_of(fault->kind)) : "right";
}

std::string rows(const std::string& value) {
  return "kernel k(x: f32[500, 4000], w: f32[4000]) -> (y: f32[500]) { y[i] = " + value + "; }";
}

TEST(Runner, CatchesOneDroppedTermOfALongSum) {
  for (const std::string epilogue : {"", "gelu"}) {
    SCOPED_TRACE(epilogue);
    const auto with_term = [&](const std::string& term) {
      return rows(epilogue + "(sum(" + term + " for r < 4000))");
    };
    // The term is so small that no tolerance on these values could notice it.
    Tensor w(DType::f32, {4000});
    for (int r = 0; r < 4000; ++r) w.set(r, r == 1234 ? 1e-7 : 0.3);
    Runner runner = runner_of(with_term("x[i, r] * w[r]"), {.tensors = {{"w", w.view()}}});
    EXPECT_EQ(verdict(runner, code_of(with_term("x[i, r] * w[r]"))), "right");
    EXPECT_EQ(verdict(runner, code_of(with_term("x[i, 3999 - r] * w[3999 - r]"))), "right");
    EXPECT_EQ(
        verdict(runner, code_of(with_term("(x[i, r] * w[r] if r != 1234 or i // 8 != 41 else 0)"))),
        "wrong result");
  }
}

std::string scaled(const std::string& value = "2 * x[i]", const std::string& type = "f32") {
  return "kernel k(x: " + type + "[100000]) -> (y: " + type + "[100000]) { y[i] = " + value + "; }";
}

TEST(Runner, ComparesEveryElement) {
  for (const std::string type : {"f32", "f16", "i64"}) {
    Runner runner = runner_of(scaled("2 * x[i]", type));
    EXPECT_EQ(verdict(runner, code_of(scaled("x[i] + x[i]", type))), "right");
    const auto fault = runner.check(code_of(scaled("2 * x[i] if i != 54321 else x[i] + 200", type)),
                                    Arithmetic::strict, kPatience);
    ASSERT_TRUE(fault.has_value());
    EXPECT_THAT(fault->detail, HasSubstr("y[54321] is "));
  }
}

TEST(Runner, ABaselineThatProvesWrongIsReplaced) {
  Runner runner = runner_of(scaled());
  const ObjectCode flawed = code_of(scaled("2 * x[i] if i != 54321 else 7"));
  ASSERT_EQ(verdict(runner, flawed), "right") << "the flaw should lie between the samples";
  const int epoch = runner.epoch();
  EXPECT_EQ(verdict(runner, code_of(scaled())), "right");
  EXPECT_NE(runner.epoch(), epoch);
  EXPECT_EQ(verdict(runner, flawed), "wrong result");
}

TEST(Runner, OnlyAnApproximateScheduleMayBeSlightlyOff) {
  Runner runner = runner_of(scaled());
  const ObjectCode slightly_off = code_of(scaled("2 * x[i] + 0.00002"));
  EXPECT_EQ(verdict(runner, slightly_off, kPatience, Arithmetic::approximate), "right");
  EXPECT_EQ(verdict(runner, slightly_off), "wrong result");
  EXPECT_EQ(verdict(runner, code_of(scaled())), "right");
  EXPECT_EQ(verdict(runner, slightly_off, kPatience, Arithmetic::approximate), "right");
  EXPECT_EQ(
      verdict(runner, code_of(scaled("2 * x[i] + 0.002")), kPatience, Arithmetic::approximate),
      "wrong result");
}

TEST(Runner, TheStandardLevelAllowsOnlyForRounding) {
  Runner runner = runner_of(scaled());
  const ObjectCode rounded = code_of(scaled("2 * x[i] + 0.000002"));
  EXPECT_EQ(verdict(runner, rounded, kPatience, Arithmetic::standard), "right");
  EXPECT_EQ(verdict(runner, rounded), "wrong result");
  EXPECT_EQ(verdict(runner, code_of(scaled("2 * x[i] + 0.00002")), kPatience, Arithmetic::standard),
            "wrong result");
}

TEST(Runner, WinogradsSmallTilesPassAtTheStandardLevel) {
  const Func plain =
      KernelSource::parse(
          "kernel k(x: f32[10, 10, 4], w: f32[3, 3, 4, 8]) -> (y: f32[8, 8, 8]) {"
          "  y[i, j, f] = sum(x[i + r, j + s, c] * w[r, s, c, f] for r < 3, s < 3, c < 4);"
          "}")
          .instantiate({}, {"w"});
  Schedule tiled(plain, host_target(1));
  tiled.apply("winograd", {tiled.apply("block", {std::string("y")}), 2});
  ASSERT_EQ(needed_arithmetic(tiled.trace()), Arithmetic::standard);
  const ObjectCode code = emit_object(lower(tiled.func(), host_target(1)), host_target(1));
  Runner on_generated = runner_of(plain, code);
  EXPECT_EQ(verdict(on_generated, code, kPatience, Arithmetic::standard), "right");

  // As it is written, a filter that picks one pixel rounds nothing.
  const Tensor w(DType::f32, {3, 3, 4, 8});
  for (int64_t i = 0; i < w.size(); ++i) w.set(i, i < 8 ? 1 : 0);
  Runner on_sparse = runner_of(plain, code, {.tensors = {{"w", w.view()}}});
  EXPECT_EQ(verdict(on_sparse, code, kPatience, Arithmetic::standard), "right");
  EXPECT_EQ(verdict(on_sparse, code), "wrong result");
}

TEST(Runner, AConstantLiesAgainstItsGuardPage) {
  const auto with = [](int elements, const std::string& value) {
    const std::string text = fmt::format(
        "kernel k(x: f32[9], w: f32[{}]) -> (y: f32[9]) {{ y[i] = {}; }}", elements, value);
    return KernelSource::parse(text).instantiate({}, {"w"});
  };
  const auto compile = [](const Func& func) {
    return emit_object(lower(func, host_target(1)), host_target(1));
  };
  const Func plain = with(9, "x[i] * w[i]");
  Runner runner = runner_of(plain, compile(plain));
  EXPECT_EQ(verdict(runner, compile(plain)), "right");
  EXPECT_EQ(verdict(runner, compile(with(10, "x[i] * w[i] + 0 * w[i + 1]"))), "crashed");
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

TEST(Runner, AFaultCostsOnlyItsOwnTrial) {
  Runner runner = runner_of(scaled());
  const auto expect = [&](const ObjectCode& code, const std::string& reason,
                          double timeout = kPatience) {
    EXPECT_EQ(verdict(runner, code, timeout), reason);
    EXPECT_EQ(verdict(runner, sabotaged(-1, nothing)), "right");
  };
  expect(sabotaged(54321, nothing), "wrong result");
  expect(sabotaged(-1, [](auto x, auto y) { return store(y, 100000, load(x, {0})); }), "crashed");
  expect(sabotaged(-1, [](auto x, auto y) { return store(y, -1, load(x, {0})); }), "crashed");
  expect(sabotaged(-1, [](auto x, auto y) { return store(x, 0, load(y, {0})); }), "crashed");
  expect(sabotaged(-1, endless), "timed out", 0.2);
  expect(sabotaged(-1, nothing, int64_t{1} << 60), "out of memory");
}

TEST(Runner, AnInterruptionLeavesNoWorker) {
  struct Stop {};
  bool stop = false;
  {
    Runner runner = runner_of(scaled(), {}, [&] {
      if (stop) throw Stop();
    });
    stop = true;
    EXPECT_THROW(runner.time(0, sabotaged(-1, endless), {}, kPatience), Stop);
    stop = false;
    EXPECT_EQ(verdict(runner, code_of(scaled())), "right");
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Runner, AWorkerThatCannotStartIsAnError) {
  EXPECT_THAT([] { runner_of(scaled(), {.worker = {"/no/such/worker"}}); },
              ThrowsMessage<Error>(HasSubstr("cannot start the tuning worker '/no/such/worker'")));
  EXPECT_THAT([] { runner_of(scaled(), {.worker = {"/bin/true"}}); },
              ThrowsMessage<Error>(HasSubstr("did not start")));
}

TEST(Runner, FindsInputsThatTheKernelAccepts) {
  for (const std::string& text : std::vector<std::string>{
           "kernel k(t: f32[7], at: i32[5000]) -> (y: f32[5000]) { y[i] = t[at[i]]; }",
           "kernel k(t: f32[7], at: u8[5000]) -> (y: f32[5000]) { j[i < 5000] = i32(at[i]) * 9; "
           "y[i] = t[j[i]]; }",
           "kernel k(x: f32[0]) -> (y: f32[0]) { y[i] = x[i]; }", scaled("sqrt(x[i] - 1)")}) {
    Runner runner = runner_of(text);
    EXPECT_EQ(verdict(runner, code_of(text)), "right") << text;
  }
  const auto inputs = generate_missing_inputs(kernel(scaled("log(x[i])")), {});
  EXPECT_THAT(inputs.at("x").elements<float>(), ::testing::Each(::testing::Gt(0)));
}

TEST(Runner, AsksForSampleInputsWhereItFindsNone) {
  const std::string shifted =
      "kernel k(t: f32[7], at: i32[9]) -> (y: f32[9]) { y[i] = t[at[i] - 100]; }";
  for (const std::string& text : {shifted, scaled("sqrt(x[i] - 50)")}) {
    EXPECT_THAT([&] { runner_of(text); }, ThrowsMessage<Error>(HasSubstr("give sample inputs")));
  }
  const Tensor at = tensor_of(DType::i32, std::vector<int32_t>(9, 103));
  Runner runner = runner_of(shifted, {.tensors = {{"at", at.view()}}});
  EXPECT_EQ(verdict(runner, code_of(shifted)), "right");
  EXPECT_THAT([&] { runner_of(shifted, {.tensors = {{"t", at.view()}}}); },
              ThrowsMessage<Error>(HasSubstr("'t' must be f32[7]")));
}

TEST(Ranking, AFastWrongCandidateNeverLeads) {
  Runner runner = runner_of(scaled());
  std::vector<Fault::Kind> faults;
  Ranking ranking(runner,
                  [&](const BuiltCandidate&, const Fault& fault) { faults.push_back(fault.kind); });
  const BuiltCandidate& sound = ranking.enter({.code = code_of(scaled()), .seeded = true});
  const Buffer y("y", DType::f32, {100000});
  const ObjectCode idle =
      emit_object(module_of({Buffer("x", DType::f32, {100000}), y}, {}), host_target(1));
  EXPECT_FALSE(ranking.enter({.code = idle}).seconds.has_value());
  ranking.run_off(1);
  EXPECT_EQ(ranking.leader(), &sound);
  EXPECT_THAT(faults, ::testing::ElementsAre(Fault::Kind::wrong));
}

}  // namespace
}  // namespace tw::testing
