#include "rules/rules.h"

#include <gtest/gtest.h>

#include <cmath>

#include "analysis/outline.h"
#include "codegen/host.h"
#include "default_schedule.h"
#include "ir/equal.h"
#include "lower/lower.h"
#include "plan/lone_code.h"
#include "rules/space.h"
#include "runtime/tensor.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw {
namespace {

struct Case {
  std::string kernel;
  SizeValues sizes;
  std::set<std::string> constants;
};

const SizeValues kImage = {{"N", 2},  {"C", 32}, {"H", 29}, {"W", 30},
                           {"F", 40}, {"R", 3},  {"S", 3},  {"PAD", 1}};

const std::vector<Case> kCases = {
    {"matmul", {{"M", 197}, {"N", 509}, {"K", 1031}}},
    {"matmul", {{"M", 1}, {"N", 1000}, {"K", 2048}}, {"b"}},
    {"matmul", {}},
    {"dense_gelu", {{"M", 128}, {"N", 1536}, {"K", 384}}, {"w", "bias"}},
    {"pairwise_distance", {{"M", 300}, {"N", 301}, {"K", 33}}},
    {"conv2d", kImage},
    {"conv2d", kImage, {"w", "bias"}},
    {"depthwise",
     {{"N", 1}, {"C", 24}, {"H", 57}, {"W", 57}, {"R", 3}, {"S", 3}, {"STRIDE", 2}, {"PAD", 1}},
     {"w"}},
    {"tvm/transposed_nhwc",
     {{"H", 9}, {"W", 11}, {"C", 24}, {"F", 40}, {"R", 4}, {"S", 3}, {"STRIDE", 2}, {"PAD", 1}},
     {"w"}},
    {"softmax", {{"M", 301}, {"N", 77}}},
    {"add_layernorm", {{"M", 77}, {"N", 768}}},
    {"attention", {{"H", 3}, {"L", 197}, {"D", 40}}},
    {"total", {{"N", 1000003}}},
    {"transpose", {{"M", 513}, {"N", 301}}},
    {"stencil", {{"H", 700}, {"W", 900}}},
};

const Target kNeon = {.architecture = Architecture::aarch64,
                      .threads = 8,
                      .vector_bytes = 16,
                      .vector_registers = 32};
const Target kAvx512 = {
    .threads = 2, .vector_bytes = 64, .vector_registers = 32, .has_lane_masks = true};

void strict_rules(Schedule& s) { apply_rules(s, OnRefusal::fail); }

bool takes_step(const Schedule& s, std::string_view primitive) {
  return any_of(s.trace().steps,
                [&](const TraceStep& step) { return step.primitive == primitive; });
}

TEST(Rules, EveryDefaultIsVectorizedThreadedAndReplaysFromJson) {
  for (const Target& target : {Target{.threads = 2}, kNeon, kAvx512}) {
    for (const auto& [kernel, sizes, constants] : kCases) {
      SCOPED_TRACE(kernel + " with vectors of " + std::to_string(target.vector_bytes));
      Schedule replayed = test::workload(kernel, sizes, constants, target);
      const Schedule made = run_space(replayed, strict_rules, {}).schedule;
      EXPECT_TRUE(takes_step(made, "vectorize") && takes_step(made, "parallel"));
      replayed.replay(Trace::from_json(made.trace().to_json()));
      EXPECT_TRUE(equal(replayed.func(), made.func()));
    }
  }
}

TEST(Rules, FewRandomInstancesAreRefused) {
  Random random(0);
  for (const auto& [kernel, sizes, constants] : kCases) {
    const Schedule plain = test::workload(kernel, sizes, constants);
    int refused = 0;
    std::string reason;
    for (int i = 0; i < 10; ++i) {
      try {
        run_space(plain, strict_rules, {}, &random);
      } catch (const ScheduleError& error) {
        ++refused;
        reason = error.what();
      }
    }
    EXPECT_LE(refused, 2) << kernel << ": " << reason;
  }
}

/// The last output for seeded inputs.
std::vector<float> result_of(const Schedule& s) {
  Random random(7);
  std::vector<Tensor> tensors;
  for (const Param& param : s.func().params) {
    tensors.emplace_back(DType::f32,
                         mapped(param.buffer->shape, [](const Expr& e) { return *as_int(e); }),
                         Placement::before_guard);
    for (float& element : tensors.back().elements<float>()) {
      element = param.role == ParamRole::output ? NAN : static_cast<float>(random.between(-2, 2));
    }
  }
  const auto addresses = mapped(tensors, [](const Tensor& t) -> void* { return t.data(); });
  run_code(emit_object(lower(s.func(), s.target()), s.target()), s.target().threads,
           roles_of(s.func().params), addresses);
  const auto result = tensors.back().elements<float>();
  return {result.begin(), result.end()};
}

// Any processor runs vectors of any width, if slowly.
TEST(Rules, InstancesForOtherVectorWidthsComputeWhatThePlainLoopsDo) {
  Random random(3);
  for (const auto& [kernel, sizes, constants] : kCases) {
    if (sizes.empty()) continue;
    Target target = host_target(2);
    const std::vector<float> expected = result_of(test::workload(kernel, sizes, constants, target));
    const float tolerance =
        3e-5F * std::ranges::max(mapped(expected, [](float x) { return std::abs(x); }));
    target.vector_registers = 32;
    for (const int bytes : {16, 64}) {
      target.vector_bytes = bytes;
      const Schedule plain = test::workload(kernel, sizes, constants, target);
      const Space rules = [](Schedule& s) { apply_rules(s, OnRefusal::carry_on); };
      for (Random* chance : {static_cast<Random*>(nullptr), &random}) {
        const Schedule made = run_space(plain, rules, {}, chance).schedule;
        const auto is_close = [&](float a, float b) { return std::abs(a - b) <= tolerance; };
        EXPECT_TRUE(std::ranges::equal(result_of(made), expected, is_close))
            << made.trace().to_python();
      }
    }
  }
}

TEST(Rules, WinogradKeepsToTheLevelOfArithmetic) {
  const auto needed = [](const std::set<std::string>& constants, Arithmetic level) {
    const Schedule made = default_schedule(test::workload("conv2d", kImage, constants, {}, level));
    return needed_arithmetic(Trace::from_json(made.trace().to_json()));
  };
  for (const auto level : {Arithmetic::strict, Arithmetic::standard, Arithmetic::approximate}) {
    EXPECT_EQ(needed({"w"}, level), level);
    EXPECT_EQ(needed({}, level), level);
  }
}

TEST(Rules, AStoredPackingPinsJustTheDecisionsThatCanChangeIt) {
  const Schedule plain = test::workload("conv2d", kImage, {"w"});
  const Schedule direct = run_space(plain, strict_rules, {{"y.0.winograd", {0}}}).schedule;
  ASSERT_NE(packed_form(direct.func()), packed_form(default_schedule(plain).func()));
  Schedule stored = plain;
  stored.replay(Trace::from_json(direct.trace().to_json()));
  const SharedPacking packing = packing_of(stored);
  EXPECT_GT(packing.decisions.size(), 5);
  EXPECT_EQ(packing_pins(plain, packing), Pins({{"y.0.winograd", {0}}}));

  Fallbacks fallbacks;
  const std::optional<Schedule> made = default_schedule(plain, packing, fallbacks);
  ASSERT_TRUE(made);
  EXPECT_EQ(packed_form(made->func()), packing.form);
}

TEST(Rules, ShortRowsThatLieInOnePieceAreVectorizedAsOne) {
  const auto source = KernelSource::parse(
      "kernel f(x: f32[C, 7, 5, 9], b: f32[C]) -> (y: f32[C, 7, 5, 9]) {"
      "  y[c, i, j, k] = x[c, i, j, k] + b[c];"
      "}");
  const Schedule made =
      run_space({source.instantiate({{"C", 3}}), host_target(2)}, strict_rules, {}).schedule;
  EXPECT_TRUE(takes_step(made, "fuse") && takes_step(made, "vectorize"));
  EXPECT_EQ(result_of(made), result_of({source.instantiate({{"C", 3}}), host_target(2)}));
}

TEST(Rules, RowsAreFusedIntoOneNest) {
  for (const char* kernel : {"softmax", "add_layernorm"}) {
    const Schedule made = default_schedule(test::workload(kernel, {{"M", 512}, {"N", 768}}));
    EXPECT_EQ(Outline(made.func()).children(nullptr).size(), 1) << kernel;
  }
}

}  // namespace
}  // namespace tw
