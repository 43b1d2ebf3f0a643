// The tuner's checks on OpenCL. Faults are injected as code for some other kernel.
#include "tune/runner.h"

#include <gtest/gtest.h>

#include "default_schedule.h"
#include "front/lang/source.h"
#include "lower/lower.h"
#include "tune/worker_path.h"

namespace tw::testing {
namespace {

constexpr double kPatience = 60;

Func kernel(const std::string& value, int outputs = 1000) {
  return KernelSource::parse(
             fmt::format("kernel k(x: f32[1001]) -> (y: f32[{}]) {{ y[i] = {}; }}", outputs, value))
      .instantiate();
}

ObjectCode code_of(const Func& func) {
  const Target target = gpu_target({});
  return emit_object(lower(default_schedule({func, target}).func(), target), target);
}

Runner runner_of(const Func& plain) {
  return Runner(
      {{plain, gpu_target({})}}, {.worker = {worker_path()}, .device = {Device::Kind::opencl}},
      [] {}, code_of(plain));
}

TEST(Runner, JudgesAndTimesCandidatesOnADevice) {
  const Func plain = kernel("2 * x[i]");
  const ObjectCode right = code_of(plain);
  Runner runner = runner_of(plain);
  const auto verdict = [&](const ObjectCode& code) {
    const auto fault = runner.check(code, Arithmetic::strict, kPatience);
    return fault ? std::string(name_of(fault->kind)) : "right";
  };

  EXPECT_EQ(verdict(right), "right");
  EXPECT_EQ(verdict(code_of(kernel("2 * x[i] if i != 543 else 7"))), "wrong result");
  EXPECT_EQ(verdict(code_of(kernel("2 * x[i]", 999))), "wrong result");
  EXPECT_EQ(verdict(code_of(kernel("2 * x[i]", 1001))), "crashed");
  ObjectCode damaged = right;
  damaged.device_entries.at(0).block = {1 << 20, 1, 1};
  EXPECT_EQ(verdict(damaged), "failed at run time");

  const auto [fault, seconds] = runner.time(0, right, {.seconds = 1e-3}, kPatience);
  EXPECT_FALSE(fault.has_value());
  EXPECT_GT(seconds, 0);
  EXPECT_EQ(verdict(right), "right");
}

TEST(Runner, ADeviceGetsEachSetsConstants) {
  const auto with = [](int elements, const std::string& value) {
    const std::string text = fmt::format(
        "kernel k(x: f32[9], w: f32[{}]) -> (y: f32[9]) {{ y[i] = {}; }}", elements, value);
    return KernelSource::parse(text).instantiate({}, {"w"});
  };
  const Func plain = with(9, "x[i] * w[i]");
  const ObjectCode right = code_of(plain);
  Runner runner = runner_of(plain);
  for (int round = 0; round < 2; ++round) {
    EXPECT_FALSE(runner.time(0, right, {}, kPatience).fault.has_value());
    EXPECT_FALSE(runner.check(right, Arithmetic::strict, kPatience).has_value());
  }
  const auto fault =
      runner.check(code_of(with(10, "x[i] * w[i] + 0 * w[i + 1]")), Arithmetic::strict, kPatience);
  ASSERT_TRUE(fault.has_value());
  EXPECT_EQ(fault->kind, Fault::Kind::wrong);
}

}  // namespace
}  // namespace tw::testing
