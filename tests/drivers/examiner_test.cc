// The tuner's checks on OpenCL. Faults are injected as code for some other kernel.
#include "tune/check/examiner.h"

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

TEST(Examiner, JudgesAndTimesCandidatesOnADevice) {
  const Func plain = kernel("2 * x[i]");
  const ObjectCode right = code_of(plain);
  Examiner examiner(plain, {.worker = {worker_path()}, .device = {Device::Kind::opencl}}, right);
  const auto verdict = [&](const ObjectCode& code) {
    const auto fault = examiner.check(code, false, kPatience);
    return fault ? std::string(name_of(fault->kind)) : "right";
  };

  EXPECT_EQ(verdict(right), "right");
  EXPECT_EQ(verdict(code_of(kernel("2 * x[i] if i != 543 else 7"))), "wrong result");
  EXPECT_EQ(verdict(code_of(kernel("2 * x[i]", 999))), "wrong result");
  EXPECT_EQ(verdict(code_of(kernel("2 * x[i]", 1001))), "crashed");
  ObjectCode damaged = right;
  damaged.device_entries.at(0).block = {1 << 20, 1, 1};
  EXPECT_EQ(verdict(damaged), "failed at run time");

  const auto [fault, seconds] = examiner.time(0, right, {.seconds = 1e-3}, kPatience);
  EXPECT_FALSE(fault.has_value());
  EXPECT_GT(seconds, 0);
  EXPECT_EQ(verdict(right), "right");
}

}  // namespace
}  // namespace tw::testing
